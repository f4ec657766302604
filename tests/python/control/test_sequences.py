"""Sequences and optionals, within a model and at its ports."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import abele
from oracles import assert_close, normal, sampled
from subgraphs import assert_gradients_are_slopes, assert_like_onnxruntime, parse, session_of

EDITS = """
g (seq(float[K]) s, float[2] x, int64 to, int64 from) => (seq(float[K]) t, float[K] y, int64 n) {
    longer = SequenceInsert(s, x, to)
    y = SequenceAt(longer, from)
    t = SequenceErase(longer, from)
    n = SequenceLength(t)
}"""


@sampled(30)
@given(st.lists(st.integers(1, 3), max_size=9), st.data())
def test_edits_at_positions_from_the_data(sizes, data):
    proto, count = parse(EDITS), len(sizes)
    items = [normal(size, seed=i) for i, size in enumerate(sizes)]
    to, at = data.draw(st.integers(-count, count)), data.draw(st.integers(-count - 1, count))
    got = session_of(proto).run([items, normal(2), to, at])
    items.insert(to, normal(2))
    assert_close(got["y"], items.pop(at), 0)
    assert got["n"] == count
    assert [item.tolist() for item in got["t"]] == [item.tolist() for item in items]


def test_one_session_takes_sequences_of_any_length():
    session = session_of(parse(EDITS))
    for count in (1, 40, 0, 3):
        assert session.run([[normal(2)] * count, normal(2), 0, 0])["n"] == count


@pytest.mark.parametrize("split", ["", ", two", ", sizes"])
def test_gradients_pass_through_a_list_that_a_loop_builds(split):
    proto = parse(f"""
    g (double[5, 3] x) => (double[N, 3] y) <int64 two = {{2}}, int64[2] sizes = {{1, 4}}> {{
        parts = SplitToSequence(x{split})
        squares = SequenceMap(parts, x) <body = f (double[K, 3] p, double[5, 3] all)
                => (double[K, 3] q) {{
            mean = ReduceMean(all)
            q = Mul(p, mean)
        }}>
        m = SequenceLength(squares)
        empty = SequenceEmpty<dtype = 11>()
        list = Loop(m, "", empty) <body = step (int64 i, bool c, seq(double[K, 3]) s)
                => (bool again, seq(double[K, 3]) t) {{
            item = SequenceAt(squares, i)
            bent = Tanh(item)
            t = SequenceInsert(s, bent)
            again = Identity(c)
        }}>
        y = ConcatFromSequence<axis = 0>(list)
    }}""")
    feeds = {"x": normal(5, 3, dtype=np.float64)}
    assert_like_onnxruntime(session_of(proto), proto, feeds)
    assert_gradients_are_slopes(session_of(proto), feeds, ["x"])


def test_an_optional_may_be_left_out():
    proto = parse("""
    g (float[2] x, optional(float[2]) extra) => (float[2] y, optional(float[2]) same) {
        has = OptionalHasElement(extra)
        y = If(has) <
            then_branch = yes () => (float[2] a) { e = OptionalGetElement(extra)  a = Add(x, e) },
            else_branch = no () => (float[2] b) { b = Neg(x) }>
        same = Identity(extra)
    }""")
    model = abele.load(proto.SerializeToString())
    assert [port.is_optional for port in model.inputs] == [False, True]
    session = abele.Session(model)
    for feeds in ({"x": [1, 2]}, {"x": [1, 2], "extra": None}, [[1, 2]]):
        got = session.run(feeds)
        assert (got["y"].tolist(), got["same"]) == ([-1, -2], None)
    got = session.run([[1, 2], [3, 4]])
    assert (got["y"].tolist(), got["same"].tolist()) == ([4, 6], [3, 4])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(s)", "'s' must be a tensor, but is a sequence of 2"),
        ("y = SequenceLength(k)", r"'k' must be a sequence, but is int64\[\]"),
        ("y = SequenceAt(s, k)", "position 2 is outside a sequence of 2"),
        ("y = SequenceInsert(s, k)", r"a sequence of float32 cannot hold int64\[\]"),
        ("y = ConcatFromSequence<axis = 0, new_axis = 1>(s)", "cannot be joined"),
        ("e = SequenceEmpty()  y = SequenceErase(e)", "outside a sequence of 0"),
        ("y = OptionalGetElement(o)", "the optional 'o' is empty"),
    ],
)
def test_misuse_names_the_node_and_the_values(nodes, message):
    text = f"g (seq(float[K]) s, optional(float) o) => (float y) <int64 k = {{2}}> {{ {nodes} }}"
    with pytest.raises(abele.InvalidError, match=r"the node that makes 'y' \(\w+\): .*" + message):
        session_of(parse(text)).run({"s": [normal(1), normal(2)]})
