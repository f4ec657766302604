"""PyTorch's own samples of its operators, as models that are compared with eager PyTorch.

A sample's differentiable tensors become parameters and the others inputs, so nothing folds away.
"""

import warnings
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as invocations
from torch.utils import _pytree as pytree

from agreement import assert_agrees
from captured import Function

FACTORISATIONS = """
    cholesky cholesky_inverse cholesky_solve geqrf lu lu_solve lu_unpack ormqr pca_lowrank pinverse
    qr svd svd_lowrank triangular_solve linalg.cholesky linalg.cholesky_ex linalg.eig linalg.eigh
    linalg.eigvals linalg.eigvalsh linalg.householder_product linalg.inv linalg.inv_ex
    linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve linalg.lstsq linalg.lu linalg.lu_factor
    linalg.lu_factor_ex linalg.lu_solve linalg.pinv linalg.polar
    linalg.qr linalg.solve linalg.solve_ex
    linalg.solve_triangular linalg.svd linalg.svdvals linalg.tensorinv linalg.tensorsolve
"""
COMPLEX = ["cdouble", "cfloat", "chalf", "complex", "polar", "view_as_complex"]
LEFT_OUT = ("fft.", "stft", "special.", "sparse.", "to_sparse", "jiterator")


def _is_counted(entry):
    return (
        torch.float32 in entry.supported_dtypes("cpu")
        and entry.name not in FACTORISATIONS.split() + COMPLEX
        and not entry.name.startswith(LEFT_OUT)
        and entry.variant_test_name != "triton_optimized"  # CUDA only
    )


ENTRIES = {entry.full_name: entry for entry in invocations.op_db if _is_counted(entry)}


_INTEGRAL = """
    bincount bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor
    gcd lcm nn.functional.one_hot tril_indices triu_indices unravel_index
"""
_SOLVERS = "linalg.cholesky linalg.inv linalg.solve linalg.solve_triangular"

# What works although it is not counted, and the element type to try it in.
OTHER_ENTRIES = {
    entry.full_name: (entry, dtype)
    for names, dtype in ((_INTEGRAL, torch.int64), (_SOLVERS, torch.float32))
    for entry in invocations.op_db
    if entry.full_name in names.split()
}


def samples_of(entry, dtype=torch.float32):
    torch.manual_seed(0)
    wanted = entry.supports_autograd and dtype.is_floating_point
    return list(entry.sample_inputs("cpu", dtype, requires_grad=wanted))


def _alone(x, with_storage):
    if not with_storage:
        return x.detach().clone(memory_format=torch.contiguous_format)
    return x.detach().as_strided([x.untyped_storage().nbytes() // x.element_size()], [1], 0).clone()


def _plainly(function, *args, **kwargs):
    return function(*args, **kwargs)


def model_of(entry, sample):
    """The model, and its inputs."""
    leaves, structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    places = [i for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)]
    places.sort(key=lambda i: not leaves[i].requires_grad)
    layouts = {i: (leaves[i].shape, leaves[i].stride(), leaves[i].storage_offset()) for i in places}
    strided = entry.name.startswith("as_strided")  # these see the memory around a tensor too

    def call(*tensors):
        given = list(leaves)
        for i, x in zip(places, tensors, strict=True):
            given[i] = x.as_strided(*layouts[i]) if strided else x
        args, kwargs = pytree.tree_unflatten(given, structure)
        with mock.patch.object(invocations, "wrapper_set_seed", _plainly):
            results = pytree.tree_leaves(entry.op(*args, **kwargs))
        results = [torch.as_tensor(y) for y in results if y is not None]
        return [torch.zeros_like(y) for y in results] if "empty" in entry.name else results

    own = [_alone(leaves[i], strided) for i in places]
    count = sum(leaves[i].requires_grad for i in places)
    return Function(call, *map(torch.nn.Parameter, own[:count])), own[count:]


def check(entry, sample):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, inputs = model_of(entry, sample)
        # PyTorch's own gradients of these fail its gradcheck.
        wrong = entry.full_name in ("as_strided.partial_views", "as_strided_scatter")
        assert_agrees(model, *inputs, by_differences=wrong)
