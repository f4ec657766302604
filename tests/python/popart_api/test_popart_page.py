"""docs/popart.md is current, and what it shows works."""

import importlib
import re

import numpy as np
import pytest

import option_page


def test_the_list_of_options_is_current():
    assert option_page.PAGE.read_text() == option_page.page(), f"run {option_page.__file__}"


def test_the_example_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search("```python\n(.*?)```", option_page.PAGE.read_text(), re.DOTALL)[1], names)
    assert names["anchors"][names["loss"]] < np.log(3) / 2
    assert (tmp_path / "trained.onnx").exists()


@pytest.mark.parametrize("name", ["popxl", "popxl.ops", "popart._internal.ir"])
def test_what_is_out_of_scope_says_so(name):
    with pytest.raises(ImportError, match="out of scope"):
        importlib.import_module(name)
