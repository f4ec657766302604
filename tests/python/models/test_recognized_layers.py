"""The pass that finds layers in the simpler operators that exporters write them as."""

import math

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper

import abele
from oracles import Graph, assert_close, ints, normal
from program_layers import count_layers

LOWEST = float(np.finfo(np.float32).min)


class Tensor:
    """A tensor of a Graph, with operators. Numbers become constants of the graph's float type."""

    def __init__(self, graph, name):
        self.graph, self.name = graph, name

    def op(self, op, *others, **attrs):
        return self.graph.call(op, self, *others, **attrs)

    def __add__(self, other):
        return self.op("Add", other)

    def __sub__(self, other):
        return self.op("Sub", other)

    def __mul__(self, other):
        return self.op("Mul", other)

    def __rmul__(self, other):
        return self.graph.call("Mul", other, self)

    def __truediv__(self, other):
        return self.op("Div", other)

    def __pow__(self, other):
        return self.op("Pow", other)

    def __matmul__(self, other):
        return self.op("MatMul", other)

    def mean(self, *axes):
        return self.op("ReduceMean", ints(*axes or [-1]))

    def total(self, *axes):
        return self.op("ReduceSum", ints(*axes or [-1]))

    def reshape(self, *shape):
        return self.op("Reshape", ints(*shape))

    def permute(self, *order):
        return self.op("Transpose", perm=order)


class Written(Graph):
    def __init__(self, dtype=np.float32):
        super().__init__(21)
        self.dtype = dtype

    def stored(self, array):
        """Under an exporter's name, so that it is no weight."""
        return super().stored(array, f"val_{len(self.initializers)}")

    def given(self, array):
        return Tensor(self, self.input(array))

    def floats(self, *shape):
        return self.given(normal(*shape, seed=len(self.inputs), dtype=self.dtype))

    def call(self, op, *inputs, **attrs):
        def operand(x):
            is_number = isinstance(x, int | float)
            return x.name if isinstance(x, Tensor) else np.array(x, self.dtype) if is_number else x

        return Tensor(self, self.node(op, *map(operand, inputs), **attrs))

    def results(self, y, disabled="", watched=(), gradients=()):
        """The layers found, and the output, the watched tensors and the gradients by name."""
        session = abele.Session(self.model(y.name), threads=1, disabled_passes=disabled)
        for name in watched:
            session.watch(name)
        results = session.run(self.feeds)
        layers, output = count_layers(session), results[y.name]
        results |= {name: session.read(name) for name in watched}
        read = {name for node in self.nodes for name in node.input}
        names = [name for name, x in self.feeds.items() if x.dtype.kind == "f" and name in read]
        upstream = {y.name: normal(*output.shape, dtype=output.dtype)}
        found = session.gradients(self.feeds, [*names, *gradients], upstream)
        return layers, results | {f"gradient of {name}": x for name, x in found.items()}

    def compare(self, y, tolerance=1e-5, **options):
        """Checks the pass against its absence, and returns the layers that only it gives."""
        layers, got = self.results(y, **options)
        before, wanted = self.results(y, "recognize", **options)
        for name, want in wanted.items():
            assert_close(got[name], want, tolerance, name)
        return {name for name in layers if layers[name] > before.get(name, 0)}


def table(cases):
    return pytest.mark.parametrize("build", cases.values(), ids=list(cases))


def found_in(build, dtype=np.float32, tolerance=1e-5):
    g = Written(dtype)
    return g.compare(build(g, g.floats(2, 3, 7)), tolerance)


# GELU


def erf_gate(x, divisor=2**0.5, one=1):
    return (x / divisor).op("Erf") + one


def tanh_gate(x, cubic=0.044715):
    return (math.sqrt(2 / math.pi) * (x + cubic * x**3)).op("Tanh") + 1


def factored_gate(x):
    return (x * math.sqrt(2 / math.pi) * (0.044715 * x * x + 1)).op("Tanh") + 1


