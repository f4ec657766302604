"""Writes a small valid model for each operator into the folder that is given.

An operand is the shape of a float32 tensor, a list or a number of int64, an array, a node, or None.
The first floating-point one is the model's input, and the others are stored.
"""

import sys
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper, parser

X, V, IMAGE, HEADS, TOKENS = (2, 3), (3,), (2, 4, 5, 5), (1, 2, 3, 4), (2, 3, 4)
FILTERS, ONE, YES = (4, 2, 3, 3), np.float32(0.5), np.array(True)
FLAGS, BYTES, LEVEL = np.eye(2, 3, dtype=bool), np.uint8([[1, 0, 2], [3, 2, 1]]), np.uint8(1)
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 1], "pads": [1, 0, 1, 1]}
CONV = WINDOW | {"dilations": [1, 2], "group": 2}
POOL = WINDOW | {"dilations": [1, 2], "ceil_mode": 1}
IMAGE_BYTES, FILTER_BYTES = np.ones(IMAGE, np.uint8), np.ones(FILTERS, np.uint8)
SEEDS = []


class Node:
    def __init__(self, op, *operands, outputs=1, **attrs):
        self.domain, _, self.op = op.rpartition(".")
        self.operands, self.outputs, self.attrs = operands, outputs, attrs


def as_array(operand):
    if isinstance(operand, tuple):
        return np.random.default_rng(len(operand)).uniform(0.1, 0.9, operand).astype(np.float32)
    return np.asarray(operand)


def model_of(last, opset):
    nodes, inputs, stored = [], [], []

    def name_of(operand):
        if operand is None or isinstance(operand, Node):
            return add(operand)[0] if operand else ""
        array, name = as_array(operand), f"x{len(inputs) + len(stored)}"
        if inputs or array.dtype.kind != "f":
            stored.append(numpy_helper.from_array(array, name))
        else:
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(helper.make_tensor_value_info(name, code, array.shape))
        return name

    def add(n):
        names = [name_of(operand) for operand in n.operands]
        results = [f"y{len(nodes)}{k}" for k in range(n.outputs)]
        nodes.append(helper.make_node(n.op, names, results, domain=n.domain, **n.attrs))
        return results

    outputs = [helper.make_empty_tensor_value_info(name) for name in add(last)]
    versions = {n.domain: 1 for n in nodes} | {"": opset}
    return helper.make_model(
        helper.make_graph(nodes, "g", inputs, outputs, stored),
        opset_imports=[helper.make_opsetid(*pair) for pair in versions.items()],
        ir_version=10,
    )


def seeds_in(domain):
    def add(ops, *operands, opset=29, **attrs):
        for op in ops.split():
            SEEDS.append(model_of(Node(domain + op, *operands, **attrs), opset))

    return add


def graph(inputs, outputs, nodes):
    return parser.parse_graph(f"g ({inputs}) => ({outputs}) {{ {nodes} }}")


def f32(*numbers):
    return np.float32(numbers)


add = seeds_in("")

# Pointwise
add("Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Identity", X)
add("IsInf IsNaN Log Log1p Mish Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus", X)
add("Softsign Sqrt Tan Tanh Size NonZero Bernoulli RandomNormalLike RandomUniformLike", X)
add("Celu Elu HardSigmoid LeakyRelu Selu Swish ThresholdedRelu", X, alpha=0.5)
add("Add Sub Mul Div Pow Mod PRelu Equal Greater GreaterOrEqual Less LessOrEqual CastLike", X, V)
add("Add Pow", TOKENS, V, opset=6, broadcast=1, axis=1)
add("Max Min Mean Sum", X, V, ())
add("GeGLU SwiGLU", X, X)
add("Gelu", X, approximate="tanh")
add("Shrink", X, bias=0.5, lambd=0.25)
add("Clip", X, np.float32(0), np.float32(6))
add("Cast BitCast", X, to=6)
add("Not", FLAGS)
add("And Or Xor", FLAGS, FLAGS)
add("Where", FLAGS, X, V)
add("BitwiseNot", BYTES)
add("BitwiseAnd BitwiseOr BitwiseXor Div Mod Pow", [7, -8, 9], [2, 3, -1])
add("BitShift", BYTES, BYTES, direction="LEFT")
add("Dropout", X, ONE, YES, seed=1, outputs=2)
add("RandomNormal RandomUniform", shape=[2, 3], dtype=1, seed=1.0)
add("Multinomial", X, sample_size=4, dtype=7)

