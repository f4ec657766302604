"""The function mode, for what never reaches the dispatcher: reads of ordinary tensors, tensors
within lists, `requires_grad` of parameters, and the device "ipu"."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._logging import logger
from . import masked, subscripts
from .recorder import Uncapturable, recorder, user_line
from .tensor import Traced, read, set_data, shadow, wrap

_T: Any = torch.Tensor

_READS = {
    method: method.__name__
    for method in (
        *(_T.tolist, _T.numpy, _T.__dlpack__, _T.__repr__, _T.__format__, _T.__deepcopy__),
        *(_T.__reduce_ex__, _T.register_hook),
    )
}
_MAKERS = (torch.tensor, torch.as_tensor, torch.asarray, _T.new_tensor)
_AUTOGRAD = (torch.autograd.grad, torch.autograd.backward, _T.backward)


def _is_ipu(item: Any) -> bool:
    return isinstance(item, (str, torch.device)) and str(item).partition(":")[0] == "ipu"


def _holds_tensor(item: Any) -> bool:
    return isinstance(item, (list, tuple)) and any(
        isinstance(inner, torch.Tensor) or _holds_tensor(inner) for inner in item
    )


def _stacked(item: Any) -> torch.Tensor:
    """What torch.tensor makes of nested lists, in which a tensor has one element."""
    if isinstance(item, torch.Tensor):
        return wrap(recorder().graph.without_gradient(read(item.reshape(()))))
    if not _holds_tensor(item):
        return torch.tensor(item)
    return torch.stack([_stacked(inner) for inner in item])


def _make(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    like = args[0] if func is _T.new_tensor else None
    data = args[-1] if args else kwargs.get("data")
    if not _holds_tensor(data):
        return func(*args, **kwargs)
    result = _stacked(data)
    return result.to(kwargs.get("dtype") or (result if like is None else like).dtype)


def _follow_requires_grad(tensor: torch.Tensor) -> None:
    """A parameter that `forward` freezes gets no gradient from the uses that follow."""
    r = recorder()
    if not isinstance(tensor, torch.nn.Parameter) or id(tensor) not in r.shadows:
        return
    x = shadow(tensor)
    x._detached, x._cached = not tensor.requires_grad, None
    weight = x._cell.value
    if r.training and tensor.requires_grad and weight.kind == "weight" and not weight.tracked:
        logger.warning(
            "%s unfreezes the parameter %s, but only those that require a gradient before forward "
            "begins are trained",
            user_line(),
            weight.name,
        )


class Functions(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if masked.is_among(args, kwargs):
            result = masked.apply(func, args, kwargs)
            if result is not NotImplemented:
                return result
            args, kwargs = masked.materialize((args, kwargs))
        if _is_ipu(kwargs.get("device")):
            kwargs["device"] = "cpu"
        if func is _T.__getitem__:
            part = subscripts.view_at(*args)
            return masked.select(*args) if part is None else part
        if func is _T.__setitem__ and (part := subscripts.view_at(*args[:2])) is not None:
            return func(part, ..., args[2])
        if func is _T.to:
            args = ["cpu" if _is_ipu(item) else item for item in args]
        elif func is _T.ipu:
            return args[0]
        elif func in _READS and not isinstance(args[0], Traced):
            if id(args[0]) in recorder().shadows:
                return getattr(shadow(args[0]), _READS[func])(*args[1:], **kwargs)
            with torch._C._DisableTorchDispatch():
                return func(*args, **kwargs)
        elif func in _MAKERS:
            return _make(func, args, kwargs)
        elif func in _AUTOGRAD:
            raise Uncapturable(f"{user_line()} calls {func.__name__} within forward")
        elif func is _T.requires_grad_ or func == _T.requires_grad.__set__:
            result = func(*args, **kwargs)
            _follow_requires_grad(args[0])
            return result
        elif getattr(func, "__self__", None) is _T.data:
            return shadow(args[0]).data if func.__name__ == "__get__" else set_data(*args)
        return func(*args, **kwargs)