GELUS = {
    "half last": lambda g, x: x * erf_gate(x) * 0.5,
    "half first": lambda g, x: 0.5 * x * erf_gate(x),
    "half on the gate": lambda g, x: x * (0.5 * erf_gate(x)),
    "multiplied out": lambda g, x: x / 2 + x / 2 * (x * 0.5**0.5).op("Erf"),
    "tanh": lambda g, x: 0.5 * x * tanh_gate(x),
    "tanh factored": lambda g, x: 0.5 * x * factored_gate(x),
    "of a product": lambda g, x: (y := x * g.floats(7) * 3) * erf_gate(y) * 0.5,
    "three times it": lambda g, x: x * erf_gate(x) * 1.5,
}
NOT_GELUS = {
    "another width": lambda g, x: x * erf_gate(x, 1.41) * 0.5,
    "another offset": lambda g, x: x * erf_gate(x, one=1.01) * 0.5,
    "another cubic": lambda g, x: 0.5 * x * tanh_gate(x, 0.0447),
    "another input": lambda g, x: g.floats(2, 3, 7) * erf_gate(x) * 0.5,
    "x twice": lambda g, x: x * x * erf_gate(x),
    "the gate twice": lambda g, x: (gate := erf_gate(x)) * gate * x,
    "a width that is an input": lambda g, x: x * erf_gate(x, g.given(np.float32(2**0.5))),
    "a width for each column": lambda g, x: x * erf_gate(x, np.float32([2**0.5, *range(1, 7)])),
}


# Norms


def standardized(x, axes=(-1,), other_axes=None, square=lambda d: d**2, spread=None):
    centred = x - x.mean(*axes)
    variance = square(centred).mean(*other_axes or axes)
    return spread(centred, variance) if spread else centred / (variance + 1e-3).op("Sqrt")


NORMS = {
    "plain": lambda g, x: standardized(x),
    "scale and bias": lambda g, x: standardized(x) * g.floats(7) + g.floats(7),
    "bias, then scale": lambda g, x: (standardized(x) + g.floats(7)) * g.floats(7),
    "a scale that widens": lambda g, x: standardized(x) * g.floats(2, 1, 1, 1),
    "two axes": lambda g, x: g.floats(3, 7) * standardized(x, (1, 2)),
    "channels first": lambda g, x: standardized(x, (1,), square=lambda d: d * d) * g.floats(3, 1),
    "reciprocal": lambda g, x: standardized(
        x, spread=lambda d, v: d * (v + 1e-3).op("Sqrt").op("Reciprocal")
    ),
    "power": lambda g, x: standardized(x, spread=lambda d, v: (v + 1e-3) ** -0.5 * d),
    "moments": lambda g, x: (x - x.mean()) / ((x * x).mean() - x.mean() ** 2 + 1e-3).op("Sqrt"),
}
NOT_NORMS = {
    "axes differ": lambda g, x: standardized(x, other_axes=(1,)),
    "fourth power": lambda g, x: standardized(x, square=lambda d: d**4),
    "epsilon outside": lambda g, x: standardized(x, spread=lambda d, v: d / (v.op("Sqrt") + 0.1)),
    "unbiased": lambda g, x: standardized(x, spread=lambda d, v: d / (v * 7 / 6 + 0.1).op("Sqrt")),
    "no root": lambda g, x: standardized(x, spread=lambda d, v: d / (v + 0.1)),
    "another's variance": lambda g, x: standardized(
        g.floats(2, 3, 7), spread=lambda d, v: (x - x.mean()) / (v + 0.1).op("Sqrt")
    ),
    "not centred": lambda g, x: standardized(x, spread=lambda d, v: x / (v + 0.1).op("Sqrt")),
    "epsilon is an input": lambda g, x: standardized(
        x, spread=lambda d, v: d / (v + g.given(np.float32(0.1))).op("Sqrt")
    ),
}


# Softmax and cross-entropy


def shifted(x, axis):
    return x - x.op("ReduceMax", ints(axis))


def quotient(z, *axes):
    return (raised := z.op("Exp")) / raised.total(*axes)


def labels(g, classes, *shape):
    return g.given(np.random.default_rng(0).integers(0, classes, shape))


