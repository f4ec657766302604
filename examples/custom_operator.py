"""Give Abele an operator that ONNX lacks, check its gradient, and train through it.

    python custom_operator.py

The operator is the snake activation, x + sin(a x)^2 / a, which suits periodic data.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import abele

Array = NDArray[Any]


def snake(x: Array, frequency: float) -> Any:
    """The kernel. The node's attributes arrive as keywords."""
    return x + np.sin(frequency * x) ** 2 / frequency


def snake_gradient(
    inputs: list[Array], outputs: list[Array], upstream: list[Array], frequency: float
) -> Any:
    return upstream[0] * (1 + np.sin(2 * frequency * inputs[0]))


def build_model() -> abele.Model:
    random = np.random.default_rng(0)
    model = abele.Model()
    model.add_input("x", np.float32, ["batch", 1])
    for name, shape, scale in ("w1", (1, 32), 1.0), ("b1", (32,), 1.0), ("w2", (32, 1), 0.1):
        model.add_weight(name, random.normal(0, scale, shape).astype(np.float32))
    model.add_node("Gemm", ["x", "w1", "b1"], "sums")
    model.add_node("Snake", "sums", "hidden", domain="org.example", frequency=2.0)
    model.add_node("MatMul", ["hidden", "w2"], "guess")
    model.add_output("guess")
    return model


def main() -> None:
    # Without a shape rule, the output has the type and shape of the first input.
    abele.register_operator("Snake", domain="org.example", kernel=snake, gradient=snake_gradient)
    model = build_model()
    if not (report := abele.check(model)):
        raise SystemExit(report.message)
    print("the gradient agrees with finite differences")

    x = np.linspace(-3, 3, 512, dtype=np.float32)[:, None]
    y = np.sin(3 * x)
    session = abele.Session(model, "mse", abele.Adam(lr=0.01))
    before = session.score(x, y).loss
    session.fit(x, y, epochs=30, progress=False)
    print(f"squared error on sin(3x): {before:.4f} before, {session.score(x, y).loss:.4f} after")


if __name__ == "__main__":
    main()
