"""Attention, FlexAttention and RotaryEmbedding against PyTorch, gradients included."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import abele
from oracles import Graph, assert_close, ints, normal, sampled


def assert_like(g, y, function):
    """`function` takes the graph's inputs. Returns the text of the program with the gradients."""
    tensors = {
        name: torch.tensor(x, requires_grad=x.dtype.kind == "f") for name, x in g.feeds.items()
    }
    want = function(*tensors.values())
    upstream = normal(*want.shape)
    want.backward(torch.tensor(upstream))
    session = abele.Session(g.model(y), threads=3)
    names = [name for name, x in tensors.items() if x.requires_grad]
    for name, got in session.gradients(g.feeds, names, {y: upstream}).items():
        assert_close(got, tensors[name].grad, 2e-5, name)
    assert_close(session.read(y), want.detach(), 2e-5)
    return session.program_text()


@sampled(40)
@given(
    sizes=st.tuples(st.integers(1, 110), st.integers(1, 110), st.integers(1, 20)),
    heads=st.sampled_from([(1, 1), (2, 2), (4, 2), (3, 1)]),
    mask=st.sampled_from([None, "bias", "padding", "scattered"]),
    past=st.sampled_from([0, 0, 5]),
    causal=st.booleans(),
)
def test_attention(sizes, heads, mask, past, causal):
    (queries, keys, width), g = sizes, Graph(24)
    shapes = [(heads[0], queries, width), (heads[1], keys, width), (heads[1], keys, width + 1)]
    shapes += [(heads[1], past, shape[2]) for shape in shapes[1:] if past]
    inputs = [g.input(normal(2, *shape, seed=i)) for i, shape in enumerate(shapes)]
    masks = {
        "bias": normal(heads[0], queries, past + keys),
        "padding": np.arange(past + keys) < np.reshape([keys // 2, keys], (2, 1, 1, 1)),
        "scattered": normal(queries, past + keys) > 0,
    }
    given_mask = g.input(masks[mask]) if mask else None
    y = g.node("Attention", *inputs[:3], given_mask, *inputs[3:], is_causal=causal)

    def attend(q, k, v, *rest):
        if past:
            k, v = torch.cat([rest[0], k], 2), torch.cat([rest[1], v], 2)
        seen = torch.ones(queries, past + keys, dtype=bool).tril(past if causal else past + keys)
        if mask and mask != "bias":
            seen = seen & rest[-1]
        bias = torch.where(seen, rest[-1] if mask == "bias" else 0.0, -torch.inf)
        return F.scaled_dot_product_attention(q, k, v, bias, enable_gqa=True)

    assert "= softmax(" not in assert_like(g, y, attend)


def test_heads_are_split_and_merged_without_copies():
    g = Graph(23)
    x = g.input(normal(2, 9, 12))
    qkv = g.node("Split", g.node("MatMul", x, normal(12, 36)), axis=2, num_outputs=3, outputs=3)
    y = g.node("MatMul", g.node("Attention", *qkv, q_num_heads=3, kv_num_heads=3), normal(12, 5))
    session = abele.Session(g.model(y))
    session.gradients(g.feeds, [x], {y: normal(2, 9, 5)})
    assert session.program_text().count("= attention") == 2
    assert "= copy(" not in session.program_text()


def test_the_scores_of_long_sequences_are_never_held():
    g = Graph(23)
    x = g.input(normal(1, 1, 700, 4))
    session = abele.Session(
        g.model(g.node("Attention", x, x, x, is_causal=1)), "mse", abele.SGD(lr=0)
    )
    session.watch_gradient(x)
    plan = session.compile(g.feeds, g.feeds[x])
    assert 0 < plan.activation_bytes < 700 * 700


def modifier(op, *inputs):
    ports = [[helper.make_empty_tensor_value_info(name)] for name in ("given", "changed")]
    return helper.make_graph([helper.make_node(op, ["given", *inputs], ["changed"])], op, *ports)


def flex_attention(g, **attrs):
    inputs = [g.input(normal(2, heads, 5, 3, seed=i)) for i, heads in enumerate((4, 2, 2))]
    return g.node("FlexAttention", *inputs, domain="ai.onnx.preview", scale=0.5, **attrs)


@pytest.mark.parametrize("squared", [False, True])
def test_flex_attention(squared):
    g = Graph(26)
    attrs = {"prob_mod": modifier("Mul", "given")} if squared else {}
    y = flex_attention(g, score_mod=modifier("Add", g.input(normal(4, 1, 5))), **attrs)

    def attend(bias, q, k, v):
        k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        return (q @ k.mT / 2 + bias).softmax(3) ** (1 + squared) @ v

    assert ("= attention(" in assert_like(g, y, attend)) != squared


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("pairs", "positions"), [(3, None), (2, [[4, 0, 0], [1, 2, 3]])])
def test_rotary_embedding(pairs, positions, interleaved):
    g, cache = Graph(23), (5, pairs) if positions else (2, 3, pairs)
    inputs = [g.input(normal(*shape, seed=i)) for i, shape in enumerate([(2, 3, 12), cache, cache])]
    inputs += [g.input(ints(*positions))] if positions else []
    attrs = {"num_heads": 2, "rotary_embedding_dim": 2 * pairs, "interleaved": interleaved}

    def rotate(x, cos, sin, ids=slice(None)):
        turned, rest = x.unflatten(2, (2, 6)).split([2 * pairs, 6 - 2 * pairs], 3)
        side = 4 if interleaved else 3
        numbers = torch.complex(
            *turned.unflatten(3, (-1, 2) if interleaved else (2, -1)).unbind(side)
        )
        numbers = numbers * torch.complex(cos, sin)[ids][:, :, None]
        turned = torch.stack([numbers.real, numbers.imag], side).flatten(3)
        return torch.cat([turned, rest], 3).flatten(2)

    assert_like(g, g.node("RotaryEmbedding", *inputs, **attrs), rotate)


@pytest.mark.parametrize(
    ("shapes", "attrs", "message"),
    [
        ([(2, 3, 12), (2, 3, 3), (2, 3, 3)], {}, "num_heads"),
        ([(2, 1, 3, 5), (2, 3, 2), (2, 3, 2)], {}, "5 elements of heads of width 5"),
        ([(2, 1, 3, 4), (2, 3, 3), (2, 3, 3)], {"rotary_embedding_dim": 6}, "6 elements"),
        ([(2, 1, 3, 4), (2, 3, 2), (2, 3, 1)], {}, "'sin_cache' .* but 2 pairs"),
        ([(2, 1, 3, 4), (2, 4, 2), (2, 4, 2)], {}, "cos_cache"),
    ],
)
def test_rotary_embeddings_that_do_not_fit(shapes, attrs, message):
    g = Graph(23)
    with pytest.raises(abele.InvalidError, match=message):
        g.run(g.node("RotaryEmbedding", *(g.input(normal(*shape)) for shape in shapes), **attrs))


def test_a_modifier_must_keep_the_shape():
    g = Graph(26)
    with pytest.raises(abele.InvalidError, match=r"'score_mod' takes float32\[2, 4, 5, 5\], but"):
        g.run(flex_attention(g, score_mod=modifier("ReduceMax")))
