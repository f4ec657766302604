"""Offloading gives the plain run's bits in less resident memory."""

import os
import resource

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import abele
from samples import command, make_model, port, random_weights
from towers import KINDS, batch, peak_and_plan, tower, trained

MIB = 1 << 20
OPTIMIZERS = [abele.Adam(0.01), abele.SGD(0.01, momentum=0.9), abele.LAMB(0.01)]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_leaves_memory(tmp_path, kind):
    path, data = tower(tmp_path, 8, 32), batch(16, 32)
    plain, expected = trained(path, data, accumulation=2)
    session, found = trained(path, data, accumulation=2, offload=kind)
    assert found == expected
    before, after = plain.compile(*data), session.compile(*data)
    whole = {"activations": before.activation_bytes // 2}.get(kind, before.weight_bytes)
    assert before.offloaded_bytes == 0
    assert after.offloaded_bytes - (after.activation_bytes - before.activation_bytes) > whole // 2
    assert after.kernel_count == before.kernel_count


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 6), st.sampled_from([3, 32, 100]), st.booleans(), st.booleans()),
    kinds=st.sets(st.sampled_from(KINDS), min_size=1),
    options=st.fixed_dictionaries(
        {
            "optimizer": st.sampled_from(OPTIMIZERS),
            "accumulation": st.integers(1, 2),
            "threads": st.integers(1, 2),
            "max_grad_norm": st.sampled_from([None, 0.5]),
            "disabled_passes": st.sampled_from(["", "", "reuse", "schedule", "fuse"]),
        }
    ),
)
def test_same_bits(tmp_path_factory, shape, kinds, options):
    path, data = tower(tmp_path_factory.mktemp("tower"), *shape), batch(24, shape[1])
    assert (
        trained(path, data, 2, offload=kinds, **options)[1] == trained(path, data, 2, **options)[1]
    )


@pytest.mark.parametrize(
    ("rows", "width", "layers", "kinds"),
    [
        (4, 512, 24, ["weights", "optimizer"]),
        pytest.param(4096, 64, 40, ["activations"], marks=pytest.mark.full),
    ],
)
def test_resident_memory_falls_as_planned(tmp_path, rows, width, layers, kinds):
    path = tower(tmp_path, layers, width)
    plain, _ = peak_and_plan(path, rows, width)
    peak, planned = peak_and_plan(path, rows, width, offload=kinds)
    assert plain > 40 * MIB
    assert peak < plain / 2
    assert peak < planned + 12 * MIB


# The weights take 24 MiB, and so does each moment.
@pytest.mark.parametrize(
    ("accumulation", "budget"),
    [
        (1, 28),
        *(pytest.param(*case, marks=pytest.mark.full) for case in [(1, 76), (1, 45), (2, 36)]),
    ],
)
def test_a_budget_offloads_as_a_last_resort(tmp_path, accumulation, budget):
    path = tower(tmp_path, 24, 512, external=True)
    peak, planned = peak_and_plan(path, 1, 512, memory=budget * MIB, accumulation=accumulation)
    assert planned < peak <= budget * MIB
    session, _ = trained(
        path, [np.ones((1, 512), np.float32)] * 2, 2 // accumulation, accumulation=accumulation
    )
    saved = abele.Session(abele.load(f"{path}.out"))
    assert all(np.array_equal(saved.read(f"w{i}"), session.read(f"w{i}")) for i in range(24))


@pytest.mark.full
def test_a_budget_moves_state_and_activations_when_it_compiles(tmp_path):
    """The state fits when the session is made, and the input has no batch to slice."""
    shape, path, nodes = [1, 1, 2048, 256], tmp_path / "long.onnx", []
    for i in range(16):
        nodes += [("MatMul", [f"x{i}", f"w{i}"], f"y{i}"), ("Softmax", [f"y{i}"], f"x{i + 1}")]
    weights = random_weights(**{f"w{i}": (256, 256) for i in range(16)})
    onnx.save(make_model(nodes, [port("x0", shape)], [port("x16", shape)], weights), path)
    peak, planned = peak_and_plan(path, shape[:3], 256, memory=30 * MIB)
    assert planned < peak <= 30 * MIB
    data = [np.ones(shape, np.float32)] * 2
    session, _ = trained(path, data, 2, recompute="segments")
    assert planned < session.compile(*data).activation_bytes
    saved = abele.Session(abele.load(f"{path}.out"))
    assert all(np.array_equal(saved.read(name), session.read(name)) for name in weights)


