"""ONNX's operators and Abele's. As a script, this rewrites the tables of docs/operators.md."""

import functools
import re
from collections import defaultdict
from pathlib import Path

import onnx

import abele

NEWEST_OPSET = onnx.defs.onnx_opset_version()
OLDEST_OPSET = 6
MANUAL = Path(__file__).parents[3] / "docs/operators.md"
TABLES = re.compile(r"(<!-- generated -->\n).*?(<!-- end -->)", re.DOTALL)


@functools.cache
def definitions():
    schemas = onnx.defs.get_all_schemas_with_history()
    return [(s.name, s.since_version) for s in schemas if not s.domain]


def versions(op, first=11, last=NEWEST_OPSET):
    """The opsets in a range at which an operator has a definition that differs from the last."""
    return sorted({max(v, first) for name, v in definitions() if name == op and v <= last})


def tables():
    """For each domain, the built-in operators by the file that lowers them."""
    domains = defaultdict(lambda: defaultdict(list))
    for row in sorted(abele.operators(), key=lambda row: row.name):
        domain, _, name = row.name.rpartition(".")
        since = f" ({row.first_opset})" if row.first_opset > OLDEST_OPSET and not domain else ""
        if row.family != "custom":
            domains[domain][row.family].append(f"`{name}`{since}")
    lines = []
    for domain, families in sorted(domains.items()):
        lines += [f"### `{domain}`" if domain else "### The default domain", ""]
        lines += ["| Family | Operators |", "|---|---|"]
        lines += [f"| {family} | {' '.join(names)} |" for family, names in sorted(families.items())]
        lines += [""]
    return "\n".join(["", *lines, ""])


def current_manual():
    page, count = TABLES.subn(lambda found: found[1] + tables() + found[2], MANUAL.read_text())
    assert count == 1
    return page


if __name__ == "__main__":
    MANUAL.write_text(current_manual())
