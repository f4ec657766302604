"""No number in a model crashes the compiler, and none makes it take much time or memory."""

import functools
import itertools
import json
import os
import random
import resource
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import abele
from oracles import Graph, ints, normal
from samples import ROOT

HOSTILE = [0, -1, 13, 2**31 - 1, 2**31, 2**47, 2**62, 2**63 - 1, -(2**63)]
FOREVER = np.int64(2**63 - 1)


@functools.cache
def seeds():
    return runpy.run_path(str(ROOT / "tests/fuzz/seeds/run.py"))["SEEDS"]


def feeds_of(model):
    shapes = {
        p.name: [d.dim_value for d in p.type.tensor_type.shape.dim] for p in model.graph.input
    }
    return {name: np.full(shape, 0.5, np.float32) for name, shape in shapes.items()}


def test_each_operator_has_a_seed_that_runs():
    used = {f"{n.domain}.{n.op_type}".lstrip(".") for model in seeds() for n in model.graph.node}
    assert {row.name for row in abele.operators() if row.family != "custom"} <= used
    for model in seeds():
        session = abele.Session(abele.load(model.SerializeToString()), threads=1)
        assert len(session.run(feeds_of(model))) == len(model.graph.output)


# ---- Each in a process of its own, with 1 GiB of address space ----

WORKER = """
import json, resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
import numpy as np, abele
for line in sys.stdin:
    data, start, message = bytes.fromhex(line), time.process_time(), ""
    try:
        model = abele.load(data)
        if sys.argv[1] == "infer":
            model.infer(model.outputs[0].name)
        else:
            feeds = {p.name: np.zeros(p.shape, p.dtype) for p in model.inputs}
            abele.Session(model, threads=1).compile(feeds)
    except (abele.Error, MemoryError) as error:
        message = str(error)
    print(json.dumps([message, time.process_time() - start]), flush=True)
"""


def outcomes(models, action="compile"):
    """The error, or "", and the CPU seconds of each."""
    done = subprocess.run(
        [sys.executable, "-c", WORKER, action],
        input="".join(model.SerializeToString().hex() + "\n" for model in models),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (600, 600)),
        capture_output=True,
        text=True,
    )
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0, done.stderr[-500:] + onnx.printer.to_text(models[len(results)])
    return results


def with_one_change(model):
    """Copies with one hostile integer, a list of a wrong length, or an input that is omitted."""

    def copy():
        return onnx.ModelProto.FromString(model.SerializeToString())

    for i, node in enumerate(model.graph.node):
        for k in range(len(node.input)):
            (changed := copy()).graph.node[i].input[k] = ""
            yield changed
        for k, attr in enumerate(node.attribute):
            values = HOSTILE if attr.type == attr.INT else []
            if attr.type == attr.INTS:
                old = list(attr.ints)
                values = [old[1:], old * 13, *([*old[:-1], x] for x in HOSTILE)]
            for value in values:
                new = helper.make_attribute(attr.name, value, attr_type=attr.type)
                (changed := copy()).graph.node[i].attribute[k].CopyFrom(new)
                yield changed
    for i, tensor in enumerate(model.graph.initializer):
        for value in HOSTILE if tensor.data_type == tensor.INT64 else []:
            array = numpy_helper.to_array(tensor).copy()
            array.flat[-1] = value
            new = numpy_helper.from_array(array, tensor.name)
            (changed := copy()).graph.initializer[i].CopyFrom(new)
            yield changed


@pytest.mark.parametrize("share", [0.1, pytest.param(1, marks=pytest.mark.full)])
def test_a_hostile_number_compiles_or_is_refused(share):
    chosen = random.Random(0).sample(seeds(), round(share * len(seeds())))
    models = list(itertools.chain.from_iterable(map(with_one_change, chosen)))
    results = outcomes(models)
    assert 0.3 < np.mean([bool(message) for message, _ in results]) < 0.95
    for model, (message, seconds) in zip(models, results, strict=True):
        assert "internal error" not in message, onnx.printer.to_text(model)
        assert seconds < 1, onnx.printer.to_text(model)


# ---- Budgets ----


def body(inputs, outputs, nodes):
    return parser.parse_graph(f"g ({inputs}) => ({outputs}) {{ {nodes} }}")


def ones(g, *shape):
    return g.node("Expand", np.int64(1), ints(*shape))


def as_shape(g, value):
    return g.node("Reshape", g.input(normal(1)), g.node("ReduceMin", value, keepdims=0))


def many_sums(g):
    """Little memory, and much time."""
    x = ones(g, 2**20)
    return as_shape(g, g.node("Max", *(g.node("ReduceMax", x) for _ in range(2000))))


def doubling(g):
    x = ints(1)
    for _ in range(40):
        x = g.node("Concat", x, x, axis=0)
    return as_shape(g, x)


def loop(g, nodes, trips=FOREVER, start=None):
    start = start or g.node("SequenceConstruct", g.input(normal(1)))
    return g.node("Loop", trips, None, start, body=body("i, c, a", "d, b", nodes))


def nested_loops(g):
    nodes = "d = Identity(c) b = Identity(a)"
    for _ in range(5):
        inner = f"g (i, c, a) => (d, b) {{ {nodes} }}"
        nodes = f'n = Constant<value_int = 99>() d = Identity(c) b = Loop<body = {inner}>(n, "", a)'
    return loop(g, nodes, np.int64(99))


