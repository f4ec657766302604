"""The manual's snippets and links work. docs/testing.md says how to write a snippet."""

import os
import re
import sys
from pathlib import Path

import pytest

import givens
from ranks.rank_kit import environment, mpirun, tool
from samples import BUILD, ROOT, encoder, execute, sentences
from snippets import PAGES, prose_of, snippets_of

RUNS = sorted({(page, s.language) for page in PAGES for s in snippets_of(page) if s.is_run})
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_python(page, snippets):
    scope = {"__name__": "snippet", **givens.variables(page.name)}
    for snippet in snippets:
        if ranks := re.fullmatch(r"on (\d+) ranks", snippet.note):
            start = "import givens\nglobals().update(givens.variables())\n"
            mpirun(ranks[1], sys.executable, "-c", start + snippet.text)
        else:
            exec(compile("\n" * (snippet.line - 1) + snippet.text, page, "exec"), scope)


def run_shell(page, snippets):
    path = os.pathsep.join([str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]])
    for snippet in snippets:
        text = snippet.text
        if re.search(r"\b(mpirun|poprun)\b", text):
            tool("mpirun")
        for pattern, value in givens.PLACEHOLDERS.items():
            text = re.sub(pattern, value, text)
        execute("bash", "-exo", "pipefail", "-c", text, env=environment(PATH=path), timeout=300)


def run_c(page, snippets):
    for snippet in snippets:
        text = f'#line {snippet.line} "{page}"\n{snippet.text}'
        Path("snippet.c").write_text(text if "int main(" in text else givens.C_PROGRAM % text)
        flags = "-std=c11", "-Wall", "-Wno-unused", "-Werror", f"-I{ROOT}/include"
        library = f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-labele", "-lm"
        execute("cc", *flags, "snippet.c", *library, "-o", "snippet")
        execute("./snippet")


def case(page, language):
    """Launching eight ranks of Python several times is left to the full tests."""
    is_slow = language == "sh" and any("poprun" in s.text for s in snippets_of(page))
    return pytest.param(
        page, language, id=f"{page.name}-{language}", marks=[pytest.mark.full] * is_slow
    )


@pytest.mark.parametrize(("page", "language"), [case(*run) for run in RUNS])
def test_the_snippets_run(page, language, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    givens.write_files(encoder(), sentences)
    run = {"c": run_c, "python": run_python, "sh": run_shell}[language]
    run(page, [s for s in snippets_of(page) if s.is_run and s.language == language])


@each_page
def test_no_snippet_escapes(page):
    for snippet in snippets_of(page):
        assert snippet.language in ("c", "python", "sh", "cmake", "json", "text"), snippet
        assert re.fullmatch(r"|not run: .+|from \S+|on \d+ ranks", snippet.note), snippet
    indented = re.findall(r"\n\n {4,}((?:abele|mpirun|poprun|python|make)\b.*)", prose_of(page))
    assert not indented, "put these in fenced blocks, so that they are run"


@each_page
def test_quotations_are_in_their_files(page):
    for snippet in snippets_of(page):
        if snippet.note.startswith("from "):
            source = (ROOT / snippet.note.removeprefix("from ")).read_text()
            assert " ".join(snippet.text.split()) in " ".join(source.split()), snippet


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in slugs, f"{path}#{anchor}"


def test_the_tables_of_pages_and_of_headers_are_whole():
    for page in (ROOT / "docs").glob("*.md"):
        assert f"[{page.name}](docs/{page.name})" in (ROOT / "README.md").read_text()
    for header in (ROOT / "include/abele").glob("*.h"):
        assert f"abele/{header.name}" in (ROOT / "docs/c.md").read_text()
