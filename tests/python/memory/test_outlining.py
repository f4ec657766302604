"""Repeated runs of kernels are compiled once, and nothing else changes."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import abele
from samples import make_model, port
from towers import batch, tower, trained


@pytest.mark.parametrize("dropout", [False, True])
def test_layers_are_compiled_once(tmp_path, dropout):
    path, data = tower(tmp_path, 24, 16, dropout), batch(8, 16)
    plain, expected = trained(path, data, disabled_passes="outline")
    session, found = trained(path, data)
    assert found == expected
    before, after = plain.compile(*data), session.compile(*data)
    assert before.shared_kernel_count == 0
    assert after.shared_kernel_count > 0.6 * after.kernel_count
    assert after.program_bytes < 0.7 * before.program_bytes
    assert after[:6] == before[:6]


def test_a_lower_threshold_shares_more(tmp_path):
    model, data = abele.load(tower(tmp_path, 6, 16)), batch(8, 16)
    counts = [
        abele.Session(model, "mse", outline_threshold=threshold).compile(*data).shared_kernel_count
        for threshold in (math.inf, 8, -math.inf)
    ]
    assert 0 == counts[0] < counts[1] < counts[2]
    with pytest.raises(abele.InvalidError, match="outline_threshold is NaN"):
        abele.Session(model, outline_threshold=math.nan)


STEPS = {
    "tanh": lambda x, _: ("Tanh", [x]),
    "square": lambda x, _: ("Mul", [x, x]),
    "times": lambda x, old: ("Mul", [x, old]),
    "minus": lambda x, old: ("Sub", [x, old]),
    "from": lambda x, old: ("Sub", [old, x]),
    "half": lambda x, _: ("Mul", [x, "half"]),
    "third": lambda x, _: ("Mul", [x, "third"]),
    "softmax": lambda x, _: ("Softmax", [x]),
    "turn": lambda x, _: ("Transpose", [x]),
    "v": lambda x, _: ("MatMul", [x, "v"]),
    "w": lambda x, _: ("MatMul", [x, "w"]),
    "gram": lambda x, old: ("MatMul", [x, old]),
}


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    steps=st.lists(
        st.tuples(st.sampled_from(list(STEPS)), st.integers(1, 4)), min_size=4, max_size=14
    ),
    threshold=st.sampled_from([1, 1, 2, 5]),
    disabled=st.sampled_from(["", "", "fuse", "epilogue", "reuse"]),
    size=st.sampled_from([(4, 1), (4, 1), (96, 2)]),
)
def test_kernels_that_are_nearly_alike(tmp_path_factory, steps, threshold, disabled, size):
    """All tensors have one shape, so kernels differ only in order, constants and aliasing."""
    width, threads = size
    random = np.random.default_rng(0)
    stored = {name: random.normal(0, 1 / width, (width, width)).astype(np.float32) for name in "vw"}
    stored |= {"half": np.array(0.5, np.float32), "third": np.array(1 / 3, np.float32)}
    nodes, names = [("MatMul", ["x", "w"], "y")], ["x"] * 3 + ["y"]
    for i, (step, back) in enumerate(steps * 3):
        nodes.append((*STEPS[step](names[-1], names[-back]), f"y{i}"))
        nodes.append(("Sin" if i % 3 == 0 else "Identity", [f"y{i}"], f"z{i}"))
        names.append(f"z{i}")
    path = tmp_path_factory.mktemp("chain") / "chain.onnx"
    shape = [width, width]
    path.write_bytes(
        make_model(nodes, [port("x", shape)], [port(names[-1], shape)], stored).SerializeToString()
    )
    data = tuple(array / width for array in batch(width, width))
    options = {"disabled_passes": disabled, "threads": threads}
    _, expected = trained(path, data, 2, outline_threshold=math.inf, **options)
    assert trained(path, data, 2, outline_threshold=threshold, **options)[1] == expected