def likelihood(g, log_p, **attrs):
    return log_p.op("NegativeLogLikelihoodLoss", labels(g, 3, 2, 7), **attrs)


SOFTMAXES = {
    "shifted": lambda g, x: quotient(shifted(x, 2), 2),
    "not shifted": lambda g, x: quotient(x, 1),
    "shifted along another axis": lambda g, x: quotient(shifted(x, 1), 2),
}
LOG_SOFTMAXES = {
    "written out": lambda g, x: (z := shifted(x, 1)) - z.op("Exp").total(1).op("Log"),
    "less its logsumexp": lambda g, x: x - x.op("ReduceLogSumExp", ints(2)),
    "log of a softmax": lambda g, x: x.op("Softmax", axis=1).op("Log"),
    "log of a quotient": lambda g, x: quotient(x, 2).reshape(6, 7).op("Log"),
}
CROSS_ENTROPIES = {
    "likelihood": lambda g, x: likelihood(g, x.op("LogSoftmax", axis=1), ignore_index=1),
    "transposed": lambda g, x: likelihood(g, x.permute(0, 2, 1).op("LogSoftmax").permute(0, 2, 1)),
    "after a log": lambda g, x: likelihood(g, x.op("Softmax", axis=1).op("Log"), reduction="none"),
    "gathered": lambda g, x: x.op("LogSoftmax").op("GatherElements", labels(g, 7, 2, 3, 1), axis=2),
}
NOT_SOFTMAXES = {
    "another's sum": lambda g, x: x.op("Exp") / (x * 2).op("Exp").total(),
    "one more in the sum": lambda g, x: (e := x.op("Exp")) / (e.total() + 1),
    "another's logsumexp": lambda g, x: x - g.floats(2, 3, 7).op("ReduceLogSumExp", ints(2)),
    "log of more than a softmax": lambda g, x: (x.op("Softmax") + 0.01).op("Log"),
    "classes on another axis": lambda g, x: likelihood(g, x.op("LogSoftmax", axis=2)),
    "as many classes on another axis": lambda g, x: (
        g.floats(4, 4).op("LogSoftmax", axis=0).op("GatherElements", labels(g, 4, 4, 1), axis=1)
    ),
    "two labels a row": lambda g, x: x.op("LogSoftmax").op(
        "GatherElements", labels(g, 7, 2, 3, 2), axis=2
    ),
    "offsets that leave their row": lambda g, x: (
        x.op("LogSoftmax")
        .reshape(-1)
        .op("Gather", g.call("Add", np.arange(6) * 7, g.given(ints(9, 8, 7, 1, 2, 3)) * ints(1)))
    ),
}


# Attention, of 2 samples, 4 heads, 5 queries and 6 keys


def attention(g, scoring=lambda s: s / 3, weighing=lambda p: p, share=None, axis=-1):
    q = g.floats(2, 5, 12).reshape(2, 5, 4, 3).permute(0, 2, 1, 3)
    k, v = (share(g.floats(2, 2, 6, 3)) if share else g.floats(2, 4, 6, 3) for _ in "kv")
    return weighing(scoring(q @ k.permute(0, 1, 3, 2)).op("Softmax", axis=axis)) @ v


def padding(g):
    """The second sample has no key at all."""
    return g.given(np.arange(6) < np.reshape([4, 0], (2, 1, 1, 1)))


def causal():
    return np.tril(np.ones((5, 6), bool))


def unless_nan(g, p):
    return g.call("Where", p.op("IsNaN"), 0, p)


def repeat(x, shape):
    ones = [1 if i == shape.index(0) else size for i, size in enumerate(shape)]
    return x.reshape(*ones).op("Expand", ints(*(size or 2 for size in shape))).reshape(2, 4, 6, 3)


def in_three_axes(g, mask):
    q, k, v = g.floats(8, 5, 3), g.floats(8, 6, 3), g.floats(8, 6, 2)
    return mask((q * 0.7) @ (k.permute(0, 2, 1) * 0.7)).op("Softmax") @ v


def in_five_axes(g):
    q, k, v = g.floats(2, 3, 2, 5, 3), g.floats(2, 1, 2, 3, 6), g.floats(3, 1, 6, 2)
    return (q @ k + g.floats(3, 1, 5, 1)).op("Softmax") @ v


