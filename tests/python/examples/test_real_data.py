"""Real models on real data: Debian's Fashion-MNIST and fortunes, and a downloaded encoder."""

import gzip
import random
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from samples import BUILD, command, execute, reference_output

pytestmark = pytest.mark.full


def check_accuracy(done, model, data):
    """The last accuracy that a program printed, which must be ONNX Runtime's on the saved file."""
    printed = float(re.findall(r"(?:validation|test) accuracy ([0-9.]+)%", done.stdout)[-1]) / 100
    right = 0
    for first in range(0, len(data["y"]), 500):
        batch = {name: array[first : first + 500] for name, array in data.items()}
        right += np.sum(reference_output(model, batch).argmax(1) == batch["y"])
    print(f"{done.stdout}ONNX Runtime: {right / len(data['y']):.2%}")
    assert abs(right - round(printed * len(data["y"]))) <= 1  # rounding may flip a near tie
    return printed


def fashion(part):
    def read(name, header):
        path = Path(f"/usr/share/datasets/fashion-mnist/{part}-{name}-ubyte.gz")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 1, 28, 28)
    return {"image": images / np.float32(255), "y": read("labels-idx1", 8)}


def test_a_cnn_from_pytorch_learns_fashion_mnist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    cnn = nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    ).eval()
    torch.onnx.export(
        cnn,
        (torch.zeros(2, 1, 28, 28),),
        "cnn.onnx",
        input_names=["image"],
        dynamic_shapes=[{0: torch.export.Dim("batch")}],
    )
    test = fashion("t10k")
    np.savez("train.npz", **fashion("train"))
    np.savez("test.npz", **test)
    line = "train cnn.onnx --data train.npz --validate test.npz --loss cross-entropy --epochs 5"
    done = command(*line.split(), "--batch-size", 64, "--output", "out.onnx")
    assert check_accuracy(done, "out.onnx", test) >= 0.9


def download(name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", name)


@pytest.fixture(scope="module")
def minilm():
    return download("onnx/model.onnx")


@pytest.fixture(scope="module")
def fortunes(tmp_path_factory):
    """A folder with train.npz and test.npz: 500 sayings a category, a quarter of them held out."""
    from tokenizers import Tokenizer

    texts, labels = [], []
    for label, category in enumerate(["computers", "definitions", "politics", "songs-poems"]):
        sayings = Path("/usr/share/games/fortunes", category).read_text().split("\n%\n")
        texts += random.Random(0).sample([saying for saying in sayings if saying.strip()], 500)
        labels += [label] * 500
    tokenizer = Tokenizer.from_file(download("tokenizer.json"))
    tokenizer.enable_truncation(32)
    tokenizer.enable_padding(length=32)
    encoded = tokenizer.encode_batch(texts)
    data = {
        "input_ids": np.array([text.ids for text in encoded]),
        "attention_mask": np.array([text.attention_mask for text in encoded]),
        "token_type_ids": np.array([text.type_ids for text in encoded]),
        "y": np.array(labels),
    }
    folder = tmp_path_factory.mktemp("fortunes")
    held_out = np.arange(len(texts)) % 4 == 0
    for name, rows in ("train", ~held_out), ("test", held_out):
        np.savez(folder / name, **{key: array[rows] for key, array in data.items()})
    return folder


@pytest.fixture(scope="module")
def frozen_accuracy(minilm, fortunes):
    """The best linear head on the frozen encoder, with its penalty tuned on the held-out text."""

    def features(data):
        mask = data["attention_mask"][..., None]
        return (reference_output(minilm, data) * mask).sum(1) / mask.sum(1), data["y"]

    train, test = (features(np.load(fortunes / name)) for name in ("train.npz", "test.npz"))
    heads = (LogisticRegression(C=c, max_iter=1000).fit(*train) for c in (0.01, 0.1, 1, 10))
    accuracy = max(head.score(*test) for head in heads)
    print(f"frozen encoder: {accuracy:.2%}")
    return accuracy


def test_minilm_gives_onnx_runtimes_outputs(minilm, fortunes):
    test, output = fortunes / "test.npz", fortunes / "states.npz"
    command("run", minilm, "--data", test, "--batch-size", 64, "--output", output)
    expected = reference_output(minilm, np.load(test))
    np.testing.assert_allclose(np.load(output)["last_hidden_state"], expected, atol=1e-4)


def test_the_command_fine_tunes_minilm_past_the_frozen_encoder(minilm, fortunes, frozen_accuracy):
    train, test, output = (fortunes / name for name in ("train.npz", "test.npz", "out.onnx"))
    flags = "--loss cross-entropy --head 4 --optimizer adamw --lr 1e-4 --epochs 3 --batch-size 16"
    files = "--data", train, "--validate", test, "--output", output
    done = command("train", minilm, *files, *flags.split())
    assert check_accuracy(done, output, np.load(test)) > frozen_accuracy


def test_a_c_program_fine_tunes_minilm_past_the_frozen_encoder(minilm, fortunes, frozen_accuracy):
    words = minilm, 4, "train.npz", "test.npz", "from_c.onnx"
    done = execute(BUILD / "examples/finetune", *words, cwd=fortunes)
    test = np.load(fortunes / "test.npz")
    assert check_accuracy(done, fortunes / "from_c.onnx", test) > frozen_accuracy
