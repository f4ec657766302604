"""The fenced blocks of the README and docs/."""

import re
import textwrap
from typing import NamedTuple

from samples import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^(?: *<!-- ([^\n]*) -->\n)? *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Snippet(NamedTuple):
    line: int
    language: str
    note: str  # the comment on the line before it
    text: str

    @property
    def is_run(self):
        excused = self.note.startswith(("not run: ", "from "))
        return self.language in ("c", "python", "sh") and not excused


def snippets_of(page):
    text = page.read_text()
    return [
        Snippet(text.count("\n", 0, m.start(3)) + 1, m[2], m[1] or "", textwrap.dedent(m[3]))
        for m in FENCE.finditer(text)
    ]


def prose_of(page):
    return FENCE.sub("", page.read_text())
