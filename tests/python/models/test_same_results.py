"""Passes, instruction sets and thread counts change results by rounding at most."""

import functools

import numpy as np
import pytest

import abele
from model_twins import arrays, export
from model_zoo import NETWORKS
from oracles import FULL, PASSES, assert_close
from random_graphs import RandomGraph

VARIANTS = {
    **{f"without {name}": {"disabled_passes": name} for name in PASSES},
    **{f"{count} threads": {"threads": count} for count in (2, 3, 7)},
    "plain C": {"isa": "plain"},
}


def outcome(model, loss, inputs, target, isa=None, threads=1, **options):
    """The outputs and losses, how far a step moves each tensor, and the gradients of that step.
    Gradients are watched in a repeat, since keeping them changes what can be fused."""
    with pytest.MonkeyPatch.context() as patch:
        if isa:
            patch.setenv("ABELE_ISA", isa)
        optimizer = abele.SGD(lr=0.01, momentum=0.5)
        session = abele.Session(model, loss, optimizer, threads=threads, **options)
    assert session.threads == threads and isa in (None, session.isa)
    start = {s.name: session.read(s.name) for s in model.stored if s.trained}
    values = session.run(inputs)
    values["first loss"] = session.step(inputs, target)
    moves = {name: session.read(name) - before for name, before in start.items()}
    unreached = session.compile(inputs, target).unreached
    weights = [s.name for s in model.stored if s.role == "weight" and s.name not in unreached]
    for name in weights:
        session.write(name, start[name])
        session.watch_gradient(name)
    values["second loss"] = session.step(inputs, target)
    return values, moves, {name: session.gradient(name) for name in weights}


def assert_same_outcome(got, want, tolerance, what):
    """Rounding is judged against the largest of each kind, as some gradients are truly zero."""
    for got_kind, want_kind in zip(got, want, strict=True):
        assert got_kind.keys() == want_kind.keys(), what
        floor = max([0.01, *(0.1 * np.abs(x).max() for x in want_kind.values())])
        for name, x in want_kind.items():
            assert_close(got_kind[name], x, tolerance, f"{name}, {what}", floor)


def network_outcome(name, fixed, **options):
    network = NETWORKS[name]
    inputs, labels = network.batch(6)
    model = abele.load(export(network, fixed=fixed))
    return outcome(model, "cross-entropy", arrays(inputs), labels.numpy(), **options)


usual_outcome = functools.cache(network_outcome)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("name", "fixed"),
    [
        ("mlp", 0),
        ("smooth-resnet18", 0),
        ("mobilenet-v3", 1),
        ("bert", 0),
        ("vit", 1),
    ],
)
def test_networks(name, fixed, variant):
    got = network_outcome(name, fixed, **VARIANTS[variant])
    assert_same_outcome(got, usual_outcome(name, fixed), 2e-4, variant)


@pytest.mark.parametrize("seed", range(500 if FULL else 100))
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    graph.assert_like_onnxruntime(*graph.results, tolerance=1e-4)
    model = graph.model(graph.loss, *graph.results)
    want = outcome(model, graph.loss, graph.feeds, None)
    for variant, options in VARIANTS.items():
        got = outcome(model, graph.loss, graph.feeds, None, **options)
        assert_same_outcome(got, want, 2e-4, variant)


@pytest.mark.parametrize(
    "name",
    [
        "mobilenet-v3",
        *(pytest.param(name, marks=pytest.mark.full) for name in ("smooth-resnet18", "bert")),
    ],
)
def test_outlining_and_offloading_change_no_bit(name):
    want = network_outcome(name, 0, threads=2, outline_threshold=np.inf)
    for options in {}, {"outline_threshold": 1}, {"outline_threshold": 1, "offload": "all"}:
        for got_kind, want_kind in zip(
            network_outcome(name, 0, threads=2, **options), want, strict=True
        ):
            for key, x in want_kind.items():
                np.testing.assert_array_equal(got_kind[key], x, f"{key} with {options}")
