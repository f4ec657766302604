"""Optimizers. An executor reads their kind and values; their own `step` serves eager training."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from ._logging import logger
from ._optimizer_base import Optimizer, VariableAttributes

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "VariableAttributes"]

_Closure = Callable[[], float] | None

_SCALING_AND_TYPES = {
    "loss_scaling": 1.0,
    "accum_type": torch.float32,
    "first_order_momentum_accum_type": torch.float32,
    "second_order_momentum_accum_type": torch.float32,
}


def _arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """A constructor's `locals()`, but for the optimizer and its parameters."""
    return {name: value for name, value in scope.items() if name not in ("self", "params")}


def _evaluate(closure: _Closure) -> float | None:
    with torch.enable_grad():
        return None if closure is None else closure()


class SGD(Optimizer, torch.optim.SGD):
    """Unlike torch's, it dampens on the first step too, and without momentum."""

    _attributes: ClassVar = {
        "loss_scaling": 1.0,
        "use_combined_accum": False,
        "accum_type": torch.float32,
        "velocity_accum_type": torch.float32,
        "max_grad_norm": math.inf,
    }
    _group_attributes: ClassVar = {"velocity_scaling": 1.0}

    def __init__(
        self,
        params: Any,
        lr: float,
        momentum: float | None = None,
        dampening: float | None = None,
        weight_decay: float | None = None,
        nesterov: bool | None = None,
        maximize: bool | None = None,
        foreach: bool | None = None,
        differentiable: bool | None = None,
        loss_scaling: float | None = None,
        velocity_scaling: float | None = None,
        use_combined_accum: bool | None = None,
        accum_type: torch.dtype | None = None,
        velocity_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._set_up(params, torch.optim.SGD.__init__, **_arguments(locals()))
        if velocity_scaling is not None and not use_combined_accum:
            logger.warning("velocity_scaling is ignored unless use_combined_accum is True")


class Adam(Optimizer, torch.optim.Adam):
    """Adam with L2 weight decay."""

    _attributes: ClassVar = {**_SCALING_AND_TYPES, "max_grad_norm": math.inf}

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        amsgrad: bool | None = None,
        foreach: bool | None = None,
        maximize: bool | None = None,
        capturable: bool | None = None,
        differentiable: bool | None = None,
        fused: bool | None = None,
        loss_scaling: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._set_up(params, torch.optim.Adam.__init__, **_arguments(locals()))


class AdamW(Optimizer, torch.optim.AdamW):
    """Adam with decoupled weight decay. Its eager step always corrects the bias."""

    _attributes: ClassVar = {**Adam._attributes, "bias_correction": True}

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        amsgrad: bool | None = None,
        maximize: bool | None = None,
        foreach: bool | None = None,
        capturable: bool | None = None,
        differentiable: bool | None = None,
        fused: bool | None = None,
        loss_scaling: float | None = None,
        bias_correction: bool | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._set_up(params, torch.optim.AdamW.__init__, **_arguments(locals()))


class RMSprop(Optimizer, torch.optim.RMSprop):
    """RMSprop as in torch or, with `use_tf_variant`, as in TensorFlow."""

    _attributes: ClassVar = {**_SCALING_AND_TYPES, "use_tf_variant": False}
    use_tf_variant: bool

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        alpha: float | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        momentum: float | None = None,
        centered: bool | None = None,
        foreach: bool | None = None,
        maximize: bool | None = None,
        differentiable: bool | None = None,
        loss_scaling: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        use_tf_variant: bool | None = None,
    ) -> None:
        self._set_up(params, torch.optim.RMSprop.__init__, **_arguments(locals()))

    def step(self, closure: _Closure = None) -> Any:
        """One update in eager PyTorch. An executor never calls it."""
        if not self.use_tf_variant:
            return super().step(closure)
        loss = _evaluate(closure)
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        self._step_as_tensorflow(weight, weight.grad, group)
        return loss

    def _step_as_tensorflow(
        self, weight: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]
    ) -> None:
        state = self.state[weight]
        if not state:
            state.update(
                step=torch.zeros(()),
                square_avg=torch.ones_like(weight),
                grad_avg=torch.zeros_like(weight),
                momentum_buffer=torch.zeros_like(weight),
            )
        state["step"] += 1
        gradient = (-gradient if group["maximize"] else gradient) + group["weight_decay"] * weight
        variance = state["square_avg"].lerp_(gradient.square(), 1 - group["alpha"])
        if group["centered"]:
            variance = variance - state["grad_avg"].lerp_(gradient, 1 - group["alpha"]).square()
        change = group["lr"] * gradient / (variance + group["eps"]).sqrt()
        weight -= state["momentum_buffer"].mul_(group["momentum"]).add_(change)


class LAMB(Optimizer):
    """Adam whose step for each tensor is scaled to that tensor's norm."""

    _attributes: ClassVar = {**_SCALING_AND_TYPES, "bias_correction": True}
    _group_attributes: ClassVar = {"max_weight_norm": 65500.0}
    bias_correction: bool

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        bias_correction: bool | None = None,
        loss_scaling: float | None = None,
        max_weight_norm: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
    ) -> None:
        self._set_up(params, LAMB._construct, **_arguments(locals()))

    def _construct(self, params: Any, **given: Any) -> None:
        values = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01, **given}
        for name in ("lr", "eps", "weight_decay"):
            if not values[name] >= 0:
                raise ValueError(f"{name} must not be negative, but is {values[name]}")
        if len(values["betas"]) != 2 or not all(0 <= beta < 1 for beta in values["betas"]):
            raise ValueError(f"betas must be two numbers in [0, 1), not {values['betas']}")
        torch.optim.Optimizer.__init__(self, params, values)

    def step(self, closure: _Closure = None) -> Any:
        """One update in eager PyTorch. An executor never calls it."""
        loss = _evaluate(closure)
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        self._step(weight, weight.grad, group)
        return loss

    def _step(self, weight: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]) -> None:
        state = self.state[weight]
        if not state:
            state.update(
                step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight)
            )
        state["step"] += 1
        beta1, beta2 = group["betas"]
        mean = state["exp_avg"].lerp_(gradient, 1 - beta1)
        square = state["exp_avg_sq"].lerp_(gradient.square(), 1 - beta2)
        if self.bias_correction:
            mean = mean / (1 - beta1 ** state["step"])
            square = square / (1 - beta2 ** state["step"])
        update = mean / (square.sqrt() + group["eps"]) + group["weight_decay"] * weight
        size = min(float(torch.linalg.vector_norm(weight)), group["max_weight_norm"])
        length = float(torch.linalg.vector_norm(update))
        weight -= group["lr"] * (size / length if size and length else 1.0) * update
