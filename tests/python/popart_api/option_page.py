"""Writes the list of options in docs/popart.md from the package's table. Run it to do so."""

import enum
import pathlib

from popart._option_table import TABLE, Nested

PAGE = pathlib.Path(__file__).parents[3] / "docs" / "popart.md"
MARK = "<!-- The rest is written by tests/python/popart_api/option_page.py. -->"
HEADINGS = {
    "R": "Class R: results",
    "M": "Class M: memory and schedule",
    "H": "Class H: IPU hardware",
}


def default_text(value):
    if isinstance(value, Nested):
        return f"{value.settings}()"
    if isinstance(value, set) and value:
        return f"{{{', '.join(map(str, value))}}}"
    return str(value) if isinstance(value, enum.Enum) else repr(value)


def table(options, with_class):
    """Neighbours that agree in all but their names share a row."""
    rows = []
    for option in options:
        cells = [option.kind] * with_class + [f"`{default_text(option.default)}`", option.effect]
        if rows and rows[-1][1:] == cells:
            rows[-1][0] += f", `{option.name}`"
        else:
            rows.append([f"`{option.name}`", *cells])
    header = ["Field", *["Class"] * with_class, "Default", "On the CPU"]
    return [f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]]


def page():
    lines = [PAGE.read_text().split(MARK)[0] + MARK]
    for kind, heading in HEADINGS.items():
        options = [option for option in TABLE["SessionOptions"] if option.kind == kind]
        lines += ["", f"### {heading}", "", *table(options, False)]
    for name, options in TABLE.items():
        if name != "SessionOptions":
            lines += ["", f"### `{name}`", "", *table(options, True)]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    PAGE.write_text(page())
