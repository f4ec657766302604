"""Forms that real models take, trained beside eager PyTorch and exported."""

import functools

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import poptorch
from oracles import run_onnxruntime
from poptorch_twins import (
    CaptureCounter,
    Forward,
    assert_close,
    assert_same_state,
    eager_step,
    infer,
    quiet_options,
    train,
)


def scored(function, **members):
    def forward(self, x):
        y = function(self, x)
        return y, poptorch.identity_loss((y + 1).sin(), "mean")

    return Forward(forward, linear=nn.Linear(4, 4), **members)


def trained_twins(make):
    """The batches' sums alternate in sign."""
    torch.manual_seed(0)
    model = make()
    torch.manual_seed(0)
    twin = make()
    trainer = train(model, optimizer=torch.optim.SGD(model.parameters(), lr=0.1))
    optimizer = torch.optim.SGD(twin.parameters(), lr=0.1)
    for step in range(3):
        x = torch.randn(2, 3, 4) + (-1) ** step
        assert_close(trainer(x), eager_step(twin, optimizer, x)[0], 1e-4)
    assert_same_state(model, twin, 1e-4)
    return trainer, twin


def second_branch_on_weights(m, x):
    y = m.linear(x) * (2 if x.sum() > 0 else 3)
    return y if m.linear.weight.sum() > 0 else -y


def rebinds(name):
    def function(m, x):
        setattr(m, name, getattr(m, name) + x.mean())
        return m.linear(x) * m.first + m.second

    both = torch.ones(4)
    return scored(function, first=both, second=both)


def sets_data(m, x):
    old, view = m.scale.data, m.count[:2]
    m.scale.data = m.scale * 2
    m.count.data += 1
    m.count.add_(1)
    return m.linear(x) * (old + m.scale) + view.sum()


def averages(m, x):
    with torch.no_grad():
        own, others = list(m.teacher.parameters()), list(m.linear.parameters())
        torch._foreach_lerp_(own, others, 0.3)
        torch._foreach_addcmul_(own, others, torch._foreach_mul(others, [2, 3]), [0.1, 0.2])
    return m.linear(x) * m.teacher(x)


def quantizes(m, x):
    y = torch.fake_quantize_per_tensor_affine(m.linear(x), 0.1, 2, -8, 7)
    steps, zeros = torch.tensor([0.05, 0.1, 0.3]), torch.arange(3, dtype=torch.int32)
    return y + torch.fake_quantize_per_channel_affine(m.linear(-x), steps, zeros, 1, -8, 7)


def checks(m, x):
    torch._check_tensor_all(x < 100)
    return m.linear(x) * (x > 2)._is_any_true()


def grid():
    rows, columns = torch.meshgrid(torch.arange(3.0), torch.arange(4.0), indexing="ij")
    return scored(lambda m, x: m.linear(x) * m.rows + m.columns, rows=rows, columns=columns)


IDIOMS = {
    "a recapture reads weights": lambda: scored(second_branch_on_weights),
    "the first name of a buffer is rebound": lambda: rebinds("first"),
    "its second name is rebound": lambda: rebinds("second"),
    "data is set": lambda: scored(sets_data, scale=torch.ones(4), count=torch.zeros(4)),
    "foreach": lambda: scored(averages, teacher=nn.Linear(4, 4).requires_grad_(False)),
    "fake quantization": lambda: scored(quantizes),
    "checks": lambda: scored(checks),
    "expanded buffers": grid,
}


@pytest.mark.parametrize("name", IDIOMS)
def test_training_follows_eager_pytorch(name):
    trained_twins(IDIOMS[name])


def test_one_tensor_may_reset_two_buffers():
    model, twin, x = rebinds("first"), rebinds("first"), torch.randn(3, 4)
    twin.load_state_dict(model.state_dict())
    runner = infer(model)
    for value in (2.0, 3.0):
        assert_close(runner(x), twin(x))
        for each in (model, twin):
            each.first = each.second = torch.full((4,), value)
    assert_close(runner(x), twin(x))
    assert_same_state(model, twin)


def layer(make):
    return lambda: scored(lambda m, x: m.layer(m.linear(m.layer(x))), layer=make())


def named_like_ports():
    weights = {name: nn.Parameter(torch.randn(4)) for name in ("input", "output_0")}
    return scored(
        lambda m, x: x * m.input + m.output_0 * m.output_1, output_1=torch.ones(4), **weights
    )


