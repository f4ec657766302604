"""A torch or poptorch optimizer, read into the library's settings."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from abele._arrays import code_of
from abele._optimizers import NUMBERS, Kind, Settings, Variant, defaults

from .. import optim
from .._capture.elements import numpy_dtype
from .._impl import require

# AdamW comes before Adam, which it derives from.
_KINDS: dict[type, Kind] = {
    torch.optim.SGD: Kind.SGD,
    torch.optim.AdamW: Kind.ADAMW,
    torch.optim.Adam: Kind.ADAM,
    torch.optim.RMSprop: Kind.RMSPROP,
    optim.LAMB: Kind.LAMB,
}
KNOWN_CLASSES = (*_KINDS, optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop)

_GROUP_NUMBERS = ("lr", "weight_decay", "momentum", "dampening", "alpha", "eps", "max_weight_norm")
_GROUP_FLAGS = {
    "maximize": Variant.MAXIMIZE,
    "nesterov": Variant.NESTEROV,
    "amsgrad": Variant.AMSGRAD,
    "centered": Variant.CENTERED,
}


class Plan(NamedTuple):
    """How each weight is updated. Weights in no group take `default` or, without one, stay."""

    default: Settings | None
    groups: list[tuple[list[str], Settings]]
    max_grad_norm: float

    def all_settings(self) -> list[Settings]:
        """In the order of the session's optimizers."""
        own = [settings for _, settings in self.groups]
        return [self.default or own[0], *own]

    def structure(self) -> object:
        """What a session cannot change."""
        fixed = [
            (s.kind, s.variants, s.accumulator_type, s.moment_types, _optional_state(s))
            for s in self.all_settings()
        ]
        return fixed, [names for names, _ in self.groups], self.max_grad_norm, not self.default


def _bit(number: str) -> int:
    return 1 << NUMBERS.index(number)


def _optional_state(s: Settings) -> tuple[bool, bool]:
    """Whether there is a velocity, and whether its first step differs from the others."""
    momentum = bool(s.momentum or s.variable & _bit("momentum"))
    dampening = bool(s.dampening or s.variable & _bit("dampening"))
    return momentum, momentum and dampening and not s.variants & Variant.DAMPEN_ALWAYS


def kind_of(optimizer: object) -> Kind:
    kinds = [kind for base, kind in _KINDS.items() if isinstance(optimizer, base)]
    require(
        kinds,
        f"Unsupported optimizer type {type(optimizer).__name__}: there are SGD, Adam, AdamW and "
        "RMSprop of torch.optim and of poptorch.optim, and poptorch.optim.LAMB",
    )
    return kinds[0]


def _extra(optimizer: torch.optim.Optimizer, name: str, default: Any) -> Any:
    is_own = isinstance(optimizer, optim.Optimizer) and name in optimizer._attributes
    return getattr(optimizer, name) if is_own else default


def _type_code(optimizer: torch.optim.Optimizer, attribute: str) -> int:
    """0 leaves the choice to the library: float32, or float64 for such a weight."""
    dtype = _extra(optimizer, attribute, torch.float32)
    return 0 if dtype == torch.float32 else code_of(numpy_dtype(dtype))


def accumulates_in_half(optimizer: torch.optim.Optimizer) -> bool:
    is_combined = _extra(optimizer, "use_combined_accum", False)
    return _extra(optimizer, "accum_type", None) == torch.float16 and not is_combined


def _shared_settings(optimizer: torch.optim.Optimizer) -> Settings:
    kind = kind_of(optimizer)
    variants = Variant(0)
    if isinstance(optimizer, optim.SGD):
        variants |= Variant.DAMPEN_ALWAYS
    if not _extra(optimizer, "bias_correction", True):
        variants |= Variant.NO_BIAS_CORRECTION
    if _extra(optimizer, "use_tf_variant", False):
        variants |= Variant.TENSORFLOW
    first = _type_code(optimizer, "first_order_momentum_accum_type")
    second = _type_code(optimizer, "second_order_momentum_accum_type")
    moment_types = {
        Kind.SGD: (_type_code(optimizer, "velocity_accum_type"), 0, 0),
        Kind.RMSPROP: (second, first, first),
    }.get(kind, (first, second, second))
    return defaults(kind)._replace(
        variants=defaults(kind).variants | variants,
        loss_scaling=float(_extra(optimizer, "loss_scaling", 1.0)),
        accumulator_type=_type_code(optimizer, "accum_type") * accumulates_in_half(optimizer),
        moment_types=moment_types,
    )


