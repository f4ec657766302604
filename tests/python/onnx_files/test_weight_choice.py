"""Which tensors are weights, and freezing, training and untying them."""

import numpy as np
import onnx
import pytest
import torch
import transformers
from torch import nn

import abele
from onnx_forms import (
    assert_outputs,
    constant,
    draw,
    load,
    make_model,
    mlp,
    names,
    node,
    oracle,
    port,
    run,
    save_checked,
    trained,
)

pytestmark = pytest.mark.filterwarnings("ignore")

ONE = np.float32(1.5)
CAUSAL = np.triu(np.full((4, 4), -np.inf, np.float32), 1)
SINES = np.float32([[f(p * rate) for rate in (1, 0.1) for f in (np.sin, np.cos)] for p in range(4)])
LAYER = "p = MatMul(x, m) h = Relu(p)"
NORM = "v = ReduceMean(h) r = Sqrt(v) n = Div(h, r)"


def from_text(text, stored):
    """A graph over x [4, 4] and integers i, which may use the matrix m."""
    graph = onnx.parser.parse_graph(f"g (float[4, 4] x, int64[4] i) => (float y) {{ {text} }}")
    return make_model(graph.node, graph.input, graph.output, {"m": draw(4, 4, seed=9), **stored})


@pytest.mark.parametrize(
    ("text", "name", "value", "role"),
    [
        ("a = Transpose(T) b = Cast<to=1>(a) y = MatMul(x, b)", "val_1", draw(4, 4), "weight"),
        ("a, b = Split(T) y = Gemm(x, b)", "t1", draw(8, 4), "weight"),
        ("a = Concat<axis=0>(T, m) y = MatMul(a, x)", "val_1", draw(4, 4), "weight"),
        ("y = PRelu(x, T)", "val_1", draw(1), "weight"),
        ("y = Gather(T, i)", "table", np.float32([[0, 0], [0.5, 0.2]]), "weight"),
        ("y = Gather(T, i)", "table", SINES, "constant"),
        ("y = Gather(T, i)", "schedule", draw(9), "constant"),
        ("p = MatMul(x, m) y = Add(T, p)", "val_1", draw(1), "weight"),
        ("p = MatMul(x, m) y = Add(p, T)", "val_1", ONE, "constant"),
        ("p = MatMul(x, m) y = Add(p, T)", "offset", CAUSAL, "constant"),
        (f"{LAYER} {NORM} y = Mul(n, T)", "val_1", np.ones(4, np.float32), "weight"),
        (f"{LAYER} {NORM} s = Mul(n, m) y = Add(s, T)", "val_1", np.zeros(4, "f"), "weight"),
        (f"{LAYER} y = Add(h, T)", "positions", draw(4, 4), "weight"),
        (f"{LAYER} y = Add(h, T)", "val_1", SINES, "constant"),
        (f"{LAYER} y = Add(h, T)", "eps", draw(4), "constant"),
        (f"{LAYER} y = Mul(h, T)", "val_1", np.full(4, 1e-6, np.float32), "weight"),
        (f"{LAYER} y = Mul(h, T)", "scale", ONE, "constant"),
        (f"{LAYER} y = Mul(h, T)", "bias", np.tril(np.ones((4, 4), np.float32)), "constant"),
        (f"{LAYER} e = Exp(T) y = Mul(h, e)", "logit_scale", ONE, "weight"),
        (f"{LAYER} y = Concat<axis=0>(T, h)", "cls", draw(1, 4), "weight"),
        (f"{LAYER} y = Concat<axis=0>(T, h)", "val_1", np.zeros((1, 4), "f"), "constant"),
        (f"{LAYER} s = Add(h, T) y = Softmax(s)", "val_1", draw(4, 4), "constant"),
        (f"{LAYER} y = Pow(h, T)", "w", draw(4), "constant"),
        (f"{LAYER} y = Clip(h, T)", "b", ONE, "constant"),
        (f"{LAYER} y = Dropout(h, T)", "p1", ONE, "constant"),
        ("a = Sub(x, T) y = MatMul(a, m)", "centre", draw(4), "constant"),
        ("a = Sub(x, x) y = Div(a, T)", "pixel_std", draw(4), "constant"),
        ("a = Mul(x, T) y = MatMul(a, m)", "factor", draw(4), "constant"),
        ("y = Mul(x, T)", "w", ONE, "weight"),
        ("y = Mul(x, T)", "a", ONE, "weight"),
        ("y = Mul(x, T)", "val_3", ONE, "constant"),
        ("y = LayerNormalization(x, T)", "val_1", np.ones(4, np.float32), "constant"),
        ("y = LayerNormalization(x, T)", "scale", np.ones(4, np.float32), "weight"),
        ("y = BatchNormalization(x, m, m, T, m)", "t1", draw(4), "statistic"),
        ("f = Cast<to=1>(i) a = MatMul(T, f) y = Sin(a)", "val_1", draw(4, 4), "constant"),
        ("a = MatMul(x, T) y = Sin(a)", "val_1", draw(4, 4), "weight"),
        ("y = Relu(x)", "spare", draw(4, 4), "constant"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_use_gives_a_role(text, name, value, role):
    model = load(from_text(text.replace("T,", f"{name},").replace("T)", f"{name})"), {name: value}))
    assert {stored.name: stored.role for stored in model.stored}[name] == role


def test_a_weight_that_only_a_subgraph_reads():
    branches = "then_branch = a () => (float o) { o = MatMul(x, m) },"
    branches += "else_branch = b () => (float o) <float[1] own = {2}> { o = MatMul(x, own) }"
    model = load(from_text(f"y = If<{branches}>(i)", {}))
    assert names(model, "weight") == {"m"}
    assert "'own' is used as a weight, but lies in a subgraph" in model.warnings[0]


# ---- Patterns ----


def test_later_patterns_override_earlier_ones():
    model = load(mlp())
    model.freeze("*")
    assert trained(model) == set()
    model.train("?1")
    model.freeze("b*")
    assert trained(model) == {"w1"}
    for edit in (model.freeze, model.train, model.untie):
        with pytest.raises(abele.InvalidError, match="pattern 'w' matches none"):
            edit("w")
    assert trained(model) == {"w1"}


def test_an_exporters_constant_is_trained_only_on_purpose():
    nodes = [
        constant("fc/Constant_output_0", ONE),
        node("MatMul", ["x", "fc.weight"], ["p"]),
        node("Mul", ["p", "fc/Constant_output_0"], ["y"]),
    ]
    stored = {"fc.weight": draw(4, 4)}
    model = load(make_model(nodes, [port("x", [4])], [port("y", [4])], stored))
    model.train("fc*")
    assert trained(model) == {"fc.weight"}
    model.train("fc/*")
    assert trained(model) == {"fc.weight", "fc/Constant_output_0"}


@pytest.mark.parametrize("opset", [8, 17])
def test_untie_gives_each_use_a_copy(opset, tmp_path):
    text = "tied = Identity(m) a = MatMul(x, m) b = MatMul(a, tied) c = MatMul(b, m) y = Neg(c)"
    proto = from_text(text, {})
    proto = make_model(proto.graph.node, [port("x", [4, 4])], [port("y", [4, 4])], opset=opset)
    proto.graph.node.insert(0, constant("m", draw(4, 4)))
    model = load(proto)
    assert "'m' is shared by 3 nodes" in model.warnings[0]
    model.untie("tied")
    assert names(model, "weight") == {"m", "tied", "m_1"}
    assert model.warnings == []
    x = {"x": draw(4, 4, seed=1)}
    assert_outputs(oracle(save_checked(model, tmp_path / "m.onnx"), x), oracle(proto, x))


def test_twins_are_equal_or_transposed_copies():
    def warnings(other):
        return load(from_text("a = MatMul(x, m) y = MatMul(a, w)", {"w": other})).warnings

    same = draw(4, 4, seed=9)
    for twin in (same, same.T):
        assert "'w' is a twin of 'm'" in warnings(twin)[0]
    same[1, 2] += 1
    assert warnings(same) == []


# ---- PyTorch's exports ----


class FirstOutput(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return self.net(x)[0]


def export(module, x, path, dynamo, **options):
    axes = {"dynamic_shapes": ({0: "batch"},)} if dynamo else {"opset_version": 14}
    torch.onnx.export(
        module.eval(),
        (x,),
        path,
        input_names=["x"],
        dynamo=dynamo,
        verbose=False,
        **axes,
        **options,
    )
    return abele.load(path)


def weight_count(model):
    return sum(int(np.prod(stored.shape)) for stored in model.stored if stored.role == "weight")


def transformer(kind):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 12,
    }
    if kind == "vit":
        config = transformers.ViTConfig(image_size=8, patch_size=4, **sizes)
        net = transformers.ViTModel(config, False)
        # torch.export leaves out a convolution's bias that is all zero.
        nn.init.normal_(net.embeddings.patch_embeddings.projection.bias)
        return FirstOutput(net), torch.randn(2, 3, 8, 8)
    config = transformers.BertConfig(vocab_size=9, max_position_embeddings=5, **sizes)
    return FirstOutput(transformers.BertModel(config, False)), torch.randint(9, (2, 5))


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("kind", ["bert", "vit"])
def test_a_fresh_transformer_unties_into_its_parameters(kind, dynamo, tmp_path):
    module, x = transformer(kind)
    model = export(module, x, tmp_path / "in.onnx", dynamo)
    assert len(model.warnings) == 1
    assert "--untie" in model.warnings[0]
    model.untie("*")
    assert model.warnings == []
    assert weight_count(model) == sum(p.numel() for p in module.parameters())
    saved = save_checked(model, tmp_path / "out.onnx")
    assert_outputs(oracle(saved, {"x": x.numpy()}), [module(x).detach()])

    # The matrices have lost their names, and are found by their modules.
    model.freeze("net.*layer*.0.*")
    left = [s for s in model.stored if s.trained]
    outside = [p for name, p in module.named_parameters() if ".0." not in name]
    assert sorted(np.prod(s.shape) for s in left) == sorted(p.numel() for p in outside)


def test_an_embedding_that_is_written_twice(tmp_path):
    module = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
    module[1].weight = module[0].weight
    model = export(module, torch.randint(9, (2, 5)), tmp_path / "m.onnx", False)
    assert ["twin" in warning for warning in model.warnings] == [True]


def test_what_torch_export_records_decides(tmp_path):
    class Filter(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 4)
            self.alpha = nn.Parameter(torch.tensor(0.3))
            self.register_buffer("bank", torch.randn(4, 4))

        def forward(self, x):
            return self.fc(x @ self.bank) * self.alpha

    model = export(Filter(), torch.randn(2, 4), tmp_path / "m.onnx", True)
    assert names(model, "weight") == {"fc.weight", "fc.bias", "alpha"}
    assert names(model, "constant") == {"bank"}


def conv_net():
    torch.manual_seed(0)
    layers = [[nn.Conv2d(3, 3, 1, bias=False), nn.BatchNorm2d(3), nn.Tanh()] for _ in range(2)]
    return nn.Sequential(*layers[0], *layers[1]), torch.randn(4, 3, 2, 2)


@pytest.mark.parametrize("dynamo", [False, True])
def test_folded_batch_norms_are_reported(dynamo, tmp_path):
    model = export(*conv_net(), tmp_path / "m.onnx", dynamo)
    assert "folded batch norm into 2 convolutions" in model.warnings[-1]


def test_merged_batch_norms_train_as_in_pytorch_once_untied(tmp_path):
    module, x = conv_net()
    model = export(module, x, tmp_path / "m.onnx", False, do_constant_folding=False)
    assert len(model.stored) == 4
    model.untie("*")
    assert names(model, "weight") == dict(module.named_parameters()).keys()
    session = abele.Session(model, "mse", abele.SGD(0.1))
    session.step({"x": x.numpy()}, x.numpy())
    nn.functional.mse_loss(module.train()(x), x).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    for name, value in module.state_dict().items():
        if name.endswith(("weight", "bias", "running_mean")):
            assert_outputs([session.read(name)], [value])


def test_merged_statistics_are_always_apart(tmp_path):
    module, x = conv_net()
    model = export(module, x, tmp_path / "m.onnx", False, do_constant_folding=False)
    session = abele.Session(model, "mse", abele.SGD(0.0))
    session.step({"x": x.numpy()}, x.numpy())
    module.train()(x)
    assert_outputs([session.read("1.bias")], [np.zeros(3)])
    for i in (1, 4):
        assert_outputs([session.read(f"{i}.running_mean")], [module[i].running_mean])

    model.freeze("4.running_*")
    assert trained(model) == {"0.weight", "3.weight"} | {
        f"1.{name}" for name in ("weight", "bias", "running_mean", "running_var")
    }
    assert_outputs(run(model, {"x": x.numpy()}), oracle(tmp_path / "m.onnx", {"x": x.numpy()}))


@pytest.mark.full
def test_the_weights_of_minilm():
    from huggingface_hub import hf_hub_download

    model = abele.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    assert weight_count(model) == transformers.BertModel(config, False).num_parameters()
    assert model.warnings == []
