"""The operators of com.microsoft: values against ONNX Runtime, and gradients against PyTorch."""

import hypothesis
import hypothesis.strategies as st
import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F

import abele
from oracles import Graph, assert_close, normal, run_onnxruntime, sampled


def i32(*values):
    return np.array(values, np.int32)


def single(op, inputs, outputs=1, **attrs):
    graph = Graph(17)
    names = [None if x is None else graph.input(x) for x in inputs]
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    results = graph.node(op, *names, outputs=outputs, domain=domain, **attrs)
    return graph, names, [results] if outputs == 1 else results


def check(op, inputs, reference, outputs=1, in_onnxruntime=True, **attrs):
    """`reference` gives the first output. ONNX Runtime has no CPU kernel for a few forms."""
    graph, names, results = single(op, inputs, outputs, **attrs)
    if in_onnxruntime:
        graph.assert_like_onnxruntime(*results, tolerance=2e-5)
    tensors = [
        None if x is None else torch.tensor(x, dtype=torch.float64, requires_grad=True)
        if x.dtype.kind == "f" else torch.tensor(x).long()
        for x in inputs
    ]  # fmt: skip
    want = reference(*tensors)
    upstream = normal(*want.shape, seed=9)
    (want * torch.tensor(upstream)).sum().backward()
    floats = {n: t for n, t in zip(names, tensors, strict=True) if n and t.grad is not None}
    session = abele.Session(graph.model(*results), threads=1)
    gradients = session.gradients(graph.feeds, floats, {results[0]: upstream})
    assert_close(session.read(results[0]), want.detach(), 2e-5)
    for name, tensor in floats.items():
        assert_close(gradients[name], tensor.grad, 5e-5, f"gradient of {name}")


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


def layer_norm(x, gamma, beta=None, eps=1e-12):
    return F.layer_norm(x, x.shape[-1:], gamma, beta, eps)


def rms_norm(x, gamma, eps):
    return F.rms_norm(x, gamma.shape, gamma, eps)


def embed(ids, segments, words, positions, kinds, gamma, beta, mask=None, places=None):
    x = words[ids] + positions[torch.arange(ids.shape[1]) if places is None else places]
    return layer_norm(x if kinds is None else x + kinds[segments], gamma, beta)


def split(x, heads):
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def merge(x):
    return x.transpose(1, 2).flatten(2)


def rotate(x, cos, sin, interleaved=False):
    """x is in heads, and the tables are [batch or 1, positions, pairs]."""
    cos, sin, turned = cos[:, None], sin[:, None], 2 * cos.shape[-1]
    head, rest = x[..., :turned], x[..., turned:]
    a, b = (head[..., ::2], head[..., 1::2]) if interleaved else head.chunk(2, -1)
    pairs = torch.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    return torch.cat([pairs.flatten(-2), rest], -1)


X, SKIP = normal(2, 3, 8) * 2, normal(2, 3, 8, seed=1)
V = [normal(8, seed=seed) for seed in range(3)]
IDS = i32([0, 4, 4], [2, 1, 0])
TABLES = [normal(5, 8), normal(4, 8)]
IMAGE = [normal(2, 4, 5, 5), normal(3, 4, 3, 3), normal(3)]
CUDA_ONLY = {"in_onnxruntime": False}

