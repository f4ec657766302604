"""The weights of recurrent, quantized, fused and custom operators, and of subgraphs."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import abele
from oracles import assert_close, normal, run_onnxruntime
from samples import command

pytestmark = pytest.mark.filterwarnings("ignore")

ANGLES = np.float32(np.outer(range(4), [1, 0.1, 1, 0.1]))
ZEROS, MATRIX, VECTOR, SCALE = np.zeros((4, 4), "f"), normal(4, 4), normal(4), np.float32(0.1)
HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "ai.graphcore": 1, "my": 1]>'


def parse(text, ports="float[4, 4] x, int64[4] i, int64 n, bool c", **stored):
    proto = onnx.parser.parse_model(f"{HEADER} g ({ports}) => (float y) {{ {text} }}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in stored.items())
    return abele.load(proto.SerializeToString())


def loop(inside, operands):
    ports = "(int64 t, bool k, float h, float w) => (bool k, float next, float same)"
    return f"y, z = Loop<body = b {ports} {{ {inside} }}>(n, c, {operands})"


def branches(yes, no):
    yes, no = (f"b () => (float o) {{ {inside} }}" for inside in (yes, no))
    return f"If<then_branch = {yes}, else_branch = {no}>(c)"


def call(inside, operands):
    callee = f"f (float a, float p) => (float o) {{ {inside} }}"
    return f"y = ai.graphcore.Call<callee = {callee}>({operands})"


STEP = "next = MatMul(h, w) same = Identity(w)"
SCAN = "y = Scan<num_scan_inputs=1, body = b (float h, float w) => (float o) { o = MatMul(h, w) }>"
DYNAMIC = "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, q) f = Cast<to=1>(p)"
ROTARY = "h = MatMul(x, m) r = Gather(T, i)"


@pytest.mark.parametrize(
    ("text", "name", "value", "role"),
    [
        ("y = DeformConv(x, T, x)", "val_1", MATRIX, "weight"),
        ("y = GRU(x, m, T)", "val_1", MATRIX, "weight"),
        ('y = GRU(x, m, m, "", "", T)', "initial_h", ZEROS, "constant"),
        ('y = GRU(x, m, m, "", "", T)', "h0", MATRIX, "weight"),
        (
            "h = MatMul(x, m) r = Relu(h) y = Add(r, T)",
            "linear_1",
            np.tile(VECTOR, (1, 4, 1)),
            "constant",
        ),
        ('y = LSTM(x, m, m, "", "", "", "", T)', "P", ZEROS, "weight"),
        ("h = MatMul(T, m) y = Add(x, h)", "zeros", ZEROS, "constant"),
        ("h = MatMul(m, T) y = MatMul(x, h)", "val_1", ZEROS, "weight"),
        ("y = MatMul(T, x)", "val_1", ZEROS, "weight"),
        ("h = MatMul(x, m) r = Relu(h) y = Add(r, T)", "stack", np.round(MATRIX), "constant"),
        ("h = MatMul(x, m) r = Relu(h) y = Add(r, T)", "stack", MATRIX, "weight"),
        ('y = Resize(x, "", T)', "w", VECTOR, "constant"),
        ("y = RoiAlign(x, T, i)", "boxes", MATRIX, "constant"),
        (
            "q = QuantizeLinear(T, m) d = DequantizeLinear(q, m) y = MatMul(x, d)",
            "val_1",
            MATRIX,
            "weight",
        ),
        (
            "q = QuantizeLinear(m, T) d = DequantizeLinear(q, T) y = MatMul(x, d)",
            "w",
            VECTOR,
            "constant",
        ),
        (f"{DYNAMIC} both = Mul(s, T) y = Mul(f, both)", "fc_scale", VECTOR, "constant"),
        ("y = com.microsoft.Attention(x, T, m)", "val_1", MATRIX, "weight"),
        ("y = com.microsoft.Attention(x, m, T)", "val_1", VECTOR * 0, "weight"),
        ("y = com.microsoft.MultiHeadAttention(x, x, x, T)", "val_1", VECTOR, "weight"),
        ("y = com.microsoft.RotaryEmbedding(x, i, T, m)", "table", MATRIX, "constant"),
        (f"{ROTARY} y = RotaryEmbedding(h, r, r)", "val_1", MATRIX, "constant"),
        (f"{ROTARY} y = Mul(h, r)", "val_1", np.cos(ANGLES), "constant"),
        (f"{ROTARY} y = Mul(h, r)", "val_1", np.sin(ANGLES), "constant"),
        ("y = Attention(x, x, x, T)", "val_1", MATRIX, "constant"),
        ("y = Attention(T, x, x)", "latents", MATRIX, "weight"),
        ("y = my.Layer(x, T)", "kernel", MATRIX, "weight"),
        ("y = my.Layer(x, T)", "val_1", MATRIX, "constant"),
        ("y = my.Layer(x, T)", "slope", SCALE, "constant"),
        (loop(STEP, "x, T"), "val_1", MATRIX, "weight"),
        (loop(STEP, "T, m"), "val_1", ZEROS, "constant"),
        (loop("next = MatMul(h, w) same = Relu(h)", "x, T"), "val_1", ZEROS, "constant"),
        (f"{SCAN}(x, T)", "val_1", normal(3, 4, 4), "weight"),
        (f"{SCAN}(T, x)", "start", ZEROS, "constant"),
        (
            f"w = {branches('o = Identity(T)', 'o = Identity(m)')} y = MatMul(x, w)",
            "val_1",
            MATRIX,
            "weight",
        ),
        (call("o = MatMul(a, p)", "x, T"), "val_1", MATRIX, "weight"),
        (call("o = BatchNormalization(a, m, m, p, m)", "x, T"), "t1", VECTOR, "statistic"),
        (
            "d = ai.graphcore.Detach(T) y = BatchNormalization(x, m, m, m, d)",
            "t1",
            VECTOR,
            "statistic",
        ),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) else "",
)
def test_a_use_gives_a_role(text, name, value, role):
    text = text.replace("T,", f"{name},").replace("T)", f"{name})")
    model = parse(text, m=normal(4, 4, seed=9), **{name: value})
    assert {stored.name: stored.role for stored in model.stored}[name] == role


@pytest.mark.parametrize(
    ("text", "shape", "kept"),
    [
        ("y = ConvTranspose(x, w)", (4, 5, 3), "3, 5, 4"),
        (
            "q = QuantizeLinear(w, s) d = DequantizeLinear(q, s) y = Conv(x, d)",
            (5, 4, 3),
            "3, 4, 5",
        ),
        ("y = RNN(x, w, r)", (1, 7, 6), "1, 6, 7"),
    ],
)
def test_a_weight_is_kept_as_its_kernel_reads_it(text, shape, kept):
    model = parse(text, "float[2, 4, 6] x", w=normal(*shape), s=SCALE, r=normal(1, 7, 7))
    session = abele.Session(model, "mse", abele.SGD(lr=0.1), threads=1)
    x = normal(2, 4, 6)
    session.step([x], session.run([x])["y"] + 1)
    assert f"float32[{kept}] = state" in session.program_text()
    assert (session.read("w") != normal(*shape)).any()


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(3, 6, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(12, 2)

    def forward(self, x):
        return self.head(self.layers(x)[0].mean(1))


class Unrolled(nn.Module):
    """Tracing makes constants of the first state and of the matrix that is no buffer."""

    def __init__(self):
        super().__init__()
        self.cell, self.basis = nn.GRUCell(3, 2), torch.randn(3, 3)

    def forward(self, x):
        state = None
        for step in (x @ self.basis).unbind(1):
            state = self.cell(step, state)
        return state


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.mix = nn.ConvTranspose2d(3, 8, 4, 2, 1), nn.Conv2d(2, 2, 3)
        self.shift = nn.Linear(8, 6)

    def forward(self, x):
        x = self.up(x)
        grid = F.affine_grid(self.shift(x.mean((2, 3))).view(-1, 2, 3), x.shape, False)
        x = F.pixel_shuffle(F.grid_sample(x, grid, align_corners=False), 2)
        x = self.mix(F.interpolate(x, scale_factor=0.75, mode="bilinear"))
        return F.interpolate(x, scale_factor=2).amax((2, 3))


NETWORKS = {
    "lstm": (lambda: Recurrent(nn.LSTM), (70, 3)),
    "gru": (lambda: Recurrent(nn.GRU), (4, 3)),
    "unrolled": (Unrolled, (4, 3)),
    "decoder": (Decoder, (3, 3, 3)),
}


@pytest.mark.parametrize("batch", [None, 1, 4])
@pytest.mark.parametrize("name", NETWORKS)
def test_an_export_trains_with_no_flags_as_in_pytorch(name, batch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    module, x, labels = make(), torch.randn(batch or 4, *shape), torch.tensor([0, 1, 1, 0])
    axes = {} if batch else {"x": {0: "batch"}}
    torch.onnx.export(
        module,
        (x,),
        "in.onnx",
        input_names=["x"],
        dynamic_axes=axes,
        dynamo=False,
        opset_version=20,
    )
    weights = [s for s in abele.load("in.onnx").stored if s.role == "weight"]
    assert sum(np.prod(s.shape) for s in weights) == sum(p.numel() for p in module.parameters())

    x = torch.randn(4, *shape)
    np.savez("data.npz", x=x.numpy(), y=labels.numpy())
    flags = ["--loss=cross-entropy", "--optimizer=sgd", "--lr=0.5", "--epochs=1", "--batch-size=4"]
    command("train", "in.onnx", "--data", "data.npz", "--output", "out.onnx", *flags)
    F.cross_entropy(module(x), labels).backward()
    torch.optim.SGD(module.parameters(), lr=0.5).step()
    x = x[: batch or 4]
    assert_close(run_onnxruntime("out.onnx", {"x": x.numpy()})[0], module(x).detach(), 1e-4)


def test_the_constants_of_a_frozen_module_are_its_weights(tmp_path):
    module = torch.jit.freeze(torch.jit.script(nn.Sequential(nn.Linear(3, 4)).eval()))
    torch.onnx.export(module, (torch.ones(1, 3),), tmp_path / "m.onnx", dynamo=False)
    model = abele.load(tmp_path / "m.onnx")
    model.add_head(2)
    assert [stored.role for stored in model.stored] == ["weight"] * 4


def test_an_exponent_that_is_exported_as_a_parameter_is_a_weight():
    proto = onnx.parser.parse_model(
        f"{HEADER} g (float[4] x) => (float y) <float[1] p = {{3}}> {{ y = Pow(x, p) }}"
    )
    assert abele.load(proto).stored[0].role == "constant"
    proto.graph.value_info.add(name="p").metadata_props.add(
        key="pkg.torch.export.graph_signature.InputSpec.kind", value="PARAMETER"
    )
    assert abele.load(proto).stored[0].role == "weight"


def test_a_traced_matrix_is_constant_beside_a_lone_scale(tmp_path):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.basis, self.gain = torch.randn(3, 3), nn.Parameter(torch.randn(3))

        def forward(self, x):
            return x @ self.basis * self.gain

    torch.onnx.export(Scaled(), (torch.ones(1, 3),), tmp_path / "m.onnx", dynamo=False)
    assert [s.name for s in abele.load(tmp_path / "m.onnx").stored if s.trained] == ["gain"]
