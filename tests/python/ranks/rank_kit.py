"""Starting ranks under a real mpirun."""

import functools
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from samples import COMMAND, execute

FULL_MPICH = pytest.param("mpich", marks=pytest.mark.full)
SECONDS = 120

# Tests run as root, with more ranks than cores, and on this machine alone.
_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
}


def tool(name, family="openmpi"):
    """The path of a family's mpirun or mpicc."""
    found = shutil.which(f"{name}.{family}")
    if not found and (plain := shutil.which("mpirun")):
        version = subprocess.run([plain, "--version"], capture_output=True, text=True).stdout
        found = shutil.which(name) if ("HYDRA" in version) == (family == "mpich") else None
    if not found:
        pytest.skip(f"{family} is not installed")
    return found


def environment(**changes):
    """A value of None removes a variable."""
    merged = os.environ | _OPEN_MPI | {"ABELE_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return {name: str(value) for name, value in (merged | changes).items() if value is not None}


def launch(arguments, *, family="openmpi", check=True, cwd=None, **variables):
    """Runs mpirun. A job that hangs is ended, and fails the test."""
    command = ["timeout", "-k", "5", str(SECONDS), tool("mpirun", family), *map(str, arguments)]
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment(**variables),
    )
    assert result.returncode != 124, f"the job hangs:\n{result.stdout}{result.stderr}"
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def mpirun(ranks, *command, **options):
    return launch(["-n", ranks, *command], **options)


def train(output, *flags):
    """The command that trains model.onnx on data.npz."""
    files = ["model.onnx", "--data", "data.npz", "--output", output]
    return [COMMAND, "train", *files, "--loss", "cross-entropy", *flags]


def train_alone(output, *flags):
    return execute(*train(output, *flags), env=environment())


def run_script(ranks, source, folder, **options):
    """Runs Python on each rank, in `folder`, with `np`, `abele` and `job` defined."""
    script = Path(folder) / "ranks.py"
    script.write_text("import numpy as np, abele\njob = abele.join()\n" + textwrap.dedent(source))
    return mpirun(ranks, sys.executable, script, cwd=folder, **options)


def launcher_of(module):
    """A fixture: a function that runs the module once on so many ranks, and returns its folder."""

    @pytest.fixture(scope="module")
    def launched(tmp_path_factory):
        @functools.cache
        def folder_of(ranks):
            folder = tmp_path_factory.mktemp(module.__name__)
            mpirun(ranks, sys.executable, module.__file__, cwd=folder)
            return folder

        return folder_of

    return launched


def assert_like_one_process(results, wanted, stages):
    """`results` are those of each rank. Names in "state/" hold for the first instance as they are.

    The others have a row for each round of the replicas, of which an instance has its own part.
    """
    assert wanted["moved"] > 1e-2
    instances = len(results) // stages
    for rank, own in enumerate(results):
        assert set(own) == set(wanted)
        for name in wanted.keys() - {"moved"}:
            value = wanted[name]
            if not name.startswith("state/"):
                value = np.split(value, instances, axis=1)[rank // stages]
            elif rank >= stages and ("running" in name or "evaluated" in name):
                continue  # each replica has its own statistics
            np.testing.assert_allclose(own[name], value, 1e-4, 2e-5, err_msg=f"{name} on {rank}")
