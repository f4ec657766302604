"""A table of single nodes, each with the PyTorch function that means the same."""

import numpy as np
import torch
import torch.nn.functional as F

from oracles import NEWEST_OPSET, Graph, assert_close, ints, normal

# The lists that were attributes before an opset, and are the second input since.
MOVED_LISTS = {"Squeeze": 13, "Unsqueeze": 13, "Split": 13, "ReduceSum": 13}


class Known:
    """An operand that is stored in the model, and that the PyTorch function does not get."""

    def __init__(self, value, dtype=None):
        self.array = np.asarray(value, dtype)


class Case:
    """An operand is an array, the shape of a random one, Known, or None to omit it."""

    def __init__(self, op, operands, twin, opsets=(11, NEWEST_OPSET), outputs=1, **attrs):
        self.op, self.twin, self.opsets, self.outputs, self.attrs = op, twin, opsets, outputs, attrs
        self.operands = [
            normal(*x, seed=i) if isinstance(x, tuple) else x for i, x in enumerate(operands)
        ]

    def __repr__(self):
        shapes = ["x".join(map(str, x.shape)) for x in self.operands if isinstance(x, np.ndarray)]
        return "-".join([self.op, *shapes, *(f"{k}={v}" for k, v in self.attrs.items())])

    def build(self, opset, dtype=np.float32):
        """The graph, with floats of the given type, and the names of its results."""
        graph, attrs = Graph(opset), dict(self.attrs)

        def operand(x):
            array = x.array if isinstance(x, Known) else x
            array = array.astype(dtype) if array.dtype == np.float32 else array
            return graph.stored(array) if isinstance(x, Known) else graph.input(array)

        inputs = [None if x is None else operand(x) for x in self.operands]
        if opset >= MOVED_LISTS.get(self.op, 18 if self.op.startswith("Reduce") else np.inf):
            inputs += [ints(*attrs.pop(key)) for key in ("axes", "split") if key in attrs]
        results = graph.node(self.op, *inputs, outputs=self.outputs, **attrs)
        return graph, [results] if self.outputs == 1 else results

    def twin_results(self, graph):
        """PyTorch's float64 operands and results."""
        leaves = {
            name: torch.tensor(x.astype(np.float64), requires_grad=True)
            if x.dtype.kind not in "biu"
            else torch.tensor(x)
            for name, x in graph.feeds.items()
        }
        results = self.twin(*leaves.values())
        return leaves, [results] if self.outputs == 1 else results

    def assert_like_torch(self, opset, dtype=np.float32, tolerance=1e-5):
        """Compares each result, and its gradient by each floating-point operand."""
        for index in range(self.outputs):
            graph, names = self.build(opset, dtype)
            leaves, results = self.twin_results(graph)
            want = results[index]
            (got,) = graph.run(names[index])
            assert_close(got, want.detach(), tolerance, "the result")
            if not want.requires_grad:
                continue
            upstream = normal(*want.shape, seed=9).astype(got.dtype)
            want.backward(torch.tensor(upstream.astype(np.float64)))
            reached = [name for name, leaf in leaves.items() if leaf.grad is not None]
            gradients = graph.gradients(names[index], upstream, reached)
            # A gradient that is a sum may cancel, and is then as exact as its terms.
            floor = np.abs(upstream).max(initial=0)
            for name, got in zip(reached, gradients, strict=True):
                assert_close(got, leaves[name].grad, tolerance, f"the gradient by {name}", floor)


def floats(*values):
    return np.array(values, np.float32)


def number(value):
    return Known(value, np.float32)


def since(opset):
    return (opset, NEWEST_OPSET)


X = (2, 3, 5)
POSITIVE = np.abs(normal(*X)) + 0.5
UNIT = np.sin(normal(*X)) * 0.9
KINKS = floats(-100, -6, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 100)
TIES = floats([1, 2, 2, 0], [3, 3, 3, 3], [0, -1, -1, 0])
LABELS = ints([0, 2, 1, 1, 2], [2, 2, 0, 1, 0])
MASK = normal(3, 5) > 0

