"""abele.check finds wrong gradients and names their node, and is silent about right ones."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import abele
from oracles import Graph, ints, normal

DOMAIN = "test.check"


def register(name, kernel, slope):
    def gradient(inputs, outputs, upstream):
        return upstream[0] * slope(inputs[0])

    abele.register_operator(name, domain=DOMAIN, kernel=kernel, gradient=gradient)


def last_is_zero(x):
    slope = np.cos(x)
    slope.flat[-1] = 0
    return slope


WRONG = {
    "Doubled": lambda x: 2 * np.cos(x),
    "Negated": lambda x: -np.cos(x),
    "Zero": np.zeros_like,
    "OffByTwoPercent": lambda x: 1.02 * np.cos(x),
    "LastIsZero": last_is_zero,
    "Flipped": lambda x: np.flip(np.cos(x)),
    "NotANumber": lambda x: np.full_like(x, np.nan),
}


@pytest.fixture(scope="module", autouse=True)
def custom_operators():
    for name, slope in {"Sine": np.cos, "SlightlyOff": lambda x: 1.0001 * np.cos(x)}.items():
        register(name, np.sin, slope)
    for name, slope in WRONG.items():
        register(name, np.sin, slope)
    register("Saturating", np.tanh, lambda x: 1 - np.tanh(x) ** 2)
    register("Kinked", lambda x: np.maximum(x, 0), lambda x: (x > 0).astype(x.dtype))


def check(graph, *outputs, **options):
    return abele.check(graph.model(*outputs), graph.feeds, threads=1, **options)


def network(op, dtype=np.float32, share=1.0):
    """Two layers around a custom operator, which is node n2. `share` weighs it against a skip."""
    graph = Graph()
    x = graph.node("MatMul", graph.input(normal(3, 4, dtype=dtype)), normal(4, 5, dtype=dtype) / 2)
    x = graph.node("Relu", x)
    y = graph.node("Mul", graph.node(op, x, domain=DOMAIN), np.asarray(share, dtype))
    y = graph.node("MatMul", graph.node("Add", x, y), normal(5, 2, dtype=dtype))
    return graph, y


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", WRONG)
def test_a_wrong_custom_gradient_is_named(op, dtype):
    for seed in range(5):
        report = check(*network(op, dtype), seed=seed)
        assert not report
        assert report.node == f"node 'n2' ({op})"


def test_the_report_has_both_derivatives():
    words = check(*network("Doubled", np.float64)).message.replace(",", "").split()
    said, seen = float(words[words.index("derivative") + 1]), float(words[-1])
    assert said == pytest.approx(2 * seen, rel=1e-5)


def test_a_fault_shows_however_little_its_node_adds_to_the_output():
    assert check(*network("Doubled", share=1e-9)).node == "node 'n2' (Doubled)"


def test_float64_shows_a_finer_fault_and_halves_a_coarse_one():
    assert not check(*network("SlightlyOff", np.float64))
    assert not check(*network("Negated", np.float16))
    assert not check(*network("Negated", ml_dtypes.bfloat16))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op", ["Sine", "Kinked"])
def test_a_right_custom_gradient_agrees(op, dtype):
    for seed in range(10):
        report = check(*network(op, dtype), seed=seed)
        assert report, report
        assert (report.gradients, report.nodes) == (3, 6)
        assert report.uncertain == 0 or np.dtype(dtype).itemsize == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("gain", [1e-3, 1e2, 1e4])
def test_steps_that_are_too_long_or_too_short_for_a_node_raise_no_alarm(gain, dtype):
    def agrees(op, seed):
        graph = Graph()
        x = graph.input((normal(6, seed=seed) / gain).astype(dtype))
        y = graph.node(op, graph.node("Mul", x, np.asarray(gain, dtype)), domain=DOMAIN)
        return check(graph, y, seed=seed).agrees

    assert all(agrees(op, seed) for op in ("Sine", "Saturating") for seed in range(8))
    assert dtype == np.float16 or not agrees("Doubled", 0)


def test_the_first_of_two_faults_is_named():
    graph, y = network("OffByTwoPercent")
    assert "n2" in check(graph, graph.node("Negated", y, domain=DOMAIN)).node


@pytest.mark.parametrize("op", ["Sine", "Doubled"])
def test_a_node_in_a_branch_in_a_loop(op):
    def subgraph(nodes, inputs, outputs):
        ports = [[helper.make_empty_tensor_value_info(x) for x in xs] for xs in (inputs, outputs)]
        return helper.make_graph(nodes, "inner", *ports)

    yes = subgraph([helper.make_node(op, ["h"], ["a"], "culprit", domain=DOMAIN)], [], ["a"])
    no = subgraph([helper.make_node("Tanh", ["h"], ["b"])], [], ["b"])
    nodes = [
        helper.make_node("Less", ["i", "two"], ["early"]),
        helper.make_node("If", ["early"], ["next"], then_branch=yes, else_branch=no),
    ]
    graph = Graph()
    graph.stored(np.int64(2), "two")
    body = subgraph(nodes, ["i", "go", "h"], ["early", "next"])
    report = check(graph, graph.node("Loop", None, True, graph.input(normal(6)), body=body))
    assert (report.agrees, report.uncertain) == (op == "Sine", 0)
    assert report.agrees or report.node == "node 'culprit' (Doubled)"


def test_a_gradient_that_is_nan_behind_a_where():
    graph = Graph()
    x = graph.input(np.float32([-1, 4]))
    y = graph.node("Where", graph.node("Greater", x, np.float32(0)), graph.node("Sqrt", x), x)
    report = check(graph, y)
    assert (report.agrees, report.node) == (False, "node 'n1' (Sqrt)")
    assert "NaN" in report.message


def test_a_fault_is_found_though_moving_the_data_would_change_a_shape():
    for op in ("Doubled", "NotANumber"):
        graph = Graph()
        x = graph.input(np.linspace(0.99, 1.01, 50, dtype=np.float32))
        y = graph.node("Compress", x, graph.node("Greater", x, np.float32(1)))
        report = check(graph, graph.node(op, y, domain=DOMAIN))
        assert (report.agrees, report.node) == (False, f"node 'n2' ({op})")


def test_a_point_without_a_derivative_that_cannot_be_left_is_uncertain():
    graph = Graph()
    y = graph.node("Pow", graph.input(np.float32([-2, 3])), graph.input(np.float32(2)))
    report = check(graph, graph.node("Compress", y, graph.node("Greater", y, np.float32(0))))
    assert (report.agrees, report.uncertain, report.node) == (True, 1, "node 'n0' (Pow)")


def test_a_gradient_that_overflows_only_in_the_models_type():
    graph = Graph()
    raised = graph.node("Exp", graph.node("Neg", graph.input(np.float32([1, 2]))))
    x = graph.node("Exp", graph.input(np.float32([1, 100])))
    y = graph.node("Neg", graph.node("Div", raised, x))
    report = check(graph, y)
    assert not report
    assert "element [1] of the gradient by 'x1' is" in report.message.replace("-nan", "nan")
    assert "nan in the model's own types" in report.message


ON_KINKS = {
    "Relu": lambda g, x: g.node("Relu", x),
    "Abs": lambda g, x: g.node("Abs", x),
    "Sqrt": lambda g, x: g.node("Sqrt", x),
    "Max": lambda g, x: g.node(
        "Max", x, g.node("Neg", x), g.node("Transpose", x, perm=[0, 1, 3, 2])
    ),
    "Clip": lambda g, x: g.node("Clip", x, np.float32(0), np.float32(1)),
    "MaxPool": lambda g, x: g.node("MaxPool", x, kernel_shape=[2, 2]),
    "ReduceMax": lambda g, x: g.node("ReduceMax", x),
    "ReduceL2": lambda g, x: g.node("ReduceL2", x),
    "TopK": lambda g, x: g.node("TopK", x, ints(2), outputs=2)[0],
    "Mod": lambda g, x: g.node("Mod", x, np.float32(0.5), fmod=1),
    "cancelling": lambda g, x: g.node("Sub", g.node("Relu", x), g.node("Relu", g.node("Neg", x))),
    "NonZero": lambda g, x: g.node("GatherND", x, g.node("Transpose", g.node("NonZero", x))),
}


@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("name", ON_KINKS)
def test_kinks_and_ties_are_no_faults(name, value):
    graph = Graph()
    report = check(graph, ON_KINKS[name](graph, graph.input(np.full((1, 2, 4, 4), value, "f"))))
    assert (report.agrees, report.uncertain) == (True, 0), report


# Gradients grow from layer to layer, and soon leave the range of float16.
@pytest.mark.parametrize(("dtype", "depth"), [(np.float32, 60), (np.float16, 20)])
def test_rounding_in_a_deep_model_is_no_fault(dtype, depth):
    graph = Graph()
    x = graph.input(normal(8, 32, dtype=dtype))
    for i in range(depth):
        x = graph.node("Relu", graph.node("MatMul", x, normal(32, 32, seed=i, dtype=dtype)))
        x = graph.node("LayerNormalization", x, np.ones(32, dtype))
    report = check(graph, x)
    assert (report.agrees, report.uncertain, report.nodes) == (True, 0, 3 * depth), report


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_mask_that_swallows_the_scores_is_no_fault(mask):
    graph = Graph()
    bias = np.float32([[0, 0, mask], [mask, mask, mask]])
    assert check(graph, graph.node("Softmax", graph.node("Add", graph.input(normal(2, 3)), bias)))


def test_straight_through_and_zero_gradients_are_held_to_their_rule():
    graph = Graph()
    x, scale = graph.input(normal(20)), graph.stored(np.float32(0.02))
    y = graph.node("DequantizeLinear", graph.node("QuantizeLinear", x, scale), scale)
    report = check(graph, graph.node("Mul", y, graph.node("Floor", x)))
    assert (report.agrees, report.uncertain) == (True, 0)
    assert report.ruled >= 2


def test_outputs_that_are_not_finite_are_reported_and_the_rest_is_checked():
    graph = Graph()
    y = graph.node("Log", graph.input(np.float32([-1, 1, 2, 3])))
    report = check(graph, y)
    assert (report.agrees, report.finite) == (True, False)
    assert not check(graph, graph.node("Doubled", y, domain=DOMAIN))


def test_generated_inputs_keep_to_a_models_domain():
    graph = Graph()
    table = graph.node("Gather", normal(1, 3), graph.input(ints(0, 0), ["n"]))
    y = graph.node("Mul", table, graph.node("Log", graph.input(normal(2, 3), ["n", 3])))
    report = abele.check(graph.model(y), batch_size=5)
    assert (report.agrees, report.finite, report.gradients) == (True, True, 2)


def test_training_mode_and_frozen_weights():
    graph = Graph()
    stored = [graph.stored(np.abs(normal(3, seed=i)), name) for i, name in enumerate("sbmv")]
    x = graph.node("BatchNormalization", graph.input(normal(4, 3)), *stored)
    model = graph.model(graph.node("Dropout", x, np.float32(0.5)))
    reports = [abele.check(model, graph.feeds, training=mode) for mode in (False, True)]
    assert all(reports)
    assert [report.nodes for report in reports] == [1, 2]
    model.freeze("s")
    assert abele.check(model, graph.feeds).gradients == reports[0].gradients - 1


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ({"a": normal(3, 4), "b": normal(3, 4)}, {}, "no array is named 'x0'"),
        (normal(3, 5), {}, r"has the shape \[3, 5\], but the model takes \[3, 4\]"),
        (None, {"batch_size": 0}, "batch_size is 0"),
    ],
)
def test_bad_arguments(inputs, options, message):
    graph, y = network("Sine")
    with pytest.raises(abele.InvalidError, match=message):
        abele.check(graph.model(y), inputs, **options)