def _group_settings(shared: Settings, group: Mapping[str, Any], known: Any) -> Settings:
    """`known` are the keys that this kind of optimizer reads."""
    values: dict[str, Any] = {key: float(group[key]) for key in _GROUP_NUMBERS if key in known}
    if "betas" in known:
        values["betas"] = tuple(map(float, group["betas"]))
    variants = shared.variants
    for key, flag in _GROUP_FLAGS.items():
        variants |= flag if key in known and group[key] else 0
    if shared.kind == Kind.ADAM and group.get("decoupled_weight_decay"):
        variants |= Variant.DECOUPLED_DECAY
    return shared._replace(variants=int(variants), **values)


def _numbers(s: Settings) -> dict[str, Any]:
    return {**s._asdict(), "beta1": s.betas[0], "beta2": s.betas[1]}


def _freed(new: Settings, old: Settings | None) -> Settings:
    """A number that has changed once is not compiled in again."""
    if old is None or old.kind != new.kind:
        return new
    variable = old.variable
    if new._replace(lr=old.lr, variable=variable) != old:  # a scheduler changes only the rate
        before, after = _numbers(old), _numbers(new)
        variable |= sum(_bit(name) for name in NUMBERS if before[name] != after[name])
    return new._replace(variable=variable)


_READ_KEYS = {
    Kind.SGD: ["lr", "weight_decay", "momentum", "dampening", "nesterov", "maximize"],
    Kind.ADAM: ["lr", "weight_decay", "betas", "eps", "amsgrad", "maximize"],
    Kind.ADAMW: ["lr", "weight_decay", "betas", "eps", "amsgrad", "maximize"],
    Kind.RMSPROP: ["lr", "weight_decay", "momentum", "alpha", "eps", "centered", "maximize"],
    Kind.LAMB: ["lr", "weight_decay", "betas", "eps", "max_weight_norm"],
}


def read_plan(optimizer: torch.optim.Optimizer, names: list[list[str]], old: Plan | None) -> Plan:
    """`names` are those of each group's parameters."""
    shared = _shared_settings(optimizer)
    keys = _READ_KEYS[Kind(shared.kind)]
    earlier = iter(old.all_settings() if old else ())

    def settings(group: Mapping[str, Any]) -> Settings:
        return _freed(_group_settings(shared, group, keys), next(earlier, None))

    default = settings(optimizer.defaults)
    groups = list(zip(names, map(settings, optimizer.param_groups), strict=True))
    return Plan(
        default if isinstance(optimizer, optim.Optimizer) else None,
        groups,
        float(_extra(optimizer, "max_grad_norm", math.inf)),
    )


def named_values(plan: Plan, weights: list[str]) -> dict[str, float]:
    """The numbers under PopART's names, as a state dict's `ipu_param` has them."""
    first = plan.all_settings()[0]
    own = {name: settings for names, settings in plan.groups for name in names}
    values = {"lossScaling_FLOAT": first.loss_scaling}
    for name in weights:
        s = own.get(name, first)
        if s.kind == Kind.SGD and not s.momentum:
            step = s.lr * (1 - s.dampening)
            values[f"scaledLearningRate0___specific___{name}"] = step / s.loss_scaling
            values[f"weightDecayScaleFactor0___specific___{name}"] = 1 - step * s.weight_decay
        else:
            values[f"learningRate___specific___{name}"] = s.lr
            values[f"weightDecay___specific___{name}"] = s.weight_decay
    return values
