"""Layers, and the forms of operators that PyTorch's samples leave out."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import poptorch
from agreement import assert_agrees
from captured import Function, tensors_of
from oracles import assert_close, normal, run_onnxruntime

aten = torch.ops.aten


def randn(*shape, seed=0):
    return torch.from_numpy(normal(*shape, seed=seed))


def wrapped(model):
    model = model if isinstance(model, nn.Module) else Function(model)
    return poptorch.inferenceModel(model, poptorch.Options().showCompilationProgressBar(False))


class After(nn.Module):
    """A layer behind a weight, so that the gradient of its input is compared too."""

    def __init__(self, layer, *others):
        super().__init__()
        self.layer, self.others, self.gain = layer, others, nn.Parameter(torch.tensor(0.9))

    def forward(self, x):
        x = x * self.gain.to(x.dtype) if x.is_floating_point() else x
        return tensors_of(self.layer(x, *(x if other is None else other for other in self.others)))


WORDS = torch.tensor([[1, 4, 1], [0, 2, 5]])
LABELS = torch.tensor([1, -100, 2, 0])

# A layer, its input's shape or its input, and its other arguments, where None is the input again.
LAYERS = {
    "bilinear": (lambda: nn.Bilinear(4, 4, 3), (2, 5, 4), None),
    "conv same": (lambda: nn.Conv2d(2, 4, (2, 3), padding="same", dilation=(1, 2)), (2, 2, 5, 6)),
    "conv circular": (lambda: nn.Conv1d(2, 4, 3, padding=1, padding_mode="circular"), (2, 6)),
    "conv transposed": (lambda: nn.ConvTranspose3d(2, 2, 2, 2, 1, 1, groups=2), (1, 2, 3, 3, 3)),
    "adaptive mean": (lambda: nn.AdaptiveAvgPool2d((3, 4)), (2, 2, 7, 5)),
    "adaptive max": (lambda: nn.AdaptiveMaxPool1d(3), (2, 2, 7)),
    "unfold and fold": (
        lambda: nn.Sequential(nn.Unfold(2, 2, 1), nn.Fold((4, 5), 2, 2, 1)),
        (2, 2, 4, 5),
    ),
    "reflection": (lambda: nn.ReflectionPad2d((1, 2, 0, 1)), (2, 2, 4, 4)),
    "instance norm": (lambda: nn.InstanceNorm1d(3, affine=True), (2, 3, 5)),
    "group norm": (lambda: nn.GroupNorm(2, 4), (2, 4, 3)),
    "weight norm": (lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 2)), (2, 2, 4)),
    "rnn": (lambda: nn.RNN(3, 4, 2, nonlinearity="relu"), (5, 2, 3)),
    "gru": (lambda: nn.GRU(3, 4, bidirectional=True, batch_first=True), (2, 5, 3)),
    "lstm": (lambda: nn.LSTM(3, 4, 2, bias=False), (5, 3)),
    "lstm with projections": (lambda: nn.LSTM(3, 4, proj_size=2, bidirectional=True), (5, 2, 3)),
    "rnn cell": (lambda: nn.RNNCell(4, 4), (2, 4), None),
    "gru cell": (lambda: nn.GRUCell(4, 4), (2, 4), None),
    "lstm cell": (lambda: nn.LSTMCell(3, 4), (2, 3)),
    "attention": (lambda: nn.MultiheadAttention(8, 2), (5, 2, 8), None, None),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), (2, 5, 8)),
    "embedding": (lambda: nn.Embedding(6, 3, padding_idx=0, scale_grad_by_freq=True), WORDS),
    "bag of means": (lambda: nn.EmbeddingBag(6, 3, padding_idx=0), WORDS),
    "bag of maxima": (lambda: nn.EmbeddingBag(6, 3, mode="max"), WORDS),
    "nearest": (lambda: nn.Upsample(scale_factor=2), (1, 2, 3, 3)),
    "bilinear resize": (lambda: nn.Upsample(scale_factor=1.7, mode="bilinear"), (1, 2, 4, 3)),
    "bicubic": (lambda: nn.Upsample((5, 7), mode="bicubic"), (1, 2, 4, 3)),
    "shuffle": (lambda: nn.PixelShuffle(2), (1, 4, 2, 3)),
    "activations": (
        lambda: nn.Sequential(
            *(nn.PReLU(4), nn.RReLU().eval(), nn.ELU(0.5), nn.CELU(2), nn.SELU(), nn.Mish()),
            *(nn.GLU(), nn.Softshrink(0.01), nn.Hardshrink(0.01), nn.Softplus(), nn.Softsign()),
        ),
        (3, 4),
    ),
    "smoothed labels": (
        lambda: nn.CrossEntropyLoss(randn(3).abs(), label_smoothing=0.1),
        (4, 3),
        LABELS,
    ),
    "logits": (
        lambda: nn.BCEWithLogitsLoss(pos_weight=randn(3).abs()),
        (4, 3),
        randn(4, 3).sigmoid(),
    ),
    "smooth l1": (lambda: nn.SmoothL1Loss(), (4, 3), randn(4, 3, seed=1)),
    "divergence": (lambda: nn.KLDivLoss(reduction="sum"), (4, 3), randn(4, 3).relu()),
    "triplets": (lambda: nn.TripletMarginLoss(), (4, 3), randn(4, 3, seed=1), randn(4, 3, seed=2)),
    "logarithms": (lambda: lambda x: x.expm1().log1p().atan2(x.flip(0)).cumprod(1), (4, 3)),
}


def layer_case(name):
    make, x, *others = LAYERS[name]
    torch.manual_seed(0)
    return After(make(), *others), x if isinstance(x, torch.Tensor) else randn(*x)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_agrees_with_eager_needs_no_guard_and_exports(name, tmp_path):
    model, x = layer_case(name)
    assert not assert_agrees(model, x).guards
    executor = wrapped(model)
    executor(x)
    executor.exportOnnx(tmp_path / "layer.onnx")
    results = run_onnxruntime(tmp_path / "layer.onnx", {"x": x.numpy()})
    for got, want in zip(results, model(x), strict=True):
        assert_close(got, want.detach(), 1e-4)


@pytest.mark.parametrize(
    "name", ["bilinear", "conv same", "conv transposed", "gru cell", "lstm cell"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_half_precision_data_meets_a_float32_layer(name):
    model, x = layer_case(name)
    for got, want in zip(wrapped(model)(x.half()), model(x), strict=True):
        assert got.dtype == torch.float16
        assert_close(got, want.detach(), 5e-3)


def test_layers_are_captured_without_slow_imports():
    script = """if True:
        import captured, test_aten_layers as t
        for name in t.LAYERS:
            case = t.layer_case(name)
            captured.record(*case)
            assert not {"sympy", "torch._dynamo"} & set(sys.modules), name
    """
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:0] = {sys.path}\n{script}"], check=True
    )


def written(method, *args, **kwargs):
    """The method in place, on a view of a tensor that is then read whole."""

    def function(w, x):
        whole = w * 1
        getattr(whole[1:], method)(*(x if a is None else a for a in args), **kwargs)
        return whole

    return function


def into(function, *shapes, dtype=torch.float32):
    def with_out(w, x):
        outs = tuple(
            torch.zeros(shape, dtype=torch.int64 if i else dtype) for i, shape in enumerate(shapes)
        )
        function(w.detach(), x, outs if len(outs) > 1 else outs[0])
        return outs

    return with_out


def convolved_back(w, x, transposed):
    images, filters = w.reshape(2, 2, 4), x.reshape(2, 1, 6)[..., :2]
    settings = [2], [1], [2], transposed, [int(transposed)], 2
    dy = aten.convolution(images, filters, None, *settings).sin()
    return aten.convolution_backward(dy, images, filters, [2], *settings, [True] * 3)


ROWS = torch.tensor([2, 0, 2])
SPREAD = torch.tensor([[0, 1, 2, 0]])

# Functions of a weight of [4, 4] and an input of [3, 4].
FORMS = {
    "add_": written("add_", None, alpha=2),
    "addcmul_": written("addcmul_", None, None, value=0.5),
    "clamp_": written("clamp_", -0.5, 0.5),
    "lerp_": written("lerp_", None, 0.7),
    "cumsum_": written("cumsum_", 1),
    "tril_": written("tril_"),
    "index_add_": written("index_add_", 0, ROWS, None),
    "index_fill_": written("index_fill_", 1, ROWS[:2], 3.0),
    "scatter_": written("scatter_", 0, SPREAD, None),
    "scatter_reduce_": written("scatter_reduce_", 0, SPREAD, None, "amax"),
    "masked_scatter_": written("masked_scatter_", SPREAD > 0, None),
    "fill_diagonal_": written("fill_diagonal_", 2.0),
    "nan_to_num_": written("nan_to_num_"),
    "activations in place": lambda w, x: F.celu_(F.elu_(F.rrelu_(F.hardtanh_(w * 1) * 1) * 1) * 1),
    "add out": into(lambda w, x, out: torch.add(w[1:], x, out=out), (3, 4), dtype=torch.float64),
    "matmul out": into(lambda w, x, out: torch.matmul(x, w, out=out), (0,)),
    "cat out": into(lambda w, x, out: torch.cat([w, x], out=out), (7, 4)),
    "max out": into(lambda w, x, out: torch.max(x, 1, out=out), (3,), (3,)),
    "sort out": into(lambda w, x, out: torch.sort(x, out=out), (3, 4), (3, 4)),
    "sum out": into(lambda w, x, out: torch.sum(x, 0, out=out), (4,)),
    "convolution backward": lambda w, x: convolved_back(w, x, False),
    "transposed backward": lambda w, x: convolved_back(w, x, True),
    "pool backward": lambda w, x: aten.avg_pool2d_backward(
        w[None, :2, :3], x[None], [3], [2], [1], True, False, None
    ),
    "adaptive backward": lambda w, x: aten._adaptive_avg_pool2d_backward(w[None, :2, :3], x[None]),
    "affine grid": lambda w, x: F.affine_grid(w[None, :2, :3], [1, 1, 1, 3], True),
    "antialiased cubic": lambda w, x: F.interpolate(
        w[None, None], (3, 7), mode="bicubic", antialias=True
    ),
    "many distances": lambda w, x: torch.cdist(w.repeat(7, 1), x),
    "ctc of joined targets": lambda w, x: F.ctc_loss(
        w.reshape(4, 2, 2).log_softmax(2),
        torch.ones(6, dtype=torch.int64),
        [4, 3],
        [2, 4],
        zero_infinity=True,
    ),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", FORMS)
def test_a_form_agrees_with_eager(name):
    assert_agrees(Function(FORMS[name], nn.Parameter(randn(4, 4))), randn(3, 4))


EXTREMES = [
    0.0,
    -0.0,
    1e-30,
    -1e-9,
    1e-4,
    0.3,
    -0.99,
    1,
    -1,
    2.5,
    -7.5,
    8,
    80,
    1e30,
    math.inf,
    -math.inf,
    math.nan,
]
PAIRED = ["atan2", "copysign", "hypot", "logaddexp", "nextafter", "xlogy", "fmax"]


@pytest.mark.parametrize(
    "name", ["expm1", "log1p", "log2", "erfc", "erfinv", "lgamma", "digamma", *PAIRED]
)
def test_each_element_keeps_its_digits(name):
    x = torch.tensor(EXTREMES)
    operands = (x[:, None], x) if name in PAIRED else (x,)
    function, exact = getattr(torch, name), name == "nextafter"
    got, want = wrapped(function)(*operands), function(*operands)
    # Subnormal results are flushed, and lgamma's zeros are differences of logarithms.
    floor = 1e-13 if name == "lgamma" else torch.finfo().tiny
    np.testing.assert_allclose(got, want, *((0, 0) if exact else (2e-6, floor)))


INDEXED = {
    "embedding": lambda x, at: F.embedding(at, x),
    "index_select": lambda x, at: x.index_select(0, at),
    "gather": lambda x, at: x.gather(0, at[None]),
    "scatter": lambda x, at: x.scatter(0, at[None], 1.0),
    "index_add": lambda x, at: x.index_add(0, at, x[:2]),
    "one_hot": lambda x, at: F.one_hot(at, 3),
}


@pytest.mark.parametrize("name", INDEXED)
@pytest.mark.parametrize("index", [-2, 37])
def test_an_index_out_of_range_is_shown(name, index):
    with pytest.raises(poptorch.Error, match=rf"(holds|index) {index}\b"):
        wrapped(INDEXED[name])(randn(3, 2), torch.tensor([1, index]))


COUNT = 20000
CHANCES = torch.tensor([0.1, 0, 0.6, 0.3])

# Functions of zeros. Each is compared with eager's draws by their distribution function.
DRAWS = {
    "rand": torch.rand_like,
    "randn": torch.randn_like,
    "randint": lambda x: torch.randint(-3, 4, x.shape),
    "random_": lambda x: x.random_(2, 9),
    "randperm": lambda x: torch.randperm(COUNT).diff().abs(),
    "uniform_": lambda x: x.uniform_(-2, 3),
    "normal": lambda x: torch.normal(x + 1, 2.0),
    "bernoulli": lambda x: torch.bernoulli(x + 0.3),
    "exponential_": lambda x: x.exponential_(2),
    "cauchy_": lambda x: x.cauchy_(1, 2),
    "geometric_": lambda x: x.geometric_(0.3),
    "log_normal_": lambda x: x.log_normal_(0.5, 0.3),
    "multinomial": lambda x: torch.multinomial(CHANCES + x[0], COUNT, True),
    "multinomial without replacement": lambda x: torch.multinomial(CHANCES + x[:, None], 2)[:, 1],
    "gamma": lambda x: torch.distributions.Gamma(x + 0.4, 2.0).sample(),
    "beta": lambda x: torch.distributions.Beta(x + 2, 0.5).sample(),
    "categorical": lambda x: torch.distributions.Categorical(CHANCES + x[:, None]).sample(),
    "gumbel": lambda x: F.gumbel_softmax(CHANCES + x[:, None])[:, 2],
    "dropout": lambda x: F.dropout(x + 1, 0.75),
    "native_dropout": lambda x: torch.native_dropout(x + 1, 0.75, True)[0],
    "dropout1d": lambda x: F.dropout1d(x[:, None] + torch.ones(2), 0.75).sum(1),
    "alpha_dropout": lambda x: F.alpha_dropout(x + 1, 0.3, True).round(decimals=3),
    "rrelu": lambda x: F.rrelu(x - 1, training=True),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_have_eagers_distribution(name):
    torch.manual_seed(0)
    executor = wrapped(DRAWS[name])
    got, again = (executor(torch.zeros(COUNT)).double().numpy() for _ in range(2))
    want = DRAWS[name](torch.zeros(COUNT)).double().numpy()
    assert not np.array_equal(got, again)
    levels = np.concatenate([got, want])
    ours, theirs = (np.searchsorted(np.sort(y), levels + 1e-6) / len(y) for y in (got, want))
    assert np.abs(ours - theirs).max() < 0.025  # Kolmogorov and Smirnov's bound, at 1e-5
    assert np.isfinite(got).all()
    if len(np.unique(want)) < 10:
        assert_close(np.unique(got), np.unique(want))
