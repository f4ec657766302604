"""The poprun command, popdist, and where horovod.popart is found."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import horovod.popart as hvd
import popdist
from rank_kit import FULL_MPICH, SECONDS, environment, tool
from samples import BUILD

REPORT = """
import os, popdist
popdist.init()
calls = (
    "InstanceIndex NumInstances StageIndex NumLocalReplicas ReplicaIndexOffset NumIpusPerReplica"
)
numbers = [getattr(popdist, "get" + name)() for name in calls.split()]
own = popdist.execute_on_instances({1}, len, "abc")
os.write(1, f"{popdist.isPopdistEnvSet()} {numbers} {own}\\n".encode())
"""


def poprun(line, *command, family="openmpi"):
    words = [BUILD / "poprun", "--mpirun", tool("mpirun", family), *shlex.split(line), *command]
    return subprocess.run(
        ["timeout", "-k", "5", str(SECONDS), *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        env=environment(),
    )


@pytest.mark.parametrize("family", ["openmpi", FULL_MPICH])
def test_instances_learn_their_places(family):
    line = """--num-instances 2 --num-replicas=6 --stages 2 --ipus-per-replica 4 --numa-aware yes
        --vipu-partition=p --update-partition=no"""
    result = poprun(line, sys.executable, "-c", REPORT, family=family)
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()) == [
        f"True {[i, 2, stage, 3, 3 * i, 4]} {3 if i else None}" for i in (0, 1) for stage in (0, 1)
    ]


def test_output_can_be_that_of_one_instance_and_a_failure_is_passed_on():
    command = "sh", "-c", "echo $OMPI_COMM_WORLD_RANK $NOTE"
    line = (
        "--num-instances 3 --only-output-from-instance 1 --instance-mpi-local-args '1:-x NOTE=own'"
    )
    assert poprun(line, *command).stdout == "1 own\n"
    assert poprun("", "sh", "-c", "exit 7").returncode == 7


@pytest.mark.parametrize(
    ("family", "hosts"), [("openmpi", "--host a:2,b:2"), ("mpich", "-hosts a:2,b:2")]
)
def test_the_command_line_for_several_hosts(family, hosts):
    line = "--dry-run -vv --host a,b --num-instances 4 --mpi-global-args '--some thing'"
    printed = poprun(line, "python", "train.py", "--stages", "-v", family=family).stdout
    assert f"{hosts} --some thing -n 4 env " in printed
    assert printed.endswith("TOTAL_REPLICAS=4 ABELE_STAGES=1 python train.py --stages -v\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--num-instances 2 --num-replicas 3 true", "2 instances cannot share 3 replicas"),
        ("--num-instances 0 true", "'0' is no positive whole number"),
        ("--dry-run --host a,b --num-instances 3 true", "2 hosts cannot share 3 processes"),
        ("--only-output-from-instance 1 true", "no instance 1 among 1"),
        ("--num-instances 2", "give the command"),
        ("--num-instance 2 true", "unrecognized arguments"),
        ("no-such-command", "there is no command"),
    ],
)
def test_bad_flags(line, message):
    result = poprun(line)
    assert result.returncode == 2 and message in result.stderr


def test_a_process_alone():
    popdist.init()
    assert not popdist.isPopdistEnvSet()
    assert (popdist.getNumTotalReplicas(), popdist.getInstanceIndex()) == (1, 0)
    assert (hvd.rank(), hvd.size(), hvd.local_rank(), hvd.local_size()) == (0, 1, 0, 1)


def test_an_installed_horovod_comes_first(tmp_path):
    (tmp_path / "horovod").mkdir()
    (tmp_path / "horovod/__init__.py").write_text("real = True")
    ours = Path(popdist.__file__).parents[1]
    assert (ours / "horovod/popart.py").exists()
    path = os.pathsep.join(map(str, (ours, tmp_path)))
    code = "import horovod; assert horovod.real"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, check=True)