ACTIVATIONS = [
    Case(op, [x], twin, **attrs)
    for x in (X, KINKS)
    for op, twin, attrs in [
        ("Relu", F.relu, {}),
        ("LeakyRelu", F.leaky_relu, {}),
        ("LeakyRelu", lambda x: F.leaky_relu(x, 1.5), {"alpha": 1.5}),
        ("ThresholdedRelu", lambda x: F.threshold(x, 0.5, 0), {"alpha": 0.5}),
        ("Elu", lambda x: F.elu(x, 0.5), {"alpha": 0.5}),
        ("Selu", F.selu, {}),
        ("Celu", lambda x: F.celu(x, 2), {"alpha": 2.0}),
        ("Sigmoid", torch.sigmoid, {}),
        ("HardSigmoid", F.hardsigmoid, {"alpha": 1 / 6}),
        ("HardSwish", F.hardswish, {}),
        ("Tanh", torch.tanh, {}),
        ("Softplus", F.softplus, {}),
        ("Softsign", F.softsign, {}),
        ("Mish", F.mish, {}),
        ("Gelu", F.gelu, {}),
        ("Gelu", lambda x: F.gelu(x, approximate="tanh"), {"approximate": "tanh"}),
        ("Swish", F.silu, {}),
        ("Erf", torch.erf, {}),
        ("Abs", torch.abs, {}),
        ("Neg", torch.neg, {}),
        ("Sign", torch.sign, {}),
        ("Floor", torch.floor, {}),
        ("Ceil", torch.ceil, {}),
        ("Round", torch.round, {}),
        ("Sin", torch.sin, {}),
        ("Cos", torch.cos, {}),
        ("Atan", torch.atan, {}),
        ("Asinh", torch.asinh, {}),
        ("Shrink", lambda x: F.softshrink(x, 0.5), {"bias": 0.5}),
        ("Shrink", lambda x: F.hardshrink(x, 1), {"lambd": 1.0}),
        ("Softmax", lambda x: x.softmax(-1), {"axis": -1}),
        ("LogSoftmax", lambda x: x.log_softmax(-1), {"axis": -1}),
    ]
] + [
    Case("Clip", [KINKS, number(0), number(6)], F.relu6),
    Case("Clip", [KINKS, number(-1), number(3)], lambda x: x.clamp(-1, 3)),
    Case("Clip", [KINKS, number(0)], lambda x: x.clamp(min=0)),
    Case("Clip", [KINKS, None, number(1)], lambda x: x.clamp(max=1)),
    Case("Clip", [X, floats(-0.5).reshape(()), floats(0.75).reshape(())], torch.clamp),
    Case("Clip", [KINKS], lambda x: x.clamp(-1, 3), (7, 10), min=-1.0, max=3.0),
    Case("PRelu", [X, (3, 1)], lambda x, slope: F.prelu(x, slope[:, 0])),
    Case("PRelu", [KINKS, (1,)], F.prelu),
    Case("Softmax", [X], lambda x: x.softmax(1), since(13), axis=1),
    Case("Softmax", [X], lambda x: x.flatten(1).softmax(1).view(X), (11, 12)),
    Case("LogSoftmax", [X], lambda x: x.log_softmax(0), since(13), axis=0),
    Case("LogSoftmax", [X], lambda x: x.flatten().log_softmax(0).view(X), (11, 12), axis=0),
    Case("Hardmax", [TIES], lambda x: F.one_hot(x.argmax(1), 4).double(), axis=-1),
    Case("GeGLU", [X, X], lambda a, b: F.gelu(a) * b),
    Case("SwiGLU", [X, X], lambda a, b: a * (2 * a).sigmoid() * b, alpha=2.0),
]

