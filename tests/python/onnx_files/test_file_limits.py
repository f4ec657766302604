"""A file that is past a limit is refused at once and in little memory, and one within it loads."""

import io
import json
import re
import resource
import struct
import subprocess
import time
import zipfile
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper

import abele
from onnx_forms import draw, function, load, make_model, mlp, node, port, run, tensor
from samples import COMMAND, ROOT

MIB = 2**20


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def under_a_cap(*words):
    """Runs the command in 1 GiB of address space. Returns its result and its CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    line = ["sh", "-c", 'ulimit -v 1048576 && exec "$@"', "sh", COMMAND, *words]
    done = subprocess.run(line, capture_output=True, text=True)
    return done, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def assert_refused(message, *words):
    done, seconds = under_a_cap(*words)
    assert done.returncode == 1 and re.search(message, done.stderr), done.stderr
    assert seconds < 1


# ---- Models as bytes, since protobuf itself refuses some of them ----


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def of_graph(graph):
    return b"\x08\x08" + field(7, graph) + field(8, b"\x10\x11")


def wrapped(numbers, times):
    """Empty messages in one another, under these field numbers in turn."""
    heads, size = [], 0
    for number in reversed(numbers * times):
        heads.append(varint(number << 3 | 2) + varint(size))
        size += len(heads[-1])
    return b"".join(reversed(heads))


RELU = field(1, node("Relu", ["x"], ["y"]).SerializeToString())


def of_tensors(*tensors, sparse=()):
    proto = mlp()
    proto.graph.initializer.extend(tensors)
    for index, shape in enumerate(sparse):
        parts = tensor(f"s{index}", np.float32([1])), tensor("", [0])
        proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, shape))
    return proto.SerializeToString()


# ---- Functions ----


def call(level, source="a", result="b", **attributes):
    return node(f"F{level}", [source], [result], domain="local", **attributes)


def calling(bodies, **attributes):
    """A model that calls the last of the functions F0, F1, ..., which have these bodies."""
    functions = [function(f"F{i}", ["a"], ["b"], body) for i, body in enumerate(bodies)]
    first = call(len(bodies) - 1, "x", "y", **attributes)
    proto = make_model([first], [port("x", [2])], [port("y", [2])], functions=functions)
    return proto.SerializeToString()


def doubling(levels, leaf=None, between="m"):
    bodies = [[call(i, "a", between), call(i, between, "b")] for i in range(levels)]
    return calling([[leaf or node("Neg", ["a"], ["b"])], *bodies])


def referring(made, *names):
    for name in names:
        made.attribute.add(name=name, ref_attr_name="g", type=AttributeProto.GRAPH)
    return made


def branch(*nodes):
    return helper.make_graph(nodes, "branch", [], [port("b", [2])])


def passing_graphs(levels, *names):
    """Each function passes on a graph that holds, under these names, the one that it was given."""
    choice = referring(node("If", ["a"], ["b"]), *names)
    bodies = [[call(i, g=branch(choice))] for i in range(levels)]
    return calling([[choice], *bodies], g=branch(node("Neg", ["x"], ["b"])))


def nesting_in_calls(levels):
    bodies = [[node("If", ["a"], ["b"], then_branch=branch(call(i)))] for i in range(levels)]
    return calling([[node("Neg", ["a"], ["b"])], *bodies])


NESTS, NODES, NAMES = "nest more than 100 deep", "limit of 1048576 nodes", "limit of 256 MiB"
MODELS = {
    "nested subgraphs": (lambda: of_graph(wrapped([1, 5, 6], 30_000)), NESTS),
    "nested types": (lambda: of_graph(field(11, field(2, wrapped([4, 1], 30_000)))), NESTS),
    "nodes": (lambda: of_graph(RELU * (MIB + 1)), NODES),
    "empty nodes": (lambda: of_graph(b"\x0a\0" * 20 * MIB), NODES),
    "nodes in subgraphs": (
        lambda: of_graph(field(1, field(5, field(6, RELU * 1024))) * 1024),
        NODES,
    ),
    "parts": (lambda: of_graph(b"\x2a\0" * 20 * MIB), "limit of 16777216 parts"),
    "attributes": (lambda: of_graph(field(1, b"\x2a\0" * 1025)), "limit of 1024 attributes"),
    "rank": (lambda: of_tensors(TensorProto(dims=[1] * 13)), "rank 13 is above the limit of 12"),
    "packed rank": (lambda: of_graph(field(5, field(1, b"\1" * 20 * MIB))), "rank 20971520"),
    "rank of an input": (
        lambda: of_graph(field(11, port("x", [1] * 1000).SerializeToString())),
        "'x' has rank 1000",
    ),
    "elements": (lambda: of_tensors(TensorProto(dims=[2**32] * 2)), "too many elements"),
    "values": (lambda: of_tensors(TensorProto(dims=[2**40], data_type=1)), "but it has 0"),
    "length": (lambda: b"\x08\x08\x3a" + varint(2**62), "truncated"),
    "sparse tensor": (lambda: of_tensors(sparse=[[2**28]]), "sparse .* above the limit"),
    "sparse tensors": (lambda: of_tensors(sparse=[[2**24]] * 99), "sparse .* above the limit"),
    "calls in calls": (
        lambda: calling([[], *([call(i)] for i in range(5000))]),
        "calls nest more than 64 deep",
    ),
    "calls that double": (lambda: doubling(60), NODES),
    "calls with long names": (lambda: doubling(16, between="m" * 10_000), NAMES),
    "calls with long lists": (
        lambda: doubling(16, node("Neg", ["a"], ["b"], list=[0] * 100_000)),
        NAMES,
    ),
    "graphs that double": (lambda: passing_graphs(30, "then_branch", "else_branch"), "limit of"),
    "graphs that deepen": (lambda: passing_graphs(60, "then_branch"), NESTS),
    "subgraphs through calls": (lambda: nesting_in_calls(60), NESTS),
}


@pytest.mark.parametrize("case", MODELS)
def test_a_model_past_a_limit(case):
    make, message = MODELS[case]
    Path("m.onnx").write_bytes(make())
    assert_refused(message, "inspect", "m.onnx")


def test_calls_within_the_limits():
    assert len(abele.load(doubling(12)).nodes) == 2**12
    assert len(abele.load(nesting_in_calls(25)).nodes) == 1
    x = draw(2)
    deep = calling([[node("Neg", ["a"], ["b"])], *([call(i)] for i in range(63))])
    np.testing.assert_array_equal(run(abele.load(deep), {"x": x})[0], -x)


@pytest.mark.parametrize("op", ["Loop", "If"])
def test_a_subgraph_with_many_ports_is_analysed_in_linear_time(op):
    def seconds(count):
        given, copies, results = ([f"{kind}{i}" for i in range(count)] for kind in "gcr")
        sources = given if op == "Loop" else ["x"] * count
        nodes = [node("Identity", [a], [b]) for a, b in zip(sources, copies, strict=True)]
        ports = (["trip", "on", *given], ["on", *copies]) if op == "Loop" else ([], copies)
        body = helper.make_graph(nodes, "body", *([port(n, [1]) for n in side] for side in ports))
        if op == "Loop":
            holder = node(op, ["x", "x", *["x"] * count], results, body=body)
        else:
            holder = node(op, ["x"], results, then_branch=body, else_branch=body)
        content = make_model([holder], [port("x", [1])], [port("r0", [1])]).SerializeToString()
        start = time.process_time()
        assert not abele.load(content).stored
        return time.process_time() - start

    assert seconds(40_000) < 100 * seconds(2_000)  # a quadratic step gives 400


def test_a_file_is_read_once_however_its_location_is_spelt():
    Path("w").write_bytes(bytes(8 * MIB))
    proto = mlp()
    for i in range(200):
        added = proto.graph.initializer.add(name=f"t{i}", data_type=1, dims=[1])
        added.data_location = TensorProto.EXTERNAL
        added.external_data.add(key="location", value="./" * i + "w")
    Path("m.onnx").write_bytes(proto.SerializeToString())
    done, _ = under_a_cap("inspect", "m.onnx")
    assert done.returncode == 0, done.stderr


# ---- Arrays and weights ----


def npy(shape, header_length=None):
    header = f"{{'descr': '<f4', 'fortran_order': True, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", header_length or len(header)) + header


def zeros_deflated(mebibytes, members=1, claimed=None):
    """An archive of arrays of zeros. A flushed block can be repeated, which saves deflating it."""
    head, zeros = npy((mebibytes * MIB // 16, 4)), bytes(MIB)
    packer = zlib.compressobj(9, wbits=-15)
    first, block = (packer.compress(b) + packer.flush(zlib.Z_FULL_FLUSH) for b in (head, zeros))
    packed, crc = first + block * mebibytes + packer.flush(), zlib.crc32(head)
    for _ in range(mebibytes):
        crc = zlib.crc32(zeros, crc)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for i in range(members):
            archive.writestr(f"arr_{i}.npy", packed)
            entry = archive.filelist[-1]
            entry.compress_type, entry.CRC = zipfile.ZIP_DEFLATED, crc
            entry.file_size = claimed or len(head) + mebibytes * MIB
    return file.getvalue()


UNZIPS = "compressed bytes would become .* above the limit .* numpy.savez"
ARRAYS = {
    "one bomb": (lambda: zeros_deflated(800), UNZIPS),
    "many small bombs": (lambda: zeros_deflated(20, members=100), UNZIPS),
    "a size beyond deflate": (lambda: zeros_deflated(1, claimed=2**50), "the size of an array"),
    "a size that is too small": (lambda: zeros_deflated(100, claimed=200), "compressed data"),
    "a header's length": (lambda: npy((1,), 2**32 - 1), "truncated"),
    "a shape without data": (lambda: npy((2**23, 2**23)), "truncated"),
    "a product": (lambda: npy((2**32, 2**32)), "too many elements"),
    "a rank": (lambda: npy((1,) * 1000), "rank 1000"),
    "a nested header": (lambda: npy("(" * 100_000), "header is damaged"),
}


@pytest.mark.parametrize("case", ARRAYS)
def test_arrays_past_a_limit(case):
    make, message = ARRAYS[case]
    onnx.save(mlp(), "m.onnx")
    Path("data").write_bytes(make())
    assert_refused(message, "run", "m.onnx", "--data", "data", "--output", "out.npz")


def test_an_archive_that_deflates_well_is_read():
    largest = make_model([node("ReduceMax", ["x"], ["y"])], [port("x", ["N", 4])], [port("y", [])])
    onnx.save(largest, "m.onnx")
    Path("data").write_bytes(zeros_deflated(16))
    done, _ = under_a_cap("run", "m.onnx", "--data", "data", "--output", "out.npy")
    assert done.returncode == 0, done.stderr
    assert np.load("out.npy").item() == 0


def weights(header, length=None):
    header = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", length or len(header)) + header + bytes(12)


def entry(shape, *offsets):
    return {"dtype": "F32", "shape": shape, "data_offsets": offsets}


WEIGHTS = {
    "a header's length": (weights({}, 2**63), "not in the safetensors format"),
    "a header past the end": (weights({}, 10**8), "truncated"),
    "a nested header": (weights(b'{"a":' * 100_000), "damaged"),
    "a rank": (weights({"a": entry([1] * 100_000, 0, 4)}), "rank 100000"),
    "a shape without data": (weights({"a": entry([2**40], 0, 2**42)}), "truncated"),
    "an overlap": (weights({"a": entry([2], 0, 8), "b": entry([1], 4, 8)}), "'b' overlaps 'a'"),
}


@pytest.mark.parametrize("case", WEIGHTS)
def test_weights_past_a_limit(case):
    content, message = WEIGHTS[case]
    onnx.save(mlp(), "m.onnx")
    np.save("x.npy", draw(1, 20))
    Path("w").write_bytes(content)
    assert_refused(message, "run", "m.onnx", "--weights", "w", "--data", "x.npy", "--output", "o")


DOWNLOADS = {
    "git-LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 9\n",
    "HTML page": b"<!DOCTYPE html>\n<html><body>404</body></html>",
}


@pytest.mark.parametrize("what", DOWNLOADS)
@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("victim", ["m.onnx", "m.data", "w", "x.npy"])
def test_a_failed_download_is_told_in_place_of_any_file(what, windows, victim):
    abele.Session(load(mlp())).save_weights("w")
    onnx.save(mlp(), "m.onnx", save_as_external_data=True, location="m.data")
    np.save("x.npy", draw(1, 20))
    text = DOWNLOADS[what]
    Path(victim).write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") if windows else text)
    words = "run", "m.onnx", "--weights", "w", "--data", "x.npy", "--output", "o"
    assert_refused(f"'{victim}'.*{what}", *words)


def test_the_manual_has_each_limit_of_the_header():
    limits = re.findall(r"#define (AB_MAX_\w+)", (ROOT / "src/base/limits.h").read_text())
    page = (ROOT / "docs/reliability.md").read_text()
    assert limits and [name for name in limits if f"`{name}`" not in page] == []


# ---- Names ----

HOSTILE = "a\033[2J\x9b\u202e\n模型BAD"


def with_bad_bytes(proto):
    return proto.SerializeToString().replace(b"BAD", b"\xff\xc0\x80")


def assert_printable(text):
    assert "模型???" in text and "a?[2J?" in text
    assert text.replace("\n", "").isprintable()


def test_names_stay_text_in_errors_and_programs(capfd):
    ports = [port("x", [2])], [port("y", [2])]
    with pytest.raises(abele.InvalidError) as refusal:
        abele.load(with_bad_bytes(make_model([node("Neg", [HOSTILE], ["y"])], *ports)))
    assert_printable(str(refusal.value))

    shown = node("PrintTensor", ["x"], ["y"], HOSTILE, domain="ai.graphcore", title=HOSTILE)
    session = abele.Session(abele.load(with_bad_bytes(make_model([shown], *ports))))
    session.run({"x": draw(2)})
    assert_printable(capfd.readouterr().err)
    assert_printable(session.program_text())


def test_any_name_makes_a_json_header_that_is_read_back():
    nodes = [node("MatMul", ["x", HOSTILE], ["y"])]
    proto = make_model(nodes, [port("x", [1, 2])], [port("y", [1, 2])], {HOSTILE: draw(2, 2)})
    first, second = (abele.Session(abele.load(with_bad_bytes(proto)), "mse") for _ in range(2))
    x = {"x": draw(1, 2)}
    first.step(x, draw(1, 2, seed=1))
    first.save_weights("w")
    content = Path("w").read_bytes()
    header = json.loads(content[8 : 8 + struct.unpack_from("<Q", content)[0]].decode())
    assert HOSTILE.replace("BAD", "\udcff\udcc0\udc80") in header
    second.load_weights("w")
    np.testing.assert_array_equal(second.run(x)["y"], first.run(x)["y"])
    assert not np.array_equal(second.run(x)["y"], run(load(proto), x)[0])
