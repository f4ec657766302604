"""docs/architecture.md is true of the source."""

import re

import pytest

from samples import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
DRAWING = re.search(r"against it\.\n\n```text\n(.*?)```", PAGE, re.DOTALL)[1]
LINE_OF = {name: i for i, line in enumerate(DRAWING.splitlines()) for name in line.split()}
WITHIN_ONNX = re.findall(r"`(.+?)`", re.search(r"Within `onnx` .* in this order: (.*)", PAGE)[1])


def includes(folder):
    """Pairs of a file and a header of the project that it includes, wherever that is found."""
    for file in sorted((ROOT / folder).rglob("*.[ch]")):
        for name in re.findall(r'^\s*#\s*include ["<](.+\.h)[">]', file.read_text(), re.MULTILINE):
            for base in file.parent, ROOT / "include", ROOT / "src":
                if (base / name).is_file():
                    yield file, (base / name).resolve()
                    break


def drawn_folder(file):
    folders = map(str, file.relative_to(ROOT / "src").parents)
    return next((folder for folder in folders if folder in LINE_OF), None)


def test_includes_run_downwards():
    pairs = [pair for pair in includes("src") if not pair[1].is_relative_to(ROOT / "include")]
    assert len(pairs) > 500
    for file, header in pairs:
        own, other = drawn_folder(file), drawn_folder(header)
        assert own == other or LINE_OF[own] < LINE_OF[other], f"{file} includes {header}"


def test_includes_within_onnx_run_downwards():
    place = {ROOT / "src" / name: i for i, name in enumerate(WITHIN_ONNX)}
    pairs = list(includes("src/onnx"))
    assert {file.parent for file, _ in pairs} == set(place)
    for file, header in pairs:
        own, other = place[file.parent], place.get(header.parent, len(place))
        assert own <= other, f"{file} includes {header}"


@pytest.mark.parametrize("folder", ["include", "cli", "python/ext"])
def test_the_public_api_is_enough(folder):
    pairs = list(includes(folder))
    assert pairs
    for file, header in pairs:
        assert header.parent in (file.parent, ROOT / "include/abele"), f"{file} includes {header}"


def test_each_folder_is_drawn_and_described():
    folders = {path.name for path in (ROOT / "src").iterdir()}
    assert folders == {name.partition("/")[0] for name in LINE_OF}
    assert folders == set(re.findall(r"^\| `src/(\w+)/` \|", PAGE, re.MULTILINE))


def test_each_pass_is_described():
    table = PAGE.split("| Pass | What it does |")[1].split("\n\n")[0]
    known = re.findall(r'\{"([\w-]+)", AB_PASS_', (ROOT / "src/passes/passes.c").read_text())
    assert set(re.findall(r"^\| `(.+?)` \|", table, re.MULTILINE)) == set(known) - {"all"}
