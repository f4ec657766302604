"""If, Loop and Scan: values against ONNX Runtime, and gradients against differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import abele
from oracles import PASSES, assert_close, normal, sampled
from subgraphs import (
    assert_gradients_are_slopes,
    assert_like_onnxruntime,
    parse,
    primitives,
    session_of,
)


def wide(*shape, seed=0):
    return normal(*shape, seed=seed, dtype=np.float64)


BRANCH = """
g (double[N, 3] x, bool c) => (double[N, 3] y) {
    y = If(c) <
        then_branch = yes () => (double[N, 3] a) <double[3] own = {1, 2, 3}> {
            p = MatMul(x, w)
            a = Mul(p, own)
        },
        else_branch = no () => (double[N, 3] b) { b = Tanh(x) }>
}"""

# Its number of trips depends on the limit and on the data.
RECURRENCE = """
g (double[N, 3] x, int64 m, bool go, double bound) => (double[N, 3] y, double[T, N, 3] all) {
    y, all = Loop(m, go, x) <body = step (int64 i, bool c, double[N, 3] h)
            => (bool again, double[N, 3] next, double[N, 3] shown) {
        p = MatMul(h, w)
        t = Tanh(p)
        next = Add(t, h)
        k = Cast<to = 11>(i)
        shown = Mul(t, k)
        squares = ReduceSumSquare<keepdims = 0>(next)
        again = Less(squares, bound)
    }>
}"""

NESTED = """
g (double[T, 3] xs, double[3] start, double bound) => (double[3] y, double[T, 3] all) {
    y, all = Scan(start, xs) <num_scan_inputs = 1, body = outer (double[3] h, double[3] x)
            => (double[3] next, double[3] shown) {
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value = double {0}>()
        positive = Greater(total, zero)
        shown = If(positive) <
            then_branch = yes () => (double[3] a) {
                go = Constant<value = bool {1}>()
                a = Loop("", go, x) <body = inner (int64 i, bool c, double[3] v)
                        => (bool again, double[3] grown) {
                    scale = Mul(w, w)
                    more = Mul(v, scale)
                    grown = Add(v, more)
                    squares = ReduceSumSquare<keepdims = 0>(grown)
                    again = Less(squares, bound)
                }>
            },
            else_branch = no () => (double[3] b) { b = Mul(h, x) }>
        sum = Add(h, shown)
        next = Tanh(sum)
    }>
}"""


def recurrence_feeds(limit=5, go=True, bound=1e9, seed=0):
    values = {"x": wide(2, 3, seed=seed), "m": np.int64(limit), "go": go, "bound": float(bound)}
    return {name: np.asarray(value) for name, value in values.items()}


def test_one_program_takes_both_branches():
    proto = parse(BRANCH, w=wide(3, 3))
    session = session_of(proto)
    for taken in (True, False, True):
        feeds = {"x": wide(2, 3), "c": np.array(taken)}
        assert_like_onnxruntime(session, proto, feeds)
        assert "if" in primitives(session)
        assert "assume" not in primitives(session)
        assert_gradients_are_slopes(session, feeds, ["x", "w"] if taken else ["x"])


def test_an_outer_weight_trains_through_a_branch_that_has_its_own_initializer():
    w, x = wide(3, 3), wide(2, 3)
    session = session_of(parse(BRANCH, w=w), loss="y", optimizer=abele.SGD(lr=1))
    session.step({"x": x, "c": False})
    assert_close(session.read("w"), w, 0)
    session.step({"x": x, "c": True})
    assert_close(session.read("w"), w - x.T @ np.tile([1.0, 2, 3], (2, 1)) / 6, 1e-12)


@pytest.mark.parametrize("operands", ["eps, turned", "turned, eps"])
def test_a_body_reads_a_constant_and_its_transpose(operands):
    proto = parse(f"""
    g (double[2, 2] x, bool c) => (double[2, 2] y) {{
        eps = Constant<value = double[2, 2] {{1, 2, 3, 4}}>()
        turned = Transpose(eps)
        y = If(c) <
            then_branch = yes () => (double[2, 2] a) {{ gap = Sub({operands}) a = Mul(x, gap) }},
            else_branch = no () => (double[2, 2] b) {{ b = Neg(x) }}>
    }}""")
    assert [s.role for s in abele.load(proto.SerializeToString()).stored] == ["constant"]
    session = session_of(proto)
    assert_like_onnxruntime(session, proto, {"x": wide(2, 2), "c": np.array(True)})
    assert "if" in primitives(session)


def test_branches_of_different_shapes_get_a_program_each():
    proto = parse("""
    g (double[4] x) => (double[N] y) {
        total = ReduceSum<keepdims = 0>(x)
        c = Cast<to = 9>(total)
        y = If(c) <
            then_branch = yes () => (double[8] a) { a = Concat<axis = 0>(x, x) },
            else_branch = no () => (double[4] b) { b = Exp(x) }>
    }""")
    session = session_of(proto)
    for x in [[1.0, 2, 3, 4], [1.0, -1, 2, -2]] * 20:
        assert_like_onnxruntime(session, proto, {"x": np.array(x)})
    assert_gradients_are_slopes(session, {"x": wide(4)}, ["x"])


def test_a_branch_that_is_not_taken_may_be_wrong_or_fail():
    proto = parse("""
    g (float[4] x, int64 at, bool c) => (float y, float[4] z) {
        y = If(c) <
            then_branch = yes () => (float a) { [pick] a = Gather(x, at) },
            else_branch = no () => (float b) { b = ReduceSum<keepdims = 0>(x) }>
        far = Constant<value = int64 {9}>()
        wrong = Greater(at, far)
        z = If(wrong) <
            then_branch = yes () => (float[4] d) <float[3] k = {1, 2, 3}> { [sum] d = Add(x, k) },
            else_branch = no () => (float[4] e) { e = Neg(x) }>
    }""")
    session, x = session_of(proto), np.arange(4, dtype=np.float32)
    assert session.run({"x": x, "at": 7, "c": False})["y"] == 6
    with pytest.raises(abele.InvalidError, match=r"^node 'pick' \(Gather\): index 7 is outside"):
        session.run({"x": x, "at": 7, "c": True})
    with pytest.raises(abele.InvalidError, match=r"node 'sum' \(Add\): the shapes \[4\] and \[3\]"):
        session.run({"x": x, "at": 10, "c": False})


@sampled(25)
@given(st.integers(0, 6), st.booleans(), st.floats(1, 200), st.integers(0, 99))
def test_trips_that_depend_on_the_data(limit, go, bound, seed):
    proto = parse(RECURRENCE, w=wide(3, 3))
    session, feeds = session_of(proto), recurrence_feeds(limit, go, bound, seed)
    got = session.run(feeds)
    if limit and go:
        assert_like_onnxruntime(session, proto, feeds)
        assert_gradients_are_slopes(session, feeds, ["x", "w"])
    else:
        assert_close(got["y"], feeds["x"], 0)
        assert got["all"].shape == (0, 2, 3)


def test_a_program_does_not_grow_with_the_trips():
    session = session_of(parse(RECURRENCE, w=wide(3, 3) / 1e4), loss="y")
    counts = [session.compile(recurrence_feeds(limit)).kernel_count for limit in (3, 3000)]
    assert counts[0] == counts[1]


def test_a_loop_without_stacks_or_gradients_is_compiled_once():
    proto = parse("""
    g (int64 n) => (int64 steps) {
        one = Constant<value = int64 {1}>()
        none = Constant<value = int64 {0}>()
        go = Greater(n, one)
        last, steps = Loop("", go, n, none) <body = collatz (int64 i, bool c, int64 x, int64 k)
                => (bool again, int64 next, int64 count) <int64 two = {2}, int64 three = {3}> {
            rest = Mod(x, two)
            odd = Cast<to = 9>(rest)
            next = If(odd) <
                then_branch = up () => (int64 a) { t = Mul(x, three)  a = Add(t, one) },
                else_branch = down () => (int64 b) { b = Div(x, two) }>
            count = Add(k, one)
            again = Greater(next, one)
        }>
    }""")
    session = session_of(proto)
    assert [session.run([n])["steps"] for n in (1, 6, 27, 837799)] == [0, 8, 111, 524]
    assert "while" in primitives(session)
    assert "assume" not in primitives(session)


@pytest.mark.parametrize("disabled", ["", *PASSES])
def test_a_loop_in_a_branch_in_a_scan(disabled):
    proto = parse(NESTED, w=np.array([0.6, 0.7, 0.8]))
    session = session_of(proto, disabled_passes=disabled)
    for seed in range(3):
        feeds = {"xs": wide(4, 3, seed=seed), "start": wide(3), "bound": np.array(9.0)}
        assert_like_onnxruntime(session, proto, feeds)
        assert_gradients_are_slopes(session, feeds, ["xs", "start", "w"])


def test_shapes_that_change_from_trip_to_trip():
    proto = parse("""
    g (double[6] x, int64 m) => (double[N] y) {
        go = Constant<value = bool {1}>()
        y = Loop(m, go, x) <body = step (int64 i, bool c, double[K] h)
                => (bool again, double[L] next) <int64[1] zero = {0}, int64[1] end = {6}> {
            start = Unsqueeze(i, zero)
            rest = Slice(x, start, end)
            t = Tanh(h)
            next = Concat<axis = 0>(t, rest)
            again = Identity(c)
        }>
    }""")
    session = session_of(proto)
    for limit in (3, 0, 5, 3):
        feeds = {"x": wide(6), "m": np.array(limit)}
        assert_like_onnxruntime(session, proto, feeds)
        assert_gradients_are_slopes(session, feeds, ["x"])


@sampled(20)
@given(st.lists(st.integers(0, 1), min_size=3, max_size=3), st.integers(-2, 1), st.integers(1, 4))
def test_the_axes_and_directions_of_a_scan(directions, axis, length):
    proto = parse(
        f"""
    g (double[3] start, double[3, T] a, double[T, 3] b) => (double[3] y, double[P, Q] all) {{
        y, all = Scan(start, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
                scan_input_directions = {directions[:2]}, scan_output_axes = [{axis}],
                scan_output_directions = {directions[2:]},
                body = step (double[3] h, double[3] u, double[3] v)
                => (double[3] next, double[3] shown) {{
            p = Mul(h, u)
            shown = Add(p, w)
            t = Tanh(shown)
            next = Add(t, v)
        }}>
    }}""",
        w=wide(3, seed=5),
    )
    session = session_of(proto)
    feeds = {"start": wide(3), "a": wide(3, length), "b": wide(length, 3, seed=1)}
    assert_like_onnxruntime(session, proto, feeds)
    assert_gradients_are_slopes(session, feeds, ["start", "a", "b"])


def test_the_batched_scan_of_opset_8():
    text = """
    g (int64[2] lengths, double[2, 3] start, double[2, 4, 3] xs)
            => (double[2, 3] y, double[2, 4, 3] all) {
        y, all = Scan(lengths, start, xs) <num_scan_inputs = 1, directions = [1],
                body = step (double[3] h, double[3] x) => (double[3] next, double[3] shown) {
            next = Add(h, x)
            shown = Mul(h, x)
        }>
    }"""
    proto = parse(text, opset=8)
    feeds = {"lengths": np.array([4, 2]), "start": wide(2, 3), "xs": wide(2, 4, 3)}
    assert_like_onnxruntime(session_of(proto), proto, feeds)
    assert_gradients_are_slopes(session_of(proto), feeds, ["start", "xs"])


LARGE_CELL = """
g (float[T, 64, 96] xs, float[64, 96] start, int64[T] rows) => (float[64, 96] y, float[T, 96] all) {
    y, all = Scan(start, xs, rows) <num_scan_inputs = 2,
            body = step (float[64, 96] h, float[64, 96] x, int64 row)
            => (float[64, 96] next, float[96] shown) {
        p = MatMul(h, w)
        s = Add(p, x)
        next = Tanh(s)
        shown = Gather(next, row)
    }>
}"""


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_share_a_body_and_leave_it_together(threads):
    proto = parse(LARGE_CELL, w=normal(96, 96) / 10)
    feeds = {"xs": normal(5, 64, 96), "start": normal(64, 96), "rows": np.arange(5)}
    alone, shared = session_of(proto), session_of(proto, threads=threads)
    with pytest.raises(abele.InvalidError, match="index 64 is outside"):
        shared.gradients(feeds | {"rows": np.array([0, 1, 64, 2, 3])}, ["xs", "w"])
    assert_like_onnxruntime(shared, proto, feeds)
    for name, wanted in alone.gradients(feeds, ["xs", "w"]).items():
        assert_close(shared.gradients(feeds, [name])[name], wanted)


def test_each_sample_of_a_model_for_one_takes_its_own_branch():
    text = """
    g (double[1, 3] x) => (double[1, 3] y) {
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value = double {0}>()
        c = Greater(total, zero)
        y = If(c) <
            then_branch = yes () => (double[1, 3] a) { a = MatMul(x, w) },
            else_branch = no () => (double[1, 3] b) { b = Exp(x) }>
    }"""
    w, x = wide(3, 3), wide(9, 3)
    session = session_of(parse(text, w=w))
    taken = x.sum(1, keepdims=True) > 0
    assert 0 < taken.sum() < 9
    assert_close(session.run(x)["y"], np.where(taken, x @ w, np.exp(x)), 1e-12)
    assert_gradients_are_slopes(session, {"x": x}, ["x", "w"])


def test_dropout_in_a_body_differs_by_trip_and_sample_and_is_replayed():
    proto = parse("""
    g (float[1, 200] x) => (float[3, 1, 200] all) {
        m = Constant<value = int64 {3}>()
        all = Loop(m, "") <body = step (int64 i, bool c) => (bool again, float[1, 200] y)
                <float ratio = {0.5}, bool training = {1}> {
            y = Dropout(x, ratio, training)
            again = Identity(c)
        }>
    }""")
    session, x = session_of(proto), np.ones((2, 200), np.float32)
    gradient = session.gradients(x, ["x"])["x"]
    first, second = session.run(x)["all"], session.run(x)["all"]
    assert len({mask.tobytes() for mask in np.stack([first, second]).reshape(12, 200)}) == 12
    assert_close(gradient, first.sum((1, 2)), 0)


def test_a_batch_norm_in_a_branch_updates_its_statistics_only_when_taken():
    stored = {name: np.ones(1, np.float32) for name in ("scale", "bias", "var")}
    proto = parse(
        """
    g (float[N, 1] x, bool c) => (float[N, 1] y) {
        y = If(c) <
            then_branch = yes () => (float[N, 1] a) {
                a = BatchNormalization(x, scale, bias, mean, var)
            },
            else_branch = no () => (float[N, 1] b) { b = Mul(x, scale) }>
    }""",
        mean=np.zeros(1, np.float32),
        **stored,
    )
    session = session_of(proto, loss="y", optimizer=abele.SGD(lr=0))
    for taken, mean in [(False, 0), (True, 0.2), (False, 0.2)]:
        session.step({"x": [[0], [4]], "c": taken})
        assert session.read("mean") == pytest.approx(mean)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (
            "y = If(x) <then_branch = a () => (float u) { u = Neg(x) },"
            " else_branch = b () => (float v) { v = Neg(x) }>",
            r"\(If\): 'x' must be bool, but is float32\[2\]",
        ),
        (
            "y = If(c) <then_branch = a () => (float u, float w) { u = Neg(x) w = Neg(x) },"
            " else_branch = b () => (float v) { v = Neg(x) }>",
            "'then_branch' has 0 inputs and 2 outputs, but must have 0 and 1",
        ),
        (
            "y = Loop(x, c, x) <body = a (int64 i, bool k, float h) => (bool k, float h) {}>",
            r"'M' must be one int64, but is float32\[2\]",
        ),
        (
            'y = Loop("", c, x) <body = a (int64 i, bool k, float h) => (float h, float h) {}>',
            r"the body's condition must be one bool, but is float32\[2\]",
        ),
        (
            "y = Scan(x) <num_scan_inputs = 2, body = a (float h) => (float h) {}>",
            "'num_scan_inputs' is 2, but must be from 1 to 1",
        ),
        (
            "z = Concat<axis = 0>(x, x)\n"
            "y = Scan(x, z) <num_scan_inputs = 2, body = a (float h, float k) => (float h) {}>",
            "scan inputs 0 and 1 have the lengths 2 and 4",
        ),
    ],
)
def test_control_flow_that_breaks_the_standard(node, message):
    session = session_of(parse(f"g (float[2] x, bool c) => (float y) {{ {node} }}"))
    with pytest.raises(abele.InvalidError, match=message):
        session.run([np.ones(2), True])
