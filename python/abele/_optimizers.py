"""Optimizers. Their arguments mean what they do in torch.optim, and None is PyTorch's default."""

from typing import Any, NamedTuple

from . import _core


class Settings(NamedTuple):
    """An abele_optimizer."""

    kind: int
    lr: float
    weight_decay: float
    momentum: float
    dampening: float
    nesterov: bool
    betas: tuple[float, float]
    eps: float


class Optimizer:
    """The base of SGD, Adam and AdamW. It holds settings alone; a session holds the state."""

    _kind: int

    def __init__(self, **arguments: Any) -> None:
        given = {name: value for name, value in arguments.items() if value is not None}
        self.settings = Settings(*_core.optimizer_defaults(self._kind))._replace(**given)
        self._names = tuple(arguments)

    def __repr__(self) -> str:
        arguments = (f"{name}={getattr(self.settings, name)!r}" for name in self._names)
        return f"{type(self).__name__}({', '.join(arguments)})"


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum if that is given."""

    _kind = 0

    def __init__(
        self,
        lr: float | None = None,
        momentum: float | None = None,
        dampening: float | None = None,
        weight_decay: float | None = None,
        nesterov: bool | None = None,
    ) -> None:
        super().__init__(
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
        )


class Adam(Optimizer):
    """Adam. Weight decay is added to the gradient."""

    _kind = 1

    def __init__(
        self,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
    ) -> None:
        super().__init__(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)


class AdamW(Adam):
    """Adam with weight decay applied to the weights themselves."""

    _kind = 2
