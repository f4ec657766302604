"""What the tests of checkpoints, precision and the cache share."""

import numpy as np

import abele
from samples import loaded, make_model, port, random_weights


def noisy_net(activation="Relu", hidden=8):
    """It has dropout, batch norm statistics, and a weight that is stored transposed."""
    norm = {name: np.ones(hidden, np.float32) for name in ("gain", "variance")}
    return make_model(
        [
            ("Gemm", ["x", "w1", "b1"], "sum", {"transB": 1}),
            ("BatchNormalization", ["sum", "gain", "shift", "mean", "variance"], "normal"),
            (activation, ["normal"], "hidden"),
            ("Dropout", ["hidden", "ratio", "training"], "kept"),
            ("Gemm", ["kept", "w2", "b2"], "out"),
        ],
        [port("x", ["N", 4])],
        [port("out", ["N", 3])],
        {
            **random_weights(
                w1=(hidden, 4), b1=hidden, shift=hidden, mean=hidden, w2=(hidden, 3), b2=3
            ),
            **norm,
            "ratio": np.array(0.25, np.float32),
            "training": np.array(True),
        },
    )


def classifier(model=None, loss="cross-entropy", **options):
    return abele.Session(loaded(model or noisy_net()), loss, **options)


def state_of(session):
    """The bytes of all that outlasts an update."""
    names = [name for name in session.state_names if not name.startswith("Accum___")]
    return {name: session.read(name).tobytes() for name in names}
