"""Session.fit's `reinitialize`, against the way that PyTorch's layers start."""

import io

import numpy as np
import pytest
import torch
from torch import nn

import abele
from samples import blobs, loaded, mlp

X, Y = blobs(50).values()


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(6, 64, 3, groups=2),
            nn.BatchNorm2d(64),
            nn.PReLU(64),
            nn.ConvTranspose2d(64, 96, 2),
            nn.GroupNorm(2, 96),
        )
        self.table = nn.Embedding(50, 96)
        self.text = nn.Sequential(nn.Linear(96, 200), nn.LayerNorm(200), nn.Linear(200, 24, False))
        self.recurrence = nn.LSTM(24, 96, batch_first=True)
        self.out = nn.Linear(96, 80)

    def forward(self, image, tokens):
        text = self.recurrence(self.text(self.table(tokens)))[0]
        return self.out(self.image(image).mean((2, 3)) + text.mean(1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [13, 17])
def test_weights_are_drawn_as_pytorch_draws_them(opset):
    torch.manual_seed(0)
    module, file = Layers(), io.BytesIO()
    new = {name: value.clone() for name, value in module.state_dict().items()}
    for value in module.state_dict().values():
        value += 3 + torch.randint_like(value, 5)
    inputs = (torch.ones(2, 6, 4, 4), torch.ones(2, 3, dtype=torch.int64))
    torch.onnx.export(
        module, inputs, file, dynamo=False, opset_version=opset, do_constant_folding=False
    )
    session = abele.Session(abele.load(file.getvalue()), "cross-entropy", abele.SGD(lr=0))
    statistics = {}
    session.fit(inputs, [0, 0], reinitialize=True, progress=False)
    for name, wanted in new.items():
        if "num_batches" in name:
            continue
        got, wanted = session.read(name), wanted.numpy()
        if "running" in name:
            statistics[name] = np.abs(got - wanted).max()
        elif wanted.std() == 0:
            np.testing.assert_array_equal(got, wanted, name)
        else:
            slack = 4 / np.sqrt(got.size)
            assert abs(got.mean()) < slack * wanted.std(), name
            assert got.std() == pytest.approx(wanted.std(), rel=slack), name
            if name != "table.weight":  # the others are uniform
                assert np.abs(got).max() == pytest.approx(np.abs(wanted).max(), rel=slack), name
    assert len(statistics) == 2
    assert max(statistics.values()) < 0.3  # the one step has moved them


def state_after(session, **options):
    session.fit(X, Y, reinitialize=True, progress=False, **options)
    return {
        name: session.read(name).tobytes() for name in session.state_names if "Seed" not in name
    }


@pytest.mark.parametrize(
    "optimizer", [abele.Adam(), abele.SGD(lr=0.1, momentum=0.9, dampening=0.5)]
)
def test_nothing_is_left_of_earlier_training(optimizer):
    new, used = (abele.Session(loaded(mlp()), "cross-entropy", optimizer) for _ in range(2))
    used.fit(X, Y, epochs=3, progress=False)
    wanted = state_after(new, seed=5)
    assert state_after(used, seed=5) == wanted != state_after(used, seed=6)


def test_frozen_weights_stay():
    model = loaded(mlp())
    model.freeze("?1")
    session = abele.Session(model, "cross-entropy", abele.SGD(lr=0))
    before = {name: session.read(name).tobytes() for name in ("w1", "b1", "w2", "b2")}
    state_after(session)
    assert [name for name in before if session.read(name).tobytes() == before[name]] == ["w1", "b1"]
