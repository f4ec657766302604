"""The texts that finetune.py and hugging_face.py learn to sort: four of Debian's fortunes files."""

import argparse
import random
from pathlib import Path

Samples = list[tuple[str, int]]
CLASSES = "computers", "definitions", "politics", "songs-poems"
TOKENS = 32  # texts are cut to so many


def parse_arguments(description: str, model: str, output: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--model", default=model, help="a name on Hugging Face, or a folder")
    add("--texts", type=Path, default="/usr/share/games/fortunes", help="a file for each class")
    add("--count", type=int, default=500, help="the most texts of each class")
    add("--epochs", type=int, default=3, help="passes over the texts")
    add("--lr", type=float, default=2e-4, help="the highest learning rate")
    add("--output", type=Path, default=output, help="where the classifier goes")
    args = parser.parse_args()
    for name in CLASSES:
        if not (args.texts / name).is_file():
            parser.error(f"there is no {args.texts / name}: install fortunes, or give --texts")
    return args


def split(folder: Path, count: int) -> tuple[Samples, Samples]:
    """Pairs of a text and its class: three quarters to train on, and a quarter held out."""
    samples: Samples = []
    for label, name in enumerate(CLASSES):
        texts = [text for text in (folder / name).read_text().split("\n%\n") if text.strip()]
        samples += [
            (text, label) for text in random.Random(0).sample(texts, min(count, len(texts)))
        ]
    return [sample for i, sample in enumerate(samples) if i % 4], samples[::4]
