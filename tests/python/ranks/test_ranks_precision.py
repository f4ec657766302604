"""16 bits and the executable cache, across ranks."""

import pytest

from onnx_models import gpt2, weights, write
from rank_kit import mpirun, train


@pytest.mark.full
def test_sharded_ranks_in_float16_share_a_cache(tmp_path):
    write(gpt2, tmp_path, 32)
    flags = ("--epochs", 5, "--lr", 0.01, "--precision", "float16", "--shard-optimizer")
    for name in ("first.onnx", "second.onnx"):
        done = mpirun(2, *train(name, *flags, "--cache", "cache"), cwd=tmp_path)
        assert ("loaded from the cache" in done.stdout) == (name == "second.onnx")
    assert (tmp_path / "first.onnx").read_bytes() == (tmp_path / "second.onnx").read_bytes()
    start, end = (weights(tmp_path / name)["embedding"] for name in ("model.onnx", "first.onnx"))
    assert abs(end - start).max() > 0.03
    assert (end == end.astype("float16")).all()
