"""The ways in which a Draft grows. Each move adds a node, and what its operands need."""

import numpy as np
from onnx import numpy_helper

from graph_drafts import BOOL, FLOATS, INTEGERS, NUMBERS, TYPES, Draft, code_of, require

MOVES = []
SIGNED = [dtype for dtype in NUMBERS if dtype.kind != "u"]
AXES = range(1, 6)  # the ranks that have an axis


def move(weight):
    def add(function):
        MOVES.extend([function] * weight)
        return function

    return add


def broadcastable(d, x):
    shape = [1 if d.chance(0.3) else d.size() if n == 1 else n for n in x.shape]
    return x.shape if d.chance() else shape[d.between(0, x.rank) :]


def within(d, x):
    """A shape that broadcasts to x's."""
    return [1 if d.chance(0.3) else n for n in x.shape][d.between(0, x.rank) :]


def positive(d, x):
    return d.node("Add", d.node(d.one_of("Abs", "Sigmoid", "Softplus"), x), d.constant(1, x.dtype))


def flag(d):
    return d.one_of(None, 0, 1)


def indices(d, shape, size, dtype=np.int64):
    require(size > 0)
    return d.constant(d.generator.integers(-size if d.opset >= 11 else 0, size, shape), dtype)


# Pointwise


@move(6)
def function(d):
    names = """Tanh Sigmoid Erf Sin Cos Atan Asinh Softplus Softsign HardSwish Mish Relu Relu Floor
        Ceil Round"""
    d.node(d.one_of(*names.split()), d.pick(FLOATS))


@move(2)
def function_on_its_domain(d):
    x = d.pick(FLOATS)
    if d.chance():
        d.node(d.one_of("Sqrt", "Log", "Reciprocal"), positive(d, x))
        return
    x = d.node("Mul", d.node("Tanh", x), d.constant(0.75, x.dtype))
    d.node(d.one_of("Asin", "Acos", "Atanh", "Tan", "Exp", "Sinh", "Cosh"), x)


@move(3)
def activation(d):
    x, alpha = d.pick(FLOATS), d.one_of(None, d.real(0.25, 2))
    op = d.one_of("Elu", "Selu", "Celu", "LeakyRelu", "HardSigmoid", "ThresholdedRelu", "Gelu")
    op = d.one_of(op, op, op, "Swish", "Shrink", "Clip", "PRelu")
    if op == "Clip":
        d.node(op, x, min=d.one_of(None, d.real(-1, 0)), max=d.one_of(None, d.real(0, 1), 6.0))
    elif op == "PRelu":
        d.node(op, x, d.fresh(within(d, x), x.dtype))
    else:
        d.node(op, x, alpha=alpha, bias=alpha, approximate=d.one_of("none", "tanh"))


@move(1)
def sign(d):
    d.node(d.one_of("Abs", "Neg", "Sign", "Relu"), d.pick(SIGNED))


@move(7)
def arithmetic(d):
    x = d.pick(NUMBERS)
    pair = [x, d.like(broadcastable(d, x), x.dtype)]
    d.node(d.one_of("Add", "Sub", "Mul"), *pair[:: d.one_of(1, -1)])


@move(2)
def division(d):
    x = d.pick(NUMBERS)
    if x.dtype in FLOATS and d.chance():
        y = positive(d, d.like(broadcastable(d, x), x.dtype))
    else:
        array = d.array(broadcastable(d, x), x.dtype, 1, 2)
        y = d.constant(-array if x.dtype in SIGNED and d.chance(0.3) else array, x.dtype)
    require(x.dtype in FLOATS or np.abs(x.array.astype(float)).max(initial=0) < 100)
    d.node(d.one_of("Div", "Div", "Mod"), x, y, fmod=1 if x.dtype in FLOATS else flag(d))


@move(1)
def power(d):
    x = d.pick(FLOATS)
    if d.chance() and d.opset >= 12:
        d.node("Pow", x, d.constant(d.between(0, 3)))
    else:
        d.node("Pow", positive(d, x), d.fresh(broadcastable(d, x), x.dtype))


