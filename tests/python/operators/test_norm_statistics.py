"""Batch norm's old forms, and the norms of PopART's dialect."""

import numpy as np
import pytest

import popart
from oracles import Graph, assert_close, normal

X = normal(4, 6, 3) * 2 + 1
SCALE, BIAS, MEAN, VARIANCE = (np.abs(normal(6, seed=seed)) + 0.5 for seed in range(4))


def normalized(mean, variance, x=X):
    gain = SCALE / np.sqrt(variance + 1e-5)
    return (x - mean[:, None]) * gain[:, None] + BIAS[:, None]


def moved(old, batch):
    return 0.9 * old + 0.1 * batch


def five_outputs(unbiased=False):
    mean, variance = X.mean((0, 2)), X.var((0, 2), ddof=unbiased)
    y = normalized(mean, X.var((0, 2)))
    return [y, moved(MEAN, mean), moved(VARIANCE, variance), mean, variance]


@pytest.mark.parametrize("opset", [6, 7, 9])
def test_five_outputs_are_the_running_statistics_and_the_batchs(opset):
    graph = Graph(opset)
    inputs = map(graph.input, [X, SCALE, BIAS, MEAN, VARIANCE])
    names = graph.node("BatchNormalization", *inputs, outputs=5)
    for got, want in zip(graph.run(*names), five_outputs(), strict=True):
        assert_close(got, want)


class Network:
    """A builder with the input x and the four stored tensors of a batch norm."""

    def __init__(self, x=X):
        self.builder, self.data = popart.Builder(), x
        self.x = self.builder.addInputTensor(popart.TensorInfo(x))
        stored = [SCALE.astype(x.dtype), BIAS.astype(x.dtype), MEAN.astype(x.dtype), VARIANCE]
        self.stored = [self.builder.addInitializedInputTensor(array) for array in stored]

    def run(self, outputs, train=False, **settings):
        """The outputs of one step, and the stored tensors after it."""
        options = popart.SessionOptions()
        for name, value in settings.items():
            setattr(options, name, value)
        given = {
            "dataFlow": popart.DataFlow(1, outputs),
            "deviceInfo": popart.DeviceManager().createCpuDevice(),
            "userOptions": options,
        }
        if train:
            given["loss"] = self.builder.aiGraphcore.l1loss([outputs[0]], 1.0)
            given["optimizer"] = popart.ConstSGD(0.1, weight_decay=0.1)
        kind = popart.TrainingSession if train else popart.InferenceSession
        session = kind(self.builder.getModelProto(), **given)
        session.prepareDevice()
        session.weightsFromHost()
        anchors = session.initAnchorArrays()
        session.run(popart.PyStepIO({self.x: self.data}, anchors))
        weights = {
            name: np.zeros(6, session.getInfo(name).data_type_lcase()) for name in self.stored
        }
        session.weightsToHost()
        session.readWeights(popart.PyWeightsIO(weights))
        return [anchors[name] for name in outputs], list(weights.values())


def detached(net):
    statistics = [net.builder.aiGraphcore.detach([name]) for name in net.stored[2:]]
    return net.builder.aiOnnx.batchnormalization([net.x, *net.stored[:2], *statistics], 5)


def callee_of(net):
    callee = net.builder.createSubgraphBuilder()
    inputs = [callee.addUntypedInputTensor() for _ in range(5)]
    for output in callee.aiOnnx.batchnormalization(inputs, 5):
        callee.addOutputTensor(output)
    return callee


FORMS = {
    "plain": lambda net: net.builder.aiOnnx.batchnormalization([net.x, *net.stored], 5),
    "detached": detached,
    "called": lambda net: net.builder.aiGraphcore.call([net.x, *net.stored], 5, callee_of(net)),
    "unbiased": lambda net: net.builder.aiGraphcore.batchnormalization([net.x, *net.stored], 5),
}


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_five_outputs_use_the_batch_and_training_keeps_the_statistics(form, train):
    net, wanted = Network(), five_outputs(form == "unbiased")
    results, (scale, _, mean, variance) = net.run(FORMS[form](net), train)
    for got, want in zip(results, wanted, strict=True):
        assert_close(got, want)
    assert (scale != SCALE).all() == train
    assert_close([mean, variance], wanted[1:3] if train else [MEAN, VARIANCE])


def test_statistics_that_two_calls_share_move_twice():
    net = Network()
    callee, call = callee_of(net), net.builder.aiGraphcore.call
    y = call([call([net.x, *net.stored], 5, callee)[0], *net.stored], 5, callee)[0]
    mean = net.run([y], train=True)[1][2]
    assert_close(mean, moved(moved(MEAN, X.mean((0, 2))), BIAS))


def test_one_output_uses_the_stored_statistics_even_in_training():
    net = Network()
    y = net.builder.aiOnnx.batchnormalization([net.x, *net.stored], 1)
    (got,), (scale, _, mean, variance) = net.run(y, train=True)
    assert_close(got, normalized(MEAN, VARIANCE))
    assert (scale != SCALE).all()
    np.testing.assert_array_equal([mean, variance], [MEAN, VARIANCE])


def test_each_statistic_keeps_its_type():
    net = Network(X.astype(np.float16))
    results, _ = net.run(FORMS["plain"](net), train=True)
    assert [x.dtype.itemsize for x in results] == [2, 2, 4, 2, 4]
    for got, want in zip(results, five_outputs(), strict=True):
        assert_close(got, want, 2e-3)


@pytest.mark.parametrize("strided", [False, True])
def test_group_norm_gives_its_statistics(strided):
    net = Network()
    outputs = net.builder.aiGraphcore.groupnormalization([net.x, *net.stored[:2]], 2)
    (y, mean, inverse), _ = net.run(outputs, groupNormStridedChannelGrouping=strided)
    group_of = np.arange(6) % 2 if strided else np.arange(6) // 3
    groups = np.stack([X[:, group_of == group] for group in (0, 1)], 1)
    means, variances = groups.mean((2, 3)), groups.var((2, 3))
    assert_close(mean, means.ravel())
    assert_close(inverse, 1 / np.sqrt(variances.ravel() + 1e-5))
    assert_close(y, list(map(normalized, means[:, group_of], variances[:, group_of], X)))
