"""Seeded graphs of smooth operators, in which values are read several times and through views."""

import math

import numpy as np

from oracles import Graph, ints


class RandomGraph(Graph):
    """`shapes` holds each tensor made so far. `weights` are the names of the stored ones."""

    def __init__(self, seed, length=14):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.shapes, self.weights = {}, []
        shape = [self.size() for _ in range(self.rng.integers(2, 5))]
        shape[0] = int(self.rng.integers(2, 5))
        self.shapes[self.input(self.values(*shape))] = shape
        for _ in range(length):
            x = list(self.shapes)[-min(self.rng.geometric(0.6), len(self.shapes))]
            step = self.choose(*STEPS)
            name, shape = step(self, x, list(self.shapes[x]))
            if math.prod(shape) < 40_000:
                self.shapes[name] = shape
        self.results = list(dict.fromkeys([*list(self.shapes)[-2:], self.choose(*self.shapes)]))
        terms = [
            self.node("Mul", y, self.input(self.values(*self.shapes[y]))) for y in self.results
        ]
        self.loss = self.node("Sum", *(self.node("ReduceMean", t, keepdims=0) for t in terms))

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def size(self):
        return self.choose(1, 2, 3, 4, 7, 16, 19)

    def values(self, *shape):
        return np.asarray(self.rng.standard_normal(shape), np.float32)

    def weight(self, *shape, fan_in=1):
        self.weights.append(self.stored(self.values(*shape) / np.float32(fan_in**0.5)))
        return self.weights[-1]

    def axis(self, shape):
        return int(self.rng.integers(len(shape)))


def unary(g, x, shape):
    return g.node(
        g.choose("Tanh", "Sigmoid", "Neg", "Gelu", "Softplus", "Identity", "Sin"), x
    ), shape


def binary(g, x, shape):
    other = g.choose(*(name for name, s in g.shapes.items() if s == shape))
    return g.node(g.choose("Add", "Sub", "Mul"), g.node("Tanh", other), x), shape


def affine(g, x, shape):
    part = [g.choose(1, n) for n in shape[g.axis(shape) :]]
    return g.node(g.choose("Add", "Mul", "Sub"), x, g.weight(*part)), shape


def constant(g, x, shape):
    number = g.node("Abs", np.float32(g.choose(1, -1, 2, 0.5)))
    return g.node(g.choose("Add", "Mul", "Div"), x, number), shape


def transpose(g, x, shape):
    perm = g.rng.permutation(len(shape)).tolist()
    return g.node("Transpose", x, perm=perm), [shape[i] for i in perm]


def reshape(g, x, shape):
    axis = g.axis(shape)
    if len(shape) < 4 and shape[axis] % 2 == 0:
        shape[axis : axis + 1] = 2, shape[axis] // 2
    elif len(shape) > 2:
        shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
    return g.node("Reshape", x, ints(*shape)), shape


def part(g, x, shape):
    axis, step = g.axis(shape), g.choose(1, 2, -1)
    start, end = int(g.rng.integers(shape[axis])), 10**6 * step
    shape[axis] = len(range(shape[axis])[start:end:step])
    return g.node("Slice", x, [start], [end], [axis], [step]), shape


def concat(g, x, shape):
    axis = g.axis(shape)
    shape[axis] *= 2
    return g.node("Concat", g.node("Cos", x), x, axis=axis), shape


def gather(g, x, shape):
    axis = g.axis(shape)
    indices = g.rng.integers(shape[axis], size=g.size())
    shape[axis] = len(indices)
    return g.node("Gather", x, indices, axis=axis), shape


def reduce(g, x, shape):
    axes = {g.axis(shape), g.axis(shape)}
    y = g.node(g.choose("ReduceMean", "ReduceLogSumExp"), x, sorted(axes))
    if g.choose(True, False):
        return g.node("Sub", x, y), shape
    return y, [1 if i in axes else n for i, n in enumerate(shape)]


def expand(g, x, shape):
    shape = [3 if n == 1 else n for n in shape]
    return g.node("Expand", x, ints(*shape)), shape


def softmax(g, x, shape):
    return g.node(g.choose("Softmax", "LogSoftmax"), x, axis=g.axis(shape)), shape


def norm(g, x, shape):
    if g.choose(True, False):
        scale, bias = g.weight(shape[-1]), g.weight(shape[-1])
        return g.node("LayerNormalization", x, scale, bias, epsilon=0.1), shape
    scale, bias, mean = (g.weight(shape[1]) for _ in range(3))
    variance = g.stored(1 + g.values(shape[1]) ** 2)
    return g.node("BatchNormalization", x, scale, bias, mean, variance, epsilon=0.1), shape


def linear(g, x, shape):
    inputs, shape[-1] = shape[-1], g.size()
    w = g.weight(inputs, shape[-1], fan_in=inputs)
    y = g.node("Add", g.node("MatMul", x, w), g.weight(shape[-1]))
    if g.choose(True, False, False):  # the same weight again, transposed
        return g.node("MatMul", g.node("Tanh", y), g.node("Transpose", w)), [*shape[:-1], inputs]
    return y, shape


def gram(g, x, shape):
    perm = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    y = g.node("MatMul", g.node("Tanh", x), g.node("Transpose", x, perm=perm))
    return g.node("Div", y, np.float32(shape[-1])), [*shape[:-1], shape[-2]]


def window(g, x, shape):
    count, stride = len(shape) - 2, g.choose(1, 2)
    if count < 1:
        return linear(g, x, shape)
    attrs = {"kernel_shape": [3] * count, "pads": [1] * 2 * count, "strides": [stride] * count}
    image = [math.ceil(n / stride) for n in shape[2:]]
    if g.choose(True, False, False):
        return g.node("AveragePool", x, **attrs), [*shape[:2], *image]
    groups, filters = g.choose((1, g.size()), (shape[1], shape[1]))
    channels = shape[1] // groups
    w = g.weight(filters, channels, *[3] * count, fan_in=channels * 3**count)
    return g.node("Conv", x, w, g.weight(filters), group=groups, **attrs), [
        shape[0],
        filters,
        *image,
    ]


def dropout(g, x, shape):
    return g.node("Dropout", x, np.float32(0.25)), shape


STEPS = [
    *(unary, unary, binary, binary, affine, constant, transpose, reshape, part, concat, gather),
    *(reduce, expand, softmax, norm, linear, linear, gram, window, window, dropout),
]
