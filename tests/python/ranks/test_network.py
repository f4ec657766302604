"""Two ranks in two network namespaces, joined by a veth pair."""

import json
import os
import shutil
import subprocess

import pytest

import onnx_models
from rank_kit import SECONDS, environment, tool, train, train_alone

SUBNET = "10.231.7"


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def namespaces():
    """Each has its end of the pair as 'wire', and reaches nothing else."""
    names = [f"abele-{os.getpid()}-{side}" for side in "ab"]
    made = shutil.which("ip") and subprocess.run(["ip", "netns", "add", names[0]])
    if not made or made.returncode != 0:
        pytest.skip("making a network namespace needs iproute2 and root")
    try:
        ip("netns", "add", names[1])
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for host, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"{SUBNET}.{host}/24", "dev", "wire")
            for link in ("wire", "lo"):
                ip("-n", name, "link", "set", link, "up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.full
def test_a_run_crosses_two_namespaces_over_tcp(tmp_path, monkeypatch, namespaces):
    monkeypatch.chdir(tmp_path)
    near, far = namespaces
    # It stands in for ssh, and starts Open MPI's daemon as if on a host of another name.
    agent = tmp_path / "agent"
    agent.write_text(
        f'#!/bin/sh\nshift\nexec ip netns exec {far} unshare --uts sh -c "hostname far; $*"\n'
    )
    agent.chmod(0o755)
    variables = environment(
        OMPI_MCA_plm_rsh_agent=agent,
        OMPI_MCA_btl="self,tcp",
        OMPI_MCA_btl_tcp_if_include="wire",
        OMPI_MCA_oob_tcp_if_include="wire",
    )
    onnx_models.write(onnx_models.resnet, tmp_path, 40)
    flags = ["--batch-size", 4, "--epochs", 5, "--optimizer", "sgd", "--lr", 0.01]
    launcher = [tool("mpirun"), "--host", f"{SUBNET}.1,{SUBNET}.2", "-n", 2]
    command = ["timeout", "-k", 5, SECONDS, "ip", "netns", "exec", near, *launcher]
    command += train("ranks.onnx", *flags, "--shard-optimizer")
    subprocess.run(map(str, command), env=variables, stdin=subprocess.DEVNULL, check=True)

    train_alone("alone.onnx", *flags, "--replicas", 2)
    onnx_models.assert_same_weights("ranks.onnx", "alone.onnx", "model.onnx")
    counters = json.loads(ip("-n", far, "-json", "-stats", "link", "show", "wire"))[0]["stats64"]
    weight_bytes = sum(array.nbytes for array in onnx_models.weights("model.onnx").values())
    assert counters["tx"]["bytes"] > 0.9 * 50 * weight_bytes
