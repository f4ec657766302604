"""poptorch on real data: Debian's Fashion-MNIST and fortunes, and a downloaded encoder."""

import random
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
import transformers

import poptorch
from samples import execute

pytestmark = pytest.mark.full

SPIKING = Path(__file__).parents[3] / "examples/spiking.py"


def accuracy_of_script(*flags):
    printed = execute(sys.executable, SPIKING, *flags).stdout
    print(printed)
    return float(re.findall(r"test accuracy ([0-9.]+)%", printed)[0])


def test_the_spiking_network_ends_within_a_point_of_eager_pytorch():
    script = runpy.run_path(str(SPIKING))
    options = poptorch.Options().randomSeed(0)
    net = script["Network"]()
    optimizer = torch.optim.Adam(net.parameters(), lr=script["RATE"])
    data = script["fashion"]("train", torch.float32)
    for images, labels in poptorch.DataLoader(options, data, batch_size=128, shuffle=True):
        optimizer.zero_grad()
        net(images, labels)[1].backward()
        optimizer.step()
    images, labels = script["fashion"]("t10k", torch.float32).tensors
    with torch.no_grad():
        counts = torch.cat([net(part).sum(0) for part in images.split(500)])
    eager = 100 * (counts.argmax(1) == labels).float().mean().item()
    print(f"eager PyTorch: {eager:.2f}%")
    assert accuracy_of_script("--workers", 20) == pytest.approx(eager, abs=1)


def test_it_also_trains_with_a_custom_operator():
    assert accuracy_of_script("--custom-op", "--images", 12800) > 70


def test_minilm_fine_tunes_on_batches_that_are_padded_differently(tmp_path):
    name, samples = "sentence-transformers/all-MiniLM-L6-v2", []
    for label, category in enumerate(["computers", "definitions", "politics", "songs-poems"]):
        sayings = Path("/usr/share/games/fortunes", category).read_text().split("\n%\n")
        samples += [(text, label) for text in random.Random(0).sample(sayings[:-1], 300)]
    # The longest come first, so that the first batch has no padding.
    random.Random(0).shuffle(samples)
    test, train = samples[:240], samples[240:]
    train = sorted(train, key=lambda sample: -len(sample[0]))[:16] + train
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def encoded(part):
        texts, labels = zip(*part, strict=True)
        batch = tokenizer(texts, padding=True, truncation=True, max_length=32, return_tensors="pt")
        return {**batch, "labels": torch.tensor(labels)}

    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=4)
    options = poptorch.Options().randomSeed(0).allowRecompilation()
    optimizer = poptorch.optim.AdamW(model.parameters(), lr=1e-4)
    trainer = poptorch.trainingModel(model.train(), options, optimizer)
    batches = [encoded(train[first : first + 16]) for first in range(0, len(train), 16)]
    batches.append(encoded(sorted(train, key=lambda sample: len(sample[0]))[:16]))
    assert batches[0]["attention_mask"].all()
    assert not batches[1]["attention_mask"].all()
    assert batches[-1]["input_ids"].shape[1] < 32
    for batch in batches * 2:
        trainer(**batch)
    model.save_pretrained(tmp_path)

    saved = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    held_out = encoded(test)
    with torch.no_grad():
        accuracy = (saved(**held_out).logits.argmax(1) == held_out["labels"]).float().mean().item()
    print(f"held-out accuracy of the saved model: {accuracy:.2%}")
    assert accuracy > 0.7