ATTENTIONS = {
    "plain": lambda g, x: attention(g),
    "a bias with a gradient": lambda g, x: attention(g, lambda s: g.floats(4, 5, 6) + s),
    "scaled after the bias": lambda g, x: attention(g, lambda s: (s + g.floats(6)) * -0.4),
    "an added mask": lambda g, x: attention(
        g, lambda s: s + g.call("Where", padding(g), 0, LOWEST)
    ),
    "filled with the lowest": lambda g, x: attention(
        g, lambda s: g.call("Where", padding(g).op("Not"), LOWEST, s)
    ),
    "filled, then added to": lambda g, x: attention(
        g,
        lambda s: g.call("Where", causal(), g.call("Where", padding(g), s, -20), -30) + g.floats(6),
    ),
    "dropout's mask": lambda g, x: attention(
        g, weighing=lambda p: g.call("Where", g.given(normal(2, 4, 5, 6) > 0), p * 2, 0)
    ),
    "a guard against NaN": lambda g, x: attention(g, weighing=lambda p: unless_nan(g, p)),
    "grouped heads": lambda g, x: attention(g, share=lambda x: repeat(x, [2, 2, 0, 6, 3])),
    "tiled heads": lambda g, x: attention(g, share=lambda x: repeat(x, [2, 0, 2, 6, 3])),
    "three axes": lambda g, x: in_three_axes(g, lambda s: s + g.floats(8, 1, 6)),
    "four axes for the mask": lambda g, x: in_three_axes(
        g, lambda s: (s.reshape(2, 4, 5, 6) + g.floats(2, 1, 5, 6)).reshape(8, 5, 6) + g.floats(6)
    ),
    "five axes": lambda g, x: in_five_axes(g),
}
NOT_ATTENTIONS = {
    "softmax over queries": lambda g, x: attention(g, axis=2),
    "capped scores": lambda g, x: attention(g, lambda s: s.op("Tanh")),
    "a scale for each head": lambda g, x: attention(g, lambda s: s * g.floats(4, 1, 1)),
    "squared weights": lambda g, x: attention(g, weighing=lambda p: p * p),
    "weights filled with 1": lambda g, x: attention(
        g, weighing=lambda p: g.call("Where", causal(), p, 1)
    ),
    "rows cut anew": lambda g, x: attention(
        g, lambda s: s.reshape(2, 4, 6, 5), lambda p: p.reshape(2, 4, 5, 6)
    ),
    "a bias that widens": lambda g, x: attention(g, lambda s: s + g.floats(2, 1, 1, 1, 6)),
}

LAYERS = {
    "gelu": GELUS,
    "norm": NORMS,
    "softmax": SOFTMAXES,
    "log_softmax": LOG_SOFTMAXES,
    "cross_entropy": CROSS_ENTROPIES,
    "attention": ATTENTIONS,
}
EVERY_LAYER = pytest.mark.parametrize(
    ("layer", "build"),
    [
        pytest.param(k, build, id=f"{k}: {name}")
        for k in LAYERS
        for name, build in LAYERS[k].items()
    ],
)


@EVERY_LAYER
def test_layers_are_found_and_change_nothing(layer, build):
    assert found_in(build) == {layer}
    found_in(build, np.float64, 1e-12)


@table(NOT_GELUS | NOT_NORMS | NOT_SOFTMAXES | NOT_ATTENTIONS)
def test_near_misses_stay_as_written(build):
    assert not found_in(build)


@EVERY_LAYER
def test_tensors_within_a_layer_can_be_watched(layer, build):
    g = Written()
    y = build(g, g.floats(2, 3, 7))
    names = [node.output[0] for node in g.nodes]
    assert layer in g.compare(y, watched=names)
    _, values = g.results(y, watched=names)
    floats = [name for name in names if values[name].dtype.kind == "f"]
    floats += [x.name for x in g.initializers if x.data_type == TensorProto.FLOAT]
    for name in floats:
        try:
            g.results(y, "recognize", gradients=[name])
        except abele.InvalidError:  # no gradient reaches it
            continue
        g.compare(y, 1e-4, gradients=[name])


