"""Running the Python examples."""

import io
import re
import runpy
import sys
from unittest import mock

from samples import ROOT

EXAMPLES = ROOT / "examples"


def run_example(name, *words):
    """What it prints. It runs in this process, which has imported its libraries already."""
    argv, path = [name, *map(str, words)], [str(EXAMPLES), *sys.path]
    printed = io.StringIO()
    with mock.patch.multiple(sys, argv=argv, path=path, stdout=printed):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return printed.getvalue()


def accuracy_in(printed):
    return float(re.findall(r"test accuracy:? ([0-9.]+)%", printed)[-1]) / 100