ARITHMETIC = [
    Case("Add", [X, (3, 1)], torch.add),
    Case("Sub", [(5,), (2, 3, 1)], torch.sub),
    Case("Mul", [X, ()], torch.mul),
    Case("Div", [(3, 1), POSITIVE], torch.div),
    Case("Pow", [POSITIVE, (5,)], torch.pow),
    Case("Pow", [KINKS, number(2)], lambda x: x**2),
    Case("Pow", [KINKS, Known(3)], lambda x: x**3, since(12)),
    Case("Pow", [POSITIVE, number(-0.5)], torch.rsqrt),
    Case("Mod", [KINKS, floats(-1.75)], torch.fmod, fmod=1),
    Case("Mod", [KINKS, floats([-1.75], [2.25])], torch.remainder, since(28)),
    Case("Max", [TIES, floats(1, 2, 3, 0)], torch.maximum),
    Case("Min", [TIES, floats(1, 2, 3, 0)], torch.minimum),
    Case("Max", [X, (5,), (3, 1)], lambda a, b, c: a.maximum(b).maximum(c)),
    Case("Sum", [X, (5,), (3, 1)], lambda a, b, c: a + b + c),
    Case("Mean", [X, (5,), (3, 1)], lambda a, b, c: (a + b + c) / 3),
    Case("Where", [MASK, X, (5,)], torch.where),
    Case("Tan", [UNIT], torch.tan),
    Case("Asin", [UNIT], torch.asin),
    Case("Acos", [UNIT], torch.acos),
    Case("Sinh", [X], torch.sinh),
    Case("Cosh", [X], torch.cosh),
    Case("Acosh", [POSITIVE + 1], torch.acosh),
    Case("Atanh", [UNIT], torch.atanh),
    Case("BitwiseAnd", [LABELS, ints([1], [-2])], torch.bitwise_and),
    Case("BitwiseNot", [LABELS], torch.bitwise_not),
    Case("Exp", [X], torch.exp),
    Case("Expm1", [X], torch.expm1),
    Case("Log", [POSITIVE], torch.log),
    Case("Log1p", [POSITIVE], torch.log1p),
    Case("Sqrt", [POSITIVE], torch.sqrt),
    Case("Reciprocal", [POSITIVE], torch.reciprocal),
    Case("Less", [TIES, floats(1, 2, 3, 0)], torch.lt),
    Case("LessOrEqual", [TIES, floats(1, 2, 3, 0)], torch.le),
    Case("Greater", [TIES, floats(1, 2, 3, 0)], torch.gt),
    Case("GreaterOrEqual", [TIES, floats(1, 2, 3, 0)], torch.ge),
    Case("Equal", [TIES, floats(1, 2, 3, 0)], torch.eq),
    Case("IsNaN", [floats(0, np.nan, np.inf, -np.inf)], torch.isnan),
    Case("IsInf", [floats(0, np.nan, np.inf, -np.inf)], torch.isposinf, detect_negative=0),
]

REDUCTIONS = [
    Case("ReduceSum", [X], lambda x: x.sum((0, 2), True), axes=[0, -1]),
    Case("ReduceSum", [X], lambda x: x, since(13), noop_with_empty_axes=1),
    Case("ReduceSum", [(2, 0, 3)], lambda x: x.sum(1), axes=[1], keepdims=0),
    Case("ReduceMean", [X], torch.mean, keepdims=0),
    Case("ReduceMax", [TIES], lambda x: x.amax(1, True), axes=[1]),
    Case("ReduceMin", [TIES], lambda x: x.amin(1, True), axes=[1]),
    Case("ReduceProd", [TIES], lambda x: x.prod(1, True), axes=[1]),
    Case("ReduceL1", [TIES], lambda x: x.norm(1, 0, True), axes=[0]),
    Case("ReduceL2", [floats([3, 4], [0, 0])], lambda x: x.norm(2, 1, True), axes=[1]),
    Case("ReduceSumSquare", [X], lambda x: x.square().sum(1, True), axes=[1]),
    Case("ReduceLogSum", [POSITIVE], lambda x: x.sum(1, True).log(), axes=[1]),
    Case("ReduceLogSumExp", [KINKS], lambda x: x.logsumexp(0, True)),
    Case("ArgMax", [TIES], lambda x: x.argmax(1), axis=1, keepdims=0),
    Case("ArgMin", [TIES], lambda x: x.argmin(0, True)),
    Case("CumSum", [X, Known(1)], lambda x: x.cumsum(1)),
    Case("CumSum", [X, Known(-1)], lambda x: x.sum(2, True) - x.cumsum(2), exclusive=1, reverse=1),
    Case("CumProd", [TIES, Known(1)], lambda x: x.cumprod(1)),
    Case("CumProd", [(2, 20), Known(-1)], lambda x: x.flip(1).cumprod(1).flip(1), reverse=1),
    Case(
        "CumProd",
        [TIES, Known(0)],
        lambda x: F.pad(x, (0, 0, 1, -1), value=1).cumprod(0),
        exclusive=1,
    ),
    Case("LogCumSumExp", [X], lambda x: x.logcumsumexp(0)),
    Case("LogCumSumExp", [(2, 20)], lambda x: x.logcumsumexp(1), axis=-1),
    Case("TopK", [X, Known([2])], lambda x: x.topk(2, 1), outputs=2, axis=1),
    Case("TopK", [X, Known([3])], lambda x: x.topk(3, largest=False), outputs=2, largest=0),
    Case("TopK", [X], lambda x: x.topk(1), (7, 9), outputs=2, k=1),
    Case("Det", [(2, 3, 3)], torch.det),
    Case("Det", [(6, 6)], torch.det),
    Case("GlobalAveragePool", [(2, 3, 4, 5)], lambda x: x.mean((2, 3), True)),
    Case("GlobalMaxPool", [(2, 3, 4, 5)], lambda x: F.adaptive_max_pool2d(x, 1)),
]