@move(2)
def variadic(d):
    op = d.one_of("Max", "Min", "Sum", "Mean")
    x = d.pick(NUMBERS)
    shape = x.shape if d.opset < 8 else within(d, x)
    d.node(op, x, *(d.like(shape, x.dtype) for _ in range(d.between(0, 2))))


@move(3)
def selection(d):
    x = d.pick(NUMBERS)
    op = d.one_of("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")
    mask = d.node(op, x, d.like(broadcastable(d, x), x.dtype))
    if d.chance(0.3):
        mask = d.node(d.one_of("And", "Or", "Xor"), mask, d.like(within(d, mask), BOOL))
    if d.chance(0.2):
        mask = d.node("Not", mask)
    d.node("Where", mask, *[x, d.like(within(d, mask), x.dtype)][:: d.one_of(1, -1)])


@move(1)
def bits(d):
    x = d.pick(INTEGERS)
    op = d.one_of("BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift")
    others = [] if op == "BitwiseNot" else [d.fresh(broadcastable(d, x), x.dtype, 0, 2)]
    d.node(op, x, *others, direction=d.one_of("LEFT", "RIGHT"))


@move(3)
def cast(d):
    x, dtype = d.pick(), d.one_of(d.root.usual_type, *FLOATS, d.one_of(*TYPES), d.one_of(*TYPES))
    if dtype in INTEGERS and x.dtype in FLOATS:
        values = x.array.astype(float)
        require(np.all((values >= (0 if dtype.kind == "u" else -127)) & (values <= 127)))
    if d.chance(0.2):
        d.node("CastLike", x, d.fresh([1], dtype))
    else:
        d.node("Cast", x, to=code_of(dtype))


# Shapes and indices


@move(3)
def reshape(d):
    x = d.pick()
    shape, rest = [], x.array.size
    for _ in range(d.between(0, 3)):
        shape.append(d.one_of(*(n for n in range(1, 9) if rest % n == 0)))
        rest //= shape[-1]
    shape.append(rest)
    d.random.shuffle(shape)
    if x.array.size == 0:
        require(d.has("Reshape", "allowzero"))
    elif d.chance():
        shape[d.between(0, len(shape) - 1)] = -1
    d.node("Reshape", x, shape=shape, allowzero=int(x.array.size == 0))


@move(1)
def computed_shape(d):
    x = d.pick(ranks=AXES)
    shape = d.node("Shape", x)
    if d.chance():
        value = numpy_helper.from_array(d.array([1], x.dtype))
        d.node("ConstantOfShape", shape, value=value)
    else:
        d.node("Expand", d.like(within(d, x), x.dtype), shape)


@move(4)
def rearrange(d):
    x = d.pick(ranks=AXES)
    order = d.random.sample(range(x.rank), x.rank)
    ones = [axis for axis, n in enumerate(x.shape) if n == 1 and d.chance(0.7)]
    if d.opset < 13:  # the reference evaluator then squeezes all that it can
        ones = [axis for axis, n in enumerate(x.shape) if n == 1]
    op, options = d.one_of(
        ("Transpose", {"perm": order}),
        ("Transpose", {"perm": d.one_of(None, order)}),
        ("Flatten", {"axis": d.axis(x.rank)}),
        ("Squeeze", {"axes": ones or None}),
        ("Unsqueeze", {"axes": [d.axis(x.rank + 1)]}),
        ("Expand", {"shape": list(broadcastable(d, x)) or [1]}),
        ("Tile", {"repeats": [d.one_of(1, 1, 2, 3) for _ in x.shape]}),
        (d.one_of("Identity", "Dropout"), {}),
    )
    d.node(op, x, **options)


