"""A trainer in each package, whose weight counts its updates."""

import contextlib
import gc
import os
import signal
import traceback

import numpy as np
import torch
from onnx import TensorProto, helper

import abele
import popart
import poptorch
from samples import loaded, make_model, port

ENDLESS = 2**62


def looping(size=4):
    """The product of `x` and a weight, with cos applied `trips` times."""
    body = helper.make_graph(
        [helper.make_node("Identity", ["on"], ["still"]), helper.make_node("Cos", ["v"], ["next"])],
        "body",
        [port("i", [], TensorProto.INT64), port("on", [], TensorProto.BOOL), port("v", None)],
        [port("still", [], TensorProto.BOOL), port("next", None)],
    )
    return make_model(
        [("Mul", ["x", "w"], "first"), ("Loop", ["trips", "", "first"], "y", {"body": body})],
        [port("x", ["N", size]), port("trips", [], TensorProto.INT64)],
        [port("y", ["N", size])],
        {"w": np.ones(size, np.float32)},
    )


def counting():
    """With x at -1, each update of SGD at the rate 1 adds 1 to `w`."""
    return make_model(
        [("Mul", ["x", "w"], "loss")],
        [port("x", [1])],
        [port("loss", [1])],
        {"w": np.zeros(1, np.float32)},
    )


class Abele:
    def __init__(self, updates):
        self.session = abele.Session(loaded(counting()), "loss", abele.SGD(lr=1))
        self.x, self.updates = np.full(1, -1, np.float32), updates

    def train(self):
        if self.updates == 1:
            self.session.step(self.x)
        else:
            self.session.fit(self.x, epochs=self.updates, batch_size=1, progress=False)

    def count(self):
        return self.session.read("w").item()


class Popart:
    def __init__(self, updates):
        self.session = popart.TrainingSession(
            counting().SerializeToString(),
            popart.DataFlow(updates, {}),
            "loss",
            popart.ConstSGD(1),
            popart.DeviceManager().createCpuDevice(),
        )
        self.session.prepareDevice()
        self.session.weightsFromHost()
        self.stepio = popart.PyStepIO({"x": np.full((updates, 1), -1, np.float32)}, {})

    def train(self):
        self.session.run(self.stepio)

    def count(self):
        w = np.zeros(1, np.float32)
        self.session.weightsToHost()
        self.session.readWeights(popart.PyWeightsIO({"w": w}))
        return w.item()


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return poptorch.identity_loss(x * self.w, "sum")


class Poptorch:
    def __init__(self, updates):
        self.module, self.x = Counter(), torch.from_numpy(np.full(updates, -1, np.float32))
        self.optimizer = poptorch.optim.SGD(self.module.parameters(), lr=1)
        options = poptorch.Options().deviceIterations(updates)
        options.showCompilationProgressBar(False)
        self.model = poptorch.trainingModel(self.module, options, self.optimizer)
        self.model.compile(self.x)

    def train(self):
        self.model(self.x)

    def count(self):
        self.model.copyWeightsToHost()
        self.optimizer.state_dict()
        return self.module.w.item()


TRAINERS = [Abele, Popart, Poptorch]


@contextlib.contextmanager
def signalled(handler=signal.default_int_handler, every=0.0):
    """The handler is due after 0.05 seconds of computing, so a busy machine does not matter."""
    # Python drops what a handler raises inside a callback of the collector, and Hypothesis has one.
    gc.disable()
    previous = signal.signal(signal.SIGPROF, handler)
    signal.setitimer(signal.ITIMER_PROF, 0.05, every)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
        gc.enable()


def check_in_child(check):
    if (child := os.fork()) == 0:
        try:
            signal.alarm(600)
            check()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