REARRANGEMENTS = [
    Case("Identity", [X], lambda x: x),
    Case("Reshape", [X, Known([0, -1, 3])], lambda x: x.reshape(2, 5, 3)),
    Case("Reshape", [(0, 3), Known([3, 0])], lambda x: x.T, since(14), allowzero=1),
    Case("Flatten", [X], lambda x: x.reshape(30, 1), axis=3),
    Case("Squeeze", [(2, 1, 3, 1)], lambda x: x.squeeze(3), axes=[-1]),
    Case("Squeeze", [(2, 1, 3, 1)], torch.squeeze),
    Case("Unsqueeze", [X], lambda x: x[:, None, ..., None], axes=[-1, 1]),
    Case("Transpose", [X], lambda x: x.permute(1, 2, 0), perm=[1, 2, 0]),
    Case("Expand", [(3, 1), Known([2, 1, 4])], lambda x: x.expand(2, 3, 4)),
    Case("Tile", [X, Known([2, 1, 3])], lambda x: x.repeat(2, 1, 3)),
    Case("Tile", [X, Known([2, 0, 1])], lambda x: x.repeat(2, 0, 1)),
    Case("Concat", [X, (2, 0, 5), (2, 1, 5)], lambda *parts: torch.cat(parts, 1), axis=-2),
    Case("Split", [X], lambda x: x.split([1, 0, 4], 2), outputs=3, axis=2, split=[1, 0, 4]),
    Case("Split", [X], lambda x: x.chunk(3, 2), since(18), 3, axis=2, num_outputs=3),
    Case("Slice", [X], lambda x: x[:, 1:], (7, 9), starts=[1], ends=[99], axes=[1]),
    Case(
        "Slice",
        [X, Known([-1]), Known([-(2**63)]), Known([2]), Known([-2])],
        lambda x: x.flip(2)[..., ::2],
    ),
    Case(
        "Pad", [X], lambda x: F.pad(x, (1, 2), value=3), (7, 10), pads=[0, 0, 1, 0, 0, 2], value=3.0
    ),
    Case("Pad", [X, Known([0, 1, -1, 0, 0, 2])], lambda x: F.pad(x, (-1, 2, 1, 0))),
    Case(
        "Pad",
        [X, Known([1, 2]), (), Known([1])],
        lambda x, fill: F.pad(x - fill, (0, 0, 1, 2)) + fill,
        since(18),
    ),
    *(
        Case("Pad", [X, Known([0, 0, 3, 0, 0, 2])], twin, since(first), mode=mode)
        for mode, first, twin in [
            ("reflect", 11, lambda x: F.pad(x, (3, 2), "reflect")),
            ("edge", 11, lambda x: F.pad(x, (3, 2), "replicate")),
            ("wrap", 19, lambda x: F.pad(x, (3, 2), "circular")),
        ]
    ),
    Case("Trilu", [X, np.array(1)], lambda x, k: x.triu(int(k))),
    Case("Trilu", [X], torch.tril, upper=0),
    Case("Gather", [X, ints([0, -1], [2, 0])], lambda x, i: x[:, i], axis=1),
    Case("Gather", [X, np.array(-2, np.int32)], lambda x, i: x[..., i], axis=-1),
    Case("GatherElements", [(3, 3), LABELS], lambda x, i: x.gather(1, i), axis=1),
    Case("GatherND", [X, ints([1, -1], [0, 1], [1, 2])], lambda x, i: x[i[:, 0], i[:, 1]]),
    Case("GatherND", [X, ints([2], [0])], lambda x, i: x[[0, 1], i[:, 0]], since(12), batch_dims=1),
    Case("OneHot", [LABELS, Known(4), (2,)], lambda i, values: values[F.one_hot(i, 4)]),
    Case("Compress", [X, Known([True, False, True])], lambda x: x[..., [0, 2]], axis=-1),
    Case(
        "ReverseSequence",
        [(3, 2, 5), ints(3, 2)],
        lambda x, _: torch.stack([x[[2, 1, 0], 0], x[[1, 0, 2], 1]], 1),
    ),
]


