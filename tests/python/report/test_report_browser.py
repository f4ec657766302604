"""The pages in headless Chromium, from local files."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import abele
from pages import ODD_NAMES, Page, batch, chain
from samples import command, execute

VIEWS = [(1200, "light"), (700, "light"), (340, "dark")]


def write_pages(folder, depth):
    for name, layers in ("odd", ODD_NAMES), ("large", [f"fc{i}" for i in range(depth)]):
        session = abele.Session(chain(layers), "cross-entropy", threads=1)
        with session.profile(folder / f"{name}.html", title=layers[0]):
            session.step(*batch())
    chain("a").save("model.onnx")
    np.savez("data.npz", **dict(zip("xy", batch(400), strict=True)))
    files = "--data data.npz --validate data.npz --output out.onnx --report curves.html"
    training = "--loss cross-entropy --epochs 3 --batch-size 2"
    command("train", "model.onnx", *files.split(), *training.split())


def look_at(folder, views):
    """What probe.js sees of each (page, width, colour scheme)."""
    frames = "".join(
        f'<iframe name="{page} {width}" style="width: {width}px; height: 800px; '
        f'color-scheme: {scheme}" srcdoc="{html.escape((folder / f"{page}.html").read_text())}">'
        "</iframe>"
        for page, width, scheme in views
    )
    probe = Path(__file__).with_name("probe.js").read_text()
    holder = folder / "holder.html"
    holder.write_text(f'<!DOCTYPE html><meta charset="utf-8"><script>{probe}</script>{frames}')
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    offline, profile = "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder}/chromium"
    dom = execute("chromium", *flags.split(), offline, profile, holder.as_uri(), timeout=300).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    return {(page, width): seen[f"{page} {width}"] for page, width, _ in views}


# One test, since it is starting the browser that takes the time.
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize("depth", [70, pytest.param(700, marks=pytest.mark.full)])
def test_the_pages_in_a_browser(tmp_path, depth):
    write_pages(tmp_path, depth)
    views = [(page, *view) for page in ("odd", "curves") for view in VIEWS] + [("large", *VIEWS[0])]
    seen = look_at(tmp_path, views)
    for page, width, scheme in views:
        view = seen[page, width]
        assert "error" not in view, view["error"]
        assert (view["tags"], view["loads"]) == (["script"], 0), (page, width)
        assert view["overflows"] == 0, (page, width)
        assert view["contrast"]["isDark"] == (scheme == "dark")
        assert view["contrast"]["ratio"] > 4.5

    odd = seen["odd", 1200]
    assert (odd["title"], odd["heading"]) == (f"Profile: {ODD_NAMES[0]}", ODD_NAMES[0])
    assert set(ODD_NAMES) < set(odd["layers"])

    large, times = seen["large", 1200], Page(tmp_path / "large.html").column("kernels", "Time")
    assert large["rowsAtFirst"] == 200 < 3 * depth <= len(times)
    assert large["sortedTimes"] == sorted(times, reverse=True)
    assert large["filtered"] == ["fc0"]
    assert large["status"].startswith(f"1 of {len(times):,} rows, together ")
    assert large["readout"].startswith(f"kernel {len(times):,}: ")
    assert large["lineWidths"] == {"live": [100]}

    # The batches span the run, and each line of epochs goes from the end of the first.
    lines = seen["curves", 1200]["lineWidths"]
    assert lines["loss"] == lines["accuracy"] == pytest.approx([100, 66.7, 66.7], abs=0.5)
