"""The engine cache, exported executables, and the types of optimizer state."""

import numpy as np
import pytest

import popart
from oracles import normal
from session_kit import create, on_device, ready, run, steered

W, GRADIENT = normal(64), {"dw": normal(64)}


def trainer(rate=0.1, **options):
    builder, loss = steered({"w": W})
    return create(builder, ["Gradient___w"], loss, popart.ConstSGD(rate), **options)


def is_loaded(session):
    return session._program.plan.from_cache


def after_a_run(session):
    session.prepareDevice()
    session.weightsFromHost()
    np.testing.assert_array_equal(run(session, GRADIENT)["Gradient___w"], GRADIENT["dw"])
    return on_device(session, "w")


def test_the_cache_has_a_file_for_each_program(tmp_path, monkeypatch):
    options = {"enableEngineCaching": True, "cachePath": str(tmp_path / "a" / "b")}
    first, second, other = trainer(**options), trainer(**options), trainer(0.2, **options)
    assert [*map(is_loaded, (first, second, other))] == [False, True, False]
    np.testing.assert_array_equal(after_a_run(second), after_a_run(first))
    assert second.getTensorIds() == first.getTensorIds()
    files = [*(tmp_path / "a" / "b").iterdir()]
    assert [(file.stem.isdecimal(), file.suffix) for file in files] == [(True, ".popef")] * 2
    assert not is_loaded(trainer(cachePath=options["cachePath"]))
    monkeypatch.setenv("POPART_CACHE_DIR", options["cachePath"])
    assert is_loaded(trainer())


def test_an_exported_program_loads_and_another_is_compiled(tmp_path):
    path = tmp_path / "folder" / "program.popef"
    trainer().compileAndExport(path)
    session = trainer()
    session.loadExecutable(path)
    assert is_loaded(session)
    np.testing.assert_array_equal(after_a_run(session), after_a_run(trainer()))
    other = trainer(0.2)
    with pytest.warns(RuntimeWarning, match="no program for this model"):
        other.loadExecutable(path)
    np.testing.assert_array_equal(after_a_run(other), after_a_run(trainer(0.2)))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.warns(RuntimeWarning, match="is damaged"):
        trainer().loadExecutable(path)


def test_a_saved_executable_brings_its_variables(tmp_path):
    first, second = trainer(), trainer()
    after_a_run(first)
    first.saveExecutable(tmp_path)
    second.loadExecutable(tmp_path)
    np.testing.assert_array_equal(after_a_run(second), after_a_run(first))


def test_optimizer_state_of_float16_takes_half_the_bytes():
    def state_bytes(kind):
        builder, loss = steered({"w": normal(4096)})
        adam = popart.Adam({}, accum_type=kind, accl1_type=kind, accl2_type=kind)
        return ready(builder, [], loss, adam, accumulation=2)._program.plan.optimizer_bytes

    saved = state_bytes(popart.DataType.FLOAT) - state_bytes(popart.DataType.FLOAT16)
    assert saved == 3 * 2 * 4096
