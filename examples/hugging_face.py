"""Fine-tune a model of the transformers library, as it is, through poptorch.

pip install torch transformers; apt install fortunes
python hugging_face.py
"""

from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import poptorch
import sayings


def main() -> None:
    args = sayings.parse_arguments(
        "Fine-tune a Hugging Face model.", "sentence-transformers/all-MiniLM-L6-v2", "classifier"
    )
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForSequenceClassification.from_pretrained(
        args.model, num_labels=len(sayings.CLASSES)
    )

    def batches(samples: Any) -> DataLoader[Any]:
        return DataLoader(samples, batch_size=16, shuffle=True, collate_fn=encode)

    def encode(samples: sayings.Samples) -> dict[str, torch.Tensor]:
        texts, labels = zip(*samples, strict=True)
        size = {"padding": "max_length", "truncation": True, "max_length": sayings.TOKENS}
        return {**tokenizer(texts, return_tensors="pt", **size), "labels": torch.tensor(labels)}

    train, test = map(batches, sayings.split(args.texts, args.count))
    options = poptorch.Options().allowRecompilation()  # for the last batch, which is smaller
    optimizer = poptorch.optim.AdamW(model.parameters(), lr=args.lr)
    trainer = poptorch.trainingModel(model.train(), options, optimizer)
    for epoch in range(1, args.epochs + 1):
        # Given labels, the model computes its own loss. A call is forward, backward and update.
        losses = [float(trainer(**batch).loss) for batch in train]
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.4f}")

    model.save_pretrained(args.output)  # the module has the trained weights
    tokenizer.save_pretrained(args.output)
    runner = poptorch.inferenceModel(model.eval(), options)
    right = torch.cat([runner(**batch).logits.argmax(1) == batch["labels"] for batch in test])
    print(f"wrote {args.output}; test accuracy {right.float().mean():.2%}")


if __name__ == "__main__":
    main()