# Shapes and indices
add("Constant", value=numpy_helper.from_array(f32(1, 2)))
add("ConstantOfShape", [2, 3], value=numpy_helper.from_array(f32(1)))
add("Shape", IMAGE, start=1, end=-1)
add("Range", 1, 9, 2)
add("Range", np.float32(0), np.float32(2), ONE)
add("Reshape", TOKENS, [0, -1, 2], allowzero=0)
add("Reshape", X, Node("Concat", Node("Shape", V), [-1], axis=0))
add("Expand Tile", (2, 1), [2, 3])
add("Squeeze Unsqueeze", HEADS, [0])
add("Squeeze Unsqueeze ReduceSum", HEADS, opset=11, axes=[0])
add("Transpose", TOKENS, perm=[1, 2, 0])
add("Flatten Softmax LogSoftmax Hardmax LogCumSumExp LpNormalization", TOKENS, axis=1)
add("Softmax", TOKENS, opset=11, axis=1)
add("Concat", X, (2, 1), X, axis=1)
add("Split", X, [1, 2], axis=1, outputs=2)
add("Split", X, axis=1, num_outputs=2, outputs=2)
add("Slice", IMAGE, [0, -1], [3, -9], [1, 3], [2, -1])
for mode in ("constant", "reflect", "edge", "wrap"):
    add("Pad", TOKENS, [1, 2, -1, 3], ONE, [1, 2], mode=mode)
add("Conv", Node("Pad", IMAGE, [0, 0, 1, 1, 0, 0, 1, 1]), FILTERS, group=2)
add("Gather GatherElements", X, [[0, -1], [2, 1]], axis=1)
add("GatherND", TOKENS, [[1], [2]], batch_dims=1)
add("Scatter", X, [[0, 2]], (1, 2), opset=10, axis=1)
for reduction in ("none", "add", "mul", "max", "mean"):
    add("ScatterElements", X, [[0, 0]], (1, 2), axis=1, reduction=reduction)
add("ScatterND", TOKENS, [[1, 2], [0, 0]], (2, 4), reduction="min")
add("TensorScatter", TOKENS, (2, 2, 4), [0, 1], axis=1, mode="circular")
add("OneHot", [0, 2], 3, (2,), axis=0)
add("EyeLike", X, k=1, dtype=1)
add("Trilu", TOKENS, 1, upper=0)
add("ReverseSequence", TOKENS, [1, 3], batch_axis=0, time_axis=1)
add("Compress", X, FLAGS[0], axis=1)
add("TopK", (2, 40), [2], axis=1, largest=1, outputs=2)
add("Unique", X, axis=1, sorted=0, outputs=4)
add("ai.onnx.ml.ArrayFeatureExtractor", X, [0, 2])

# Reductions and products
for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"):
    add("Reduce" + kind, TOKENS, [0, -1], keepdims=0)
add("ArgMax ArgMin", TOKENS, axis=1, select_last_index=1)
add("CumSum CumProd", (2, 17), 1, exclusive=1, reverse=1)
add("MatMul", TOKENS, (4, 5))
add("MatMul", HEADS, (2, 4, 3))
add("Gemm", X, (4, 3), (4,), transB=1, alpha=0.5, beta=2.0)
add("GroupedMatMul", X, TOKENS, [[0], [1]], (2, 4))
add("Einsum", TOKENS, (4, 4), equation="...j,jj->...j")
add("Einsum", TOKENS, TOKENS, V, equation="bij,bkj,k->ik")
add("Det", (2, 3, 3))
add("Det", (5, 5))
add("NegativeLogLikelihoodLoss", X, [0, 2], V, ignore_index=2, reduction="mean")
add("SoftmaxCrossEntropyLoss", TOKENS, [[0, 1, 2, 0]] * 2, V, reduction="sum", outputs=2)

