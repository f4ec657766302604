"""Single image, pooling, norm and recurrent nodes, with PyTorch functions that mean the same."""

import itertools

import numpy as np
import torch
import torch.nn.functional as F

from operator_cases import Case, Known, floats, since
from oracles import ints, normal

IMAGE = (2, 4, 5, 6)
ALL = since(6)


def convolve_by_slices(x, w):
    """A plain convolution over four spatial axes."""
    taps = range(w.shape[2])
    starts = range(x.shape[2] - len(taps) + 1)
    planes = [sum(F.conv3d(x[:, :, at + k], w[:, :, k], groups=2) for k in taps) for at in starts]
    return torch.stack(planes, 2)


def convolve_back_by_slices(x, w):
    def convolve(y):
        return convolve_by_slices(y, w)

    sizes = [size + taps - 1 for size, taps in zip(x.shape[2:], w.shape[2:], strict=True)]
    y = torch.zeros(len(x), 2 * w.shape[1], *sizes, dtype=x.dtype)
    return torch.autograd.functional.vjp(convolve, y, x, create_graph=True)[1]


def causal(x, w, bias, past):
    whole = torch.cat([past, x], 2)
    return F.silu(F.conv1d(whole, w, bias, dilation=2, groups=4)), whole[..., -4:]


def deform(x, w, offset, bias, mask):
    """For kernels of 2 by 2, pads of 1, two groups and two offset groups."""
    height, width = x.shape[2:]
    rows, columns = torch.meshgrid(torch.arange(height + 1), torch.arange(width + 1), indexing="ij")
    patches = []
    for group, i, j in itertools.product(range(2), repeat=3):
        tap = 4 * group + 2 * i + j
        down, across = rows + i - 1 + offset[:, 2 * tap], columns + j - 1 + offset[:, 2 * tap + 1]
        grid = torch.stack([across / (width - 1), down / (height - 1)], -1) * 2 - 1
        taken = F.grid_sample(x[:, 2 * group : 2 * group + 2], grid, align_corners=True)
        patches.append(taken * mask[:, tap, None])
    patches = torch.stack(patches, 1).unflatten(1, (2, 4))
    y = torch.einsum("ngtchw,goct->ngohw", patches, w.flatten(2).unflatten(0, (2, -1)))
    return y.flatten(1, 2) + bias[:, None, None]


CONVOLUTIONS = [
    Case("ConvTranspose", [IMAGE, (4, 3, 3, 2), (3,)], F.conv_transpose2d, ALL),
    Case(
        "ConvTranspose",
        [IMAGE, (4, 1, 4, 4)],
        lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1, 4),
        ALL,
        strides=[2, 2],
        pads=[1] * 4,
        output_padding=[1, 1],
        group=4,
    ),
    Case("Conv", [(2, 4, 3, 3, 2, 3), (6, 2, 2, 2, 1, 2)], convolve_by_slices, group=2),
    Case(
        "ConvTranspose", [(2, 6, 2, 2, 2, 3), (6, 2, 2, 2, 1, 2)], convolve_back_by_slices, group=2
    ),
    Case(
        "CausalConvWithState",
        [(2, 4, 3), (4, 1, 3), (4,), (2, 4, 4)],
        causal,
        since(29),
        outputs=2,
        dilation=2,
        activation="silu",
    ),
    Case(
        "CausalConvWithState",
        [(2, 4, 5), (4, 1, 3)],
        lambda x, w: (F.conv1d(F.pad(x, (2, 0)), w, groups=4), x[..., -2:]),
        outputs=2,
    ),
    Case(
        "DeformConv",
        [IMAGE, (6, 2, 2, 2), (2, 16, 6, 7), (6,), (2, 8, 6, 7)],
        deform,
        pads=[1] * 4,
        group=2,
        offset_group=2,
    ),
]


def max_pool_places(x):
    y, places = F.max_pool2d(x, (3, 2), (2, 1), (1, 1), return_indices=True)
    return y, places + 30 * torch.arange(8).view(2, 4, 1, 1)


def unpool(x, places):
    return x.new_zeros(48).index_put([places.flatten()], x.flatten()).view(2, 1, 4, 6)


def windows_of(x):
    for axis in range(2, 6):
        x = x.unfold(axis, 2, 1)
    return x.flatten(-4)


