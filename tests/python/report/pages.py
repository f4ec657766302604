"""Models with telling names, and reading the pages that are written of them."""

import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np

import abele

# Names that are markup, in HTML, in a script, in JSON or in a format.
ODD_NAMES = [
    "<script>document.title='ran'</script>",
    '"><img src=x onerror="document.title=\'ran\'">',
    "</td></table><!-- &amp; ]]>",
    'back\\slash "quoted" %s%n ${x}',
    "größe/层/🙂",
    "x" * 300,
]


def chain(names, width=8, dropout=False):
    """For each name, a product of that name and then `name/act`."""
    model, x, random = abele.Model(opset=17), "x", np.random.default_rng(0)
    model.add_input("x", np.float32, ["N", width])
    for i, name in enumerate(names):
        weight = random.normal(0, width**-0.5, (width, width)).astype(np.float32)
        model.add_weight(f"w{i}", weight)
        model.add_node("MatMul", [x, f"w{i}"], [f"{name}:sum"], name=name)
        model.add_node("Tanh", [f"{name}:sum"], [x := f"{name}:out"], name=f"{name}/act")
        if dropout:
            model.add_constant(f"rate{i}", np.float32(0.25))
            model.add_node("Dropout", [x, f"rate{i}"], [x := f"{name}:kept"])
    model.add_output(x)
    return model


def batch(size=16, width=8):
    random = np.random.default_rng(1)
    return random.normal(size=(size, width)).astype(np.float32), random.integers(0, width, size)


class Page(HTMLParser):
    """`tables` has, by id, rows that map a heading to a cell's number, or else to its name."""

    def __init__(self, path):
        super().__init__()
        self.tables, self.text, self._open = {}, "", None
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes, self._open = dict(attributes), tag
        if tag == "table":
            self._rows, self._headings = self.tables.setdefault(attributes["id"], []), []
        elif tag == "tr" and self._headings:
            self._rows.append({})
        elif tag == "td":
            key = attributes.get("data-key")
            self._cell = self._headings[len(self._rows[-1])]
            self._rows[-1][self._cell] = key and float(key)
        elif tag == "bdi" and self.text.endswith("of "):
            self._open = None

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        self.text += "" if self._open in ("style", "script") else data
        if self._open == "th":
            self._headings.append(data)
        elif self._open == "bdi":
            self._rows[-1][self._cell] = data

    def column(self, table, heading):
        return [row[heading] for row in self.tables[table]]


def events(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))["traceEvents"]
