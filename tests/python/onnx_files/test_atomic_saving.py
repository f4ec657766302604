"""A full disk or a kill leaves the old files or the new ones, and a save removes only its own."""

import contextlib
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import abele
import popart
import poptorch
from onnx_forms import assert_outputs, draw, load, mlp, oracle, run

X = {"x": draw(5, 20)}
ERRORS = (abele.FileError, popart.popart_exception, poptorch.Error)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _split(monkeypatch):
    monkeypatch.setenv("ABELE_EXTERNAL_DATA_ABOVE", "1000")


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def weights(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def check_is_mlp(path):
    assert_outputs(run(abele.load(path), X), oracle(mlp(), X))


@contextlib.contextmanager
def room_for(size):
    """Files cannot grow past `size`, and the signal that says so ends the process."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


# ---- Kills ----

# Each save gives all weights the next number. A child is forked for each line of input, loads the
# file that it then saves over, and reports each save that has returned.
SAVER = """
import os, sys
import numpy as np
import abele

for _ in sys.stdin:
    if os.fork():
        os.wait()
        print("gone", flush=True)
        continue
    try:
        session = abele.Session(abele.load("m.onnx"), "mse", abele.SGD(0.1), threads=1)
        version = int(session.read("w1").flat[0])
        print(os.getpid(), flush=True)
        while True:
            version += 1
            for name in sys.argv[1:]:
                session.write(name, np.full_like(session.read(name), version))
            session.save("m.onnx")
            os.write(1, b"%d\\n" % version)
    finally:
        os._exit(1)
"""


@pytest.mark.usefixtures("_split")
def test_two_hundred_kills_lose_nothing():
    proto = mlp()
    for tensor in proto.graph.initializer:
        zeros = np.zeros_like(numpy_helper.to_array(tensor))
        tensor.CopyFrom(numpy_helper.from_array(zeros, tensor.name))
    names = [tensor.name for tensor in proto.graph.initializer]
    model = load(proto)
    start = time.perf_counter()
    model.save("m.onnx")
    longest_wait = min(3 * (time.perf_counter() - start), 0.05)
    moments, version = random.Random(0), 0
    with subprocess.Popen(
        [sys.executable, "-c", SAVER, *names],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as saver:
        for _ in range(200):
            print(file=saver.stdin, flush=True)
            child = int(saver.stdout.readline())
            time.sleep(moments.uniform(0, longest_wait))
            os.kill(child, signal.SIGKILL)
            while (line := saver.stdout.readline()) != "gone\n":
                version = int(line)
            values = {float(x) for array in weights("m.onnx").values() for x in np.unique(array)}
            assert values in ({version}, {version + 1})
            version = int(values.pop())
    assert version > 0
    abele.load("m.onnx").save("m.onnx")
    assert not list(Path().glob(".*"))


@pytest.mark.usefixtures("_split")
def test_saves_at_the_same_time_do_not_mix():
    load(mlp()).save("m.onnx")
    code = "import abele; m = abele.load('first.onnx'); [m.save('m.onnx') for _ in range(20)]"
    onnx.save(mlp(), "first.onnx")
    savers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]
    assert [saver.wait() for saver in savers] == [0, 0]
    check_is_mlp("m.onnx")


# ---- A full disk ----


def popart_session(source):
    builder = popart.Builder(source)
    loss = builder.aiGraphcore.l1loss([builder.getOutputTensorIds()[0]], 1.0)
    shapes = popart.InputShapeInfo()
    shapes.add("x", popart.TensorInfo("FLOAT", [5, 20]))
    session = popart.TrainingSession(
        builder.getModelProto(),
        popart.DataFlow(1, [loss]),
        loss,
        popart.ConstSGD(0.01),
        popart.DeviceManager().createCpuDevice(),
        inputShapeInfo=shapes,
    )
    session.prepareDevice()
    session.weightsFromHost()
    return session


def train(session):
    session.run(popart.PyStepIO(X, session.initAnchorArrays()))


def with_named_data(*names, location="w.bin"):
    builder = popart.Builder(mlp().SerializeToString())
    builder.saveInitializersExternally(list(names), location)
    return popart_session(builder.getModelProto())


def abele_saver(method):
    session = abele.Session(load(mlp()), "mse", abele.SGD(0.01))
    return getattr(session, method), lambda: session.step(X, draw(5, 3))


def popart_saver():
    # The named file is the smaller one, so it fits where the model does not.
    session = with_named_data("b1")
    return session.modelToHost, lambda: train(session)


def poptorch_saver(method):
    model = poptorch.inferenceModel(torch.nn.Linear(20, 30))
    model(torch.ones(2, 20))
    return getattr(model, method), lambda: None


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: abele_saver("save"),
        lambda: abele_saver("save_checkpoint"),
        lambda: abele_saver("save_weights"),
        popart_saver,
        lambda: poptorch_saver("save"),
        lambda: poptorch_saver("exportOnnx"),
    ],
)
def test_a_full_disk_leaves_the_old_files(make, split, monkeypatch):
    monkeypatch.setenv("ABELE_EXTERNAL_DATA_ABOVE", "1000" if split else "")
    save, change = make()
    save("out")
    change()
    before = contents()
    for size in (0, 100, max(map(len, before.values())) - 50):
        with pytest.raises(ERRORS, match=r"cannot write .*too large"), room_for(size):
            save("out")
        assert contents() == before
    save("out")


# ---- What a save removes and replaces ----


@pytest.mark.usefixtures("_split")
def test_a_file_that_only_has_the_name_of_our_data_is_kept():
    onnx.save(mlp(), "m.onnx", save_as_external_data=True, location="m.onnx.abele-1.data")
    theirs = Path("m.onnx.abele-1.data").read_bytes()
    abele.load("m.onnx").save("m.onnx")
    assert Path("m.onnx.abele-1.data").read_bytes() == theirs
    assert sorted(contents()) == ["m.onnx", "m.onnx.abele-1.data", "m.onnx.abele-2.data"]
    check_is_mlp("m.onnx")


@pytest.mark.usefixtures("_split")
@pytest.mark.parametrize("keep", [os.rename, os.link])
def test_a_model_under_another_name_keeps_its_data(keep):
    model = load(mlp())
    model.save("m.onnx")
    keep("m.onnx", "best.onnx")
    for _ in range(2):
        model.save("m.onnx")
    check_is_mlp("best.onnx")
    assert len(contents()) == 4


@pytest.mark.usefixtures("_split")
def test_the_data_is_as_private_as_the_model():
    Path("m.onnx").touch(0o640)
    load(mlp()).save("m.onnx")
    assert {path.stat().st_mode & 0o777 for path in Path().iterdir()} == {0o640}


@pytest.mark.usefixtures("_split")
@pytest.mark.parametrize("absolute", [False, True])
def test_a_model_saved_through_a_link_loads_by_both_names(absolute):
    for folder in ("near", "far"):
        os.mkdir(folder)
    os.symlink(os.path.abspath("far/m") if absolute else "../far/m", "near/link")
    for _ in range(2):
        load(mlp()).save("near/link")
    assert sorted(contents()) == ["far/m", "far/m.abele-2.data", "near/link", "near/m.abele-2.data"]
    assert all(path.is_symlink() for path in Path("near").iterdir())
    check_is_mlp("near/link")
    check_is_mlp("far/m")


@pytest.mark.parametrize("path", ["m.onnx", "other.onnx"])
def test_popart_writes_to_no_location_that_only_a_model_names(path):
    onnx.save(mlp(), "m.onnx", save_as_external_data=True, location="theirs.bin")
    theirs = Path("theirs.bin").read_bytes()
    session = popart_session("m.onnx")
    train(session)
    session.modelToHost(path)
    assert Path("theirs.bin").read_bytes() == theirs
    plain = popart_session(mlp().SerializeToString())
    train(plain)
    plain.modelToHost("plain.onnx")
    np.testing.assert_equal(weights(path), weights("plain.onnx"))


def test_an_untouched_model_goes_on_referring_to_its_data():
    onnx.save(mlp(), "m.onnx", save_as_external_data=True, location="theirs.bin")
    popart.Builder("m.onnx").saveModelProto("copy.onnx")
    assert Path("copy.onnx").read_bytes() == Path("m.onnx").read_bytes()


def test_a_named_location_is_not_followed_out_of_the_folder():
    session = with_named_data("w1")
    os.mkdir("sub")
    Path("precious").write_bytes(b"precious")
    os.symlink("../precious", "sub/w.bin")
    before = contents()
    with pytest.raises(popart.popart_exception, match=r"'w\.bin' leads to '.*precious'"):
        session.modelToHost("sub/m.onnx")
    with pytest.raises(popart.popart_exception, match="holds the model's external data"):
        session.modelToHost("w.bin")
    assert contents() == before