FOUR_AXES = (2, 2, 3, 2, 4, 3)
POOLS = [
    Case(
        "MaxPool",
        [np.round(normal(*IMAGE))],
        max_pool_places,
        since(8),
        outputs=2,
        kernel_shape=[3, 2],
        strides=[2, 1],
        pads=[1] * 4,
    ),
    Case("MaxPool", [FOUR_AXES], lambda x: windows_of(x).amax(-1), kernel_shape=[2] * 4),
    Case("AveragePool", [FOUR_AXES], lambda x: windows_of(x).mean(-1), kernel_shape=[2] * 4),
    Case("AveragePool", [IMAGE], lambda x: F.avg_pool2d(x, 2, 1), ALL, kernel_shape=[2, 2]),
    Case(
        "MaxUnpool",
        [(2, 1, 2, 3), (np.arange(12) * 4 + 1).reshape(2, 1, 2, 3)],
        unpool,
        since(9),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    *(
        Case(
            "LpPool",
            [IMAGE],
            lambda x, p=p: F.lp_pool2d(x.abs(), p, 2, 1),
            ALL,
            kernel_shape=[2, 2],
            p=p,
        )
        for p in (1, 2, 3)
    ),
    Case("GlobalLpPool", [IMAGE], lambda x: x.norm(3, (2, 3), True), ALL, p=3),
    Case("GlobalLpPool", [np.zeros((1, 2, 3), "f")], lambda x: x.norm(2, 2, True), ALL),
]


def batch_norm_by_feature(x, scale, bias, mean, variance):
    return (x - mean) / (variance + 1e-5).sqrt() * scale + bias


def standardized(x, axes):
    return (x - x.mean(axes, True)) / (x.std(axes, False, True) + 1e-9)


NORMS = [
    Case("LRN", [IMAGE], lambda x: F.local_response_norm(x, 3, 0.5), ALL, size=3, alpha=0.5),
    Case(
        "LRN",
        [(2, 5, 3)],
        lambda x: F.local_response_norm(x.flip(1), 4, 1, 0.5, 2).flip(1),
        size=4,
        alpha=1.0,
        beta=0.5,
        bias=2.0,
    ),
    Case("MeanVarianceNormalization", [IMAGE], lambda x: standardized(x, (0, 2, 3)), since(9)),
    Case("MeanVarianceNormalization", [IMAGE], lambda x: standardized(x, 1), axes=[1]),
    Case(
        "BatchNormalization",
        [(2, 3, 4), (3, 4), (3, 4), (3, 4), np.abs(normal(3, 4)) + 0.5],
        batch_norm_by_feature,
        (7, 8),
        spatial=0,
    ),
    Case(
        "BatchNormalization",
        [(2, 3), (3,), (3,), (3,), np.abs(normal(3)) + 0.5],
        batch_norm_by_feature,
        (6, 6),
        is_test=1,
    ),
]


def resized(size, theirs, first=13, **attrs):
    def twin(x):
        return F.interpolate(x, size, **theirs)

    return Case("Resize", [IMAGE, None, None, Known([2, 4, *size])], twin, since(first), **attrs)


def doubled(x):
    return x.repeat_interleave(2, 2).repeat_interleave(3, 3)


def cropped(x, roi):
    """To 3 by 4 pixels."""
    down, across = (
        roi[i] + (roi[i + 2] - roi[i]) * torch.linspace(0, 1, 3 + i, dtype=x.dtype) for i in (0, 1)
    )
    grid = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1) * 2 - 1
    return F.grid_sample(x, grid.expand(2, -1, -1, -1), align_corners=True)


