"""Operators that are one node of the library's."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch

import abele

from ..poptorch_core import Error
from ._nodes import apply, expect_tensors

_FLOAT_FORMATS = ("auto", "fixed", "scientific", "none")


def ipu_print_tensor(
    tensor: torch.Tensor,
    title: str = "",
    print_gradient: bool = True,
    summarise_threshold: int = 1000,
    edge_items: int = 3,
    max_line_width: int = 80,
    digits: int = 4,
    float_format: str = "auto",
    separator: str = ", ",
    open_bracket: str = "(",
    close_bracket: str = ")",
) -> torch.Tensor:
    """The tensor. Each execution prints it, and its gradient, to standard error."""
    expect_tensors("ipu_print_tensor", tensor=tensor)
    if float_format not in _FLOAT_FORMATS:
        raise Error(f"float_format is {float_format!r}, but must be one of {_FLOAT_FORMATS}")
    attrs = {
        "title": title,
        "print_gradient": int(print_gradient),
        "summariseThreshold": summarise_threshold,
        "edgeItems": edge_items,
        "maxLineWidth": max_line_width,
        "digits": digits,
        "floatFormat": _FLOAT_FORMATS.index(float_format),
        "separator": separator,
        "openBracket": open_bracket,
        "closeBracket": close_bracket,
    }
    return apply("ai.graphcore.PrintTensor", [tensor], attrs, 1, effect=True)[0]


def ctc_beam_search_decoder(
    probs: torch.Tensor,
    lengths: torch.Tensor,
    blank: int = 0,
    beam_width: int = 100,
    top_paths: int = 1,
) -> list[torch.Tensor]:
    """The likeliest labellings of log probabilities [T, B, C] with lengths [B].

    It gives their log probabilities [B, top], their lengths [B, top] and their labels [B, top, T].
    """
    expect_tensors("ctc_beam_search_decoder", probs=probs, lengths=lengths)
    attrs = {"blank": blank, "beam_width": beam_width, "top_paths": top_paths}
    return apply("ai.graphcore.CtcBeamSearchDecoder", [probs.detach(), lengths], attrs, 3)


def _checked_attributes(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    if attributes is not None and not isinstance(attributes, Mapping):
        raise ValueError(f"attributes must be a dictionary, not {attributes!r:.80}")
    for key, value in (attributes or {}).items():
        if not isinstance(key, str) or not key.isascii():
            raise ValueError(f"the key {key!r} of an attribute must be an ASCII string")
        items = value if isinstance(value, (list, tuple)) else [value]
        if not all(isinstance(item, (float, int, str)) for item in items):
            raise ValueError(f"attribute {key} must be a float, int, str or a list of one of them")
        if len(set(map(type, items))) > 1:
            raise ValueError(f"the values of attribute {key} must all have the same type")
        if not all(item.isascii() for item in items if isinstance(item, str)):
            raise ValueError(f"attribute {key} contains non-ASCII characters")
    return dict(attributes or {})


def custom_op(
    inputs: Sequence[torch.Tensor],
    name: str,
    domain: str,
    domain_version: int,
    example_outputs: Sequence[torch.Tensor],
    attributes: Mapping[str, Any] | None = None,
) -> list[torch.Tensor]:
    """Any operator of `abele.operators()`, such as one from `abele.register_operator`.

    Its own rule gives the results' shapes, which must be those of `example_outputs`.
    """
    attrs = _checked_attributes(attributes)
    examples = [example_outputs] if isinstance(example_outputs, torch.Tensor) else example_outputs
    for tensor in (*inputs, *examples):
        expect_tensors("custom_op", inputs=tensor)
    op = name if domain in ("", "ai.onnx") else f"{domain}.{name}"
    if all(known.name != op for known in abele.operators()):
        raise Error(
            f"there is no operator {op}, version {domain_version}. PopART's C++ plug-ins cannot be "
            "loaded: register it with abele.register_operator or abele_register_operator."
        )
    results = apply(op, list(inputs), attrs, len(examples))
    for i, (result, example) in enumerate(zip(results, examples, strict=True)):
        if result.shape != example.shape:
            raise Error(
                f"output {i} of {op} has the shape {list(result.shape)}, but its example has "
                f"{list(example.shape)}"
            )
    return [result.to(example.dtype) for result, example in zip(results, examples, strict=True)]


def _out_of_scope(op: str) -> NoReturn:
    raise Error(f"poptorch.{op} is an operator of torch_cluster, which is out of scope for Abele")


def fps(src: torch.Tensor, ptr: list[int], ratio: float = 0.5, random_start: bool = False) -> Any:
    """Raises: torch_cluster's operators are out of scope."""
    _out_of_scope("fps")


def nearest(x: torch.Tensor, y: torch.Tensor, batch_x: Any = None, batch_y: Any = None) -> Any:
    """Raises: torch_cluster's operators are out of scope."""
    _out_of_scope("nearest")
