"""A disk that fills up, for which a limit on the size of files stands in."""

import json
import os
from pathlib import Path

import pytest

from samples import COMMAND, NO_COVERAGE, execute, weights_in

TRAIN = "train model.onnx --data train.npz --loss cross-entropy"


def limited(blocks, line, status=0):
    """A block has 512 bytes."""
    script = f'ulimit -f {blocks}; exec "$0" {line}'
    return execute("sh", "-c", script, COMMAND, status=status, env=os.environ | NO_COVERAGE)


def files():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("line", "path"),
    [
        (f"{TRAIN} --output", "old.onnx"),
        (f"{TRAIN} --output", "model.onnx"),
        (f"{TRAIN} --output", "old.safetensors"),
        (f"{TRAIN} --output new.onnx --checkpoint", "old.ckpt"),
        ("run model.onnx --data train.npz --output", "old.npz"),
    ],
)
def test_a_save_that_fails_is_an_error_and_changes_no_file(line, path):
    if not Path(path).exists():
        Path(path).write_text("precious")
    before = files()
    done = limited(0, f"{line} {path}", status=1)
    assert done.stderr.count("\n") == 1 and f"'{path}': File too large" in done.stderr
    assert "saved" not in done.stdout
    assert files() == before


@pytest.mark.parametrize("record", ["--log record", "--report record", "> record"])
def test_a_record_that_does_not_fit_loses_no_training(record):
    done = limited(2, f"{TRAIN} --epochs 20 --output new.onnx {record}")
    assert weights_in("new.onnx").keys() == weights_in("model.onnx").keys()
    if record.startswith("--"):
        assert done.stderr.startswith("abele: warning: ") and "File too large" in done.stderr
    if record.startswith("--log"):
        lines = [json.loads(line) for line in Path("record").read_text().splitlines()]
        assert lines[-1]["event"] == "epoch"