SCALES = floats(1, 1, 2, 3)
RESIZES = [
    Case("Upsample", [IMAGE], doubled, (6, 6), height_scale=2.0, width_scale=3.0),
    Case("Upsample", [IMAGE], doubled, (7, 8), scales=SCALES.tolist()),
    Case("Upsample", [IMAGE, Known(SCALES)], doubled, (9, 9)),
    Case("Resize", [IMAGE, Known(SCALES)], doubled, (10, 10)),
    Case("Resize", [IMAGE, Known(floats()), Known(SCALES)], doubled),
    resized((7, 4), {}, coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    resized((10, 4), {"mode": "bilinear"}, mode="linear"),
    resized((8, 3), {"mode": "bicubic"}, mode="cubic"),
    resized(
        (9, 13),
        {"mode": "bilinear", "align_corners": True},
        mode="linear",
        coordinate_transformation_mode="align_corners",
    ),
    resized(
        (2, 2),
        {"mode": "bicubic", "antialias": True},
        18,
        mode="cubic",
        cubic_coeff_a=-0.5,
        antialias=1,
        exclude_outside=1,
    ),
    Case(
        "Resize",
        [IMAGE, floats(0.13, 0.27, 0.91, 0.77), None, Known([3, 4])],
        cropped,
        since(18),
        axes=[2, 3],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
    ),
]


def sampled_on_grid(mode, padding, aligned, image=IMAGE, points=(3, 2)):
    def twin(x, grid):
        theirs = mode if mode == "nearest" else f"bi{mode}"
        return F.grid_sample(x, grid, theirs, padding, aligned)

    attrs = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    return Case("GridSample", [image, (2, *points, len(points))], twin, since(20), **attrs)


def affine(size, aligned):
    def twin(theta):
        return F.affine_grid(theta, size, aligned)

    count = len(size) - 2
    return Case("AffineGrid", [(2, count, count + 1), Known(size)], twin, align_corners=aligned)


GRIDS = [
    *(
        sampled_on_grid(mode, padding, aligned)
        for mode in ("linear", "nearest", "cubic")
        for padding in ("zeros", "border", "reflection")
        for aligned in (False, True)
    ),
    sampled_on_grid("linear", "zeros", True, (2, 2, 3, 4, 2), (2, 3, 2)),
    Case(
        "GridSample",
        [IMAGE, (2, 3, 2, 2)],
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        (16, 19),
        mode="bilinear",
    ),
    affine((2, 1, 3, 4), False),
    affine((2, 1, 2, 3, 4), True),
]

BLOCKS = [
    Case("DepthToSpace", [(2, 8, 2, 3)], lambda x: F.pixel_shuffle(x, 2), blocksize=2, mode="CRD"),
    Case(
        "DepthToSpace",
        [(2, 8, 2, 3)],
        lambda x: F.pixel_shuffle(x.unflatten(1, (4, 2)).transpose(1, 2).flatten(1, 2), 2),
        ALL,
        blocksize=2,
    ),
    Case(
        "SpaceToDepth",
        [(2, 3, 4, 6)],
        lambda x: F.pixel_unshuffle(x, 2).unflatten(1, (3, 4)).transpose(1, 2).flatten(1, 2),
        ALL,
        blocksize=2,
    ),
    Case(
        "SpaceToDepth",
        [(2, 3, 4, 6)],
        lambda x: F.pixel_unshuffle(x, 2),
        since(28),
        blocksize=2,
        mode="CRD",
    ),
    Case(
        "Col2Im",
        [(2, 12, 12), Known([5, 6]), Known([2, 3])],
        lambda x: F.fold(x, (5, 6), (2, 3), (2, 1), (1, 0), (2, 1)),
        dilations=[2, 1],
        pads=[1, 0, 1, 0],
        strides=[2, 1],
    ),
    Case("CenterCropPad", [IMAGE, Known([9, 2])], lambda x: F.pad(x, (1, 2, -1, -2)), axes=[-1, 2]),
]


def cell_step(op, x, h, c, w, r, bias, attrs):
    """One step of the standard's equations, with their default functions."""
    ours, kept = F.linear(x, w, bias.chunk(2)[0]), F.linear(h, r, bias.chunk(2)[1])
    if op == "RNN":
        return (ours + kept).tanh(), c
    if op == "LSTM":
        i, o, f, fresh = (ours + kept).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * fresh.tanh()
        return o.sigmoid() * c.tanh(), c
    update, reset, _ = (ours + kept).sigmoid().chunk(3, 1)
    if attrs.get("linear_before_reset"):
        kept = reset * kept.chunk(3, 1)[2]
    else:
        kept = F.linear(reset * h, r.chunk(3)[2], bias.chunk(6)[5])
    return (1 - update) * (ours.chunk(3, 1)[2] + kept).tanh() + update * h, c


def recurrent(op, steps, lengths=None, **attrs):
    """A bidirectional layer of 4 units, on 3 samples of 5 features."""
    rows, states = 4 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op], 1 + (op == "LSTM")

    def twin(x, w, r, bias, *rest):
        ends, starts = torch.tensor(lengths or [steps] * 3)[:, None], rest[-states:]
        results = []
        for way in (0, 1):
            h, c, y = starts[0][way], starts[-1][way], [None] * steps
            for t in range(steps)[:: -1 if way else 1]:
                new_h, new_c = cell_step(op, x[t], h, c, w[way], r[way], bias[way], attrs)
                h, c, y[t] = new_h.where(t < ends, h), new_c.where(t < ends, c), new_h * (t < ends)
            results.append((torch.stack(y), h, c))
        y, h, c = map(torch.stack, zip(*results, strict=True))
        return [y.transpose(0, 1), h, c][: 1 + states]

    weights = [normal(*shape) / 2 for shape in [(2, rows, 5), (2, rows, 4), (2, 2 * rows)]]
    given = lengths and np.int32(lengths)
    operands = [(steps, 3, 5), *weights, given, *[(2, 3, 4)] * states]
    return Case(
        op, operands, twin, ALL, 1 + states, hidden_size=4, direction="bidirectional", **attrs
    )