def scatter_reducing(reduction, theirs, first):
    def twin(x, i, updates):
        return x.scatter_reduce(1, i, updates, theirs)

    operands = [(3, 3), LABELS, (2, 5)]
    return Case("ScatterElements", operands, twin, since(first), axis=1, reduction=reduction)


def write_cache(cache, update, starts):
    places = (starts[:, None, None] + torch.arange(2)[:, None]) % 3
    return cache.scatter(1, places.expand(2, 2, 5), update)


SCATTERS = [
    Case("Scatter", [(3, 5), LABELS[:1], (1, 5)], lambda x, i, u: x.scatter(0, i, u), (9, 10)),
    Case("ScatterElements", [(3, 5), LABELS[:1], (1, 5)], lambda x, i, u: x.scatter(0, i, u)),
    scatter_reducing("add", "sum", 16),
    scatter_reducing("mul", "prod", 16),
    scatter_reducing("max", "amax", 18),
    scatter_reducing("min", "amin", 18),
    scatter_reducing("mean", "mean", 29),
    Case(
        "ScatterND", [X, ints([1, -1], [0, 1]), (2, 5)], lambda x, i, u: x.index_put(tuple(i.T), u)
    ),
    Case(
        "ScatterND",
        [X, ints([1], [1]), X],
        lambda x, i, u: x.index_add(0, i[:, 0], u),
        since(16),
        reduction="add",
    ),
    Case("TensorScatter", [X, (2, 2, 5), ints(1, 0)], write_cache),
    Case("TensorScatter", [X, (2, 2, 5), ints(2, 7)], write_cache, mode="circular"),
]


def on_pairs(transform):
    """A function of complex tensors, as one of ONNX's real or complex signals."""

    def twin(x, *others):
        x = x[..., 0] if x.shape[-1] == 1 else torch.view_as_complex(x)
        y = transform(x, *others)
        return torch.view_as_real(y) if y.is_complex() else y[..., None]

    return twin


def stft(x, window):
    return torch.stft(x, 6, 4, window=window, center=False, return_complex=True).mT


SIGNALS = [
    Case("DFT", [(2, 6, 2)], on_pairs(torch.fft.fft)),
    Case("DFT", [(2, 6, 2)], on_pairs(torch.fft.ifft), inverse=1),
    Case("DFT", [(2, 9, 1), Known(20)], on_pairs(lambda x: torch.fft.rfft(x, 20)), onesided=1),
    Case("DFT", [(2, 6, 2)], on_pairs(torch.fft.irfft), onesided=1, inverse=1),
    Case("STFT", [(2, 19, 1), Known(4), (6,)], on_pairs(stft)),
]


def einsum(equation, *shapes):
    return Case("Einsum", shapes, lambda *x: torch.einsum(equation, *x), equation=equation)


def attention(q, k, v, mask=None, **options):
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)


def attention_in_heads(*operands):
    heads = [x.unflatten(2, (2, -1)).transpose(1, 2) for x in operands]
    return attention(*heads).transpose(1, 2).flatten(2)


QKV = [(2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 6)]

