"""Writes the list of options in docs/poptorch.md from the package's table. Run it to do so."""

import functools
import inspect
import pathlib

import poptorch
from poptorch._option_table import BACKEND_KEYS, SETTERS

PAGE = pathlib.Path(__file__).parents[3] / "docs" / "poptorch.md"
MARK = "<!-- The rest is written by tests/python/poptorch_api/poptorch_page.py. -->\n"


def call_of(path):
    setter = functools.reduce(getattr, path.split("."), poptorch.Options())
    return f"{path}({', '.join(inspect.signature(setter).parameters)})"


def current_page():
    options = {call_of(path): option for path, option in SETTERS.items()}
    options |= {f'_Popart.set("{key}", value)': option for key, option in BACKEND_KEYS.items()}
    rows = [f"| `{call}` | {o.kind} | {o.default} | {o.effect} |\n" for call, o in options.items()]
    head = "\n| Setter | Class | Default | Effect |\n|---|---|---|---|\n"
    return PAGE.read_text().partition(MARK)[0] + MARK + head + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(current_page())