# Images
add("Conv", IMAGE, FILTERS, (4,), **CONV)
add("Conv", (1, 16, 6, 6), (16, 16, 1, 1), auto_pad="SAME_UPPER")
add("Conv", IMAGE, (4, 1, 3, 3), group=4, pads=[1, 1, 1, 1])
add("Conv ConvTranspose", (1, 2, 3, 2, 2, 2), (2, 2, 2, 1, 2, 1), strides=[1, 1, 1, 1])
add("ConvTranspose", IMAGE, FILTERS, (4,), output_padding=[1, 0], **CONV)
add("ConvTranspose", TOKENS, (3, 2, 2), strides=[2], output_shape=[8])
add("DeformConv", (1, 2, 3, 3), (2, 2, 2, 2), (1, 8, 2, 2), (2,), (1, 4, 2, 2), strides=[1, 1])
add("CausalConvWithState", TOKENS, (3, 1, 2), V, (2, 3, 2), dilation=2, outputs=2)
add("MaxPool", IMAGE, storage_order=1, outputs=2, **POOL)
add("MaxPool AveragePool", (1, 1, 2, 3, 2, 2), kernel_shape=[2, 2, 1, 1], auto_pad="SAME_LOWER")
add("AveragePool", IMAGE, count_include_pad=1, **POOL)
add("LpPool", IMAGE, p=3, **POOL)
add("GlobalAveragePool GlobalMaxPool GlobalLpPool", IMAGE)
add("MaxUnpool", (1, 1, 2), [[[0, 3]]], [1, 1, 4], kernel_shape=[2], strides=[2])
add("DepthToSpace SpaceToDepth", (1, 4, 2, 2), blocksize=2, mode="CRD")
add("Col2Im", (1, 4, 4), [3, 3], [2, 2], strides=[1, 1], dilations=[1, 1], pads=[0, 0, 0, 0])
add("CenterCropPad", TOKENS, [2, 6], axes=[1, 2])
add("Resize", IMAGE, None, f32(1, 1, 2, 2), mode="nearest", nearest_mode="floor")
add("Resize", IMAGE, None, None, [2, 3], axes=[2, 3], mode="cubic", antialias=1)
add(
    "Resize", TOKENS, f32(0.2, 0.9), None, [6], axes=[2], mode="linear",
    coordinate_transformation_mode="tf_crop_and_resize", keep_aspect_ratio_policy="not_larger",
)  # fmt: skip
add("Upsample", HEADS, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear")
add("GridSample", HEADS, (1, 2, 2, 2), mode="cubic", padding_mode="reflection", align_corners=1)
add("GridSample", HEADS, (1, 2, 2, 2), mode="nearest")
add("AffineGrid", (1, 2, 3), [1, 1, 2, 3], align_corners=0)
add("RoiAlign", HEADS, (2, 4), [0, 0], output_height=2, output_width=1, sampling_ratio=0)
add("RoiAlign", HEADS, (2, 4), [0, 0], mode="max", sampling_ratio=2, spatial_scale=2.0)
add("MaxRoiPool", HEADS, f32(0, 0, 0, 2, 2)[None], pooled_shape=[2, 2], spatial_scale=1.0)
add("NonMaxSuppression", (1, 3, 4), (1, 2, 3), [2], f32(0.5), f32(0.1), center_point_box=1)

# Norms, recurrences and attention
add("BatchNormalization", TOKENS, V, V, V, V, epsilon=0.1)
add("BatchNormalization", TOKENS, V, V, V, V, training_mode=1, momentum=0.5, outputs=3)
add("InstanceNormalization", TOKENS, V, V)
add("GroupNormalization", IMAGE, (4,), (4,), num_groups=2)
add("LayerNormalization", X, V, V, axis=1, outputs=3)
add("RMSNormalization SimplifiedLayerNormalization", X, V, axis=-1)
add("LRN", IMAGE, size=3)
add("MeanVarianceNormalization", IMAGE, axes=[0, 2])
LENGTHS, STATE = np.int32([2, 1, 2]), (1, 3, 2)
add("RNN", (65, 1, 1), (2, 2, 1), (2, 2, 2), direction="bidirectional", activations=["Elu"] * 2)
add("GRU", TOKENS, (1, 6, 4), (1, 6, 2), (1, 12), LENGTHS, STATE, linear_before_reset=1, outputs=2)
add("LSTM", TOKENS, (1, 8, 4), (1, 8, 2), (1, 16), LENGTHS, STATE, STATE, (1, 6), outputs=3)
add("LSTM", TOKENS, (1, 8, 4), (1, 8, 2), layout=1, hidden_size=2, clip=1.0, input_forget=1)
add("Attention", HEADS, HEADS, HEADS, (3, 6), HEADS, HEADS, is_causal=1, outputs=3)
add(
    "Attention", TOKENS, (2, 3, 2), (2, 3, 2), q_num_heads=2, kv_num_heads=1, softcap=1.0, outputs=4
)
add("Attention", HEADS, HEADS, HEADS, None, None, None, [2], left_window_size=1)
add("MatMul", Node("Softmax", Node("MatMul", HEADS, (1, 2, 4, 3))), HEADS)
add("ai.onnx.preview.FlexAttention", HEADS, HEADS, HEADS, score_mod=graph("s", "t", "t = Tanh(s)"))
add("RotaryEmbedding", HEADS, (5, 1), (5, 1), [[0, 4, 2]], rotary_embedding_dim=2, interleaved=1)
add(
    "LinearAttention", TOKENS, TOKENS, TOKENS, (2, 2, 2, 2), (2, 3, 2), (2, 3, 2),
    q_num_heads=2, kv_num_heads=2, outputs=3,
)  # fmt: skip

# Signals, text and quantized values
add("BlackmanWindow HammingWindow HannWindow", 5, periodic=0)
add("MelWeightMatrix", 3, 8, 800, np.float32(0), np.float32(400))
add("DFT", (1, 6, 1), 66, 1, onesided=1)
add("DFT", (1, 3, 2), inverse=1, onesided=1)
add("STFT", (1, 9, 1), 2, (4,), 4)
add(
    "TfIdfVectorizer", [[1, 2, 3, 1]], mode="TFIDF", min_gram_length=1, max_gram_length=2,
    max_skip_count=1, ngram_counts=[0, 2], ngram_indexes=[0, 1, 2], pool_int64s=[1, 2, 1, 3],
    weights=[1.0, 2.0, 3.0],
)  # fmt: skip
add("DequantizeLinear", Node("QuantizeLinear", X, V, BYTES[0], axis=1), (2, 2), block_size=2)
add("DynamicQuantizeLinear", X, outputs=3)
add("MatMulInteger", BYTES, BYTES.T, LEVEL, LEVEL)
add("QLinearMatMul", BYTES, ONE, LEVEL, BYTES.T, ONE, LEVEL, ONE, LEVEL)
add("ConvInteger", IMAGE_BYTES, FILTER_BYTES, LEVEL, LEVEL, **CONV)
add("QLinearConv", IMAGE_BYTES, ONE, LEVEL, FILTER_BYTES, ONE, LEVEL, ONE, LEVEL, **CONV)
add("Unpack", Node("Pack", BYTES, radix=5, group_size=2, axis=1), 3, radix=5, group_size=2)
add("DequantizePacked", np.ones(18, np.uint8), format="gguf:q4_0", shape=[1, 32])
add("DequantizePacked", np.ones(144, np.uint8), format="gguf:q4_k", shape=[256])

# Sequences, control flow and training
ITEMS = Node("SequenceConstruct", X, X)
add("SequenceInsert", Node("SequenceEmpty", dtype=1), X, 0)
add("SequenceAt SequenceErase", ITEMS, -1)
add("SequenceLength", Node("SplitToSequence", X, [1, 2], axis=1))
add("ConcatFromSequence", Node("SplitToSequence", X, 1, axis=1), axis=1, new_axis=1)
add("SequenceMap", ITEMS, V, body=graph("a, b", "c", "c = Mul(a, b)"))
add("OptionalGetElement OptionalHasElement", Node("Optional", X))
ANY = Node("Cast", Node("ReduceMax", X, keepdims=0), to=9)
add(
    "If", ANY, then_branch=graph("", "a", "a = Tanh(x0)"), else_branch=graph("", "b", "b = Neg(x0)")
)
add(
    "If",
    ANY,
    then_branch=graph("", "a", "a = Tanh(x0)"),
    else_branch=graph("", "b", "b = Size(x0)"),
)
STEP = "d = Identity(c) b = Tanh(a) s = Mul(a, b)"
add("Loop", 3, YES, X, body=graph("i, c, a", "d, b, s", STEP), outputs=2)
STEP = "k = Constant<value_int = 2>() d = Less(i, k) b = Mul(a, x2)"
add("Loop", 9, YES, X, body=graph("i, c, a", "d, b", STEP))
add("Loop", 2, None, X, body=graph("i, c, a", "d, b", "d = Identity(c) b = Concat<axis = 0>(a, a)"))
SCAN = {"body": graph("a, s", "b, t", "b = Add(a, s) t = Tanh(b)"), "num_scan_inputs": 1}
add("Scan", (2,), X, scan_input_axes=[1], scan_output_directions=[1], outputs=2, **SCAN)
add("Scan", [3, 2], (2, 4), TOKENS, opset=8, directions=[1], outputs=2, **SCAN)
add = seeds_in("ai.onnx.preview.training.")
add("Gradient", Node("Tanh", X), xs=["x0"], y="y00")
add("Adagrad", ONE, 1, V, V, V, outputs=2)
add("Adam", ONE, 1, V, V, V, V, outputs=3)
add(
    "Momentum",
    ONE,
    1,
    V,
    V,
    V,
    alpha=0.9,
    beta=0.1,
    norm_coefficient=0.0,
    mode="nesterov",
    outputs=2,
)

add = seeds_in("custom.ops.")
add("FastSigmoid Heaviside StraightThroughEstimator", X)

add = seeds_in("com.microsoft.")
add("Gelu QuickGelu", X)
add("BiasGelu FastGelu BiasSplitGelu", TOKENS, (4,))
add("BiasAdd", X, V, X)
add("GemmFastGelu", X, (3, 4), (4,))
add("FusedMatMul TransposeMatMul", TOKENS, TOKENS, transA=1, transBatchA=1, transBatchB=1)
add("FusedGemm", X, (3, 4), (4,), activation="LeakyRelu", activation_alpha=0.1)
add(
    "FusedConv", IMAGE, FILTERS, (4,), (1,), activation="Clip", activation_params=[0.0, 6.0], **CONV
)
add("NhwcConv", HEADS, (2, 2, 2, 4), (2,), strides=[1, 1])
add("GroupNorm", HEADS, (4,), (4,), groups=2, activation=1)
add("SkipGroupNorm", HEADS, (4,), (4,), (1, 4), (4,), groups=2, activation=0, outputs=2)
add("SkipLayerNormalization", X, X, V, V, V, outputs=4)
add("SkipSimplifiedLayerNormalization", X, X, V, V, outputs=4)
IDS = [[0, 1]]
add("EmbedLayerNormalization", IDS, IDS, X, X, X, V, V, IDS, IDS, outputs=3)
add("RotaryEmbedding", TOKENS, [1], (5, 1), (5, 1), num_heads=2)
add(
    "Attention", TOKENS, (4, 12), (12,), [3, 4], (2, 2, 2, 1, 2), (3, 4), outputs=2,
    num_heads=2, do_rotary=1, unidirectional=1, qkv_hidden_sizes=[4, 4, 4],
)  # fmt: skip
PAST = (2, 2, 3, 2)
add("MultiHeadAttention", *[TOKENS] * 3, (12,), [4, 3], None, PAST, PAST, 1, num_heads=2, outputs=4)
add("MultiHeadAttention", (1, 2, 2, 3, 2), num_heads=2)
add(
    "GroupQueryAttention", (2, 1, 8), (2, 1, 4), (2, 1, 4), PAST, PAST, [1, 3], 4, (4, 1), (4, 1),
    None, None, (4,), num_heads=4, kv_num_heads=2, do_rotary=1, local_window_size=2, outputs=3,
)  # fmt: skip

add = seeds_in("ai.graphcore.")
add("Detach Nop TensorRemap Expm1 Log1p Gelu GeluErf NearbyInt Round Swish IdentityLoss", X)
add("Atan2 Fmod Remainder Bucketize", X, V)
add("BitwiseAnd BitwiseOr BitwiseXnor BitwiseXor", BYTES, BYTES)
add("BitwiseNot", BYTES)
add("Scale", X, scale=2.0)
add("ScaledAdd", X, X, ONE, scale1=2.0)
add("IncrementMod", X, increment=1.0, modulus=3.0)
add("ShapedDropout", X, shape=[1, 3], ratio=0.5)
add("NormalizeImage", X, V, V, scale=0.5)
add("Abort", np.array(False), outputs=0)
add("Call", X, callee=graph("a", "b", "b = Neg(a)"), num_outputs=1)
add("CopyVarUpdate", [1, 2], [3, 4])
add("PrintTensor", (1, 0), title=" ", edgeItems=1, summariseThreshold=2, print_gradient=0)
add("Init", shape=[2, 3], data_type=11, batch_axis=0)
add("Reshape", X, shape=[3, -1])
add("Reverse", X, dimensions=[1])
add("Slice", X, starts=[1], ends=[3], axes=[1])
add("Subsample", TOKENS, strides=[1, 2])
add("DepthToSpace", (1, 4, 2, 2), blocksize=2)
add("Sort", X, axis=1, descending=1, outputs=2)
add("ReduceMedian", TOKENS, axes=[0, 2], keepdims=0, outputs=2)
add("GroupedGather", TOKENS, [[0, 2], [1, 1]], axis=1, group_size=2)
add("ScatterReduce", X, [[0, 3, 0]] * 2, axis=1, axis_size=4, reduction="max", group_size=2)
add("DynamicSlice DynamicZero", X, [1], axes=[1], sizes=[2])
add("DynamicAdd DynamicUpdate", X, [1], (2, 2), axes=[1], sizes=[2])
add("SequenceSlice", (4, 2), (5, 2), [1, 2], [0, 2], [3, 0], zeroUnused=1)
add(
    "PackedDataBlock", (4, 2), [0, 1], [1, 3], [0, 1], [1, 3], maxSequenceLengths=[3],
    resultSize=4, callbackBatchSize=1, callback=graph("a", "b", "b = Neg(a)"),
)  # fmt: skip
add("ReplicatedAllReduce ReplicatedReduceScatter", X, commGroup=[1, 1], collectiveOperator=1)
add("BatchNormalization", TOKENS, V, V, V, V, outputs=5)
add("GroupNormalization", IMAGE, (4,), (4,), num_groups=2, outputs=3)
add("LSTM", TOKENS, (4, 6, 2), (4, 2), (2, 3, 2), LENGTHS, outputs=2)
add("MultiConv", IMAGE, FILTERS, (4,), inDilations=[2, 1], outPads=[1, 0, 0, 1], strides=[1, 2])
add("L1", X, reduction="Sum", **{"lambda": 0.5})
add("Nll", Node("Softmax", X), [0, 2], ignoreIndex=2)
add("Ctc", (4, 2, 3), [[1, 2], [2, 0]], [4, 3], [2, 1], blank=0)
add("CtcBeamSearchDecoder", (4, 2, 3), [4, 3], blank=0, beam_width=3, top_paths=2, outputs=3)

if __name__ == "__main__":
    for number, model in enumerate(SEEDS):
        name = f"{model.graph.node[-1].op_type}-{number}"
        Path(sys.argv[1], name).write_bytes(model.SerializeToString())
