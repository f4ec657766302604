"""Download an ONNX text encoder and fine-tune it into a classifier, without PyTorch.

pip install huggingface_hub tokenizers; apt install fortunes
python finetune.py
"""

from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import abele
import sayings


def fetch(model: str, file: str) -> str:
    return str(Path(model, file)) if Path(model).is_dir() else hf_hub_download(model, file)


def encode(tokenizer: Tokenizer, samples: sayings.Samples) -> dict[str, NDArray[Any]]:
    """The encoder's inputs by name, and the labels. A model takes the ones that it has."""
    encoded = tokenizer.encode_batch([text for text, _ in samples])
    return {
        "input_ids": np.array([text.ids for text in encoded]),
        "attention_mask": np.array([text.attention_mask for text in encoded]),
        "token_type_ids": np.array([text.type_ids for text in encoded]),
        "y": np.array([label for _, label in samples]),
    }


def main() -> None:
    args = sayings.parse_arguments(
        "Fine-tune an ONNX text encoder.", "Xenova/all-MiniLM-L6-v2", "classifier.onnx"
    )
    tokenizer = Tokenizer.from_file(fetch(args.model, "tokenizer.json"))
    tokenizer.enable_truncation(sayings.TOKENS)
    tokenizer.enable_padding(length=sayings.TOKENS)
    train, test = (encode(tokenizer, part) for part in sayings.split(args.texts, args.count))

    model = abele.load(fetch(args.model, "onnx/model.onnx"))
    model.add_head(classes=len(sayings.CLASSES))  # on the mean of the tokens that are not padding
    session = abele.Session(model, "cross-entropy", abele.AdamW(lr=args.lr))
    history = session.fit(
        train, validation=test, epochs=args.epochs, batch_size=16, schedule="linear", warmup=0.1
    )
    session.save(args.output)
    assert history[-1].validation is not None
    print(f"wrote {args.output}; test accuracy {history[-1].validation.accuracy:.2%}")


if __name__ == "__main__":
    main()
