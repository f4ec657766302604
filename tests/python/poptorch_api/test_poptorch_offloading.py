"""Tensor locations and phased strategies keep tensors in a file, and change no result."""

import pytest
import torch

import abele
import poptorch
from abele import _core


class Blocks(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.ModuleList(torch.nn.Linear(64, 64) for _ in range(8))

    def forward(self, x):
        for i, layer in enumerate(self.layers):
            with poptorch.Block(str(i // 2)):
                x = layer(x).tanh()
        with poptorch.Block("3"):
            return poptorch.identity_loss(x.square(), "mean")


def train(folder, change=lambda options: None):
    """The state after two steps, and the bytes that lay in files."""
    options = poptorch.Options().showCompilationProgressBar(False)
    options.Training.gradientAccumulation(2)
    change(options)
    model = Blocks()
    executor = poptorch.trainingModel(model, options, poptorch.optim.Adam(model.parameters()))
    for _ in range(2):
        executor(torch.linspace(-1, 1, 128 * 64).view(128, 64))
    with open("/proc/self/maps") as lines:
        ranges = [line.split()[0].split("-") for line in lines if str(folder) in line]
    state = {name: tensor.clone() for name, tensor in executor.state_dict().items()}
    executor.destroy()
    return state, sum(int(end, 16) - int(start, 16) for start, end in ranges)


def location(kind, on_chip=False, least=2):
    settings = poptorch.TensorLocationSettings().useOnChipStorage(on_chip)
    setter = f"set{kind}Location"
    return lambda options: getattr(options.TensorLocations, setter)(
        settings.minElementsForOffChip(least)
    )


def serial(liveness):
    strategy = poptorch.SerialPhasedExecution(*"0123").setTensorsLiveness(liveness)
    return lambda options: options.setExecutionStrategy(strategy)


def parallel(options):
    strategy = poptorch.ParallelPhasedExecution(*"0123").sendTensorsOffChipAfterFwd()
    options.setExecutionStrategy(strategy)


def weights_stay(options):
    serial(poptorch.Liveness.AlwaysLive)(options)
    location("Weight", on_chip=True)(options)


# In units of all the weights, which the activations of all layers equal.
@pytest.mark.parametrize(
    ("change", "copies"),
    [
        (location("Weight"), 1),
        (location("Optimizer"), 2),
        (location("Accumulator"), 1),
        (location("Activation"), 1),
        (location("Weight", least=64 * 64 + 1), 0),
        (serial(poptorch.Liveness.AlwaysLive), 3),
        (serial(poptorch.Liveness.OffChipAfterFwd), 4),
        (parallel, 4),
        (weights_stay, 2),
    ],
)
def test_tensors_lie_in_a_file(tmp_path, monkeypatch, change, copies):
    monkeypatch.setenv("ABELE_OFFLOAD_DIR", str(tmp_path))
    want, none = train(tmp_path)
    got, in_files = train(tmp_path, change)
    assert none == 0
    assert round(in_files / (8 * 64 * 64 * 4)) == copies
    assert all(torch.equal(got[name], want[name]) for name in want)


def test_a_small_memory_proportion_spares_scratch(monkeypatch):
    torch.manual_seed(0)
    model, x = torch.nn.Conv2d(64, 64, 3, padding=1), torch.randn(2, 64, 24, 24)
    scratch, real = [], _core.session_compile_types

    def compile_types(*arguments):
        result = real(*arguments)
        scratch.append(abele.Plan(*result[0]).scratch_bytes)
        return result

    monkeypatch.setattr(_core, "session_compile_types", compile_types)
    for proportion in 0.1, 0.6:
        options = poptorch.Options().showCompilationProgressBar(False)
        options.setAvailableMemoryProportion({"IPU0": 0.6, "IPU1": proportion})
        executor = poptorch.inferenceModel(model, options)
        torch.testing.assert_close(executor(x), model(x), rtol=0, atol=1e-4)
    assert scratch[0] < scratch[-1]
