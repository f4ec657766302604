"""docs/popart.md is current, and its example works."""

import re

import numpy as np

import option_page


def test_the_list_of_options_is_current():
    assert option_page.PAGE.read_text() == option_page.page(), f"run {option_page.__file__}"


def test_the_example_trains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search("```python\n(.*?)```", option_page.PAGE.read_text(), re.DOTALL)[1], names)
    assert names["anchors"][names["loss"]] < np.log(3) / 2
    assert (tmp_path / "trained.onnx").exists()
