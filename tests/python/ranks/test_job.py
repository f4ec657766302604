"""Jobs: collectives, the MPI module, and ranks that leave."""

import os
import subprocess

import numpy as np
import pytest

import abele
from rank_kit import FULL_MPICH, run_script

FAMILIES = ["openmpi", FULL_MPICH]


def test_a_process_without_a_launcher_is_alone():
    job = abele.join()
    assert (job.rank, job.size) == (0, 1)
    assert job.all_gather([1, 2]).tolist() == [[1, 2]]
    assert job.all_reduce(np.float32(3)) == 3
    with pytest.raises(abele.InvalidError, match="no rank 1 among 1"):
        job.broadcast([1], root=1)


@pytest.mark.parametrize("family", FAMILIES)
def test_collectives_follow_numpy(tmp_path, family):
    source = """
    assert (job.size, job.local_size, job.local_rank) == (3, 3, job.rank)
    random = np.random.default_rng(0)
    for count in (0, 1, 2, 7, 100_003):
        for dtype in ("float32", "float64", "float16", "int64", "uint8"):
            every = random.integers(0, 50, (3, count)).astype(dtype)
            own = every[job.rank]
            assert np.array_equal(job.all_gather(own), every)
            assert np.array_equal(job.broadcast(own, root=2), every[2])
            for op in ("sum", "min", "max"):
                assert np.array_equal(job.all_reduce(own, op), getattr(every, op)(axis=0))
    for call in (
        lambda: job.all_reduce(np.zeros(1 + job.rank)),
        lambda: job.barrier() if job.rank else job.broadcast(0),
    ):
        try:
            call()
        except abele.InvalidError as error:
            print(error, flush=True)
    """
    output = run_script(3, source, tmp_path, family=family).stdout
    assert output.count("rank 0 has the size 1, but rank 1 has 2") == 3
    assert output.count("rank 0 is in a broadcast from rank 0, but rank 1 is at a barrier") == 3


@pytest.mark.parametrize("family", FAMILIES)
def test_waiting_for_a_rank_that_has_left_fails(tmp_path, family):
    result = run_script(2, "if job.rank == 0: job.barrier()", tmp_path, family=family, check=False)
    assert result.returncode != 0
    assert "rank 1 has left the job while rank 0 waits for it" in result.stderr


@pytest.mark.parametrize("family", FAMILIES)
def test_a_missing_module_is_built_by_the_printed_command(tmp_path, family):
    folder = tmp_path / "modules"
    options = {"family": family, "ABELE_MPI_PATH": folder}
    failed = run_script(2, "open('trained', 'w')", tmp_path, check=False, **options)
    assert failed.returncode != 0
    assert not (tmp_path / "trained").exists()
    line = failed.stderr.split("build it with: ")[1].split(".so'")[0] + ".so'"
    programs = os.path.join(os.path.dirname(abele.__file__), "..", "..")
    path = {"PATH": f"{programs}:{os.environ['PATH']}"}
    subprocess.run(line, shell=True, check=True, env=os.environ | path)
    run_script(2, "assert job.all_reduce(1) == 2", tmp_path, **options)


@pytest.mark.full
def test_a_message_may_pass_two_gigabytes(tmp_path):
    source = """
    data = np.zeros(2**31 + 5, np.uint8)
    places = [0, 2**30, 2**31 - 1, 2**31 + 4]
    data[places] = 1 + job.rank
    abele._core.job_broadcast(job, data, 1)
    assert data[places].tolist() == [2] * 4
    """
    run_script(2, source, tmp_path)
