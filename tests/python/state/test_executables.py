"""The executable cache, and exported executables."""

import subprocess
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest

import abele
from samples import COMMAND, blobs, command, loaded, make_model, mlp, port, random_weights
from state_kit import classifier, noisy_net, state_of

DATA = blobs(12)
BATCH = DATA["x"], DATA["y"]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ABELE_CACHE_DIR", raising=False)


def files():
    """What tells a file from a new one of the same name."""
    return {path: path.stat().st_ino for path in Path("cache").iterdir()}


def cached(model=None, **options):
    return classifier(model, cache="cache", **options)


def recurrent():
    """Its loop and the loop's gradient are bodies."""
    return make_model(
        [
            ("Reshape", ["x", "steps"], "rows"),
            ("Transpose", ["rows"], "sequence", {"perm": [1, 0, 2]}),
            ("RNN", ["sequence", "w", "r"], "states", {"hidden_size": 3}),
            ("ReduceMean", ["states"], "out", {"axes": [0, 1], "keepdims": 0}),
        ],
        [port("x", ["N", 4])],
        [port("out", ["N", 3])],
        {**random_weights(w=(1, 3, 1), r=(1, 3, 3)), "steps": np.array([-1, 4, 1])},
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": recurrent()},
        {"model": mlp(batch=1)},
        {"accumulation": 2, "replicas": 2, "max_grad_norm": 1},
        {"precision": "bfloat16", "recompute": "all"},
        {"offload": "all", "outline_threshold": 1},
        {"disabled_passes": "all"},
    ],
)
def test_a_loaded_program_is_the_compiled_one(options):
    def train(session):
        session.watch_gradient("x")
        plan = session.compile(*BATCH)
        results = [session.step(*BATCH) for _ in range(5)]
        results += [session.program_text(), session.gradient("x").tobytes()]
        results += [session.evaluate(*BATCH), session.run(DATA["x"])["out"].tobytes()]
        return plan, results, state_of(session)

    plan, *plain = train(classifier(**options))
    first = train(cached(**options))
    written = files()
    second = train(cached(**options))
    assert first == (plan, *plain) and not plan.from_cache
    assert second == (plan._replace(from_cache=True), *plain)
    assert files() == written


def test_a_hit_compiles_nothing():
    """A constant is changed in the file, so that only the stored program can give the result."""
    halves = {"half": np.array(617.25, np.float32)}
    nodes = [("Add", ["half", "half"], "whole"), ("Add", ["x", "whole"], "y")]
    model = loaded(make_model(nodes, [port("x", [2])], [port("y", [2])], halves))
    assert abele.Session(model, cache="cache").run(np.zeros(2))["y"][0] == 1234.5
    (path,) = files()
    body = path.read_bytes()[:-4].replace(np.float32(1234.5).tobytes(), np.float32(7).tobytes())
    path.write_bytes(body + zlib.crc32(body).to_bytes(4, "little"))
    assert abele.Session(model, cache="cache").run(np.zeros(2))["y"][0] == 7


def with_tensor(name, value):
    model = noisy_net()
    (tensor,) = (t for t in model.graph.initializer if t.name == name)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32(value), name))
    return model


@pytest.mark.parametrize(
    ("options", "hits"),
    [
        ({"seed": 9}, True),
        ({"optimizer": abele.Adam(lr=0.5)}, True),
        ({"model": with_tensor("w2", np.ones((8, 3)))}, True),
        ({"model": with_tensor("ratio", 0.5)}, False),
        ({"model": noisy_net("Tanh")}, False),
        ({"loss": "out"}, False),
        ({"optimizer": abele.Adam(eps=0.1)}, False),
        ({"optimizer": abele.AdamW()}, False),
        ({"groups": [("w1", abele.Adam(lr=0.1))]}, False),
        ({"max_grad_norm": 0.01}, False),
        ({"loss_scaling": 8}, False),
        ({"accumulation": 2}, False),
        ({"precision": "float16"}, False),
        ({"recompute": "all"}, False),
        ({"memory": "64GiB"}, False),
        ({"disabled_passes": "fuse"}, False),
    ],
)
def test_the_key_has_all_that_the_program_depends_on(options, hits):
    cached().compile(*BATCH)
    session, plain = cached(**options), classifier(**options)
    batch = BATCH[:1] if "loss" in options else BATCH
    assert session.compile(*batch).from_cache == hits
    assert [session.step(*batch) for _ in range(3)] == [plain.step(*batch) for _ in range(3)]


