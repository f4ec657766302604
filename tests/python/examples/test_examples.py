"""The programs in examples/."""

import re
import runpy
import sys

import numpy as np
import onnx
import pytest

from samples import BUILD, ROOT, encoder, execute, reference_accuracy, sentences, weights_in


def last_accuracy(done):
    return re.findall(r"test accuracy:? ([0-9.]+%)", done.stdout)[-1]


def test_the_demo_and_the_c_program_learn_the_digits(tmp_path):
    demo = execute(sys.executable, ROOT / "examples/digits.py", tmp_path)
    test = np.load(tmp_path / "test.npz")
    accuracy = reference_accuracy(tmp_path / "trained.onnx", test)
    assert accuracy >= 0.97
    assert last_accuracy(demo) == f"{accuracy:.2%}"

    files = "digits.onnx", "train.npz", "test.npz", "from_c.onnx"
    program = execute(BUILD / "examples/train", *files, cwd=tmp_path)
    accuracy = reference_accuracy(tmp_path / "from_c.onnx", test)
    assert accuracy >= 0.95
    assert last_accuracy(program) == f"{accuracy:.2%}"
    assert len((ROOT / "examples/train.c").read_text().splitlines()) < 60


@pytest.mark.full
@pytest.mark.parametrize("seed", range(1, 9))
def test_the_demo_does_not_depend_on_its_seed(seed):
    demo = runpy.run_path(ROOT / "examples/digits.py")
    training, test = demo["split_digits"](seed)
    assert demo["train"](demo["build_model"](seed), training, seed).score(test).accuracy >= 0.97


def test_the_c_program_fine_tunes_an_encoder(tmp_path):
    onnx.save(encoder(), tmp_path / "encoder.onnx")
    test = sentences(200, seed=1)
    np.savez(tmp_path / "train.npz", **sentences(8000))
    np.savez(tmp_path / "test.npz", **test)
    words = "encoder.onnx", 4, "train.npz", "test.npz", "out.onnx"
    done = execute(BUILD / "examples/finetune", *words, cwd=tmp_path)
    accuracy = reference_accuracy(tmp_path / "out.onnx", test)
    assert accuracy > 0.8
    assert last_accuracy(done) == f"{accuracy:.2%}"
    before, after = weights_in(tmp_path / "encoder.onnx"), weights_in(tmp_path / "out.onnx")
    assert (before["table"] != after["table"]).all()
