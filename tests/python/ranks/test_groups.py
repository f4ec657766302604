"""Groups of replicas whose members are on different ranks."""

import sys
from pathlib import Path

import pytest

from rank_kit import mpirun


@pytest.mark.parametrize(
    ("package", "ranks"),
    [
        ("popart", 2),
        pytest.param("popart", 6, marks=pytest.mark.full),
        pytest.param("poptorch", 2, marks=pytest.mark.full),
    ],
)
def test_groups_span_ranks(package, ranks):
    result = mpirun(ranks, sys.executable, Path(__file__).with_name("group_checks.py"), package)
    assert result.stdout.count("passed") == 2 * ranks
