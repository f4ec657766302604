"""The files and the variables that the manual's snippets take for granted."""

import shutil
from pathlib import Path

import numpy as np

import abele

COUNT = 256

# A C snippet is the body of a function. It may declare any of these names again.
C_PROGRAM = """
#include <abele/abele.h>
#include <stdio.h>
#include <stdlib.h>

enum { count = 3200 };
static float pixels[count * 64], out[10];
static int64_t labels[count];
static abele_tensor images = {"image", ABELE_FLOAT32, 4, {32, 1, 8, 8}, pixels};
static abele_tensor targets = {"y", ABELE_INT64, 1, {32}, labels};
static abele_model *model;
static abele_session *session;
static abele_data data, train, test;
static abele_options options = {.loss = ABELE_LOSS_CROSS_ENTROPY};
static abele_error err;

static void snippet(void) {
%s
}

int main(void) {
    options.optimizer = abele_optimizer_defaults(ABELE_ADAM);
    if (!(abele_model_load("model.onnx", &model, &err) ||
          abele_data_load("train.npz", &data, &err) || abele_data_load("train.npz", &train, &err) ||
          abele_data_load("test.npz", &test, &err) ||
          abele_session_create(model, &options, &session, &err)))
        snippet();
    return fputs(err.message, stderr) < 0 || err.message[0];
}
"""

# What a synopsis or a shortened command stands for. Flags in square brackets are left out.
PLACEHOLDERS = {
    r" \[([^][\n]|\[[^]]*\])*\]": "",
    r"\bMODEL\b": "model.onnx",
    r"\bLOSS\b": "cross-entropy",
    r" \.\.\.(?=\s)": " --data train.npz --loss cross-entropy --output trained.onnx",
}


def classifier():
    """8 by 8 images to 10 classes, through layer1 to layer4 and fc."""
    random = np.random.default_rng(0)
    model = abele.Model()
    model.add_input("image", np.float32, ["batch", 1, 8, 8])
    model.add_node("Flatten", "image", "features")
    last = "features"
    for name in "layer1", "layer2", "layer3", "layer4", "fc":
        width = 10 if name == "fc" else 64
        model.add_weight(f"{name}.weight", random.normal(0, 0.15, (width, 64)).astype(np.float32))
        model.add_weight(f"{name}.bias", np.zeros(width, np.float32))
        total = "logits" if name == "fc" else f"{name}.sum"
        model.add_node("Gemm", [last, f"{name}.weight", f"{name}.bias"], total, transB=1)
        if name != "fc":
            model.add_node("Tanh", total, last := name)
    model.add_output("logits")
    return model


def write_files(encoder, sentences):
    """Each data file suits both the classifier and the text encoder."""
    Path("encoder.onnx").write_bytes(encoder.SerializeToString())
    for name in "model", "digits", "resnet":
        classifier().save(f"{name}.onnx")
    for seed, name in enumerate(["train", "test", "in"]):
        data = sentences(COUNT, seed)
        image = np.random.default_rng(seed).normal(
            data["y"].reshape(-1, 1, 1, 1), 1, (COUNT, 1, 8, 8)
        )
        np.savez(name, image=image.astype(np.float32), **data)
    Path("weights").mkdir()
    shutil.copy(__file__, "givens.py")
    Path("train.py").write_text("import givens\ngivens.variables()['session'].fit('train.npz')\n")


def variables(page=""):
    train, test = dict(np.load("train.npz")), dict(np.load("test.npz"))
    model = abele.load("model.onnx")
    names = ["input_ids", "attention_mask"] if page == "python.md" else ["image"]
    return {
        "abele": abele,
        "np": np,
        "model": model,
        "session": abele.Session(model, "cross-entropy"),
        "images": train["image"],
        "labels": train["y"],
        "inputs": {name: train[name] for name in names},
        "test_images": test["image"],
        "test_labels": test["y"],
        "test_inputs": {name: test[name] for name in names},
    }