def gated_delta(query, key, value, state, decay, rate):
    """For four heads of queries and two of keys."""
    outputs, states = [], []
    for q, k, v, d, b in zip(*(x.unbind(1) for x in (query, key, value, decay, rate)), strict=True):
        k, state = k.view(2, 2, 1, 3), d.exp().view(2, 2, 3, 1) * state
        state = state + k.mT * b[..., None, None] * (v.view(2, 2, 1, 2) - k @ state)
        outputs.append((q.view(2, 2, 2, 3) @ state).flatten(1) / 3**0.5)
        states.append(state)
    return torch.stack(outputs, 1), state, torch.stack(states, 1)


def linear_attention(steps):
    sizes = [
        (2, steps, 12),
        (2, steps, 6),
        (2, steps, 4),
        (2, 2, 3, 2),
        (2, steps, 6),
        (2, steps, 2),
    ]
    operands = [normal(*size, seed=i) / 3 for i, size in enumerate(sizes)]
    attrs = {"q_num_heads": 4, "kv_num_heads": 2}
    return Case("LinearAttention", operands, gated_delta, since(29), 3, **attrs)


# Few steps are written out, and many are scanned.
RECURRENCES = [
    recurrent("RNN", 3),
    recurrent("RNN", 65, [65, 1, 6]),
    recurrent("GRU", 3, [2, 3, 1]),
    recurrent("GRU", 65),
    recurrent("GRU", 10, [4, 10, 9], linear_before_reset=1),
    recurrent("LSTM", 2),
    recurrent("LSTM", 65, [65, 1, 30]),
    linear_attention(2),
    linear_attention(65),
]


def pool_regions(x):
    crops = [x[1, :, 0:4, 1:5], x[0, :, 1:5, 0:6]]
    return torch.stack([F.adaptive_max_pool2d(crop, (2, 3)) for crop in crops])


def align_regions(x, regions, owners):
    """Into bins of 2 by 3, with 2 by 2 samples each."""
    low, high = regions[:, None, None, :2], regions[:, None, None, 2:]
    across, down = ((torch.arange(count, dtype=x.dtype) + 0.5) / count for count in (6, 4))
    at = low + (high - low) * torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)
    grid = at / torch.tensor([6, 5]) * 2 - 1
    return F.avg_pool2d(F.grid_sample(x[owners], grid, "bilinear", "border", False), 2)


BOXES = floats([0.3, 0.6, 5.1, 4.4], [1.2, 0.1, 4.9, 3.7])
BINS = {"output_height": 2, "output_width": 3}
REGIONS = [
    Case(
        "MaxRoiPool",
        [IMAGE, Known(floats([1, 1, 0, 4, 3], [0, 0, 1, 5, 4]))],
        pool_regions,
        ALL,
        pooled_shape=[2, 3],
    ),
    Case("RoiAlign", [IMAGE, BOXES, ints(1, 0)], align_regions, since(16), **BINS),
    Case(
        "RoiAlign", [IMAGE, BOXES, ints(1, 1)], align_regions, since(16), sampling_ratio=2, **BINS
    ),
]

IMAGE_CASES = CONVOLUTIONS + POOLS + NORMS + RESIZES + GRIDS + BLOCKS + RECURRENCES + REGIONS
