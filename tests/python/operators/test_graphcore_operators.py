"""The operators of ai.graphcore and custom.ops, against PyTorch or their equations."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import parser

import abele
from oracles import Graph, assert_close, normal, sampled


def u32(*values):
    return np.array(values, np.uint32)


def single(op, inputs, outputs=1, domain="ai.graphcore", **attrs):
    graph = Graph(11)
    names = [None if x is None else graph.input(x) for x in inputs]
    results = graph.node(op, *names, outputs=outputs, domain=domain, **attrs)
    return graph, names, [results] if outputs == 1 else results


def run(op, *inputs, **attrs):
    graph, _, results = single(op, inputs, **attrs)
    values = graph.run(*results)
    return values[0] if len(values) == 1 else values


def to_torch(x):
    if x is None:
        return None
    if x.dtype.kind == "f":
        return torch.tensor(x.astype(np.float64), requires_grad=True)
    return torch.tensor(x.astype(np.int64))


def check(op, inputs, reference, dtype=np.float32, **attrs):
    """Compares all outputs, and the gradients by all floating-point inputs."""
    inputs = [x.astype(dtype) if x is not None and x.dtype.kind == "f" else x for x in inputs]
    tolerance = 4e-3 if dtype == np.float16 else 2e-5
    tensors = [to_torch(x) for x in inputs]
    wanted = reference(*tensors)
    wanted = list(wanted) if isinstance(wanted, tuple | list) else [wanted]
    graph, names, results = single(op, inputs, len(wanted), **attrs)
    upstream, total = {}, 0
    for name, got, want in zip(results, graph.run(*results), wanted, strict=True):
        assert got.dtype == (dtype if want.is_floating_point() else np.int32)
        assert_close(got, want.detach().numpy(), tolerance, name)
        if want.requires_grad:
            upstream[name] = normal(*want.shape, seed=len(upstream) + 7, dtype=dtype)
            total = total + (want * torch.tensor(upstream[name])).sum()
    if not upstream:
        return
    total.backward()
    floats = {n: t for n, t in zip(names, tensors, strict=True) if n and t.grad is not None}
    session = abele.Session(graph.model(*results), threads=1)
    for name, got in session.gradients(graph.feeds, floats, upstream).items():
        assert_close(got, floats[name].grad.numpy(), tolerance, f"gradient of {name}")


def replaced(x, where, value):
    y = x.clone()
    y[where] = value
    return y


def lstm(x, w, b=None, state=None, lengths=None, full=True):
    h, c = torch.zeros(2, x.shape[1], w.shape[2], dtype=x.dtype) if state is None else state
    outputs = []
    for t, row in enumerate(x):
        gates = torch.cat([row, h], 1) @ w + (0 if b is None else b[:, None])
        forget, write, cell, show = gates
        c_now = forget.sigmoid() * c + write.sigmoid() * cell.tanh()
        h_now = show.sigmoid() * c_now.tanh()
        live = torch.tensor(True) if lengths is None else (t < lengths)[:, None]
        h, c = torch.where(live, h_now, h), torch.where(live, c_now, c)
        outputs.append(h_now * live)
    return torch.stack(outputs) if full else h, c


def sequence_slice(source, target, counts, starts, places, zero=False):
    y = target * (not zero)
    for count, start, place in zip(counts, starts, places, strict=True):
        y = replaced(y, slice(place, place + count), source[start : start + count])
    return y


def scatter(how, axis, size, align=lambda index: index):
    def reference(source, index, start=None):
        index = align(index).expand_as(source)
        shape = [size if i == axis else n for i, n in enumerate(source.shape)]
        base = torch.full(shape, float(how == "prod"), dtype=source.dtype)
        if how == "set":
            return (base if start is None else start).scatter(axis, index, source)
        if start is not None:
            return start.scatter_reduce(axis, index, source, how)
        return base.scatter_reduce(axis, index, source, how, include_self=False)

    return reference


def dilated(x, step):
    y = x.new_zeros(*x.shape[:2], (x.shape[2] - 1) * step + 1)
    return replaced(y, (..., slice(None, None, step)), x)


def nll(log_p, labels, **options):
    flat = F.nll_loss(log_p.reshape(-1, log_p.shape[-1]), labels.reshape(-1), **options)
    return flat.reshape(labels.shape) if flat.dim() else flat


X, Y = normal(3, 4), normal(3, 4, seed=1)
CUBE = np.random.default_rng(0).permutation(60).reshape(3, 4, 5) / 8 - 3
P = np.random.default_rng(0).dirichlet(np.full(4, 3), (2, 3))
LABELS = np.array([[0, 3, 1], [2, 1, 1]], np.int32)
HALVES = np.array([-2.5, -1.5, -0.5, -0.4, 0.5, 1.5, 2.5, 2.7])
SLOTS = np.array([[0, 2, 2, 4], [1, 1, 1, 0], [4, 0, 2, 2]], np.uint32)
CELL = [normal(4, 2, 3), normal(4, 8, 5) / 2, normal(4, 5), normal(2, 2, 5)]
WINDOW = {"axes": [2, 0], "sizes": [2, 1]}
PLACE = (slice(1, 2), slice(None), slice(3, 5))
RUNS = [normal(7, 2), normal(8, 2), u32(2, 0, 3), u32(5, 1, 0), u32(0, 2, 4)]

CASES = [
    ("IdentityLoss", [X], torch.mean, {}),
    ("IdentityLoss", [X], torch.sum, {"reduction": "Sum"}),
    ("IdentityLoss", [X], torch.clone, {"reduction": "None"}),
    ("L1", [X], lambda x: x.abs().mean() / 4, {"lambda": 0.25}),
    ("L1", [X * (X > 0)], lambda x: 2 * x.abs().sum(), {"lambda": 2.0, "reduction": "Sum"}),
    ("L1", [X], lambda x: 2 * x.abs(), {"lambda": 2.0, "reduction": "None"}),
    ("Nll", [P, LABELS], lambda p, k: nll(p.log(), k), {}),
    ("Nll", [P[0, 0], u32(2)[0, ...]], lambda p, k: -p[k].log(), {"reduction": "Sum"}),
    (
        "Nll",
        [P, LABELS.astype(np.uint32)],
        lambda p, k: nll(p.log(), k, ignore_index=1),
        {"ignoreIndex": 1},
    ),
    (
        "Nll",
        [np.log(P), LABELS - 1],
        lambda p, k: nll(p, k, ignore_index=-1, reduction="none"),
        {"ignoreIndex": -1, "inputIsLogProbability": 1, "reduction": "None"},
    ),
    ("Nll", [P, LABELS * 0], lambda p, k: p.sum() * 0, {"ignoreIndex": 0}),
    ("Nop", [X], torch.clone, {}),
    ("TensorRemap", [X], torch.clone, {"remap_type": 1}),
    ("Gelu", [X * 3], lambda x: F.gelu(x, approximate="tanh"), {}),
    ("GeluErf", [X * 3], F.gelu, {}),
    ("Swish", [X * 3], F.silu, {}),
    ("Scale", [X], lambda x: x * -1.5, {"scale": -1.5}),
    ("Scale", [LABELS], lambda x: x * 3, {"scale": 3.0}),
    ("ScaledAdd", [X, Y], lambda a, b: 2 * a + b, {"scale0": 2.0}),
    (
        "ScaledAdd",
        [X, Y, None, np.array(0.75)],
        lambda a, b, _, s: a / 2 + s * b,
        {"scale0": 0.5, "scale1": 9.0},
    ),
    ("Expm1", [X], torch.expm1, {}),
    ("Log1p", [abs(X)], torch.log1p, {}),
    ("Atan2", [X, Y[0]], torch.atan2, {}),
    ("Fmod", [X * 5, Y], torch.fmod, {}),
    ("Fmod", [LABELS * 3 - 5, LABELS * 2 - 3], torch.fmod, {}),
    ("Remainder", [X * 5, Y], torch.remainder, {}),
    ("Remainder", [LABELS * 3 - 5, LABELS * 2 - 3], torch.remainder, {}),
    ("Round", [HALVES], lambda x: x.sign() * (x.abs() + 0.5).floor(), {}),
    ("NearbyInt", [HALVES], torch.round, {}),
    ("BitwiseNot", [LABELS], torch.bitwise_not, {}),
    ("BitwiseAnd", [LABELS, LABELS[0] - 2], torch.bitwise_and, {}),
    ("BitwiseOr", [LABELS, LABELS[0] - 2], torch.bitwise_or, {}),
    ("BitwiseXor", [LABELS, LABELS[0] - 2], torch.bitwise_xor, {}),
    ("BitwiseXnor", [LABELS, LABELS[0] - 2], lambda a, b: ~(a ^ b), {}),
    ("IncrementMod", [LABELS], lambda x: (x + 2) % 3, {"increment": 2.0, "modulus": 3.0}),
    ("IncrementMod", [X], lambda x: (x + 0.5) % 1.25, {"increment": 0.5, "modulus": 1.25}),
    ("Reshape", [CUBE], lambda x: x.reshape(3, 10, 2), {"shape": [0, -1, 2]}),
    (
        "Slice",
        [CUBE],
        lambda x: x[1:, :, :-2],
        {"starts": [0, 1], "ends": [-2, 99], "axes": [2, 0]},
    ),
    ("Reverse", [CUBE], lambda x: x.flip(0, 2), {"dimensions": [0, -1]}),
    ("Subsample", [CUBE], lambda x: x[::2, ::9, ::3], {"strides": [2, 9, 3]}),
    (
        "DepthToSpace",
        [normal(1, 8, 2, 3)],
        lambda x: F.pixel_shuffle(x, 2),
        {"blocksize": 2, "mode": "CRD"},
    ),
    ("DynamicSlice", [CUBE, u32(3, 1)], lambda x, _: x[PLACE], WINDOW | {"noOverlap": 1}),
    ("DynamicSlice", [CUBE, u32(3, 1), normal(4, 2)], lambda x, *_: x[PLACE][0], WINDOW),
    (
        "DynamicUpdate",
        [CUBE, u32(3, 1), normal(1, 4, 2)],
        lambda x, _, s: replaced(x, PLACE, s),
        WINDOW,
    ),
    (
        "DynamicAdd",
        [CUBE, u32(3, 1), normal(4, 2)],
        lambda x, _, s: replaced(x, PLACE, x[PLACE] + s),
        WINDOW,
    ),
    ("DynamicZero", [CUBE, u32(3, 1)], lambda x, _: replaced(x, PLACE, 0), WINDOW),
    ("SequenceSlice", RUNS, sequence_slice, {}),
    (
        "SequenceSlice",
        RUNS,
        lambda s, t, *rest: sequence_slice(s, t.detach(), *rest, zero=True),
        {"zeroUnused": 1},
    ),
    ("LSTM", CELL[:2], lstm, {}),
    ("LSTM", CELL, lambda *all: lstm(*all, full=False), {"outputFullSequence": 0}),
    ("LSTM", [*CELL, np.array([4, 2], np.int32)], lstm, {}),
    (
        "MultiConv",
        [normal(2, 4, 5, 5), normal(6, 2, 3, 2), None, normal(1, 2, 4), normal(3, 2, 2), normal(3)],
        lambda x, w, _, y, v, b: (
            F.conv2d(F.pad(x, (0, 2, 1, 0)), w, stride=(2, 1), dilation=(1, 2), groups=2),
            F.pad(F.conv1d(dilated(y, 2), v, padding=1), (1, 2)) + b[:, None],
        ),
        {
            "numConvs": 2,
            "strides": [2, 1, 1],
            "dilations": [1, 2, 1],
            "inDilations": [1, 1, 2],
            "pads": [1, 0, 0, 2, 1, 1],
            "outPads": [0, 0, 0, 0, 1, 2],
        },
    ),
    ("ReduceMedian", [CUBE], lambda x: tuple(x.median(1, keepdim=True)), {"axes": [1]}),
    ("ReduceMedian", [CUBE], lambda x: tuple(x.flatten().median(0)), {"keepdims": 0}),
    (
        "ReduceMedian",
        [CUBE],
        lambda x: tuple(x.transpose(0, 1).flatten(1).median(1)),
        {"axes": [-1, 0], "keepdims": 0},
    ),
    ("Sort", [CUBE], lambda x: tuple(x.sort()), {}),
    (
        "Sort",
        [CUBE.round()],
        lambda x: tuple(x.sort(dim=1, descending=True, stable=True)),
        {"axis": 1, "descending": 1, "stable": 1},
    ),
    *(
        ("ScatterReduce", inputs, scatter(how, 1, 5), {"axis_size": 5, "reduction": name})
        for name, how in {"sum": "sum", "max": "amax", "min": "amin", "mul": "prod"}.items()
        for inputs in ([X, SLOTS], [X, SLOTS, normal(3, 5)], [X, SLOTS[:1]])
    ),
    (
        "ScatterReduce",
        [X, u32(3, 0, 1), normal(5, 4)],
        scatter("set", 0, 5, lambda index: index[:, None]),
        {"axis_size": 5, "axis": 0, "reduction": "none"},
    ),
    (
        "ScatterReduce",
        [X, SLOTS[:2, :3]],
        lambda x, index: x.new_zeros(3, 5).scatter_add(1, index, x[:2, :3]),
        {"axis_size": 5, "enable_index_broadcast": 0},
    ),
    (
        "ScatterReduce",
        [CUBE, SLOTS],
        scatter("sum", 1, 6, lambda index: index[..., None]),
        {"axis_size": 6, "axis": 1, "group_size": 3},
    ),
    ("GroupedGather", [X, u32(2, 2, 0)], lambda x, index: x[index], {}),
    (
        "GroupedGather",
        [CUBE, SLOTS.reshape(3, 2, 2)],
        lambda x, index: torch.stack([x[i][:, index[i]] for i in range(3)]),
        {"axis": 2, "group_size": 3},
    ),
    ("Bucketize", [CUBE, HALVES], torch.bucketize, {}),
    ("Bucketize", [CUBE, HALVES], lambda *all: torch.bucketize(*all, right=True), {"right": 1}),
    ("Bucketize", [LABELS, HALVES], torch.bucketize, {}),
    (
        "NormalizeImage",
        [normal(2, 2, 2, 3), normal(3), normal(3, seed=1)],
        lambda x, offsets, scales: F.pad((x / 2 - offsets) * scales, (0, 1)),
        {"scale": 0.5},
    ),
    (
        "NormalizeImage",
        [LABELS.astype(np.uint8), normal(3), normal(3, seed=1)],
        lambda x, offsets, scales: F.pad((x - offsets) * scales, (0, 1)),
        {},
    ),
    ("ShapedDropout", [X], torch.clone, {"shape": [3, 1]}),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("op", "inputs", "reference", "attrs"), CASES, ids=[c[0] for c in CASES])
def test_values_and_gradients(op, inputs, reference, attrs, dtype):
    check(op, inputs, reference, dtype, **attrs)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("op", "fires", "slope"),
    [
        ("Heaviside", np.greater_equal, lambda x: x >= 0),
        ("StraightThroughEstimator", np.greater, np.ones_like),
        ("FastSigmoid", np.greater_equal, lambda x: 1 / (1 + abs(x.astype(float))) ** 2),
    ],
)
def test_spikes(op, fires, slope, dtype):
    x, upstream = np.array([-30, -1, 0, 0.5, 4], dtype), normal(5, dtype=dtype)
    graph, names, (y,) = single(op, [x], domain="custom.ops")
    session = abele.Session(graph.model(y))
    gradient = session.gradients(graph.feeds, names, {y: upstream})[names[0]]
    np.testing.assert_array_equal(session.read(y), fires(x, 0).astype(dtype), strict=True)
    np.testing.assert_allclose(gradient, upstream * slope(x), rtol=4 * np.finfo(dtype).eps)


# Nll


@pytest.mark.parametrize(
    ("dtype", "value_floor", "slope_floor"),
    [(np.float32, 1e-7, 1e-10), (np.float16, 6.104e-5, 6.104e-5)],
)
def test_nll_of_a_vanishing_probability(dtype, value_floor, slope_floor):
    p = np.array([[0, 1], [1e-8, 1]], dtype)
    graph, names, (y,) = single("Nll", [p, u32(0, 0)], reduction="None")
    session = abele.Session(graph.model(y))
    gradient = session.gradients(graph.feeds, names[:1])[names[0]]
    np.testing.assert_allclose(session.read(y), -np.log(value_floor), rtol=1e-3)
    floored = np.maximum(p[:, 0].astype(float), slope_floor)
    np.testing.assert_allclose(gradient[:, 0], -1 / floored, rtol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(3, 4), (3, 1, 4)])
def test_nll_after_a_saturated_softmax_has_the_fused_gradient(dtype, shape):
    logits = np.array([[200, 0, 0, 0], [1, 2, 3, 4], [0, 9, 0, 0]], dtype).reshape(shape)
    labels = np.array([1, 2, 7], np.int32).reshape(shape[:-1])
    graph = Graph(11)
    x = graph.input(logits)
    p = graph.node("Softmax", x, axis=len(shape) - 1)
    y = graph.node("Nll", p, graph.input(labels), domain="ai.graphcore", ignoreIndex=7)
    session = abele.Session(graph.model(y))
    want = torch.tensor(logits).double().softmax(-1).numpy().reshape(3, 4)
    capped = np.maximum(want[[0, 1], [1, 2]], 1e-7 if dtype == np.float32 else 6.104e-5)
    want = (want - np.eye(4)[[1, 2, 0]]) * [[0.5], [0.5], [0]]
    assert_close(session.gradients(graph.feeds, [x])[x], want.reshape(shape), 1e-3)
    assert_close(session.read(y), -np.log(capped).mean(), 1e-3)


# Ctc


@sampled(25)
@hypothesis.given(st.data())
def test_ctc(data):
    time, batch, classes, longest = (data.draw(st.integers(2, n)) for n in (9, 3, 5, 4))
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    blank, reduction = rng.integers(classes), rng.choice(["Mean", "Sum", "None"])
    logits = normal(time, batch, classes) * 2
    targets = (blank + rng.integers(1, classes, (batch, longest))) % classes
    steps, lengths = rng.integers(1, time + 1, batch), rng.integers(0, longest + 1, batch)
    padded = np.where(np.arange(longest) < lengths[:, None], targets, 999)

    graph = Graph(11)
    x = graph.input(logits)
    rest = [graph.input(array.astype(np.uint32)) for array in (padded, steps, lengths)]
    attrs = {"blank": int(blank), "reduction": str(reduction), "zeroInfinity": 1}
    y = graph.node(
        "Ctc", graph.node("LogSoftmax", x, axis=2), *rest, domain="ai.graphcore", **attrs
    )
    session = abele.Session(graph.model(y))
    gradient = session.gradients(graph.feeds, [x])[x]

    twin = to_torch(logits)
    integers = map(torch.tensor, (targets, steps, lengths))
    want = F.ctc_loss(twin.log_softmax(2), *integers, blank, reduction.lower(), True)
    want.sum().backward()
    assert_close(session.read(y), want.detach())
    assert_close(gradient, twin.grad)


def test_ctc_without_a_path_is_infinite_and_takes_its_own_type():
    log_p = np.log(np.full((2, 2, 4), 0.25, np.float16))
    targets = u32([1, 1], [1, 2])
    losses = run("Ctc", log_p, targets, u32(2, 2), u32(2, 2), reduction="None", outDataType=1)
    assert losses.dtype == np.float32
    assert_close(losses, [np.inf, np.log(16)], 1e-3)


# The others


def test_one_program_serves_all_offsets():
    graph, (_, offsets), (y,) = single("DynamicSlice", [X, u32(0)], axes=[1], sizes=[2])
    session, texts = abele.Session(graph.model(y)), set()
    for start in range(3):
        got = session.run(graph.feeds | {offsets: u32(start)})[y]
        np.testing.assert_array_equal(got, X[:, start : start + 2])
        texts.add(session.program_text())
    assert len(texts) == 1
    assert "assume" not in texts.pop()


def test_init_counts_types_as_popart_does():
    got = run("Init", shape=[2, 3], data_type=12, init_type=1)
    np.testing.assert_array_equal(got, np.zeros((2, 3), np.float16), strict=True)


def test_shaped_dropout_shares_its_mask():
    graph = Graph(11)
    x = graph.input(np.ones((400, 3), np.float32))
    y = graph.node("ShapedDropout", x, domain="ai.graphcore", shape=[400, 1], ratio=0.75)
    loss = graph.node("ReduceSum", graph.node("Mul", y, np.ones(3, np.float32)), keepdims=0)
    session = abele.Session(graph.model(loss), loss, abele.SGD(lr=0))
    session.watch(y)
    session.watch_gradient(x)
    session.step(graph.feeds)
    kept = session.read(y)
    assert set(map(tuple, kept)) == {(0, 0, 0), (4, 4, 4)}
    assert 70 < np.count_nonzero(kept[:, 0]) < 130
    np.testing.assert_array_equal(session.gradient(x), kept)


def test_packed_sequences_pass_through_the_callback():
    callback = parser.parse_graph(
        "f (float[2,3,2] x) => (float[2,3,2] y) <int64 axis = {1}> { y = CumSum(x, axis) }"
    )
    lengths, starts, places = u32(3, 1, 2, 2), u32(0, 3, 4, 6), u32(7, 0, 1, 4)

    def reference(rows, *_):
        y = rows.new_zeros(10, 2)
        for n, start, place in zip(lengths, starts, places, strict=True):
            y[place : place + n] = rows[start : start + n].cumsum(0)
        return y

    attrs = {"maxSequenceLengths": [3], "resultSize": 10, "callbackBatchSize": 2}
    inputs = [normal(8, 2), starts, lengths, places, lengths]
    check("PackedDataBlock", inputs, reference, callback=callback, **attrs)


def test_printing(capfd):
    x = np.arange(6, dtype=np.float32).reshape(2, 3) / 2
    graph, names, (y,) = single("PrintTensor", [x], title="seen")
    abele.Session(graph.model(y)).gradients(graph.feeds, names, {y: -x - 1})
    assert capfd.readouterr().err == (
        "seen:\n[[0 0.5 1]\n [1.5 2 2.5]]\nseen_gradient:\n[[-1 -1.5 -2]\n [-2.5 -3 -3.5]]\n"
    )
    style = {"summariseThreshold": 5, "edgeItems": 2, "digits": 1, "floatFormat": 1}
    graph, names, _ = single("PrintTensor", [x.ravel()], separator=",", **style)
    graph.run(graph.node("Neg", names[0]))  # nothing reads what is printed
    assert capfd.readouterr().err == "x0: [0.0,0.5,...,2.0,2.5]\n"


def test_abort_stops_a_run_only_if_its_condition_holds():
    graph = Graph(11)
    x = graph.input(np.int32(0))
    graph.node("Abort", x, outputs=0, domain="ai.graphcore")
    y = graph.node("Neg", x)
    session = abele.Session(graph.model(y))
    with pytest.raises(abele.Error, match=r"aborted.* 3"):
        session.run({x: np.int32(3)})
    assert session.run(graph.feeds)[y] == 0


LOG_P = normal(3, 1, 4)
ERRORS = [
    ("Nll", [X, u32(0, 1)], {}, r"labels have shape \[2\].* need \[3\]"),
    ("Nll", [X, u32(0, 1, 4)], {}, "from 0 to 3, but one is 4"),
    ("Nll", [X, X[:, 0]], {}, "must be integer"),
    ("L1", [X], {"lambda": 1.0, "reduction": "Max"}, "'Max', but must be one of"),
    ("Ctc", [LOG_P, u32([1]), u32(4), u32(1)], {}, "from 0 to 3, but holds 4"),
    ("Ctc", [LOG_P, u32([4]), u32(3), u32(1)], {}, "from 0 to 3, but holds 4"),
    ("Ctc", [LOG_P, u32([1]), u32(3), u32(1)], {"blank": 4}, "'blank' is 4"),
    ("Ctc", [X, u32([1]), u32(3), u32(1)], {}, r"not \[T, N, C\]"),
    ("DynamicSlice", [X, u32(3)], {"axes": [1], "sizes": [2]}, "from 0 to 2, but holds 3"),
    ("DynamicSlice", [X, u32(0)], {"axes": [1], "sizes": [5]}, "axis 1 has size 4"),
    ("DynamicZero", [X, u32(0, 0)], {"axes": [1, 1], "sizes": [1, 1]}, "comes twice"),
    ("DynamicAdd", [X, u32(0), X], {"axes": [1], "sizes": [2]}, r"window is float32\[3, 2\]"),
    ("SequenceSlice", [X, X, u32(2), u32(0), u32(2)], {}, "from 0 to 3, but holds 4"),
    ("Subsample", [X], {"strides": [1, 0]}, "at least 1"),
    ("Reverse", [X], {"dimensions": [2]}, "axis 2 is outside rank 2"),
    ("Reshape", [X], {"shape": [-1, -1]}, "cannot reshape"),
    ("Init", [], {"shape": [-2], "data_type": 11}, "-2"),
    ("Init", [], {"shape": [2], "data_type": 2}, "DataType 2"),
    ("IncrementMod", [LABELS], {"increment": 1.0, "modulus": 0.0}, "must not be 0"),
    ("ShapedDropout", [X], {"shape": [2, 1]}, "does not broadcast"),
    ("ShapedDropout", [X], {"shape": [1], "ratio": 1.0}, "'ratio'"),
    ("ScatterReduce", [X, SLOTS], {"axis_size": 4}, "4"),
    ("ScatterReduce", [X, SLOTS, X], {"axis_size": 5}, "initial values"),
    ("GroupedGather", [X, SLOTS], {"axis": 1, "group_size": 2}, "not 2 groups"),
    ("LSTM", [CELL[0], normal(4, 7, 5)], {"outputs": 2}, r"must be float32\[4, 8, 5\]"),
    ("MultiConv", [LOG_P, LOG_P], {"strides": [1, 1]}, "must have 1 elements"),
    ("NormalizeImage", [X, X, X], {}, "3 channels"),
    ("CopyVarUpdate", [X, X], {}, "no initializer"),
]


@pytest.mark.parametrize(("op", "inputs", "attrs", "message"), ERRORS, ids=[e[0] for e in ERRORS])
def test_errors(op, inputs, attrs, message):
    with pytest.raises(abele.Error, match=f"(?s){op}.*{message}"):
        run(op, *inputs, **attrs)