@pytest.mark.parametrize(
    ("layer", "name"),
    [("gelu", "half last"), ("gelu", "tanh"), ("norm", "scale and bias"), ("attention", "plain")],
)
def test_layers_in_float16(layer, name):
    assert found_in(LAYERS[layer][name], np.float16, 1e-2) == {layer}


def test_a_float16_mask_rounds_the_scores_as_written():
    g = Written(np.float16)
    assert not g.compare(attention(g, lambda s: s + g.call("Where", padding(g), 0, -60000)))


def test_float32_constants_are_not_rounded_away_in_float64():
    assert not found_in(lambda g, x: x * erf_gate(x, float(np.float32(2**0.5))), np.float64, 0)


@pytest.mark.parametrize("guard", [None, "IsNaN", "the mask"])
@pytest.mark.parametrize("added", [False, True])
def test_rows_masked_with_infinity(added, guard):
    def mask(s):
        masked = g.call("Where", padding(g), 0 if added else s, -math.inf)
        return s + masked if added else masked

    def guarded(p):
        return unless_nan(g, p) if guard == "IsNaN" else g.call("Where", padding(g).op("Not"), 0, p)

    g = Written()
    y = attention(g, mask, guarded if guard else lambda p: p)
    layers, results = g.results(y)
    assert layers == {"attention": 1}
    g.assert_like_onnxruntime(y.name)
    np.testing.assert_array_equal(results[y.name][1], 0 if guard else np.nan)
    if guard:  # as in PyTorch's attention, which is exported so, the gradients are finite too
        assert all(np.isfinite(x).all() for x in results.values())
        g.compare(y)


def test_the_log_of_a_softmax_that_underflows_keeps_its_gradient():
    g, logits = Written(), np.float32([[200, 0, -100], [1, 2, 3]])
    log_p = g.given(logits).op("Softmax").op("Log")
    y = log_p.op("NegativeLogLikelihoodLoss", g.given(ints(2, 0)))
    x = torch.tensor(logits, requires_grad=True)
    torch.nn.functional.cross_entropy(x, torch.tensor([2, 0])).backward()
    assert_close(abele.Session(g.model(y.name)).gradients(g.feeds, ["x0"])["x0"], x.grad)


def test_dropout_on_the_weights_draws_the_same_mask():
    g = Written()
    y = attention(g, weighing=lambda p: p.op("Dropout", 0.4, np.array(True)))
    assert g.compare(y) == {"attention"}


def test_layers_in_a_loop():
    inner, g = Written(), Written()
    x = Tensor(inner, "slice")
    ports = [[helper.make_empty_tensor_value_info(t.name)] for t in (x, x * erf_gate(x) * 0.5)]
    for node in inner.nodes:
        node.name = f"inner_{node.name}"
    body = helper.make_graph(inner.nodes, "body", *ports, inner.initializers)
    g.nodes.append(
        helper.make_node("Scan", [g.floats(40, 3).name], ["y"], body=body, num_scan_inputs=1)
    )
    assert g.compare(Tensor(g, "y")) == {"gelu"}


def test_layers_around_and_within_a_backward_pass_of_the_models_own():
    g = Written()
    x = standardized(g.floats(3, 7))
    first = len(g.nodes)
    y = x.op("Sign")
    upstream = y.op("Identity", __upstream=0)
    (upstream * (x * erf_gate(x) * 0.5)).op("CastLike", x, __gradient=1)
    inner, g.nodes = g.nodes[first:], g.nodes[:first]
    port = [helper.make_empty_tensor_value_info(y.name)]
    branches = {
        "then_branch": helper.make_graph(inner[:1], "forward", [], port),
        "else_branch": helper.make_graph(inner, "backward", [], port),
    }
    g.nodes.append(helper.make_node("If", [g.stored(True)], ["y"], __backward=1, **branches))
    assert g.compare(Tensor(g, "y")) == {"norm"}
    assert g.results(Tensor(g, "y"))[1]["gradient of x0"].any()
