"""The tables and the chart of training steps."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

from matplotlib import rc_context
from matplotlib.figure import Figure

from compare import PEERS, compare

Results = dict[str, dict[str, float]]

# The ratio that each aims at, and the GFLOP of its matrix products and convolutions.
TARGETS = {
    "mlp": (5, 0.016),
    "snn": (6, 0.65),
    "lstm": (1.8, 10.7),
    "resnet18": (1.4, 85),
    "bert": (1.6, 69),
    "gpt2": (1.9, 126),
    "unet": (2.5, 52),
}
LARGE = ("resnet18", "bert", "gpt2", "unet")
EXPORTED = ("resnet18", "bert")
OTHER_SHAPES = (
    "mlp:batch=257,hidden=333",
    "snn:batch=5,hidden=99,steps=11",
    "lstm:batch=7,hidden=150,length=101",
    "resnet18:batch=3,size=161",
    "bert:batch=3,length=77",
    "gpt2:batch=1,length=45",
    "unet:batch=1,size=24",
    "mobilenet",
    "vit",
    "llama",
)


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def measure(spec: str, more: Sequence[str], rounds: int) -> Results:
    results = compare(spec, [*PEERS, "abele", *more], rounds, seconds=1)
    print(spec, results, flush=True)
    return results


def ratio(results: Results) -> float:
    peers = [results[peer]["step_ms"] for peer in PEERS if peer in results]
    return min(peers) / results["abele"]["step_ms"]


def times(results: Results) -> list[str]:
    steps = [results[e]["step_ms"] if e in results else None for e in (*PEERS, "abele")]
    return [
        *("failed" if ms is None else f"{ms:.4g}" for ms in steps),
        f"**{ratio(results):.2f}x**",
    ]


TIME_HEADS = ("Step, in ms", "Eager", "Tuned", "torch.compile", "Abele", "Ratio")


def fma_peak() -> float:
    import abele

    model = abele.Model()
    model.add_input("x", "float32", [1])
    model.add_output("x")
    return max(abele._core.session_peaks(abele.Session(model)._handle)[0] for _ in range(3))


def draw(ratios: dict[str, float], path: Path) -> None:
    figure = Figure(figsize=(7, 2.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), list(ratios.values()), color="#2f7d62")
    axes.bar_label(bars, fmt="%.2fx", padding=3)
    axes.axvline(1, color="#444", linewidth=1, linestyle="--")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel("Speed of a training step, where the fastest PyTorch is 1")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "abele"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def costs(results: Results) -> list[str]:
    """Memory, the first step, two threads to one, and ONNX to poptorch."""
    own, eager = results["abele"], results["eager"]
    added = [
        f"{results[e]['first_step_s'] - eager['first_step_s']:.2f} s" if e in results else ""
        for e in ("abele", "inductor")
    ]
    slower = [
        f"{results[e]['step_ms'] / own['step_ms']:.2f}" if e in results else ""
        for e in ("single", "onnx")
    ]
    return [f"{own['peak_mib']:.0f}", f"{eager['peak_mib']:.0f}", *added, *slower]


def workloads(rounds: int, chart: Path) -> str:
    found = {
        name: measure(name, ["single"] * (name in LARGE) + ["onnx"] * (name in EXPORTED), rounds)
        for name in TARGETS
    }
    peak, ratios = fma_peak(), {name: ratio(results) for name, results in found.items()}
    draw(ratios, chart)
    rows = [
        [
            name,
            *times(found[name]),
            f"{target}x",
            f"{1e12 * work / found[name]['abele']['step_ms'] / peak:.0%}",
        ]
        for name, (target, work) in TARGETS.items()
    ]
    memory = geometric_mean(
        found[n]["abele"]["peak_mib"] / found[n]["eager"]["peak_mib"] for n in LARGE
    )
    heads = [
        *("", "Peak MiB", "Eager's", "Added to the first step", "By torch.compile"),
        *("Time on one thread", "Time from ONNX"),
    ]
    parts = [
        f"![The ratios of the table below]({chart.name})",
        table([*TIME_HEADS, "Target", "Of the FMA peak"], rows),
        f"The geometric mean is {geometric_mean(ratios.values()):.2f}x, "
        f"and the FMA peak {peak / 1e9:.0f} GFLOP/s.",
        table(heads, [[name, *costs(results)] for name, results in found.items()]),
        f"Over the four large workloads, peak memory is {memory:.2f} of eager's.",
    ]
    return "\n\n".join(parts)


def other_shapes(rounds: int) -> str:
    return table(TIME_HEADS, [[spec, *times(measure(spec, [], rounds))] for spec in OTHER_SHAPES])
