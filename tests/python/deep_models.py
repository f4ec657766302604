"""Deep models whose activations outweigh their weights, with their data."""

import numpy as np

import abele


class Layers:
    """Adds nodes to a model. `marks` are given to each."""

    def __init__(self):
        self.model, self.marks, self.weights = abele.Model(20), {}, []
        self._random, self._count = np.random.default_rng(0), 0

    def _name(self, stem):
        self._count += 1
        return f"{stem}{self._count}"

    def weight(self, *shape, mean=0.0, fan=None):
        self.weights.append(self._name("w"))
        array = mean + self._random.normal(size=shape) / (fan or shape[0]) ** 0.5
        self.model.add_weight(self.weights[-1], array.astype(np.float32))
        return self.weights[-1]

    def constant(self, value):
        name = self._name("c")
        self.model.add_constant(name, value)
        return name

    def node(self, op, *inputs, **attrs):
        name = self._name(op)
        self.model.add_node(op, inputs, name, **self.marks, **attrs)
        return name

    def dense(self, x, rows, columns, **marks):
        product = self.node("MatMul", x, self.weight(rows, columns), **marks)
        return self.node("Add", product, self.weight(columns))

    def norm(self, x, width):
        return self.node("LayerNormalization", x, self.weight(width, mean=1), self.weight(width))

    def dropout(self, x, ratio):
        return self.node("Dropout", x, self.constant(np.float32(ratio))) if ratio else x

    def attention(self, x, width, dropout, heads=2):
        def split(*order):
            shape = self.constant(np.array([0, 0, heads, -1]))
            y = self.node("Reshape", self.dense(x, width, width), shape)
            return self.node("Transpose", y, perm=list(order))

        scores = self.node("MatMul", split(0, 2, 1, 3), split(0, 2, 3, 1))
        scores = self.node("Mul", scores, self.constant(np.float32((width / heads) ** -0.5)))
        weights = self.dropout(self.node("Softmax", scores), dropout)
        y = self.node(
            "Transpose", self.node("MatMul", weights, split(0, 2, 1, 3)), perm=[0, 2, 1, 3]
        )
        return self.dense(
            self.node("Reshape", y, self.constant(np.array([0, 0, -1]))), width, width
        )

    def finish(self, y):
        self.model.add_node("Identity", y, "y")
        self.model.add_output("y")
        return self


CHECKPOINT = {"__recompute_output_in_backward_pass": 1}


def transformer(layers, width=16, dropout=0.0, marks=lambda layer: {}, checkpoints=False):
    """From x [batch, length, width] to the logits y [batch, 3]."""
    net, x = Layers(), "x"
    net.model.add_input(x, np.float32, ["batch", "length", width])
    for layer in range(layers):
        net.marks = marks(layer)
        x = net.node(
            "Add", x, net.dropout(net.attention(net.norm(x, width), width, dropout), dropout)
        )
        hidden = net.node("Gelu", net.dense(net.norm(x, width), width, 4 * width))
        x = net.node("Add", x, net.dropout(net.dense(hidden, 4 * width, width), dropout))
        net.marks = {}
        if checkpoints:
            x = net.node("Identity", x, **CHECKPOINT)
    pooled = net.node("ReduceMean", net.norm(x, width), net.constant(np.array([1])), keepdims=0)
    return net.finish(net.dense(pooled, width, 3))


def convnet(layers, channels=8, batch_norm=False):
    """From x [batch, channels, rows, columns] to the logits y [batch, 3]."""
    net, x = Layers(), "x"
    net.model.add_input(x, np.float32, ["batch", channels, "rows", "columns"])
    for _ in range(layers):
        filters = net.weight(channels, channels, 3, 3, fan=9 * channels)
        y = net.node("Conv", x, filters, pads=[1] * 4)
        affine = net.weight(channels, mean=1), net.weight(channels)
        if batch_norm:
            statistics = net.weight(channels), net.weight(channels, mean=3)
            y = net.node("BatchNormalization", y, *affine, *statistics)
        else:
            y = net.node("InstanceNormalization", y, *affine)
        x = net.node("Relu", y)
    x = net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    return net.finish(net.dense(net.node("Flatten", net.node("GlobalAveragePool", x)), channels, 3))


def labelled(*shape):
    random = np.random.default_rng(1)
    return random.normal(size=shape).astype(np.float32), random.integers(3, size=shape[0])


def new_session(net, **options):
    return abele.Session(net.model, "cross-entropy", abele.SGD(lr=0.05, momentum=0.9), **options)


def trained(net, batch, steps=2, **options):
    """The plan, and all weights and statistics after some steps."""
    session = new_session(net, **options)
    plan = session.compile(*batch)
    for _ in range(steps):
        session.step(*batch)
    return plan, np.concatenate([session.read(name).ravel() for name in net.weights])


def assert_same_weights(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)
