"""Optimizers. Their arguments mean what they do in torch.optim, and None is PyTorch's default."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from . import _core


class Kind(enum.IntEnum):
    """An abele_optimizer_kind."""

    SGD = 0
    ADAM = 1
    ADAMW = 2
    ADAMAX = 3
    LAMB = 4
    ADAGRAD = 5
    RMSPROP = 6
    ADADELTA = 7


class Variant(enum.IntFlag):
    """The variants of abele/optimizer.h."""

    MAXIMIZE = enum.auto()
    DECOUPLED_DECAY = enum.auto()
    NESTEROV = enum.auto()
    DAMPEN_ALWAYS = enum.auto()
    COMBINED_VELOCITY = enum.auto()
    AMSGRAD = enum.auto()
    NO_BIAS_CORRECTION = enum.auto()
    SCALED_MOMENTS = enum.auto()
    EPS_AFTER_MAX = enum.auto()
    CENTERED = enum.auto()
    TENSORFLOW = enum.auto()
    NARROW_STATE = enum.auto()


# The abele_settings, whose positions are the bits of `variable`.
NUMBERS = (
    *("lr", "weight_decay", "momentum", "dampening", "velocity_scaling", "beta1", "beta2"),
    *("alpha", "eps", "max_weight_norm", "loss_scaling"),
)


class Settings(NamedTuple):
    """An abele_optimizer."""

    kind: int
    lr: float
    weight_decay: float
    momentum: float
    dampening: float
    velocity_scaling: float
    betas: tuple[float, float]
    alpha: float
    eps: float
    max_weight_norm: float
    loss_scaling: float
    variants: int
    variable: int
    accumulator_type: int
    moment_types: tuple[int, int, int]


def defaults(kind: Kind) -> Settings:
    return Settings(*_core.optimizer_defaults(kind))


class Optimizer:
    """The base of the optimizers. It holds settings alone; a session holds the state."""

    _kind: Kind

    def __init__(self, **arguments: Any) -> None:
        self.settings = defaults(self._kind)
        self._shown = {}
        for name, value in arguments.items():
            field = "alpha" if name == "rho" else name
            if field not in Settings._fields:
                variants = self.settings.variants | (Variant[name.upper()] if value else 0)
                self.settings = self.settings._replace(variants=variants)
            elif value is not None:
                self.settings = self.settings._replace(**{field: value})
            self._shown[name] = getattr(self.settings, field, bool(value))

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in self._shown.items())
        return f"{type(self).__name__}({', '.join(arguments)})"


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum if that is given."""

    _kind = Kind.SGD

    def __init__(
        self,
        lr: float | None = None,
        momentum: float | None = None,
        dampening: float | None = None,
        weight_decay: float | None = None,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )


class Adam(Optimizer):
    """Adam. Weight decay is added to the gradient."""

    _kind = Kind.ADAM

    def __init__(
        self,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
        )


class AdamW(Adam):
    """Adam with weight decay applied to the weights themselves."""

    _kind = Kind.ADAMW


class Adamax(Optimizer):
    """Adam with a decaying maximum in place of the second moment."""

    _kind = Kind.ADAMAX

    def __init__(
        self,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, maximize=maximize)


class LAMB(Optimizer):
    """AdamW, with its defaults, whose step on each weight is scaled to that weight's norm.

    That norm counts only up to `max_weight_norm`.
    """

    _kind = Kind.LAMB

    def __init__(
        self,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        max_weight_norm: float | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            max_weight_norm=max_weight_norm,
            maximize=maximize,
        )


class Adagrad(Optimizer):
    """Divides each gradient by the root of the sum of its squares so far."""

    _kind = Kind.ADAGRAD

    def __init__(
        self,
        lr: float | None = None,
        *,
        weight_decay: float | None = None,
        eps: float | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(lr=lr, weight_decay=weight_decay, eps=eps, maximize=maximize)


class RMSprop(Optimizer):
    """Divides each gradient by the root of a running mean of its squares."""

    _kind = Kind.RMSPROP

    def __init__(
        self,
        lr: float | None = None,
        alpha: float | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        momentum: float | None = None,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )


class Adadelta(Optimizer):
    """RMSprop, times the root of a running mean of the squared steps."""

    _kind = Kind.ADADELTA

    def __init__(
        self,
        lr: float | None = None,
        rho: float | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(lr=lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize)
