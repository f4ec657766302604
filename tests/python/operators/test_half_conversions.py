"""The kernels' conversions to and from half precision, bit for bit against NumPy and ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import abele


def cast(x, to, step=1):
    """Every `step`-th element, as float32."""
    model = abele.Model(opset=17)
    model.add_input("x", x.dtype, list(x.shape))
    for name, value in ("start", 0), ("end", len(x)), ("step", step):
        model.add_constant(name, np.array([value]))
    model.add_node("Slice", ["x", "start", "end", "start", "step"], "some")
    model.add_node("Cast", ["some"], "y", to=to)
    model.add_output("y")
    return abele.Session(model).run(x)["y"].astype(np.float32)


def assert_same(ours, theirs):
    theirs = theirs.astype(np.float32)
    np.testing.assert_array_equal(ours, theirs)
    numbers = ~np.isnan(theirs)
    np.testing.assert_array_equal(np.signbit(ours[numbers]), np.signbit(theirs[numbers]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize(("dtype", "code"), [(np.float16, 10), (ml_dtypes.bfloat16, 16)])
def test_every_half_and_every_point_where_rounding_turns(dtype, code, step):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)[1:]
    assert_same(cast(halves, 1, step), halves[::step])
    bits = halves.astype(np.float32).view(np.uint32)
    middles = ((halves[1:].astype(np.float64) + halves[:-1].astype(np.float64)) / 2).astype("f")
    edges = np.array([65519.99, 65520, 1e30, 3.4e38, 2**-25, 1e-40], np.float32)
    bits = np.concatenate([bits, middles.view(np.uint32), edges.view(np.uint32)])
    x = np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)
    assert_same(cast(x, code, step), x[::step].astype(dtype))