def skips(g):
    return g.node(
        "TfIdfVectorizer", ones(g, 2**22), mode="TF", min_gram_length=2, max_gram_length=2,
        max_skip_count=2**40, ngram_counts=[0, 0], ngram_indexes=[0], pool_int64s=[1, 2],
    )  # fmt: skip


FOLDING, UNROLLED = "the limit on constant folding", "a program of more than 1048576 values"
PREPENDING = "z = Constant<value_int = 0>() d = Identity(c) b = SequenceInsert(a, x0, z)"
PAST_A_LIMIT = {
    "one constant": (lambda g: as_shape(g, ones(g, 2**40)), FOLDING),
    "doubling": (doubling, FOLDING),
    "sums": (many_sums, FOLDING),
    "product": (lambda g: as_shape(g, g.node("MatMul", *[ones(g, 2000, 2000)] * 2)), FOLDING),
    "sequence copies": (lambda g: loop(g, PREPENDING, np.int64(100000)), FOLDING),
    "list": (lambda g: g.node("Reshape", normal(1), ones(g, 2**27)), "the limit is 1048576"),
    "trips": (lambda g: loop(g, "d = Identity(c) b = SequenceInsert(a, x0)"), UNROLLED),
    "nested loops": (nested_loops, "values|nodes once its loops are written out"),
    "pieces": (lambda g: g.node("SplitToSequence", ones(g, 2**30)), UNROLLED),
    "skips": (skips, UNROLLED),
    "strides": (
        lambda g: g.node("ConvTranspose", normal(1, 2, 2), normal(2, 2, 2), strides=[2**30]),
        "the limit is 65536 phases",
    ),
    "table": (lambda g: g.node("Resize", normal(2), None, None, ints(2**27)), "limit is 67108864"),
}


def proto_of(make):
    graph = Graph()
    return graph.proto(make(graph))


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_a_model_past_a_limit_is_refused_at_once(name):
    make, wanted = PAST_A_LIMIT[name]
    ((message, seconds),) = outcomes([proto_of(make)])
    assert any(part in message for part in wanted.split("|")), message
    assert seconds < 1


def test_a_large_result_costs_nothing_until_it_runs():
    def ranges(g):
        return g.node(
            "Max",
            *(g.node("Range", np.int64(i), np.int64(i + 2**18), np.int64(1)) for i in range(600)),
        )

    def pad(g):
        return g.node("Pad", g.input(normal(3)), ints(0, 2**27), mode="reflect")

    assert [message for message, _ in outcomes([proto_of(ranges), proto_of(pad)])] == ["", ""]


def test_tables_are_right_once_the_budget_is_spent():
    g = Graph()
    counts = [2**18 - i for i in range(80)]
    ranges = [g.node("Range", np.int64(0), np.int64(count), np.int64(1)) for count in counts]
    sums = g.run(*(g.node("ReduceSum", x, keepdims=0) for x in ranges))
    assert sums == [count * (count - 1) // 2 for count in counts]


def test_shapes_alone_never_wait_for_constants():
    def endless(g):
        nodes = "d = Equal(a, a) b = Neg(a)"
        return as_shape(g, loop(g, nodes, start=g.stored(np.int64(1))))

    def heavy(g):
        scores = g.node("Softmax", g.node("Expand", np.float32(1), ints(2**20, 2**20)))
        return as_shape(g, g.node("Cast", scores, to=7))

    for message, seconds in outcomes([proto_of(endless), proto_of(heavy)], "infer"):
        assert "depends on" in message and seconds < 2


def test_sequences_that_share_a_start_stay_apart():
    g = Graph()
    start = g.node("SequenceInsert", g.node("SequenceConstruct", ints(1)), ints(2))
    first, second = (g.node("SequenceInsert", start, ints(x)) for x in (3, 4))
    shorter = g.node("SequenceErase", first)
    third = g.node("SequenceInsert", shorter, ints(5))
    rest = g.node("SequenceInsert", g.node("SequenceErase", first, np.int64(0)), ints(6))
    lists = [g.node("ConcatFromSequence", s, axis=0) for s in (start, first, second, third, rest)]
    assert [x.tolist() for x in g.run(*lists)] == [
        [1, 2],
        [1, 2, 3],
        [1, 2, 4],
        [1, 2, 5],
        [2, 3, 6],
    ]


def test_the_deepest_nesting_trains_on_a_small_stack():
    nodes = "y0 = Tanh(x0)"
    for i in range(29):
        other = f"else_branch = g () => (z{i}) {{ z{i} = Neg(x0) }}"
        nodes = f"y{i + 1} = If<then_branch = g () => (y{i}) {{ {nodes} }}, {other}>(c)"
    text = (
        f'<ir_version: 10, opset_import: ["": 21]> g (float[2] x0, bool c) => (y29) {{ {nodes} }}'
    )
    model = abele.load(parser.parse_model(text).SerializeToString())
    feeds = {"x0": np.zeros(2, np.float32), "c": np.array(True)}
    usual = threading.stack_size(512 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            gradients = pool.submit(
                abele.Session(model, threads=1).gradients, feeds, ["x0"]
            ).result()
    finally:
        threading.stack_size(usual)
    assert gradients["x0"].tolist() == [1, 1]
