"""Recurrent layers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from .kit import Optional, alike, cast, known, ops, rule

# ONNX's operator, where each of its gates lies in PyTorch's weights, and its attributes.
_KINDS: dict[str, tuple[str, list[int], Callable[[int], dict[str, Any]]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], lambda _: {}),
    "gru": ("GRU", [1, 0, 2], lambda _: {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], lambda _: {}),
    "rnn_relu": ("RNN", [0], lambda directions: {"activations": ["Relu"] * directions}),
}


def _layer(
    kind: str, x: Tensor, states: list[Tensor], weights: list[list[Tensor]], lengths: Any
) -> list[Tensor]:
    """`weights` has a list for each direction. Returns the outputs, and then the last states."""
    node, gates, attrs = _KINDS[kind]

    def reordered(weight: Tensor) -> Tensor:
        parts = weight.chunk(len(gates))
        return torch.cat([parts[gate] for gate in gates])

    w, r, *biases = (torch.stack(list(map(reordered, each))) for each in zip(*weights, strict=True))
    bias = [torch.cat(biases, 1)] if biases else []
    x, w, r, *rest = alike(x, w, r, *states, *bias)
    y, *last = ops(
        node,
        1 + len(states),
        *(x, w, r, rest[-1] if bias else None, lengths, *rest[: len(states)]),
        hidden_size=r.shape[-1],
        direction="bidirectional" if len(weights) == 2 else "forward",
        **attrs(len(weights)),
    )
    return [y.transpose(1, 2).flatten(2), *last]


def _layers(
    kind: str,
    x: Tensor,
    lengths: Any,
    state: Tensor | list[Tensor],
    parameters: list[Tensor],
    count: int,
    rate: float,
    bidirectional: bool,
) -> list[Tensor]:
    dtype, states = x.dtype, state if isinstance(state, list) else [state]
    directions = 1 + bidirectional
    each = len(parameters) // (count * directions)
    lasts = []
    for i in range(0, count * directions, directions):
        weights = [parameters[k * each : (k + 1) * each] for k in range(i, i + directions)]
        x = torch.dropout(x, rate, True) if i else x
        x, *last = _layer(kind, x, [s[i : i + directions] for s in states], weights, lengths)
        lasts.append(last)
    return [cast(y, dtype) for y in (x, *map(torch.cat, zip(*lasts, strict=True)))]


def _register(kind: str) -> None:
    @rule(f"{kind}.input")
    def _(x: Tensor, state: Any, parameters: list[Tensor], *settings: Any) -> Any:
        has_biases, count, rate, train, bidirectional, batch_first = settings
        if len(parameters) % (count * (1 + bidirectional) * (4 if has_biases else 2)):
            return NotImplemented  # it has projections
        steps = x.transpose(0, 1) if batch_first else x
        y, *last = _layers(kind, steps, None, state, parameters, count, rate * train, bidirectional)
        return (y.transpose(0, 1) if batch_first else y, *last)

    @rule(f"{kind}.data")
    def _(
        packed: Tensor, sizes: Tensor, state: Any, parameters: list[Tensor], *settings: Any
    ) -> Any:
        has_biases, count, rate, train, bidirectional = settings
        if len(parameters) % (count * (1 + bidirectional) * (4 if has_biases else 2)):
            raise NotImplementedError("packed sequences and projections are not supported together")
        present = np.arange(known(sizes)[0]) < known(sizes)[:, None]
        rows = np.maximum(present.cumsum().reshape(present.shape) - 1, 0)
        lengths = present.sum(0).astype(np.int32)
        steps = ops("Gather", 1, packed, rows)[0]
        y, *last = _layers(
            kind, steps, lengths, state, parameters, count, rate * train, bidirectional
        )
        return (ops("Gather", 1, y.flatten(0, 1), np.flatnonzero(present))[0], *last)


for _kind in _KINDS:
    _register(_kind)


def _gates(x: Tensor, h: Tensor, weights: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
    """What the input and the state add to a cell's gates."""
    w, r, w_bias, r_bias = weights
    return linear(x, w, w_bias), cast(linear(h, r, r_bias), x.dtype)


rule("rnn_tanh_cell")(lambda x, h, *weights: torch.add(*_gates(x, h, weights)).tanh())
rule("rnn_relu_cell")(lambda x, h, *weights: torch.add(*_gates(x, h, weights)).relu())


@rule("lstm_cell")
def _lstm_cell(x: Tensor, state: list[Tensor], *weights: Optional) -> tuple[Tensor, Tensor]:
    enter, forget, fresh, leave = torch.add(*_gates(x, state[0], weights)).chunk(4, 1)
    cell = cast(forget.sigmoid() * state[1] + enter.sigmoid() * fresh.tanh(), x.dtype)
    return leave.sigmoid() * cell.tanh(), cell


@rule("gru_cell")
def _gru_cell(x: Tensor, h: Tensor, *weights: Optional) -> Tensor:
    given, own = (part.chunk(3, 1) for part in _gates(x, h, weights))
    reset, update = (given[0] + own[0]).sigmoid(), (given[1] + own[1]).sigmoid()
    fresh = (given[2] + reset * own[2]).tanh()
    return cast(fresh + update * (h - fresh), x.dtype)


@rule("_pack_padded_sequence")
def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    steps, given = x.transpose(0, 1) if batch_first else x, known(lengths)
    if given.min() <= 0 or (np.diff(given) > 0).any():
        raise RuntimeError(
            f"the lengths {given.tolist()} must be positive, and sorted in decreasing order"
        )
    present = np.arange(given[0])[:, None] < given
    packed = ops("Gather", 1, steps.flatten(0, 1), np.flatnonzero(present))[0]
    return packed, torch.tensor(present.sum(1).tolist()).clone()


@rule("_pad_packed_sequence")
def _unpack(
    packed: Tensor, sizes: Tensor, batch_first: bool, padding: float, total: int
) -> tuple[Tensor, Tensor]:
    counts = np.pad(known(sizes), (0, max(total - len(sizes), 0)))
    present = np.arange(counts[0]) < counts[:, None]
    rows = np.where(present, present.cumsum().reshape(present.shape) - 1, len(packed))
    padded = torch.cat([packed, packed.new_full([1, *packed.shape[1:]], padding)])
    y = ops("Gather", 1, padded, rows.T if batch_first else rows)[0]
    return y, torch.tensor(present.sum(0).tolist()).clone()
