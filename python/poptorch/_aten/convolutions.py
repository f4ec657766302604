"""Convolutions, and the patches under their windows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .kit import Ints, Optional, alike, batched, cast, each_axis, op, rule, take, unbatched


@rule("convolution", "_convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *_: Any,
) -> Tensor:
    """The result has the type of x."""
    count, operands = weight.dim() - 2, alike(x, weight, *([] if bias is None else [bias]))
    whole = not operands[0].is_floating_point()  # ONNX convolves only floats
    y = op(
        "ConvTranspose" if transposed else "Conv",
        *(each.double() if whole else each for each in operands),
        strides=each_axis(stride, count),
        pads=each_axis(padding, count) * 2,
        dilations=each_axis(dilation, count),
        output_padding=each_axis(output_padding, count) if transposed else None,
        group=groups,
    )
    return cast(y.long() if whole else y, x.dtype)


def _register(count: int) -> None:
    @rule(f"conv{count}d")
    def _(
        x: Tensor,
        weight: Tensor,
        bias: Optional,
        stride: Ints,
        padding: Ints | str,
        dilation: Ints,
        groups: int,
    ) -> Tensor:
        images = batched(x, count)
        if padding == "same":
            if set(stride) != {1}:
                raise RuntimeError("padding='same' is not supported for strided convolutions")
            spans = (np.array(weight.shape[2:]) - 1) * dilation
            padding, odd = (spans // 2).tolist(), (spans % 2).tolist()
            images = torch.constant_pad_nd(images, [n for end in odd[::-1] for n in (0, end)])
        elif padding == "valid":
            padding = [0]
        if isinstance(padding, str):
            raise RuntimeError(f"Invalid padding string: {padding!r}")
        y = _convolution(images, weight, bias, stride, padding, dilation, False, [0], groups)
        return unbatched(y, x)

    @rule(f"conv_transpose{count}d")
    def _(x: Tensor, weight: Tensor, bias: Optional, *settings: Any) -> Tensor:
        stride, padding, extra, groups, dilation = settings
        images = batched(x, count)
        y = _convolution(images, weight, bias, stride, padding, dilation, True, extra, groups)
        return unbatched(y, x)


for _count in (1, 2, 3):
    _register(_count)


@rule("convolution_backward")
def _convolution_backward(
    dy: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *settings: Any
) -> tuple[Optional, ...]:
    """Custom backward passes call it, through torch.nn.grad."""
    *window, transposed, _, groups, wanted = settings
    stride, padding, dilation = (each_axis(sizes, x.dim() - 2) for sizes in window)
    wide, narrow = (dy, x) if transposed else (x, dy)
    kernel = weight.shape[2:]
    covered = (np.array(narrow.shape[2:]) - 1) * stride + (np.array(kernel) - 1) * dilation + 1
    extra = np.maximum(np.array(wide.shape[2:]) + 2 * np.array(padding) - covered, 0).tolist()
    dx = _convolution(dy, weight, None, stride, padding, dilation, not transposed, extra, groups)
    # The batch and the channels of a group change places, as do the strides and the dilations.
    images = torch.unflatten(wide, 1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    filters = narrow.transpose(0, 1)
    dw = _convolution(images, filters, None, dilation, padding, stride, False, [0], groups)
    dx, dw = (
        full[tuple(map(slice, like.shape))]
        for full, like in ((dx, x), (dw.transpose(0, 1), weight))
    )
    results = dx, dw, dy.sum([0, *range(2, dy.dim())])
    return tuple(y if asked else None for y, asked in zip(results, wanted, strict=True))


@rule("im2col")
def _im2col(x: Tensor, *window: Ints) -> Tensor:
    kernel, dilation, padding, stride = (each_axis(sizes, 2) for sizes in window)
    images = torch.constant_pad_nd(batched(x, 2), [padding[1]] * 2 + [padding[0]] * 2)
    taps = []
    for length, size, gap, step in zip(images.shape[2:], kernel, dilation, stride, strict=True):
        taps.append(np.arange(size)[:, None] * gap + np.arange(0, length - (size - 1) * gap, step))
    places = taps[0][:, None, :, None] * images.shape[3] + taps[1][:, None, :]
    if places.size == 0:
        raise RuntimeError(f"no window of size {kernel} fits an input of size {list(x.shape)}")
    y = take(images.flatten(2), places.reshape(kernel[0] * kernel[1], -1), 2).flatten(1, 2)
    return y if x.dim() == 4 else y[0]


@rule("col2im")
def _col2im(x: Tensor, *window: Ints) -> Tensor:
    size, kernel, dilation, padding, stride = (each_axis(sizes, 2) for sizes in window)
    y = op(
        "Col2Im", batched(x, 1), size, kernel, dilations=dilation, pads=padding * 2, strides=stride
    )
    return y if x.dim() == 3 else y[0]