def test_shapes_watches_and_frozen_weights_have_programs_of_their_own():
    cached().compile(*BATCH)
    assert not cached().compile(DATA["x"][:5], DATA["y"][:5]).from_cache
    watching = cached()
    watching.watch("hidden")
    assert not watching.compile(*BATCH).from_cache
    model = loaded(noisy_net())
    model.freeze("w1")
    assert not abele.Session(model, "cross-entropy", cache="cache").compile(*BATCH).from_cache
    assert len(files()) == 4 and cached().compile(*BATCH).from_cache


def test_a_damaged_or_stale_file_is_compiled_again():
    loss = cached().step(*BATCH)
    (path,) = files()
    sound = path.read_bytes()
    stale = sound[:-4].replace(abele.__version__.encode(), b"0.0.1", 1)
    flipped = [sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :] for at in (3, 900, -2)]
    for bad in (
        b"",
        sound[:50],
        sound[:-1],
        stale + zlib.crc32(stale).to_bytes(4, "little"),
        *flipped,
    ):
        path.write_bytes(bad)
        session = cached()
        assert not session.compile(*BATCH).from_cache
        assert session.step(*BATCH) == loss
        assert path.read_bytes() == sound


@pytest.mark.parametrize("model", [noisy_net(), recurrent()])
def test_nonsense_under_a_right_checksum_is_mostly_refused(model):
    cached(model).compile(*BATCH)
    (path,) = files()
    sound, random = path.read_bytes()[:-4], np.random.default_rng(0)
    hits = 0
    for at in random.integers(0, len(sound), 60):
        body = sound[:at] + bytes([sound[at] ^ int(random.integers(1, 256))]) + sound[at + 1 :]
        path.write_bytes(body + zlib.crc32(body).to_bytes(4, "little"))
        hits += cached(model).compile(*BATCH).from_cache
    assert hits < 30  # text and the values of constants may be anything


def test_a_program_that_depends_on_the_data_is_not_kept():
    model = make_model([("NonZero", ["x"], "at")], [port("x", [3])], [port("at", None, 7)])
    for x in ([0, 1, 1], [1, 0, 0]):
        found = abele.Session(loaded(model), cache="cache").run(np.array(x))["at"]
        np.testing.assert_array_equal(found, np.nonzero(x))
    assert not Path("cache").exists()


def test_a_folder_that_cannot_be_written_is_a_warning():
    Path("cache").write_text("a file")
    session = cached()
    assert session.step(*BATCH) == classifier().step(*BATCH)
    with pytest.warns(RuntimeWarning, match="not cached: cannot write 'cache/"):
        session.step(*BATCH)


def test_an_exported_executable_holds_all_programs():
    first, second = classifier(accumulation=2), classifier(accumulation=2)
    for mode in ("step", "evaluate"):
        first.compile(*BATCH, mode)
    first.save_executable("programs")
    second.load_executable("programs")
    assert second.compile(*BATCH).from_cache and second.compile(*BATCH, "evaluate").from_cache
    assert not second.compile(DATA["x"], mode="run").from_cache
    assert [second.step(*BATCH) for _ in range(4)] == [first.step(*BATCH) for _ in range(4)]

    other = classifier(noisy_net("Tanh"), accumulation=2)
    other.load_executable("programs")
    assert not other.compile(*BATCH).from_cache
    Path("programs").write_bytes(Path("programs").read_bytes()[:-9])
    with pytest.raises(abele.InvalidError, match="'programs' is damaged"):
        other.load_executable("programs")


def test_commands_share_a_folder(monkeypatch):
    onnx.save(noisy_net(), "model.onnx")
    np.savez("data.npz", **blobs(50))
    train = ("train", "model.onnx", "--data", "data.npz", "--loss", "cross-entropy", "--output")
    command(*train, "plain.onnx")
    runs = [
        subprocess.Popen(
            [COMMAND, *train, f"{i}.onnx", "--cache", "cache"], stdout=subprocess.DEVNULL
        )
        for i in range(4)
    ]
    assert [run.wait() for run in runs] == [0] * 4
    written = files()
    assert {path.suffix for path in written} == {".abele"}
    monkeypatch.setenv("ABELE_CACHE_DIR", "cache")
    assert "loaded from the cache" in command(*train, "4.onnx").stdout
    assert files() == written
    assert {Path(f"{i}.onnx").read_bytes() for i in range(5)} == {Path("plain.onnx").read_bytes()}
