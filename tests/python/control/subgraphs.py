"""Models with subgraphs, written in ONNX's text form."""

import numpy as np
import onnx

import abele
from oracles import assert_close, run_onnxruntime


def parse(text, opset=21, **stored):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.preview.training": 1]>'
    proto = onnx.parser.parse_model(header + text)
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in stored.items()
    )
    return proto


def session_of(proto, **options):
    return abele.Session(abele.load(proto.SerializeToString()), **{"threads": 1} | options)


def assert_like_onnxruntime(session, proto, feeds, tolerance=1e-5):
    wanted = run_onnxruntime(proto, feeds)
    for (name, got), want in zip(session.run(feeds).items(), wanted, strict=True):
        assert isinstance(got, list) == isinstance(want, list), name
        pairs = zip(got, want, strict=True) if isinstance(want, list) else [(got, want)]
        for a, b in pairs:
            assert a.dtype == b.dtype, name
            assert_close(a, b, tolerance, name)


def assert_gradients_are_slopes(session, feeds, names):
    """Compares with central differences of a weighted sum of the outputs, which are float64."""
    rng = np.random.default_rng(0)
    outputs = session.run(feeds)
    upstream = {
        name: rng.standard_normal(y.shape)
        for name, y in outputs.items()
        if isinstance(y, np.ndarray) and y.dtype == np.float64
    }
    gradients = session.gradients(feeds, names, upstream)

    def loss_at(name, value):
        if name not in feeds:
            session.write(name, value)
        results = session.run(feeds | {name: value} if name in feeds else feeds)
        return sum((results[key] * weight).sum() for key, weight in upstream.items())

    for name in names:
        x = feeds[name] if name in feeds else session.read(name)
        step = 1e-6 * rng.standard_normal(x.shape)
        slope = (loss_at(name, x + step) - loss_at(name, x - step)) / 2
        loss_at(name, x)
        assert slope != 0, name
        np.testing.assert_allclose((gradients[name] * step).sum(), slope, rtol=1e-5, err_msg=name)


def primitives(session):
    """The primitives of the last program's main region."""
    lines = [line for line in session.program_text().splitlines() if line[0] not in " }"]
    return [line.split("(")[0].split("= ")[-1] for line in lines]
