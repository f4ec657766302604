"""Devices. Each is a handle on this machine's CPU that remembers what was asked for."""

import operator
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import abele

from ._enums import DeviceConnectionType, DeviceSelectionCriterion, DeviceType, SyncPattern
from ._errors import popart_exception

__all__ = ["DeviceInfo", "DeviceManager"]


def _count(name: str, value: Any, least: int) -> int:
    try:
        count = int(value) if isinstance(value, str) else operator.index(value)
    except (TypeError, ValueError):
        raise popart_exception(f"{name} must be an integer, not {value!r:.80}") from None
    if count < least:
        raise popart_exception(f"{name} is {count}, but must be at least {least}")
    return count


class DeviceInfo:
    """The CPU. Its type and counts are those of the request, and change nothing."""

    def __init__(
        self,
        type: DeviceType = DeviceType.Cpu,
        numIpus: Any = 1,
        tilesPerIPU: Any = 0,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        id: int = 0,
        ipuVersion: str = "ipu2",
    ) -> None:
        self.type = DeviceType(type)
        self.connectionType = DeviceConnectionType(connectionType)
        self.id = _count("the device's id", id, 0)
        self.numIpus = _count("numIPUs", numIpus, 1)
        self.tilesPerIPU = self.tilesPerIpu = _count("tilesPerIPU", tilesPerIPU, 0) or 1
        self.ipuVersion = ipuVersion
        self.version = f"Abele {abele.__version__} on the CPU"
        self.driverIds = [self.id]
        self.numWorkerContexts = os.cpu_count() or 1
        self.isAttached = self.connectionType == DeviceConnectionType.Always

    def attach(self) -> bool:
        """Sets `isAttached`. It always succeeds."""
        self.isAttached = True
        return True

    def tryAttachUntilTimeout(self) -> bool:
        """As `attach`, which never waits."""
        return self.attach()

    def detach(self) -> None:
        """Sessions on the device go on working."""
        self.isAttached = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()

    def __repr__(self) -> str:
        return (
            f"DeviceInfo(the CPU, as {self.type} {self.id} with numIpus={self.numIpus}, "
            f"tilesPerIPU={self.tilesPerIPU})"
        )


def _described(
    kind: DeviceType,
    options: Mapping[str, Any] | None,
    connection: DeviceConnectionType = DeviceConnectionType.Always,
) -> DeviceInfo:
    given = dict(options or {})
    return DeviceInfo(
        kind,
        given.get("numIPUs", 1),
        given.get("tilesPerIPU", 0),
        connection,
        ipuVersion=str(given.get("ipuVersion", "ipu2")),
    )


class DeviceManager:
    """There is one, and it always has a device to give."""

    _instance: ClassVar["DeviceManager | None"] = None

    def __new__(cls) -> "DeviceManager":
        DeviceManager._instance = DeviceManager._instance or super().__new__(cls)
        return DeviceManager._instance

    def createCpuDevice(self) -> DeviceInfo:
        """The CPU."""
        return DeviceInfo()

    def createIpuModelDevice(self, opts: Mapping[str, Any] | None = None) -> DeviceInfo:
        """The CPU, described as a simulated IPU."""
        return _described(DeviceType.IpuModel, opts)

    def createSimDevice(self, opts: Mapping[str, Any] | None = None) -> DeviceInfo:
        """The CPU, described as a simulator."""
        return _described(DeviceType.Sim, opts)

    def createOfflineIPUDevice(self, opts: Mapping[str, Any] | None = None) -> DeviceInfo:
        """The CPU, described as an IPU that is not attached. Sessions on it run all the same."""
        return _described(DeviceType.OfflineIpu, opts, DeviceConnectionType.Never)

    def acquireAvailableDevice(
        self,
        numIpus: int = 1,
        tilesPerIpu: int = 0,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        selectionCriterion: DeviceSelectionCriterion = DeviceSelectionCriterion.First,
    ) -> DeviceInfo:
        """The CPU, described as so many IPUs."""
        return DeviceInfo(DeviceType.Ipu, numIpus, tilesPerIpu, connectionType)

    def acquireDeviceById(
        self,
        id: int,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
    ) -> DeviceInfo:
        """The CPU, described as the IPU of this id."""
        return DeviceInfo(DeviceType.Ipu, connectionType=connectionType, id=id)

    tryAcquireAvailableDevice = acquireAvailableDevice
    tryAcquireDeviceById = acquireDeviceById

    def enumerateDevices(
        self,
        pattern: SyncPattern = SyncPattern.Full,
        numIpus: int = 1,
        deviceType: DeviceType = DeviceType.Ipu,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        tilesPerIPU: int = 0,
    ) -> list[DeviceInfo]:
        """One device of the kind that is asked for."""
        device = DeviceInfo(deviceType, numIpus, tilesPerIPU, connectionType)
        device.detach()
        return [device]

    def setOnDemandAttachTimeout(self, attachTimeout: float) -> None:
        """Attaching never waits."""
