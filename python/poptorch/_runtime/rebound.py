"""Buffers that `forward` rebinds. As in eager PyTorch, the module has their latest values between
calls, and what the user puts there is seen."""

import torch

from .device import Device, type_of
from .host import Host, Slot


class ReboundBuffers:
    def __init__(self, device: Device, host: Host) -> None:
        self._device = device
        self._host = host
        self._seen: dict[str, torch.Tensor | None] = {}  # copies of the module's, as they were

    def __bool__(self) -> bool:
        return bool(self._seen)

    def add(self, slots: dict[str, Slot]) -> None:
        self._host.slots.update(slots)
        self._host.rebound.update(slots)
        for name in sorted(slots.keys() - self._seen.keys()):
            self._seen[name] = _copy(slots[name].get())

    def changed(self) -> list[str]:
        """Those that the user has reset since the last call."""
        slots = self._host.slots
        return [name for name, seen in self._seen.items() if not _same(slots[name].get(), seen)]

    def upload_resets(self) -> None:
        if changed := self.changed():
            for slot in (self._host.slots[name] for name in changed):
                slot.table[slot.key] = _copy(slot.get())  # one tensor may have reset several
            self._device.upload(changed)

    def download(self) -> None:
        for name in self._seen:
            slot, own = self._host.slots[name], self._device.name_of(name)
            if name not in self._device.buffer_types:
                slot.table[slot.key] = None
            elif self._device.holds(own):
                slot.table[slot.key] = self._device.read(own)
            self._seen[name] = _copy(slot.get())


def _copy(tensor: torch.Tensor | None) -> torch.Tensor | None:
    return None if tensor is None else tensor.detach().clone()


def _same(first: torch.Tensor | None, second: torch.Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return type_of(first) == type_of(second) and torch.equal(first, second)
