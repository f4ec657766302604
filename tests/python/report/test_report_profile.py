"""What a profile says of a session."""

import itertools
import os

import numpy as np
import pytest

import abele
from pages import ODD_NAMES, Page, batch, chain, events


def test_a_kernel_has_its_name_work_and_bytes():
    session = abele.Session(chain(["layer"], 7))
    with session.profile() as kernels:
        session.run(np.ones((5, 7)))
    [kernel] = kernels
    assert kernel[:3] == ("matmul [5, 7] [7, 7] tanh", "layer", "forward")
    assert (kernel.flops, kernel.bytes) == (2 * 5 * 7 * 7, 4 * (5 * 7 + 7 * 7 + 5 * 7))
    assert kernel.live_bytes == 192  # the result, in whole cache lines


def test_a_profile_needs_a_run_within_its_block():
    session = abele.Session(chain(["layer"]))
    session.run(batch()[0])
    with pytest.raises(abele.InvalidError, match="has run nothing"), session.profile("page.html"):
        pass
    assert not os.listdir()


def test_a_path_that_cannot_be_written_fails_before_the_work():
    with pytest.raises(abele.FileError, match="absent"):
        abele.Session(chain(["layer"])).profile("absent/page.html").__enter__()


@pytest.mark.parametrize("options", [{}, {"accumulation": 2}, {"offload": "all"}], ids=str)
def test_profiling_changes_no_bit(options):
    def train(session):
        return [session.step(*batch(64, 64)) for _ in range(3)]

    model = chain("abc", 64, dropout=True)
    plain, timed = (abele.Session(model, "cross-entropy", threads=2, **options) for _ in "12")
    with timed.profile(None if options else "page.html", trace="trace.json"):
        losses = train(timed)
    assert losses + train(timed) == train(plain) + train(plain)
    for name in plain.state_names:
        np.testing.assert_array_equal(timed.read(name), plain.read(name))


@pytest.mark.parametrize(
    "options",
    [{}, {"accumulation": 3}, {"recompute": "segments"}, {"disabled_passes": "all"}],
    ids=str,
)
def test_the_page_accounts_for_the_step(options):
    names = [f"fc{i}" for i in range(9)]
    session = abele.Session(chain(names), "cross-entropy", threads=1, **options)
    plan = session.compile(*batch())
    with session.profile("page.html") as kernels:
        for _ in range(4):
            session.step(*batch())
    page = Page("page.html")
    assert len(page.tables["kernels"]) == len(kernels) == plan.kernel_count
    for table in "layers", "primitives", "kernels", "tensors":
        assert sum(page.column(table, "Share")) == pytest.approx(1)
    assert sum(page.column("layers", "Kernels")) == plan.kernel_count
    # Updates are counted under the layers of their weights.
    acts = [f"{name}/act" for name in names]
    assert set(page.column("layers", "Layer")) - {"(loss)", "(optimizer)"} == {*names, *acts}

    # Each product has two for its gradients, but the first needs none for the input.
    again = [k.layer for k in kernels if k.part == "recomputed" and k.flops]
    assert sum(k.flops for k in kernels) == (3 * 9 - 1 + len(again)) * 2 * 16 * 8 * 8
    assert bool(again) == ("recompute" in options)
    for layer in again:
        assert f"{layer} + {layer}/act" in page.column("recomputed", "Layers and primitives")
    if "disabled_passes" in options:
        assert "Nothing was fused" in page.text
    else:
        assert "fc0 + fc0/act" in page.column("fused", "Layers and primitives")

    peak = max(page.column("kernels", "Live"))
    assert sum(page.column("tensors", "Size")) == peak
    if "accumulation" in options:
        assert "A step is 3 micro-batches" in page.text
    else:
        assert peak == plan.live_bytes
    if not options:
        assert {f"{name}:out" for name in names[:-1]} <= set(page.column("tensors", "Tensor"))


def test_the_program_that_took_the_most_time_is_shown():
    session = abele.Session(chain("a", 256), threads=1)
    with session.profile() as kernels:
        for _ in range(20):
            session.run(batch(512, 256)[0])
        session.run(batch(1, 256)[0])
    assert sum(k.flops for k in kernels) == 2 * 512 * 256 * 256


def test_a_cached_program_has_the_same_names():
    found = []
    for from_cache in False, True:
        session = abele.Session(chain("ab"), "cross-entropy", cache="cache")
        assert session.compile(*batch()).from_cache == from_cache
        with session.profile() as kernels:
            session.step(*batch())
        found.append([kernel._replace(seconds=0) for kernel in kernels])
    assert found[0] == found[1]


def test_a_model_without_work_has_a_page():
    model = abele.Model(opset=17)
    model.add_input("x", np.float32, [2])
    model.add_node("Identity", "x", "y")
    model.add_output("y")
    session = abele.Session(model, threads=1)
    with session.profile("page.html", trace="trace.json") as kernels:
        session.run(np.ones(2))
    assert len(Page("page.html").tables.get("kernels", [])) == len(kernels)
    assert events("trace.json")


def test_the_trace_has_kernels_end_to_end_under_their_layers():
    names = [*ODD_NAMES, "line\nbreak\x01\u2028"]
    session = abele.Session(chain(names), "cross-entropy")
    with session.profile(trace="trace.json", title=names[1]) as kernels:
        session.step(*batch())
    trace = events("trace.json")
    tracks = {e["args"]["name"]: e["tid"] for e in trace if e["name"] == "thread_name"}
    slices = {k: [e for e in trace if e["ph"] == "X" and e["tid"] == v] for k, v in tracks.items()}
    assert [e["name"] for e in slices["kernels"]] == [k.work for k in kernels]
    assert set(names) <= {e["name"] for e in slices["layers"]}
    for track in slices.values():
        for before, after in itertools.pairwise(track):
            assert round(1e3 * (before["ts"] + before["dur"])) == round(1e3 * after["ts"])
        total = sum(k.seconds for k in kernels)
        assert sum(e["dur"] for e in track) == pytest.approx(1e6 * total, abs=1e-3 * len(kernels))
    live = [e["args"]["bytes"] for e in trace if e["ph"] == "C"]
    assert live == [*(k.live_bytes for k in kernels), 0]