@move(3)
def cut(d):
    x = d.pick(ranks=AXES)
    axes = d.axes(x.rank)
    steps = [d.one_of(1, 1, 2, 3, -1, -2) if d.opset >= 10 else 1 for _ in axes]
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        n = x.shape[axis]
        low, high = d.one_of(0, d.between(-n, n // 2)), d.one_of(n, 2**62, d.between(-1, n + 1))
        starts.append(low if step > 0 else high)
        ends.append(high if step > 0 else d.one_of(low, -(2**62)))
    d.node("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps)


@move(3)
def join_or_split(d):
    x = d.pick(ranks=AXES)
    axis = d.axis(x.rank)
    if d.chance(0.4):
        first = d.between(0, x.shape[axis])
        d.node("Split", x, outputs=2, axis=axis, split=[first, x.shape[axis] - first])
        return
    shape = list(x.shape)
    shape[axis] = d.one_of(shape[axis], d.size())
    parts = [x, *(d.like(shape, x.dtype) for _ in range(d.between(0, 2)))]
    d.node("Concat", *d.random.sample(parts, len(parts)), axis=axis)


@move(2)
def pad(d):
    x = d.pick(NUMBERS, AXES)
    mode = d.one_of("constant", "constant", "edge", "reflect", "wrap")
    require((mode == "constant" or x.array.size) and (mode != "wrap" or d.opset >= 19))
    pads = [d.between(0, min(2, n - 1) if mode == "reflect" else 2) for n in x.shape * 2]
    value = d.one_of(None, 1.0)
    d.node("Pad", x, pads=pads, mode=mode, value=value, constant_value=value)


@move(3)
def gather(d):
    x = d.pick(ranks=AXES)
    axis, shape = d.axis(x.rank), list(x.shape)
    op = d.one_of("Gather", "Gather", "GatherElements", "GatherND")
    if op == "GatherND":
        depth = d.between(1, x.rank)
        d.node(op, x, indices(d, [d.size(), depth], min(shape[:depth])))
        return
    shape[axis] = d.size()
    shape = shape if op == "GatherElements" else [d.size() for _ in range(d.between(0, 2))]
    d.node(op, x, indices(d, shape, x.shape[axis], d.one_of(np.int32, np.int64)), axis=axis)


@move(2)
def scatter(d):
    x, op = d.pick(NUMBERS, AXES), d.one_of("ScatterElements", "ScatterND")
    reduction = d.one_of(None, "add", "mul", *(["max", "min"] if d.opset >= 18 else []))
    reduction = reduction if d.has(op, "reduction") else None
    axis = d.between(0, x.rank - 1) if op == "ScatterElements" else 0
    shape = list(x.shape)
    shape[axis] = d.between(1, shape[axis])
    places = d.generator.choice(x.shape[axis], shape[axis], replace=bool(reduction))
    spread = np.broadcast_to(places.reshape([-1] + [1] * (x.rank - axis - 1)), shape)
    where = d.constant(places[:, None] if op == "ScatterND" else spread)
    d.node(op, x, where, d.like(shape, x.dtype), axis=axis, reduction=reduction)


@move(1)
def triangle(d):
    d.node("Trilu", d.pick(ranks=range(2, 5)), k=d.one_of(None, d.between(-3, 3)), upper=flag(d))


@move(1)
def data_dependent_shape(d):
    x = d.pick(NUMBERS, AXES)
    if d.chance():
        axis = d.axis(x.rank)
        d.node("Compress", x, d.like([x.shape[axis]], BOOL), axis=axis)
    else:
        found = d.node("NonZero", d.node("Greater", x, d.constant(0, x.dtype)))
        d.node("GatherND", x, d.node("Transpose", found))


# Reductions


@move(5)
def reduce(d):
    op = "Reduce" + d.one_of("Sum", "Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare")
    op = d.one_of(op, op, op, op, "ReduceLogSumExp", "ReduceLogSum")
    x = d.pick(NUMBERS if op in ("ReduceSum", "ReduceMax", "ReduceMin") else FLOATS, AXES)
    x = positive(d, x) if op == "ReduceLogSum" else x
    require(x.array.size or op == "ReduceSum")
    d.node(op, x, axes=d.axes(x.rank) if d.chance(0.85) else None, keepdims=flag(d))


@move(3)
def along_an_axis(d):
    op = d.one_of("ArgMax", "ArgMin", "CumSum", "CumProd", "TopK", "LogCumSumExp")
    x = d.pick(NUMBERS if op in ("ArgMax", "ArgMin", "CumSum") else FLOATS, AXES)
    axis = d.axis(x.rank)
    if op == "TopK":
        k = d.between(1, x.shape[axis])
        d.node(op, x, outputs=2, axis=axis, k=k, K=[k], largest=flag(d))
        return
    flags = {name: flag(d) for name in ("keepdims", "select_last_index", "exclusive", "reverse")}
    d.node(op, x, axis=axis, **flags)


# Layers


@move(3)
def softmax(d):
    x = d.pick(FLOATS, AXES)
    # Before opset 13 these span all axes from `axis` on, which the reference evaluator ignores.
    axis = d.axis(x.rank) if d.opset >= 13 else x.rank - 1
    d.node(d.one_of("Softmax", "Softmax", "LogSoftmax", "Hardmax"), x, axis=axis)


@move(4)
def matmul(d):
    x = d.pick(NUMBERS if d.chance(0.1) else FLOATS, AXES)
    batch = [1 if d.chance(0.3) else n for n in x.shape[:-2]][d.between(0, 3) :]
    shape = [x.shape[-1]] if d.chance(0.1) else [*batch, x.shape[-1], d.size()]
    d.node("MatMul", x, d.like(shape, x.dtype))


@move(2)
def gemm(d):
    x, a, b, n = d.pick(FLOATS, [2]), d.between(0, 1), d.between(0, 1), d.size()
    m, k = x.shape[::-1] if a else x.shape
    bias = d.fresh(d.one_of([n], [m, n], [m, 1], []), x.dtype)
    inputs = [x, d.like([n, k] if b else [k, n], x.dtype), bias][: 2 + (d.opset < 11 or d.chance())]
    d.node("Gemm", *inputs, transA=a, transB=b, alpha=d.real(0.5, 2), beta=d.real(0, 2))


@move(1)
def einsum(d):
    x = d.pick(FLOATS, range(1, 5))
    sizes = dict(zip("abcd", x.shape, strict=False))
    first, sizes["z"] = "".join(sizes), d.size()
    second = d.random.sample(list(sizes), d.between(1, min(3, len(sizes))))
    letters = sorted({*first, *second})
    result = d.random.sample(letters, d.between(0, len(letters)))
    y = d.like([sizes[letter] for letter in second], x.dtype)
    d.node("Einsum", x, y, equation=f"{first},{''.join(second)}->{''.join(result)}")


def image(d, ranks=(3, 4, 4, 4, 5)):
    x = d.pick(FLOATS, ranks)
    require(0 < x.array.size < 300)
    return x


def window(d, x):
    kernel = [d.between(1, min(3, n)) for n in x.shape[2:]]
    return {
        "kernel_shape": kernel,
        "strides": [d.between(1, 2) for _ in kernel],
        "pads": [d.between(0, k - 1) for k in kernel * 2],
    }


@move(4)
def convolution(d):
    x, op = image(d), d.one_of("Conv", "Conv", "ConvTranspose")
    options, channels = window(d, x), x.shape[1]
    group = d.one_of(1, 1, channels) if op == "Conv" else 1
    filters = group * d.between(1, 3)
    shape = [filters, channels // group] if op == "Conv" else [channels, filters]
    inputs = [x, d.fresh(shape + options["kernel_shape"], x.dtype, -1, 1)]
    inputs += [d.fresh([filters], x.dtype)] * d.between(0, 1)
    reach = zip(x.shape[2:], options["kernel_shape"], strict=True)
    dilations = [d.between(1, 2 if n >= 2 * k - 1 else 1) for n, k in reach]
    d.node(op, *inputs, group=group, dilations=dilations, **options)


@move(3)
def pool(d):
    x = image(d)
    if d.chance(0.3):
        d.node(d.one_of("GlobalAveragePool", "GlobalMaxPool"), x)
        return
    op, options = d.one_of("MaxPool", "AveragePool"), window(d, x)
    if op == "MaxPool" and max(options["strides"]) == 1:  # the reference evaluator misreads them
        del options["pads"]
    d.node(op, x, count_include_pad=flag(d), **options)


@move(2)
def resample(d):
    x = image(d, [4])
    require(d.opset >= 13)
    if d.chance(0.3):
        block = d.between(1, 2)
        require(x.shape[2] % block == x.shape[3] % block == 0)
        y = d.node("SpaceToDepth", x, blocksize=block)
        d.node("DepthToSpace", y, blocksize=block, mode=d.one_of("DCR", "CRD"))
        return
    require(x.array.size < 100)
    d.node(
        "Resize",
        x,
        sizes=[*x.shape[:2], *(n * d.one_of(1, 2) for n in x.shape[2:])],
        mode=d.one_of("nearest", "linear", "cubic"),
        coordinate_transformation_mode=d.one_of("half_pixel", "asymmetric", "align_corners"),
    )


@move(4)
def norm(d):
    op = d.one_of("Layer", "Layer", "RMS", "Batch", "Instance", "Group") + "Normalization"
    x = d.pick(FLOATS, AXES if op[0] in "LR" else range(3, 5))
    require(x.array.size)
    axis, channels = d.axis(x.rank), x.shape[1:2]
    shape = x.shape[axis:] if op[0] in "LR" else channels
    inputs = [x, *(d.fresh(shape, x.dtype) for _ in range(1 if op[0] == "R" else 2))]
    if op[0] == "B":
        require(d.opset >= 14)  # the reference evaluator takes older ones to be training
        inputs += [d.fresh(channels, x.dtype), d.fresh(channels, x.dtype, 0.5, 2)]
    require(op[0] != "G" or d.opset >= 21)
    # The reference evaluator's variance of a group cancels badly.
    epsilon = 0.125 if op[0] == "G" or d.chance() else None
    d.node(op, *inputs, axis=axis, epsilon=epsilon, num_groups=d.one_of(1, *channels))


@move(1)
def loss(d):
    x = d.pick(FLOATS, range(2, 5))
    require(x.array.size)
    labels = d.constant(d.generator.integers(0, x.shape[1], x.shape[:1] + x.shape[2:]))
    weights = [d.fresh(x.shape[1:2], x.dtype, 0.5, 2)] * d.between(0, 1)
    op = d.one_of("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")
    d.node(op, x, labels, *weights, reduction=d.one_of("none", "sum", "mean"))


@move(1)
def attention(d):
    q = image(d, [4])
    batch, heads, queries, width = q.shape
    shape = [batch, d.one_of(1, heads), d.between(1, 4)]
    k, v = d.like([*shape, width], q.dtype), d.like([*shape, d.between(1, 3)], q.dtype)
    mask = [d.fresh([queries, shape[2]], q.dtype)] * d.between(0, 1)
    d.node("Attention", q, k, v, *mask, is_causal=flag(d))


@move(1)
def recurrence(d):
    x, hidden = image(d, [3]), d.between(1, 3)
    op, gates = d.one_of(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    shapes = [gates * hidden, x.shape[2]], [gates * hidden, hidden], [2 * gates * hidden]
    weights = [d.fresh([1, *shape], x.dtype, -1, 1) for shape in shapes]
    d.node(op, x, *weights, outputs=2, hidden_size=hidden, linear_before_reset=flag(d))


@move(3)
def rare_layer(d):
    x = image(d, [4])
    n, _, height, width = x.shape
    choice = d.between(0, 5)
    if choice == 0:
        modes = ("linear", "nearest", "cubic") if d.opset >= 20 else ("nearest",)
        grid = d.fresh([n, d.between(1, 2), d.between(1, 3), 2], x.dtype, -1.25, 1.25)
        mode, padding = d.one_of(*modes), d.one_of("zeros", "border", "reflection")
        # On this pair, the reference evaluator differs from ONNX Runtime and from Abele.
        require(min(height, width) > 1 and (mode, padding) != ("cubic", "border"))
        d.node("GridSample", x, grid, mode=mode, padding_mode=padding)
    elif choice == 1:
        d.node("LpNormalization", positive(d, x), axis=d.axis(4), p=d.between(1, 2))
    elif choice == 2:
        lengths = d.constant(d.generator.integers(1, x.shape[1] + 1, n))
        d.node("ReverseSequence", x, lengths, batch_axis=0, time_axis=1)
    elif choice == 3:
        side = d.between(1, min(height, width, 3))
        d.node("Det", d.node("Slice", x, starts=[0, 0], ends=[side, side], axes=[2, 3]))
    elif choice == 4:
        d.node("CenterCropPad", x, shape=[d.between(1, 5), d.between(1, 5)], axes=[2, 3])
    else:
        filters = d.fresh([2, x.shape[1], d.between(1, 3), d.between(1, 3)], x.dtype, -1, 1)
        d.node("Conv", x, filters, auto_pad=d.one_of("SAME_UPPER", "SAME_LOWER"))


@move(1)
def quantize(d):
    x = d.pick(FLOATS[:1])
    require(d.opset >= 19)  # the reference evaluator has no older DequantizeLinear
    scale = d.constant(d.one_of(0.0078125, 0.03, 0.4), x.dtype)
    zero = d.fresh([], d.one_of(np.int8, np.uint8))
    d.node("DequantizeLinear", d.node("QuantizeLinear", x, scale, zero), scale, zero)


@move(1)
def one_hot(d):
    depth, shape = d.between(1, 4), [d.size() for _ in range(d.between(1, 2))]
    values = d.fresh([2], d.root.usual_type)
    d.node("OneHot", indices(d, shape, depth), d.constant(depth), values, axis=d.axis(len(shape)))


# Layers as exporters write them out. Passes recognise these, and must not be fooled by near misses.


def nearly(d, usual, other):
    return other if d.chance(0.1) else usual


@move(2)
def written_out_norm(d):
    x = d.pick(FLOATS, AXES)
    require(x.array.size)
    axes = d.axes(x.rank)
    mean = d.node("ReduceMean", x, axes=axes)
    centred = d.node(nearly(d, "Sub", "Add"), *nearly(d, [x, mean], [mean, x]))
    two = d.constant(nearly(d, 2, 4), x.dtype)
    square = d.node("Pow", centred, two) if d.chance() else d.node("Mul", centred, centred)
    variance = d.node("ReduceMean", square, axes=nearly(d, axes, d.axes(x.rank)))
    spread = d.node("Sqrt", d.node("Add", variance, d.constant(0.0625, x.dtype)))
    y = d.node("Div", nearly(d, centred, x), spread)
    for op in ("Mul", "Add")[: d.between(0, 2)]:
        y = d.node(op, y, d.like(broadcastable(d, y), x.dtype))


@move(1)
def written_out_gelu(d):
    x = d.pick(FLOATS)
    root, one, half = (d.constant(nearly(d, k, 1.25), x.dtype) for k in (2**0.5, 1, 0.5))
    gate = d.node("Add", d.node("Erf", d.node("Div", x, root)), one)
    a, b, c = d.random.sample([nearly(d, x, d.like(x.shape, x.dtype)), gate, half], 3)
    d.node("Mul", d.node("Mul", a, b), c)


@move(1)
def written_out_softmax(d):
    x = d.pick(FLOATS, AXES)
    require(x.array.size)
    axes = [d.axis(x.rank)]
    x = d.node("Sub", x, d.node("ReduceMax", x, axes=nearly(d, axes, d.axes(x.rank))))
    raised = d.node("Exp", x)
    total = d.node("ReduceSum", raised, axes=nearly(d, axes, d.axes(x.rank)))
    if d.chance():
        d.node("Div", nearly(d, raised, x), total)
    else:
        d.node("Sub", nearly(d, x, raised), d.node("Log", total))


@move(2)
def written_out_attention(d):
    q = d.pick(FLOATS, [2, 3, 4])
    require(d.opset >= 13)
    batch, keys = [nearly(d, n, 1) for n in q.shape[:-2]], d.size()
    scores = d.node("MatMul", q, d.like([*batch, q.shape[-1], keys], q.dtype))
    for op in d.random.sample(["Mul", "Div", "Add", "Where"], d.between(0, 3)):
        if op == "Where":
            low = d.constant(d.one_of(-30, 0), q.dtype)
            scores = d.node(op, d.like(within(d, scores), BOOL), scores, low)
        else:
            shape = within(d, scores) if op == "Add" or d.chance(0.1) else []
            scores = d.node(op, scores, d.fresh(shape, q.dtype, 0.5, 2))
    weights = d.node("Softmax", scores, axis=nearly(d, -1, -2))
    d.node("MatMul", weights, d.like([*batch, keys, d.size()], q.dtype))


# Control flow


def result_like(body, x):
    """A new tensor of the type of x, which depends on the body's last if that can be."""
    last = body.pool[-1]
    if (last.shape, last.dtype) != (x.shape, x.dtype) and {last.dtype, x.dtype} <= {*FLOATS}:
        if last.dtype != x.dtype:
            last = body.node("Cast", last, to=code_of(x.dtype))
        last = body.node("Add", x, body.node("Tanh", body.node("ReduceSum", last, keepdims=0)))
    return body.node("Identity", last if (last.shape, last.dtype) == (x.shape, x.dtype) else x)


def subgraph(d, *arguments):
    require(d.depth < 2)
    body = Draft(outer=d)
    body.pool += [body.input(np.asarray(array)) for array in arguments]
    body.grow(MOVES, d.between(1, 3))
    return body


def condition(d):
    if d.chance():
        return d.fresh([], BOOL)
    total = d.node("ReduceSum", d.pick(FLOATS), keepdims=0)
    return d.node("Less", total, d.constant(0.25, total.dtype))


@move(3)
def branch(d):
    chosen, x = condition(d), d.pick()
    graphs = []
    for _ in range(2):
        body = subgraph(d)
        graphs.append(body.graph([result_like(body, x)]))
    d.node("If", chosen, then_branch=graphs[0], else_branch=graphs[1])


@move(3)
def loop(d):
    carried = [d.pick() for _ in range(d.between(1, 2))]
    body = subgraph(d, 0, True, *(x.array for x in carried))
    trip, going, *state = body.inputs
    stacked = [body.node("Identity", body.pool[-1])] * d.between(0, 1)
    results = [result_like(body, x) for x in state] + stacked
    limit, start = d.constant(d.between(0, 4)), d.one_of(None, d.constant(True, BOOL))
    if start is None or d.chance(0.3):
        going = body.node("Identity", going)
    elif d.chance():
        going, limit = body.node("Less", trip, body.constant(d.between(0, 3))), None
    else:
        going = body.node("Identity", condition(body))
    d.node("Loop", limit, start, *carried, outputs=len(results), body=body.graph([going, *results]))


@move(3)
def scan(d):
    require(d.opset >= 9)
    x, carried = d.pick(ranks=AXES), d.pick()
    axis = d.axis(x.rank)
    require(0 < x.shape[axis] < 6)
    body = subgraph(d, carried.array, np.take(x.array, 0, axis))
    stacked = body.node("Identity", body.pool[-1])
    d.node(
        "Scan",
        carried,
        x,
        outputs=2,
        body=body.graph([result_like(body, body.inputs[0]), stacked]),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=[d.between(0, 1)],
        scan_output_axes=[d.axis(stacked.rank + 1)],
        scan_output_directions=[d.between(0, 1)],
    )