def test_other_shapes_and_modes_share_the_files(tmp_path):
    path = tower(tmp_path, 4, 32)
    results = []
    for offload in ((), "all"):
        session = abele.Session(abele.load(path), "mse", offload=offload)
        session.write("w1", np.eye(32))
        losses = [session.step(*batch(rows, 32)) for rows in (4, 300, 4)]
        session.save_checkpoint(tmp_path / "state")
        resumed = abele.Session(abele.load(path), "mse", offload=offload)
        resumed.load_checkpoint(tmp_path / "state")
        results.append([losses, resumed.step(*batch(7, 32)), resumed.evaluate(*batch(9, 32)).loss])
    assert results[0] == results[1]


def test_a_failed_step_changes_nothing(tmp_path):
    x, y = batch(8, 32)
    session, state = trained(tower(tmp_path, 4, 32), (x, y), offload="all")
    with pytest.raises(abele.NotFiniteError):
        session.step(x, y * np.nan)
    assert [session.read(name).tobytes() for name in session.state_names] == state[1:]


def mapped_files(folder):
    with open("/proc/self/maps") as lines:
        return [line for line in lines if str(folder) in line]


@pytest.mark.parametrize("by_variable", [False, True])
def test_the_file_is_in_the_folder_without_a_name(tmp_path, monkeypatch, by_variable):
    folder = tmp_path / "room"
    folder.mkdir()
    monkeypatch.setenv("ABELE_OFFLOAD_DIR", str(folder if by_variable else tmp_path / "none"))
    session, _ = trained(
        tower(tmp_path, 4, 32),
        batch(8, 32),
        offload="all",
        offload_folder=None if by_variable else folder,
    )
    assert len(mapped_files(folder)) == 2
    assert not list(folder.iterdir())
    del session
    assert not mapped_files(folder)


def test_the_command(tmp_path):
    path, (x, y) = tower(tmp_path, 8, 128), batch(64, 128)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    words = "train", path, "--data", tmp_path / "data.npz", "--loss", "mse", "--output"
    plain = command(*words, tmp_path / "plain.onnx")
    flags = "--offload", "weights,activations", "--offload", "optimizer", "--offload-folder"
    done = command(*words, tmp_path / "offloaded.onnx", *flags, tmp_path)
    assert " MiB of memory" in plain.stdout and " KiB of memory" in done.stdout
    assert (tmp_path / "plain.onnx").read_bytes() == (tmp_path / "offloaded.onnx").read_bytes()
    failed = command(*words, tmp_path / "no.onnx", *flags, tmp_path / "none", status=1)
    assert "cannot offload" in failed.stderr
    for kinds in ("weights,", "moments", "w" * 99):
        assert "--offload takes" in command(*words, "no.onnx", "--offload", kinds, status=2).stderr


def test_errors(tmp_path):
    model = abele.load(tower(tmp_path, 4, 32))
    with pytest.raises(abele.InvalidError, match="offload is 'weight'"):
        abele.Session(model, offload="weight")
    with pytest.raises(OSError, match=r"cannot offload \d+ bytes .*none': No such file"):
        abele.Session(model, offload="weights", offload_folder=tmp_path / "none")
    with pytest.raises(ValueError, match="null"):
        abele.Session(model, offload="weights", offload_folder=f"{tmp_path}\0none")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            abele.Session(model, offload="weights")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", ["weights", "activations"])
def test_a_forked_process_cannot_harm_its_parent(tmp_path, kind):
    path, data = tower(tmp_path, 4, 32), batch(8, 32)
    session, _ = trained(path, data, offload=kind)
    session.save_checkpoint(tmp_path / "state")
    session.save_weights(tmp_path / "weights")
    calls = [
        lambda: session.step(*data),
        lambda: session.write("w1", np.eye(32)),
        lambda: session.load_checkpoint(tmp_path / "state"),
        lambda: session.load_weights(tmp_path / "weights"),
    ]
    if (child := os.fork()) == 0:
        refused = 0
        try:
            for call in calls:
                try:
                    call()
                except abele.InvalidError as error:
                    refused += "forked" in str(error)
        finally:
            os._exit(10 + refused)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 10 + len(calls) * (kind == "weights")
    assert session.step(*data) == trained(path, data, 4)[1][0][-1]
