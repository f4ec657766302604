"""snnTorch's neurons, reset modes, surrogates and losses give eager PyTorch's gradients."""

import pytest
import snntorch as snn
import snntorch.functional as SF
import torch
from snntorch import surrogate, utils
from torch import nn

from captured import assert_like_eager, feeds_of, session_of

WIDTH, STEPS = 6, 5


class Network(nn.Module):
    """Its neuron keeps its own state. It gives the stacked spikes and potentials, or their loss."""

    def __init__(self, neuron, loss=None):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, WIDTH), neuron)
        self.loss = loss

    def forward(self, x, labels):
        utils.reset(self.layers)
        results = [self.layers(3 * x[step]) for step in range(STEPS)]
        spikes, potentials = (torch.stack([result[k] for result in results]) for k in (0, -1))
        return self.loss(spikes, potentials, labels) if self.loss else (spikes, potentials)


def batch(seed=0):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(STEPS, 3, 4, generator=generator)
    return x, torch.randint(WIDTH, (3,), generator=generator)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


OWN = {"init_hidden": True, "output": True}
NEURONS = {
    "Leaky": lambda **options: snn.Leaky(0.8, learn_beta=True, learn_threshold=True, **options),
    "Synaptic": lambda **options: snn.Synaptic(0.7, 0.8, learn_alpha=True, **options),
    "Alpha": lambda **options: snn.Alpha(0.9, 0.6, **options),
    "Lapicque": lambda **options: snn.Lapicque(beta=0.5, threshold=0.3, **options),
    "RLeaky": lambda **options: snn.RLeaky(0.8, linear_features=WIDTH, **options),
    "RSynaptic": lambda **options: snn.RSynaptic(0.7, 0.8, all_to_all=False, V=0.5, **options),
    "SLSTM": lambda **options: snn.SLSTM(WIDTH, WIDTH, threshold=0.05, **options),
}


@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
@pytest.mark.parametrize("name", NEURONS)
def test_neurons(name, reset):
    model = Network(NEURONS[name](reset_mechanism=reset, **OWN))
    captured = assert_like_eager(model, *batch())
    session = session_of(captured)
    session.run(feeds_of(batch()))
    assert 0 < session.read(captured.outputs[0].name).mean() < 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: snn.LeakyParallel(4, WIDTH, beta=0.8, threshold=0.2),
        lambda: snn.StateLeaky(beta=0.8, channels=4, threshold=0.2),
        lambda: snn.LinearLeaky(beta=0.8, in_features=4, out_features=WIDTH, threshold=0.2),
    ],
)
def test_neurons_that_take_all_steps_at_once(make):
    assert_like_eager(nn.Sequential(nn.Linear(4, 4), make()), batch()[0])


@pytest.mark.parametrize(
    "spike",
    [
        surrogate.straight_through_estimator(),
        surrogate.triangular(),
        surrogate.fast_sigmoid(5),
        surrogate.atan(),
        surrogate.heaviside(),
        surrogate.sigmoid(5),
        surrogate.spike_rate_escape(),
        surrogate.SSO(variance=0, mean=0.3),
        surrogate.SFS(5),
        surrogate.custom_surrogate(lambda x, gradient, spikes: gradient * x.cos() + spikes),
    ],
)
def test_surrogates(spike):
    assert (
        assert_like_eager(Network(snn.Leaky(0.8, spike_grad=spike, **OWN)), *batch()).guards == []
    )


def of_spikes(loss):
    return lambda spikes, potentials, labels: loss(spikes, labels)


def of_potentials(loss):
    return lambda spikes, potentials, labels: loss(potentials, labels)


LOSSES = {
    "ce_rate": of_spikes(SF.ce_rate_loss()),
    "ce_count": of_spikes(SF.ce_count_loss()),
    "population": of_spikes(lambda y, labels: SF.ce_count_loss(True, 2)(y, labels % 2)),
    "ce_max_membrane": of_potentials(SF.ce_max_membrane_loss()),
    "mse_count": of_spikes(SF.mse_count_loss(0.8, 0.2)),
    "mse_membrane": of_potentials(SF.mse_membrane_loss()),
    "mse_temporal": of_spikes(SF.mse_temporal_loss(on_target=1, off_target=4)),
    "ce_temporal": of_spikes(SF.ce_temporal_loss()),
}


@pytest.mark.parametrize("name", LOSSES)
def test_one_capture_of_each_loss_serves_a_hundred_batches(name):
    model = Network(snn.Leaky(0.8, **OWN), LOSSES[name])
    session = session_of(assert_like_eager(model, *batch()))
    for seed in range(100):
        session.run(feeds_of(batch(seed)))