PRODUCTS = [
    Case("MatMul", [X, (5, 4)], torch.matmul),
    Case("MatMul", [(2, 1, 3, 5), (4, 5, 2)], torch.matmul),
    Case("MatMul", [(5,), (2, 5, 3)], torch.matmul),
    Case("MatMul", [X, (5,)], torch.matmul),
    Case("MatMul", [(5,), (5,)], torch.matmul),
    Case("MatMul", [(4, 0), (0, 4)], torch.matmul),
    Case("Gemm", [(3, 5), (4, 5), (4,)], F.linear, transB=1),
    Case("Gemm", [(3, 5), (5, 4)], torch.mm),
    Case("Gemm", [X, (4, 5), (4,)], F.linear, since(29), transB=1),
    Case(
        "Gemm",
        [(5, 3), (5, 4), (3, 1)],
        lambda a, b, c: 0.5 * a.T @ b + 2 * c,
        transA=1,
        alpha=0.5,
        beta=2.0,
    ),
    Case(
        "GroupedMatMul",
        [(2, 4), (3, 4, 6), LABELS, (3, 6)],
        lambda x, w, i, bias: torch.einsum("mk,mskn->msn", x, w[i]) + bias[i],
    ),
    einsum("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    einsum("abc,cde->abde", X, (5, 2, 4)),
    einsum("...ij, ...jk", (2, 1, 3, 5), (1, 4, 5, 2)),
    einsum("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
    einsum("iji->j", (3, 2, 3)),
    einsum("i,j", (3,), (4,)),
    Case("Attention", QKV, attention),
    Case("Attention", QKV, lambda *x: attention(*x, is_causal=True), is_causal=1),
    Case("Attention", [*QKV, (3, 5)], lambda *x: attention(*x, scale=0.5), scale=0.5),
    Case("Attention", [*QKV, MASK & np.array([[True], [False], [True]])], attention),
    Case("Attention", [(2, 3, 8)] * 3, attention_in_heads, q_num_heads=2, kv_num_heads=2),
]


def layer_norm_with_statistics(x, scale):
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    return F.layer_norm(x, (5,), scale), mean, (variance + 1e-5).rsqrt()


def cross_entropy_with_log_probabilities(x, labels):
    return F.cross_entropy(x, labels), x.log_softmax(1)


NORMS_AND_LOSSES = [
    Case(
        "BatchNormalization",
        [X, (3,), (3,), (3,), floats(1, 0.5, 2)],
        lambda x, scale, bias, mean, variance: F.batch_norm(
            x, mean.detach(), variance.detach(), scale, bias
        ),
    ),
    Case(
        "InstanceNormalization",
        [X, (3,), (3,)],
        lambda x, scale, bias: F.instance_norm(x, weight=scale, bias=bias),
    ),
    Case(
        "GroupNormalization",
        [(2, 6, 5), (6,), (6,)],
        lambda x, scale, bias: F.group_norm(x, 2, scale, bias),
        since(21),
        num_groups=2,
    ),
    Case(
        "LayerNormalization",
        [X, (3, 5), (3, 5)],
        lambda x, scale, bias: F.layer_norm(x, (3, 5), scale, bias, 0.125),
        axis=1,
        epsilon=0.125,
    ),
    Case("LayerNormalization", [X, (5,)], lambda x, scale: F.layer_norm(x, (5,), scale)),
    Case("LayerNormalization", [TIES, (4,)], lambda x, scale: F.layer_norm(x, (4,), scale)),
    Case("LayerNormalization", [X, (5,)], layer_norm_with_statistics, outputs=3),
    Case("RMSNormalization", [X, (5,)], lambda x, scale: F.rms_norm(x, (5,), scale, 1e-5)),
    Case("LpNormalization", [X], lambda x: F.normalize(x, 2, -1)),
    Case("LpNormalization", [X], lambda x: F.normalize(x, 1, 1), p=1, axis=1),
    Case("SoftmaxCrossEntropyLoss", [X, LABELS], cross_entropy_with_log_probabilities, outputs=2),
    *(
        Case(
            op,
            [X, LABELS, floats(0.5, 1, 2)],
            lambda x, labels, weight, loss=loss, reduction=reduction: loss(
                x, labels, weight.detach(), ignore_index=1, reduction=reduction
            ),
            ignore_index=1,
            reduction=reduction,
        )
        for op, loss in [
            ("SoftmaxCrossEntropyLoss", F.cross_entropy),
            ("NegativeLogLikelihoodLoss", F.nll_loss),
        ]
        for reduction in ("mean", "sum", "none")
    ),
]

IMAGES = (2, 4, 7, 6)

WINDOWS = [
    Case("Conv", [IMAGES, (6, 4, 3, 3), (6,)], lambda *x: F.conv2d(*x, padding=1), pads=[1] * 4),
    Case("Conv", [IMAGES, (4, 1, 3, 3)], lambda *x: F.conv2d(*x, groups=4), group=4),
    Case("Conv", [(0, 4, 7, 6), (6, 4, 3, 3), (6,)], F.conv2d),
    Case("MaxPool", [IMAGES], lambda x: F.max_pool2d(x, 2), kernel_shape=[2, 2], strides=[2, 2]),
    Case("MaxPool", [TIES[None]], lambda x: F.max_pool1d(x, 2, 1), kernel_shape=[2]),
    Case("AveragePool", [IMAGES], lambda x: F.avg_pool2d(x, 3, 1), kernel_shape=[3, 3]),
]

CASES = [
    *ACTIVATIONS,
    *ARITHMETIC,
    *REDUCTIONS,
    *REARRANGEMENTS,
    *SCATTERS,
    *SIGNALS,
    *PRODUCTS,
    *NORMS_AND_LOSSES,
    *WINDOWS,
]

BYTES = np.arange(36, dtype=np.uint8).reshape(2, 3, 6) * 7
BYTE = Known(9, np.uint8)
PAIRS = {"mode": "TF", "min_gram_length": 2, "max_gram_length": 2, "max_skip_count": 1}
PAIRS |= {"pool_int64s": [0, 2, 1, 1], "ngram_counts": [0, 0], "ngram_indexes": [1, 0]}

# Sound nodes that have tests of their own in place of a PyTorch function.
WITHOUT_TWINS = [
    Case("QuantizeLinear", [X, POSITIVE[0, :, 0] / 50], None, since(13)),
    Case("QuantizeLinear", [X, POSITIVE[..., :2] / 50], None, since(21), axis=2, block_size=3),
    Case("DequantizeLinear", [BYTES, (), BYTE], None),
    Case("DynamicQuantizeLinear", [X], None, outputs=3),
    Case("MatMulInteger", [BYTES, BYTES[0].T, BYTE], None),
    Case("QLinearMatMul", [BYTES, (), BYTE, BYTES[0].T, (3,), BYTE, number(900), BYTE], None),
    Case("BitShift", [BYTES, BYTES[0] % 8], None, direction="LEFT"),
    Case("BitCast", [BYTES], None, to=3),
    Case("Pack", [BYTES % 3], None, radix=3, group_size=5),
    Case("Unpack", [BYTES, Known(8)], None, bits=3, axis=1),
    Case("DequantizePacked", [BYTES.ravel()], None, format="gguf:q4_0", shape=[2, 32]),
    Case("TfIdfVectorizer", [LABELS], None, **PAIRS),
    Case("TopK", [(2, 70), Known([2])], None, outputs=2),
    Case("DFT", [(131, 1)], None, since(20)),
    Case(
        "Adam",
        [(), Known(2), X, X, X, POSITIVE],
        None,
        outputs=3,
        domain="ai.onnx.preview.training",
    ),
]

# The same for those whose results are random or do not depend on the elements of an input.
MAKERS = [
    Case("Bernoulli", [np.abs(UNIT)], None),
    Case("Multinomial", [(2, 3)], None, sample_size=4),
    Case("RandomNormal", [], None, shape=[2, 3]),
    Case("RandomUniformLike", [X], None),
    Case("EyeLike", [(2, 3)], None),
    Case("Range", [Known(1), Known(2**52), Known(2**50)], None),
    Case("HammingWindow", [Known(8)], None),
    Case("MelWeightMatrix", [Known(4), Known(16), Known(8000), number(0), number(4000)], None),
]
