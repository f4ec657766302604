"""The Python packages describe themselves, and `abele` is light."""

import importlib
import inspect
import sys

import pytest

import abele
from samples import ROOT, execute

PACKAGES = "abele", "popart", "poptorch", "popdist"


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_ships_its_types(name):
    assert (ROOT / "python" / name / "py.typed").is_file()


@pytest.mark.parametrize("name", [*PACKAGES, "abele.backend", "poptorch.optim", "horovod.popart"])
def test_public_classes_and_functions_have_docstrings(name):
    module = importlib.import_module(name)
    own = {
        key: item
        for key, item in inspect.getmembers(module, callable)
        if not key.startswith("_") and str(getattr(item, "__module__", "")).startswith(PACKAGES)
        if key in getattr(module, "__all__", [key])
    }
    assert module.__doc__ and own
    for kind in filter(inspect.isclass, list(own.values())):
        for key, method in inspect.getmembers(kind, inspect.isfunction):
            if not key.startswith("_") and method.__module__.startswith(PACKAGES):
                own[f"{kind.__name__}.{key}"] = method
    assert [key for key, item in own.items() if not item.__doc__] == []


@pytest.mark.parametrize("kind", [abele.Model, abele.Session, abele.Job])
def test_the_reference_and_the_docstrings_cover_each_method(kind):
    page = (ROOT / "docs/python.md").read_text()
    for name, member in vars(kind).items():
        if not name.startswith("_") and (callable(member) or isinstance(member, property)):
            assert member.__doc__, name
            assert f"`{name}" in page, name


def test_importing_abele_loads_no_other_library():
    code = "import sys, numpy; had = {*sys.modules}; import abele; print(*{*sys.modules} - had)"
    added = {name.partition(".")[0] for name in execute(sys.executable, "-c", code).stdout.split()}
    assert added - sys.stdlib_module_names <= {"abele", "numpy"}


def test_importing_abele_adds_at_most_a_quarter_to_numpy(tmp_path):
    """In CPU time, and with bytecode in a cache, as an installation has it."""
    code = (
        "from time import thread_time as now; import sys; sys.dont_write_bytecode = False;"
        "a = now(); import numpy; b = now(); import abele; print((now() - b) / (b - a))"
    )
    words = sys.executable, "-X", f"pycache_prefix={tmp_path}", "-c", code
    ratios = [float(execute(*words).stdout) for _ in range(6)]
    assert sorted(ratios[1:])[2] <= 0.25, ratios
