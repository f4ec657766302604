"""One resident copy of a large model. The device has its own weights, so the host's lie in mapped
files without names. They stay ordinary tensors, whose pages come back when they are touched."""

import ctypes
import weakref
from collections.abc import Iterable

import torch

from abele import _core, _spill

# A smaller model is left where it is.
MIN_MODEL_BYTES = 16 << 20

# What holds each parked tensor's memory, by its address.
_parked: "weakref.WeakValueDictionary[int, memoryview]" = weakref.WeakValueDictionary()


def bytes_of(dense: torch.Tensor) -> "ctypes.Array[ctypes.c_char]":
    """Its memory, for use at once. Unlike NumPy's view, this leaves no mark on the storage."""
    return (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())


def _is_alone(tensor: torch.Tensor) -> bool:
    """Whether it fills memory that PyTorch allocated, and that nothing else can see. Sharing with
    NumPy, in either direction, makes a storage one that cannot be resized."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    storage = tensor.untyped_storage()
    return (
        tensor.is_cpu
        and tensor.nbytes == storage.nbytes()
        and tensor.storage_offset() == 0
        and not (tensor.is_neg() or tensor.is_conj() or tensor.is_inference())
        and storage.resizable()
        and not storage.is_shared()
        and torch._C._storage_Use_Count(storage._cdata) == 2  # the tensor, and `storage`
    )


def _move(tensor: torch.Tensor) -> bool:
    if not _is_alone(tensor) or tensor.nbytes < _spill.MIN_BYTES:
        return False
    copy = _core.spill(bytes_of(tensor))
    if copy is None:
        return False
    view = memoryview(copy)
    with torch.inference_mode(False):
        flat = torch.frombuffer(view, dtype=tensor.dtype)
        tensor.data = flat.as_strided(tensor.shape, tensor.stride())
    _parked[flat.data_ptr()] = view
    return True


def parked(tensor: torch.Tensor) -> torch.Tensor:
    """Moves a tensor's elements to a file, if they are worth it and it can be done unseen."""
    park([tensor])
    return tensor


def park(tensors: Iterable[torch.Tensor]) -> None:
    if sum(map(_move, tensors)):
        _core.trim_heap()


def park_again(tensor: torch.Tensor) -> None:
    """For a parked tensor that has been written or read."""
    view = _parked.get(tensor.data_ptr()) if tensor.layout == torch.strided else None
    if view is not None:
        _core.spill_again(view)