CASES = [
    ("Gelu", [X], F.gelu, {}),
    ("FastGelu", [X], tanh_gelu, {}),
    ("FastGelu", [X, V[0]], lambda x, b: tanh_gelu(x + b), {}),
    ("BiasGelu", [X, V[0]], lambda x, b: F.gelu(x + b), {}),
    ("QuickGelu", [X], lambda x: x * (1.702 * x).sigmoid(), {}),
    ("QuickGelu", [X], F.silu, {"alpha": 1.0}),
    (
        "BiasSplitGelu",
        [X, V[0]],
        lambda x, b: (x + b)[..., :4] * F.gelu((x + b)[..., 4:]),
        CUDA_ONLY,
    ),
    ("BiasAdd", [X, V[0], SKIP], lambda x, b, skip: x + b + skip, CUDA_ONLY),
    ("GemmFastGelu", [X, normal(8, 8), V[0]], lambda x, w, b: tanh_gelu(x @ w + b), CUDA_ONLY),
    ("FusedMatMul", [X, SKIP], lambda a, b: a @ b.mT / 2, {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [X, normal(3, 2)], lambda a, b: a.mT @ b, {"transA": 1}),
    ("FusedMatMul", [X, V[0]], torch.matmul, {"transB": 1}),
    (
        "FusedMatMul",
        [normal(5, 2, 3, 4), normal(6, 2, 3, 4)],
        lambda a, b: a.movedim(0, 2) @ b.movedim(0, 3),
        {"transBatchA": 1, "transBatchB": 1, "transB": 1},
    ),
    ("TransposeMatMul", [X, SKIP], lambda a, b: a.mT @ b, {"transA": 1}),
    (
        "FusedGemm",
        [X[0], normal(5, 8), normal(5)],
        lambda a, b, c: F.leaky_relu(a @ b.T + 2 * c, 0.25),
        {"transB": 1, "beta": 2.0, "activation": "LeakyRelu", "activation_alpha": 0.25},
    ),
    (
        "FusedConv",
        IMAGE,
        lambda x, w, b: F.conv2d(x, w, b, padding=1).clamp(-1, 2),
        {"pads": [1] * 4, "activation": "Clip", "activation_params": [-1.0, 2.0]},
    ),
    (
        "FusedConv",
        [*IMAGE, normal(2, 3, 3, 3)],
        lambda x, w, b, z: (F.conv2d(x, w, b) + z).relu(),
        {"activation": "Relu"},
    ),
    (
        "NhwcConv",
        [normal(2, 5, 5, 4), normal(3, 3, 2, 4), normal(3)],
        lambda x, w, b: F.conv2d(x.movedim(3, 1), w.movedim(3, 1), b, 2).movedim(1, 3),
        CUDA_ONLY | {"strides": [2, 2]},
    ),
    (
        "GroupNorm",
        [normal(2, 8, 3, 2), *V[:2]],
        lambda x, g, b: F.silu(F.group_norm(x, 4, g, b)),
        CUDA_ONLY | {"groups": 4, "activation": 1, "channels_last": 0},
    ),
    (
        "SkipGroupNorm",
        [normal(2, 3, 2, 8), *V[:2], normal(2, 8), V[2]],
        lambda x, g, beta, s, b: F.group_norm(
            (x + s[:, None, None] + b).movedim(3, 1), 2, g, beta, 0.5
        ).movedim(1, 3),
        CUDA_ONLY | {"groups": 2, "activation": 0, "epsilon": 0.5, "outputs": 2},
    ),
    ("SimplifiedLayerNormalization", [X, V[0]], lambda x, g: rms_norm(x, g, 1e-5), {}),
    (
        "SimplifiedLayerNormalization",
        [X, SKIP[0]],
        lambda x, g: rms_norm(x, g, 0.5),
        {"axis": 1, "epsilon": 0.5, "outputs": 2},
    ),
    ("SkipLayerNormalization", [X, SKIP[0], V[0]], lambda x, s, g: layer_norm(x + s, g), {}),
    (
        "SkipLayerNormalization",
        [X, SKIP, *V],
        lambda x, s, g, beta, b: layer_norm(x + s + b, g, beta, 0.25),
        {"epsilon": 0.25, "outputs": 4},
    ),
    (
        "SkipSimplifiedLayerNormalization",
        [X, SKIP[:1], *V[:2]],
        lambda x, s, g, b: rms_norm(x + s + b, g, 0.25),
        {"epsilon": 0.25, "outputs": 4},
    ),
    ("EmbedLayerNormalization", [IDS, None, *TABLES, None, *V[:2]], embed, {"outputs": 2}),
    (
        "EmbedLayerNormalization",
        [IDS, IDS % 2, *TABLES, normal(2, 8), *V[:2], i32([1, 1, 0], [1, 1, 1]), i32([3, 0, 1])],
        embed,
        {"outputs": 3},
    ),
    (
        "RotaryEmbedding",
        [X, np.array([2]), normal(6, 2), normal(6, 2, seed=1)],
        lambda x, _, cos, sin: merge(rotate(split(x, 2), cos[None, 2:5], sin[None, 2:5])),
        {},
    ),
    (
        "RotaryEmbedding",
        [normal(2, 3, 12), IDS.astype(np.int64), normal(6, 2), normal(6, 2, seed=1)],
        lambda x, at, cos, sin: merge(rotate(split(x, 2), cos[at], sin[at], True)),
        {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 4},
    ),
    (
        "RotaryEmbedding",
        [normal(2, 2, 3, 4), IDS.astype(np.int64), normal(6, 2), normal(6, 2, seed=1)],
        lambda x, at, cos, sin: rotate(x, cos[at], sin[at]),
        {},
    ),
]


@pytest.mark.parametrize(("op", "inputs", "reference", "attrs"), CASES, ids=[c[0] for c in CASES])
def test_values_and_gradients(op, inputs, reference, attrs):
    check(op, inputs, reference, **attrs)


@pytest.mark.parametrize(("op", "inputs", "reference", "attrs"), CASES, ids=[c[0] for c in CASES])
def test_float16_follows_float32(op, inputs, reference, attrs):
    attrs = {name: value for name, value in attrs.items() if name not in CUDA_ONLY}
    assert_half_follows_single(op, inputs, **attrs)


def assert_half_follows_single(op, inputs, **attrs):
    def run(dtype):
        cast = [
            x.astype(np.float16).astype(dtype) if x is not None and x.dtype.kind == "f" else x
            for x in inputs
        ]
        graph, _, results = single(op, cast, **attrs)
        return graph.run(*results)

    halves = run(np.float16)
    assert halves[0].dtype == np.float16
    for got, want in zip(halves, run(np.float32), strict=True):
        assert_close(got, want, 5e-3)


# Attention


class Problem:
    """Random sizes and options for attention, and its equations."""

    def __init__(self, seed, forms):
        self.rng = rng = np.random.default_rng(seed)
        self.batch, self.heads, self.count = (int(n) for n in rng.integers(1, (4, 4, 6)))
        self.past, self.width = int(rng.choice([0, 0, 3])), int(rng.choice([2, 4]))
        self.form, self.causal = rng.choice(forms), self.flip()
        self.attrs = {"num_heads": self.heads, "unidirectional": int(self.causal)}
        if self.flip():
            self.attrs |= {"scale": 0.25, "mask_filter_value": -2.0}

    def flip(self):
        return bool(self.rng.integers(2))

    def array(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def maybe(self, *shape):
        return self.array(*shape) if self.flip() else None

    def mask_and_bias(self, keys):
        """The first key of each sample is always seen."""
        batch, places = self.batch, np.arange(keys)
        ends = self.rng.integers(1, keys + 1, batch)
        self.seen = (places < ends[:, None])[:, None, None]
        mask = ends
        if self.form == "none":
            mask, self.seen = None, np.array(True)
        elif self.form == "offsets":
            mask = np.concatenate([ends, np.zeros(2 * batch + 2)])
        elif self.form == "starts":
            starts = self.rng.integers(0, min(self.past + 1, ends.min()), batch)
            mask = np.concatenate([ends, starts])
            self.seen = self.seen & (places >= starts[:, None])[:, None, None]
        elif self.form != "ends":
            mask = self.rng.integers(0, 2, (batch, self.count, keys)) | (places == 0)
            mask = mask[:, 0] if self.form == "keys" else mask
            self.seen = mask.reshape(batch, 1, -1, keys) > 0
        bias = self.maybe(*(n if self.flip() else 1 for n in (batch, self.heads)), self.count, keys)
        return None if mask is None else mask.astype(np.int32), bias

    def attend(self, q, k, v, bias):
        scores = q @ k.mT * self.attrs.get("scale", self.width**-0.5)
        scores = scores + torch.tensor(~self.seen) * self.attrs.get("mask_filter_value", -1e4)
        scores = scores if bias is None else scores + bias
        if self.causal:
            future = torch.ones(scores.shape[2:], dtype=bool).triu(self.past + 1)
            scores = scores.masked_fill(future, -torch.inf)
        return merge(scores.softmax(-1) @ v)


@sampled(40)
@hypothesis.given(st.integers(0, 10**6))
def test_attention(seed):
    p = Problem(seed, ["none", "ends", "starts", "keys", "pairs"])
    sizes = [p.heads * p.width] * 3
    if not p.past and p.flip():
        sizes[2] = p.heads * 3
        p.attrs["qkv_hidden_sizes"] = sizes
    mask, bias = p.mask_and_bias(p.past + p.count)
    past = p.array(2, p.batch, p.heads, p.past, p.width) if p.past else None
    projection = [p.array(p.batch, p.count, 5), p.array(5, sum(sizes)) / 2, p.array(sum(sizes))]

    def reference(x, w, b, _, past, bias):
        q, k, v = (split(part, p.heads) for part in (x @ w + b).split(sizes, -1))
        if past is not None:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        return p.attend(q, k, v, bias)

    outputs = 2 if p.past or (sizes[2] == sizes[0] and p.flip()) else 1
    either = past is None or bias is None  # ONNX Runtime refuses the two together
    check("Attention", [*projection, mask, past, bias], reference, outputs, either, **p.attrs)


@sampled(40)
@hypothesis.given(st.integers(0, 10**6))
def test_multi_head_attention(seed):
    p = Problem(seed, ["none", "ends", "offsets", "keys", "pairs"])
    keys, width = p.count, p.width
    if not p.past and not p.causal:
        keys, width = int(p.rng.integers(1, 6)), int(p.rng.choice([3, p.width]))
    sizes = [p.heads * p.width, p.heads * p.width, p.heads * width]
    q, k, v = (p.array(p.batch, *shape) for shape in zip([p.count, keys, keys], sizes, strict=True))
    cached = not p.past and not p.causal and width == p.width and p.flip()
    if cached:
        k, v = p.array(p.batch, p.heads, keys, p.width), p.array(p.batch, p.heads, keys, width)
    mask, bias = p.mask_and_bias(p.past + keys)
    past = [p.array(p.batch, p.heads, p.past, p.width) for _ in range(2 * bool(p.past))]

    def reference(q, k, v, b, _, bias, *past):
        b = [0] * 3 if b is None else b.split(sizes)
        if not cached:
            k, v = split(k + b[1], p.heads), split(v + b[2], p.heads)
        if past:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        return p.attend(split(q + b[0], p.heads), k, v, bias)

    inputs = [q, k, v, p.maybe(sum(sizes)), mask, bias, *past]
    check("MultiHeadAttention", inputs, reference, 3 if past else 1, **p.attrs)


def plain_attention(q, k, v, **options):
    return merge(F.scaled_dot_product_attention(q, k, v, **options))


def test_packed_inputs():
    def heads(packed):
        return packed.permute(3, 0, 2, 1, 4)

    options = {"num_heads": 2, "in_onnxruntime": False}
    check(
        "MultiHeadAttention",
        [normal(2, 3, 2, 3, 4)],
        lambda x: plain_attention(*heads(x)),
        **options,
    )
    check(
        "MultiHeadAttention",
        [X, normal(2, 5, 2, 2, 4)],
        lambda q, x: plain_attention(split(q, 2), *heads(x)),
        **options,
    )


def test_the_scores_are_an_output():
    inputs = [X, SKIP, X, None, None, normal(1, 2, 3, 5), normal(2, 2, 2, 4), normal(2, 2, 2, 4)]
    graph, _, results = single("MultiHeadAttention", inputs, 4, num_heads=2)
    model = graph.proto(*results)
    model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for got, want in zip(graph.run(*results), run_onnxruntime(model, graph.feeds), strict=True):
        assert_close(got, want)


def test_a_shared_buffer_a_long_mask_and_rotation():
    buffer, mask = normal(2, 2, 2, 7, 4), np.tril(np.ones((2, 1, 7, 7), np.int32))
    inputs = [X, normal(8, 24) / 4, None, mask, buffer, None, i32(2)]
    attrs = {"num_heads": 2, "past_present_share_buffer": 1, "do_rotary": 1}
    angles = (torch.arange(2.0, 5)[:, None] * torch.tensor([1, 0.01]))[None].double()
    present = buffer.copy()

    def reference(x, w, _, mask, past, *rest):
        q, k, v = (split(part, 2) for part in (x @ w).chunk(3, -1))
        q, k = (rotate(part, angles.cos(), angles.sin()) for part in (q, k))
        present[:, :, :, 2:5] = torch.stack([k, v]).detach()
        k, v = torch.cat([past[0, :, :, :2], k], 2), torch.cat([past[1, :, :, :2], v], 2)
        return plain_attention(q, k, v, attn_mask=mask[:, :, 2:5, :5] > 0)

    check("Attention", inputs, reference, 2, in_onnxruntime=False, **attrs)
    graph, _, results = single("Attention", inputs, 2, **attrs)
    assert_close(graph.run(*results)[1], present)
    assert_half_follows_single("Attention", inputs, outputs=2, **attrs)


@sampled(40)
@hypothesis.given(st.integers(0, 10**6))
def test_group_query_attention(seed):
    p = Problem(seed, ["none"])
    shared, heads, width = p.heads, p.heads * int(p.rng.integers(1, 3)), 16
    if p.past and p.batch > 1:
        p.count = 1  # ONNX Runtime continues several samples only by one token
    total, window = p.past + p.count, int(p.rng.choice([-1, -1, 2]))
    starts = p.rng.integers(1, p.past + 1, p.batch) if p.past else np.zeros(p.batch, int)
    starts[0] = p.past
    rotary, interleaved, packed, cap = p.flip(), p.flip(), p.flip(), p.rng.choice([0, 0, 1.5])
    sizes = [heads * width, shared * width, shared * width]
    new = [p.array(p.batch, p.count, size) for size in sizes]
    new = [np.concatenate(new, -1), None, None] if packed else new
    room = p.past if p.past and p.flip() else total + 2
    caches = [p.array(p.batch, shared, room, width) for _ in range(2)]
    tables = [p.array(total + 2, 8) if rotary else None for _ in range(2)]
    lengths = [(starts + p.count - 1).astype(np.int32), i32(total)]
    extras = [None, p.maybe(p.batch, 1, p.count, total), p.maybe(heads)]

    def reference(q, k, v, past_k, past_v, last, _, cos, sin, ids, bias, sinks):
        q, k, v = q.split(sizes, -1) if packed else (q, k, v)
        q, k, v, rows = split(q, heads), split(k, shared), split(v, shared), []
        places = torch.tensor(starts)[:, None] + torch.arange(p.count)
        if rotary:
            q, k = (rotate(x, cos[places], sin[places], interleaved) for x in (q, k))
        for i, start in enumerate(starts):
            keys, values = (
                torch.cat([old[i, :, :start], now[i]], 1).repeat_interleave(heads // shared, 0)
                for old, now in ((past_k, k), (past_v, v))
            )
            scores = q[i] @ keys.mT / 4
            scores = cap * (scores / cap).tanh() if cap else scores
            scores = scores if bias is None else scores + bias[i, ..., : start + p.count]
            age = places[i, :, None] - torch.arange(start + p.count)
            powers = scores.exp() * ((age >= 0) & (age < (window if window > 0 else total)))
            leak = 0 if sinks is None else sinks.exp()[:, None, None]
            rows.append(powers / (powers.sum(-1, keepdim=True) + leak) @ values)
        return merge(torch.stack(rows))

    attrs = {"num_heads": heads, "kv_num_heads": shared, "local_window_size": window}
    attrs |= {"do_rotary": rotary, "rotary_interleaved": interleaved, "softcap": float(cap)}
    inputs = [*new, *caches, *lengths, *tables, *extras]
    check("GroupQueryAttention", inputs, reference, 3, **attrs)
    assert_half_follows_single("GroupQueryAttention", inputs, outputs=3, **attrs)


@pytest.mark.parametrize("shown", [1, 2])
def test_group_query_attention_on_a_padded_prompt_with_norms(shown):
    new = [normal(2, 4, 32), normal(2, 4, 16), normal(2, 4, 16, seed=1)]
    inputs = [*new, None, None, i32(3, 1), i32(4), *[None] * 7, normal(16), normal(16, seed=1)]
    attrs = {"num_heads": 2, "kv_num_heads": 1, "smooth_softmax": 1, "qk_output": shown}
    graph, _, results = single("GroupQueryAttention", inputs, 4, qk_norm_epsilon=0.5, **attrs)
    got = graph.run(*results)

    for i, gamma in enumerate(inputs[-2:]):
        heads = torch.tensor(new[i]).unflatten(2, (-1, 16))
        inputs[i] = rms_norm(heads, torch.tensor(gamma), 0.5).flatten(2).numpy()
    graph, _, results = single("GroupQueryAttention", inputs[:7], 4, **attrs)
    want = run_onnxruntime(graph.proto(*results), graph.feeds)
    for sample, length in enumerate([4, 2]):
        for mine, theirs in zip(got, want, strict=True):
            assert_close(mine[sample][..., :length, :], theirs[sample][..., :length, :])


W = normal(8, 24)
ERRORS = [
    ("BiasGelu", [X, normal(7)], {}, r"shape \[8\]"),
    ("BiasSplitGelu", [normal(2, 3), normal(3)], {}, "no two halves"),
    ("FusedGemm", [X[0], W], {"activation": "Conv"}, "'Conv', but must be one of"),
    ("SkipLayerNormalization", [X, normal(2, 8), V[0]], {}, "'skip'"),
    ("EmbedLayerNormalization", [IDS, IDS, *TABLES, None, *V[:2]], {}, "come together"),
    ("EmbedLayerNormalization", [IDS + 1, None, *TABLES, None, *V[:2]], {}, "5"),
    ("Attention", [X, W], {"num_heads": 3}, "3 heads"),
    ("Attention", [X, W], {"num_heads": 0}, "'num_heads' is 0"),
    ("Attention", [X, W], {"num_heads": 2, "qkv_hidden_sizes": [8, 8, 4]}, r"sizes \[8, 8, 4\]"),
    ("Attention", [X, W, None, i32(1, 2, 3)], {"num_heads": 2}, "3 positions"),
    ("Attention", [X, W, None, None, normal(2, 2, 2, 1, 3)], {"num_heads": 2}, "cannot follow"),
    ("MultiHeadAttention", [X], {"num_heads": 2}, "packed input"),
    ("MultiHeadAttention", [X, X, X[:, :2]], {"num_heads": 2}, "do not fit together"),
    ("RotaryEmbedding", [X, np.array([4]), normal(6, 2), normal(6, 2)], {}, "holds 6"),
    (
        "GroupQueryAttention",
        [X, X, X, None, None, i32(2, 2), i32(2**30)],
        {"num_heads": 2, "kv_num_heads": 2},
        "3 new tokens and 0 past",
    ),
]


@pytest.mark.parametrize(("op", "inputs", "attrs", "message"), ERRORS, ids=[e[0] for e in ERRORS])
def test_errors(op, inputs, attrs, message):
    graph, _, results = single(op, inputs, **attrs)
    with pytest.raises(abele.Error, match=f"(?s){op}.*{message}"):
        graph.run(*results)
