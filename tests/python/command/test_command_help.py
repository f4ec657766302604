"""abele --help, and its agreement with the manual."""

import re
import shlex
import shutil

import numpy as np
import pytest

import abele
from samples import ROOT, blobs, command

NAMES = ["inspect", "run", "train", "eval", "bench", "profile", "check"]


def test_the_overview_and_the_version():
    assert command("--version").stdout == f"abele {abele.__version__}\n"
    assert re.findall(r"^  abele (\w+) MODEL", command("--help").stdout, re.MULTILINE) == NAMES
    assert command("help", "run").stdout == command("run", "-h").stdout != command("help").stdout


@pytest.mark.parametrize("name", NAMES)
def test_each_help_ends_in_an_example_that_works(name):
    text = command(name, "--help").stdout
    assert max(len(line) for line in text.splitlines()) <= 100
    words = shlex.split(text.split("\nExample:\n")[1].replace("\\\n", ""))
    assert words[:2] == ["abele", name]
    shutil.copy("model.onnx", "trained.onnx")
    np.savez("images.npz", **blobs(4))
    if name not in ("bench", "profile"):  # these run for a set time, so they get no model
        command(*words[1:])
    else:
        assert "absent" in command(name, "absent", *words[3:], status=1).stderr


@pytest.mark.parametrize("name", NAMES)
def test_the_manual_has_each_flag(name):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    flags = set(re.findall(r"^  (--[\w-]+)", command(name, "--help").stdout, re.MULTILINE))
    assert flags
    assert not flags - set(re.findall(r"--[\w-]+", manual))
