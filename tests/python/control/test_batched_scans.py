"""A scan of a model that was exported for one sample takes each trip for the whole batch."""

import numpy as np
import pytest

from oracles import assert_close, normal
from subgraphs import parse, session_of

LAYERS = """
g (double[1, 3] x) => (double y, double all, int64 count) {
    zero = Constant<value_int = 0>()
    count, y, all = Scan<num_scan_inputs = 1, body = b (int64 i, double h, double gain)
        => (int64 next, double new, double picked) {
        one = Constant<value_int = 1>()
        next = Add(i, one)
        picked = Gather(weights, i)
        product = MatMul(h, picked)
        new = Mul(product, gain)
    }>(zero, x, gains)
}
"""

# The samples reach one carried value only through another, and the scan runs backwards.
RELAY = """
g (double[1, 4, 3] x) => (double y, double all, double last) {
    y, last, all = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        body = b (double a, double b, double row) => (double c, double d, double sum) {
        c = Mul(a, b)
        d = Sin(row)
        sum = ReduceSum<keepdims = 0>(c)
    }>(start, start, x)
}
"""


@pytest.mark.parametrize(
    ("text", "shape"), [(LAYERS, (3,)), (RELAY, (4, 3))], ids=["layers", "relay"]
)
def test_a_batch_gives_what_each_sample_gives_alone(text, shape):
    stored = {"weights": normal(4, 3, 3, dtype=np.float64), "gains": normal(4, 3, dtype=np.float64)}
    stored["start"] = stored["gains"][:1]
    session, x = session_of(parse(text, **stored)), normal(5, *shape, dtype=np.float64)

    def results(x):
        return session.run([x]) | session.gradients([x], ["x"], {"y": session.run([x])["y"]})

    alone = [results(sample[None]) for sample in x]
    for name, got in results(x).items():
        want = np.stack([each[name] for each in alone])
        assert_close(got.reshape(want.shape), want, 1e-12, name)
    session.run([x])
    assert session.program_text().count("scan(") == 1
    assert "[5, 3, 3] = gather" not in session.program_text()