EXPORTS = {
    "batch norm": layer(lambda: nn.BatchNorm1d(3)),
    "no statistics": layer(lambda: nn.BatchNorm1d(3, affine=False, track_running_stats=False)),
    "instance norm": layer(lambda: nn.InstanceNorm1d(3, affine=True, track_running_stats=True)),
    "channel dropout": layer(nn.Dropout1d),
    "alpha dropout": layer(nn.AlphaDropout),
    "channel alpha dropout": layer(nn.FeatureAlphaDropout),
    "rrelu": layer(nn.RReLU),
    "weights named like ports": named_like_ports,
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_trainer_exports_the_model_of_eval(name, tmp_path):
    model, x = EXPORTS[name](), torch.randn(2, 3, 4)
    trainer = train(model)
    trainer(x)
    trainer.exportOnnx(tmp_path / "model.onnx")
    got = run_onnxruntime(tmp_path / "model.onnx", {"x": x.numpy()})[0]
    assert_close(torch.tensor(got), model.eval()(x)[0], 1e-4)


@pytest.mark.parametrize(
    ("left", "right"), [((12, 4), (3, 4, 8)), ((3, 4, 8), (8, 12)), ((4, 12), (12, 8))]
)
def test_grouped_products_are_captured_once_for_all_sizes_of_groups(left, right):
    def forward(self, ends):
        y = torch._grouped_mm(self.a, self.b, ends)
        return y, poptorch.identity_loss(y.sin(), "sum")

    def make():
        torch.manual_seed(0)
        return Forward(
            forward, a=nn.Parameter(torch.randn(left)), b=nn.Parameter(torch.randn(right))
        )

    model, twin = make(), make()
    trainer, optimizer = train(model), torch.optim.SGD(twin.parameters(), lr=0.01)
    with CaptureCounter() as captures:
        for ends in torch.tensor([[4, 8, 12], [0, 0, 12], [1, 6, 12], [12, 12, 12]]).int():
            assert_close(trainer(ends), eager_step(twin, optimizer, ends)[0], 1e-4)
    assert captures.count == 1
    assert_same_state(model, twin, 1e-4)


def test_an_encoder_takes_a_padding_mask_in_inference():
    block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model, x = nn.TransformerEncoder(block, 1).eval(), torch.randn(2, 3, 4)
    mask = {"src_key_padding_mask": torch.arange(3) >= torch.tensor([[3], [2]])}
    assert_close(infer(model)(x, **mask), model(x, **mask))
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_cached_constant_serves_recaptures_and_eager_calls():
    table = functools.cache(lambda: torch.arange(12.0).sin().reshape(4, 3).t())
    model = scored(lambda m, x: m.linear(x) * table() * (2 if x.sum() > 0 else 3))
    runner = infer(model)
    for x in (torch.ones(3, 4), -torch.ones(3, 4)):
        assert_close(runner(x), model(x))
    assert_close(torch.tensor(table().tolist()), table.__wrapped__())


def test_weights_in_one_memory_both_keep_their_training(caplog):
    def make():
        torch.manual_seed(0)
        return scored(lambda m, x: m.back(m.linear(x)), back=nn.Linear(4, 4))

    model, twin, x = make(), make(), torch.randn(3, 4)
    model.back.weight.data = model.linear.weight.data.t()
    twin.load_state_dict(model.state_dict())
    train(model)(x)
    eager_step(twin, torch.optim.SGD(twin.parameters(), lr=0.01), x)
    assert_same_state(model, twin)
    assert "back.weight and linear.weight share memory" in caplog.text


def test_what_is_ignored_gets_a_warning(caplog):
    model = scored(lambda m, x: m.linear(x) * torch.rand(4, generator=torch.Generator()))
    model.linear.bias.register_post_accumulate_grad_hook(lambda _: None)
    train(model)(torch.ones(3, 4))
    assert "hooks of linear.bias are never run" in caplog.text
    assert "is ignored: every call draws anew" in caplog.text


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_module_is_refused_by_name():
    with pytest.raises(poptorch.Error, match="inner is a TorchScript module"):
        infer(scored(lambda m, x: m.inner(x), inner=torch.jit.script(nn.Tanh())))


def test_replicas_keep_their_buffers_when_the_kind_of_optimizer_changes():
    def sums(m, x):
        m.total += x.sum()
        return m.total + 0 * m.linear(x).sum(1)

    model, x = scored(sums, total=torch.zeros(1)), torch.tensor([[1.0] * 4, [2.0] * 4])
    trainer = train(model, quiet_options().replicationFactor(2).broadcastBuffers(False))
    trainer(x)
    trainer.setOptimizer(poptorch.optim.Adam(model.parameters()))
    assert trainer(x)[0].tolist() == [8, 16]


def test_indexing_may_be_the_first_touch_after_training():
    model = layer(lambda: nn.BatchNorm1d(4))()
    trainer = train(model)
    for tensor in (model.layer.running_mean, model.layer.weight):
        trainer(torch.randn(3, 4))
        first = tensor[0].item()
        assert first == tensor.tolist()[0] not in (0, 1)


def test_an_upload_takes_a_replaced_layer_and_refuses_a_pruned_one(caplog):
    model, x = scored(lambda m, x: m.linear(x)), torch.randn(3, 4)
    trainer = train(model)
    trainer(x)
    model.linear = nn.Linear(4, 4)
    wanted = model.linear(x)
    trainer.copyWeightsToDevice()
    assert_close(trainer(x)[0], wanted)
    prune.identity(model.linear, "weight")
    with pytest.raises(poptorch.Error, match=r"lost the parameter linear\.weight"):
        trainer.copyWeightsToDevice()
    trainer.copyWeightsToHost()
    assert "linear.weight, which is not copied" in caplog.text
