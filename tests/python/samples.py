"""Small models and data for the tests of the command, the package and the examples."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import abele

ROOT = Path(__file__).parents[2]
BUILD = Path(abele.__file__).parents[2]
COMMAND = os.environ.get("ABELE_COMMAND", BUILD / "abele")
# For a process that could not write its counts whole, in a build that measures coverage.
NO_COVERAGE = {"GCOV_PREFIX": os.devnull, "GCOV_ERROR_FILE": os.devnull}


def execute(*words, status=0, **options):
    """Run a program, check its exit status and return what it printed."""
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


# Runs the program that follows it, and prints its peak resident bytes. A child's peak starts at its
# parent's, so a small process must start it.
WAITER = (
    sys.executable,
    "-S",
    "-c",
    """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
os.write(1, b"peak %d\\n" % (1024 * usage.ru_maxrss))
sys.exit(status != 0)
""",
)


def run_for_peak(*words):
    """What a program prints, and its peak resident bytes."""
    *printed, peak = execute(*WAITER, *words).stdout.splitlines()
    return "\n".join(printed), int(peak.removeprefix("peak "))


def command(*words, status=0):
    return execute(COMMAND, *words, status=status)


def port(name, shape, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def make_model(nodes, inputs, outputs, stored=None):
    """Each node is (operator, inputs, output) and may end in a dict of attributes."""
    graph = helper.make_graph(
        [helper.make_node(op, ins, [out], **dict(*attrs)) for op, ins, out, *attrs in nodes],
        "sample",
        inputs,
        outputs,
        [numpy_helper.from_array(array, name) for name, array in (stored or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def random_weights(**shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def mlp(batch="N", last="Identity"):
    """Four features to three classes."""
    return make_model(
        [
            ("Gemm", ["x", "w1", "b1"], "sum"),
            ("Tanh", ["sum"], "hidden"),
            ("Gemm", ["hidden", "w2", "b2"], "scores"),
            (last, ["scores"], "out"),
        ],
        [port("x", [batch, 4])],
        [port("out", [batch, 3])],
        random_weights(w1=(4, 8), b1=8, w2=(8, 3), b2=3),
    )


def mlp_with_spare():
    """The MLP with a second output, whose weight `spare` a loss on the first does not reach."""
    model = mlp()
    model.graph.node.append(helper.make_node("MatMul", ["hidden", "spare"], ["aside"]))
    model.graph.initializer.append(numpy_helper.from_array(np.ones((8, 2), np.float32), "spare"))
    model.graph.output.append(port("aside", ["N", 2]))
    return model


def regression_with_loss():
    """A linear map that computes its own loss from the inputs `x` and `wanted`."""
    return make_model(
        [
            ("MatMul", ["x", "w"], "guess"),
            ("Sub", ["guess", "wanted"], "miss"),
            ("Mul", ["miss", "miss"], "squares"),
        ],
        [port("x", ["N", 4]), port("wanted", ["N", 2])],
        [port("squares", ["N", 2])],
        random_weights(w=(4, 2)),
    )


def encoder():
    """A text encoder in miniature, with 20 tokens."""
    tokens = ["N", "T"]
    return make_model(
        [
            ("Gather", ["table", "input_ids"], "embedded"),
            ("MatMul", ["embedded", "mix"], "mixed"),
            ("Cast", ["attention_mask"], "real", {"to": TensorProto.FLOAT}),
            ("Unsqueeze", ["real", "last"], "gate"),
            ("Add", ["mixed", "gate"], "last_hidden_state"),
        ],
        [port(name, tokens, TensorProto.INT64) for name in ("input_ids", "attention_mask")],
        [port("last_hidden_state", [*tokens, 16])],
        {**random_weights(table=(20, 16), mix=(16, 16)), "last": np.array([2])},
    )


def blobs(count, seed=0):
    """Samples for the MLP, in three well separated classes."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 3, count)
    return {"x": (3 * np.eye(4)[y] + random.normal(0, 0.5, (count, 4))).astype(np.float32), "y": y}


def sentences(count, seed=0):
    """Samples for the encoder: class k uses the tokens 5k to 5k + 4, and the padding is noise."""
    random = np.random.default_rng(seed)
    y = random.integers(0, 4, count)
    mask = np.arange(6) < random.integers(1, 7, (count, 1))
    words = 5 * y[:, None] + random.integers(0, 5, mask.shape)
    ids = np.where(mask, words, random.integers(0, 20, mask.shape))
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "y": y}


def loaded(model):
    return abele.load(model.SerializeToString())


def weights_in(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def reference_output(model, data):
    """ONNX Runtime's first output, for a file or a ModelProto."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source)
    return session.run(None, {port.name: data[port.name] for port in session.get_inputs()})[0]


def reference_accuracy(model, data):
    return np.mean(reference_output(model, data).argmax(1) == data["y"])
