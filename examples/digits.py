"""Build a small CNN, train it on scikit-learn's digits and print its test accuracy.

    python digits.py [FOLDER]

FOLDER gets the untrained model, the data and the trained model, to try the command on.
"""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import abele

Data = dict[str, NDArray[Any]]
EPOCHS = 20
PEAK_RATE = 3e-3


def build_model(seed: int) -> abele.Model:
    """Two convolutions with batch norm, a pool, dropout and a linear layer."""
    random = np.random.default_rng(seed)
    model = abele.Model(opset=17)

    def weight(name: str, *shape: int) -> str:
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        model.add_weight(name, random.uniform(-bound, bound, shape).astype(np.float32))
        return name

    def convolve(name: str, source: str, inputs: int, outputs: int) -> None:
        kernel = weight(f"{name}.weight", outputs, inputs, 3, 3)
        model.add_node("Conv", [source, kernel], f"{name}.raw", pads=[1, 1, 1, 1])
        norm = {f"{name}.scale": 1, f"{name}.bias": 0, f"{name}.mean": 0, f"{name}.variance": 1}
        for tensor, value in norm.items():
            model.add_weight(tensor, np.full(outputs, value, np.float32))
        model.add_node("BatchNormalization", [f"{name}.raw", *norm], f"{name}.normal")
        model.add_node("Relu", f"{name}.normal", name)

    model.add_input("image", np.float32, ["batch", 1, 8, 8])
    convolve("conv1", "image", 1, 32)
    convolve("conv2", "conv1", 32, 64)
    model.add_node("MaxPool", "conv2", "pooled", kernel_shape=[2, 2], strides=[2, 2])
    model.add_node("Flatten", "pooled", "features")
    model.add_constant("rate", np.float32(0.3))
    model.add_node("Dropout", ["features", "rate"], "kept")
    model.add_weight("fc.bias", np.zeros(10, np.float32))
    model.add_node("Gemm", ["kept", weight("fc.weight", 10, 1024), "fc.bias"], "logits", transB=1)
    model.add_output("logits")
    return model


def split_digits(seed: int) -> tuple[Data, Data]:
    """Three quarters to train on, and a quarter held out."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    x, test_x, y, test_y = train_test_split(
        images, digits.target, test_size=0.25, stratify=digits.target, random_state=seed
    )
    return {"image": x, "y": y}, {"image": test_x, "y": test_y}


def train(model: abele.Model, data: Data, seed: int) -> abele.Session:
    session = abele.Session(model, "cross-entropy", abele.AdamW(lr=PEAK_RATE), seed=seed)
    session.fit(data, epochs=EPOCHS, schedule="linear")
    return session


def main() -> None:
    model = build_model(seed=0)
    training, test = split_digits(seed=0)
    session = train(model, training, seed=0)
    if len(sys.argv) > 1:
        folder = Path(sys.argv[1])
        folder.mkdir(parents=True, exist_ok=True)
        model.save(folder / "digits.onnx")
        session.save(folder / "trained.onnx")
        for name, data in ("train", training), ("test", test):
            np.savez(folder / name, image=data["image"], y=data["y"])
        print(f"wrote digits.onnx, train.npz, test.npz and trained.onnx to {folder}")
    print(f"test accuracy: {session.score(test).accuracy:.2%} on {len(test['y'])} held-out digits")


if __name__ == "__main__":
    main()
