"""The kernels' profile."""

import numpy as np
import pytest

import abele
from abele import _core


def product():
    model = abele.Model(opset=17)
    model.add_input("x", np.float32, [5, 7])
    model.add_weight("w", np.ones((7, 3), np.float32))
    model.add_node("MatMul", ["x", "w"], ["y"], name="layer")
    model.add_output("y")
    return abele.Session(model)


def test_a_kernel_has_its_name_work_and_bytes():
    session = product()
    _core.session_set_profiling(session._handle, True)
    np.testing.assert_array_equal(session.run(np.ones((5, 7)))["y"], np.full((5, 3), 7))
    [(work, origin, _, _, flops, moved, _)] = _core.session_profile(session._handle)
    assert (work, origin) == ("matmul [5, 7] [7, 3]", "layer")
    assert (flops, moved) == (2 * 5 * 7 * 3, 4 * (5 * 7 + 7 * 3 + 5 * 3))


def test_a_profile_needs_profiling_and_a_run():
    session = product()
    with pytest.raises(abele.InvalidError, match="profiling is off"):
        _core.session_profile(session._handle)
    _core.session_set_profiling(session._handle, True)
    with pytest.raises(abele.InvalidError, match="has run nothing"):
        _core.session_profile(session._handle)
