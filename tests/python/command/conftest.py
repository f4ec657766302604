import numpy as np
import onnx
import pytest

from samples import blobs, mlp


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Each test works in a folder with model.onnx, train.npz and test.npz."""
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "model.onnx")
    np.savez("train.npz", **blobs(100))
    np.savez("test.npz", **blobs(50, seed=1))
