"""The Python examples, with small stand-ins for the models and data that they would fetch."""

import gzip
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tokenizers
import torch
import transformers

from example_kit import EXAMPLES, accuracy_in, run_example
from ranks.rank_kit import mpirun
from samples import blobs, encoder, mlp, reference_accuracy

CLASSES = "computers", "definitions", "politics", "songs-poems"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tokenizer():
    """It also writes texts, in which class k has the words 5k + 1 to 5k + 4."""
    random = np.random.default_rng(0)
    for k, name in enumerate(CLASSES):
        rows = 5 * k + random.integers(1, 5, (40, 6))
        Path(name).write_text("".join(" ".join(map(str, row)) + "\n%\n" for row in rows))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(20)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return words


def each_class_once():
    ids = 5 * np.arange(4)[:, None] + [1, 2, 3, 4, 1, 2]
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "y": np.arange(4)}


def test_finetune(tokenizer):
    Path("tiny/onnx").mkdir(parents=True)
    onnx.save(encoder(), "tiny/onnx/model.onnx")
    tokenizer.save("tiny/tokenizer.json")
    printed = run_example("finetune.py", "--model", "tiny", "--texts", ".", "--lr", 0.05)
    assert accuracy_in(printed) > 0.9
    assert reference_accuracy("classifier.onnx", each_class_once()) == 1


def test_hugging_face(tokenizer):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained("tiny")
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="0")
    wrapped.save_pretrained("tiny")
    flags = "--model", "tiny", "--texts", ".", "--lr", 0.01, "--epochs", 8
    assert accuracy_in(run_example("hugging_face.py", *flags)) > 0.9
    saved = transformers.AutoModelForSequenceClassification.from_pretrained("classifier")
    logits = saved(torch.from_numpy(each_class_once()["input_ids"])).logits
    assert logits.argmax(1).tolist() == [0, 1, 2, 3]


def test_spiking():
    for part, count in ("train", 512), ("t10k", 125):
        labels = np.arange(count) % 10
        images = 255 * (np.arange(784) % 10 == labels[:, None])
        for name, header, array in ("images-idx3", 16, images), ("labels-idx1", 8, labels):
            data = bytes(header) + array.astype(np.uint8).tobytes()
            Path(f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(data))
    assert accuracy_in(run_example("spiking.py", "--data", ".")) > 0.8


def test_popart_program():
    assert accuracy_in(run_example("popart_program.py")) > 0.95


def test_custom_operator():
    before, after = map(float, re.findall(r"\d+\.\d+", run_example("custom_operator.py")))
    assert after < 0.02 < 0.3 < before


def test_mpi_launch():
    onnx.save(mlp(), "model.onnx")
    np.savez("train.npz", **blobs(2000))
    np.savez("test.npz", **(test := blobs(200, seed=1)))
    files = "model.onnx", "train.npz", "test.npz", "out.onnx"
    printed = mpirun(2, sys.executable, EXAMPLES / "mpi_launch.py", *files).stdout
    assert printed.count("ranks: 2;") == 1
    assert accuracy_in(printed) == pytest.approx(reference_accuracy("out.onnx", test))
    assert accuracy_in(printed) > 0.95


@pytest.mark.parametrize(("name", "flag"), [("finetune.py", "--texts"), ("spiking.py", "--data")])
def test_missing_data_says_what_to_install(name, flag, capsys):
    with pytest.raises(SystemExit):
        run_example(name, flag, "nowhere")
    assert re.search(f"there is no nowhere.*: install .*{flag}", capsys.readouterr().err)


@pytest.mark.full
@pytest.mark.parametrize("name", ["finetune.py", "hugging_face.py"])
def test_with_the_real_model_and_texts(name):
    printed = run_example(name)
    print(printed)
    assert accuracy_in(printed) > 0.78  # the frozen encoder's best is 77.6%


def test_each_example_is_listed_and_run():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*examples.py"))
    for path in {*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*.c")} - {EXAMPLES / "sayings.py"}:
        assert f"({path.name})" in (EXAMPLES / "README.md").read_text()
        assert f'{path.name.removesuffix(".c")}"' in tests, path.name
