"""PyTorch's operator samples through poptorch: a seeded choice, or all in the full suite."""

import random

import pytest
import torch
from torch._decomp import decomposition_table

import poptorch
from op_samples import ENTRIES, OTHER_ENTRIES, check, samples_of
from oracles import FULL
from poptorch._aten import RULES

SINGULAR_VALUES = "it needs singular values or eigenvalues"

# At least one sample of each is refused, and none gives a wrong value.
REFUSED = {
    "hash_tensor": "it needs the bits of floats",
    "igamma": "the length of its series depends on the values",
    "igammac": "the length of its series depends on the values",
    "linalg.cond": SINGULAR_VALUES,
    "linalg.matrix_norm": SINGULAR_VALUES,
    "linalg.matrix_rank": SINGULAR_VALUES,
    "linalg.matrix_rank.hermitian": SINGULAR_VALUES,
    "linalg.norm": SINGULAR_VALUES,
    "linalg.norm.subgradients_at_zero": SINGULAR_VALUES,
    "norm.nuc": SINGULAR_VALUES,
}


def some(items, count, seed):
    items = list(items)
    return random.Random(seed).sample(items, min(count, len(items)))


def refuses(entry, sample):
    try:
        check(entry, sample)
    except poptorch.Error as error:
        if "operators that are not supported" not in str(error):
            raise
        return True
    return False


PASSING = [name for name in ENTRIES if name not in REFUSED]


@pytest.mark.parametrize("name", PASSING if FULL else some(PASSING, 200, 0))
def test_an_entry_agrees_with_eager(name):
    samples = samples_of(ENTRIES[name])
    assert samples
    for sample in samples if FULL else some(samples, 1, name):
        check(ENTRIES[name], sample)


@pytest.mark.parametrize("name", REFUSED)
def test_a_listed_entry_is_still_refused(name):
    samples = samples_of(ENTRIES[name])
    outcomes = (refuses(ENTRIES[name], sample) for sample in some(samples, len(samples), name))
    assert any(list(outcomes) if FULL else outcomes), "take it off the list"


def test_nine_entries_in_ten_pass():
    assert len(ENTRIES) > 500
    assert len(REFUSED) <= len(ENTRIES) / 10


@pytest.mark.parametrize("name", OTHER_ENTRIES)
def test_an_entry_outside_the_count_agrees_too(name):
    entry, dtype = OTHER_ENTRIES[name]
    for sample in some(samples_of(entry, dtype), 40 if FULL else 2, name):
        check(entry, sample)


TYPED = """
    abs add addmm amax argmax cat clamp cummax cumprod cumsum div.floor_rounding div.trunc_rounding
    eq floor_divide fmod gather index_add index_put lerp log_softmax lt masked_fill matmul maximum
    mean median min.reduction_with_dim mul neg nn.functional.conv2d nn.functional.gelu
    nn.functional.layer_norm nn.functional.relu pow prod remainder scatter_add scatter_reduce.amax
    searchsorted sigmoid sign sort sqrt sub sum tril true_divide unique var where
"""
TYPES = [torch.bool, torch.int32, torch.int64, torch.float16, torch.float64]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_other_element_types(dtype):
    names = [name for name in TYPED.split() if dtype in ENTRIES[name].supported_dtypes("cpu")]
    for name in names if FULL else some(names, 12, str(dtype)):
        for sample in some(samples_of(ENTRIES[name], dtype), 4 if FULL else 1, name):
            check(ENTRIES[name], sample)


KINKED = """
    abs amax atan2 cdist clamp copysign cummax cumprod fmax index_reduce.amax
    linalg.vector_norm logaddexp max.reduction_no_dim max.reduction_with_dim maximum median
    nn.functional.adaptive_max_pool2d nn.functional.celu nn.functional.hardshrink
    nn.functional.hardtanh nn.functional.huber_loss nn.functional.leaky_relu
    nn.functional.max_pool2d nn.functional.prelu nn.functional.relu nn.functional.smooth_l1_loss
    nn.functional.softshrink prod scatter_reduce.amin scatter_reduce.prod sinc std
"""


@pytest.mark.parametrize("name", KINKED.split())
def test_ties_and_zeros_get_pytorchs_gradients(name):
    for sample in some(samples_of(ENTRIES[name]), 6 if FULL else 2, name):
        for x in (sample.input, *sample.args):
            if isinstance(x, torch.Tensor) and x.is_floating_point():
                x.data = (x.data / 3).round().clamp(-2, 2)
        check(ENTRIES[name], sample)


def test_every_core_operator_has_a_rule_or_a_decomposition():
    lacking = set()
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, full = name.partition("::")
        stem, _, overload = full.partition(".")
        if namespace != "aten" or stem in RULES or full in RULES or f"{full}.default" in RULES:
            continue
        func = getattr(getattr(torch.ops.aten, stem), overload or "default")
        if torch.Tag.core in func.tags and not (
            func in decomposition_table or func._can_decompose()
        ):
            lacking.add(stem)
    assert lacking == {"_fft_c2r", "_fft_r2c"}  # there are no complex numbers
