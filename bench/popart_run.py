"""The cost of a call: popart's `run` on a model of one operator, beside ONNX Runtime's."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime

import popart
from timing import burst, take_turns

# The clock is read around this many calls.
CALLS = 100


def engines() -> dict[str, Callable[[], object]]:
    x = np.ones((1, 8), np.float32)
    builder = popart.Builder()
    inputs = {builder.addInputTensor(popart.TensorInfo(x)): x}
    y = builder.aiOnnx.relu(list(inputs))
    builder.addOutputTensor(y)
    model = builder.getModelProto()

    device = popart.DeviceManager().createCpuDevice()
    ours = popart.InferenceSession(model, popart.DataFlow(1, [y]), device)
    ours.prepareDevice()
    anchors = ours.initAnchorArrays()
    stepio = popart.PyStepIO(inputs, anchors)
    theirs = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return {
        "popart": lambda: ours.run(stepio),
        "popart with a new PyStepIO": lambda: ours.run(popart.PyStepIO(inputs, anchors)),
        "ONNX Runtime": lambda: theirs.run([y], inputs),
    }


def repeat(call: Callable[[], object]) -> None:
    for _ in range(CALLS):
        call()


def measure(rounds: int, seconds: float) -> dict[str, float]:
    """Each engine's seconds for one call."""
    bursts = {name: partial(burst, partial(repeat, f), seconds) for name, f in engines().items()}
    return {name: time / CALLS for name, time in take_turns(bursts, rounds).items()}
