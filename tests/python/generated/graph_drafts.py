"""A valid ONNX graph that grows node by node, with its values from ONNX's reference evaluator.

Each tensor is computed three times: plainly, and with its rounding errors enlarged in two opposite
ways. That shows how closely another implementation can agree. A node at which the three part ways,
such as a Floor next to a whole number, is not taken.
"""

import functools
import random
from collections import ChainMap
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]
FLOATS = [np.dtype(np.float32), np.dtype(np.float64), *HALVES]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
BOOL = np.dtype(bool)
NUMBERS = FLOATS + INTEGERS
TYPES = [*NUMBERS, BOOL]

MOST_ELEMENTS, LARGEST = 1500, 1e3


class Unsuitable(Exception):
    """The node would be invalid in this opset, or its result is not well defined."""


def require(condition):
    if not condition:
        raise Unsuitable


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(eq=False)
class Tensor:
    name: str
    arrays: tuple  # the plain value, and the two shaken ones

    array = property(lambda self: self.arrays[0])
    shape = property(lambda self: self.array.shape)
    rank = property(lambda self: self.array.ndim)
    dtype = property(lambda self: self.array.dtype)

    @property
    def doubt(self):
        plain, *shaken = (array.astype(np.float64) for array in self.arrays)
        return max(np.abs(array - plain).max(initial=0) for array in shaken)

    def port(self):
        return helper.make_tensor_value_info(self.name, code_of(self.dtype), self.shape)


@functools.cache
def schema_of(op, opset):
    try:
        schema = onnx.defs.get_schema(op, opset)
    except onnx.defs.SchemaError:
        return None
    kinds = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
    inputs = [(x.name, kinds.get(x.type_str, [x.type_str])) for x in schema.inputs]
    outputs = [kinds.get(y.type_str, [y.type_str]) for y in schema.outputs]
    return None if schema.deprecated else (inputs, outputs, set(schema.attributes))


def type_text(dtype):
    return f"tensor({onnx.TensorProto.DataType.Name(code_of(dtype)).lower()})"


# These move, pick or compare their operands, and so round nothing.
EXACT = set(
    """Abs Ceil Clip Compress Concat ConstantOfShape DepthToSpace Dropout Expand EyeLike Flatten
    Floor Gather GatherElements GatherND GlobalMaxPool Hardmax Identity Max MaxPool Min Neg OneHot
    Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Round Sign Slice SpaceToDepth Split Squeeze
    Tile TopK Transpose Trilu Unsqueeze Where CenterCropPad""".split()  # noqa: SIM905
)


# These stay valid where a shape differs from one trip of a loop to the next.
ANY_SHAPE = {"Identity", "Transpose", "GatherND", "ReduceSum", "Tanh", "Relu", "Cast"}


class Evaluator:
    """Runs nodes on Tensors. Control flow is walked here, so that each trip is shaken too."""

    def __init__(self, opset, generator):
        self.opset, self.generator = opset, generator
        self.shapes = {}  # of the operands that each node was made for

    def run(self, node, scope):
        inputs = [scope[name] if name else None for name in node.input]
        shapes = [x.shape for x in inputs if x]
        require(self.shapes.setdefault(node.name, shapes) == shapes or node.op_type in ANY_SHAPE)
        attributes = {a.name: a for a in node.attribute}
        walk = getattr(self, f"walk_{node.op_type.lower()}", None)
        results = walk(attributes, inputs, scope) if walk else self.compute(node, inputs)
        return [Tensor(name, arrays) for name, arrays in zip(node.output, results, strict=True)]

    def compute(self, node, inputs):
        # NumPy sums halves in half precision, so they are widened and the result is rounded once.
        half = next((x.dtype for x in inputs if x and x.dtype in HALVES), None)
        half = None if node.op_type in ("Cast", "CastLike") else half
        evaluator = ReferenceEvaluator(node, opsets={"": self.opset})
        runs = []
        for lane in range(3):
            if lane and all(x.arrays[lane] is x.array for x in inputs if x):
                runs.append(runs[0])
                continue
            feeds = {name: x.arrays[lane] for name, x in zip(node.input, inputs, strict=True) if x}
            if half:
                feeds = {
                    k: x.astype(np.float32) if x.dtype == half else x for k, x in feeds.items()
                }
            try:
                with np.errstate(all="ignore"):
                    results = [np.asarray(y) for y in evaluator.run(None, feeds)]
            except Exception as error:  # it lacks many empty shapes and old versions
                raise Unsuitable from error
            runs.append([y.astype(half) if half and y.dtype in FLOATS else y for y in results])
        return [self.shaken(arrays, node.op_type in EXACT) for arrays in zip(*runs, strict=True)]

    def shaken(self, arrays, is_exact):
        plain = arrays[0]
        require(plain.size <= MOST_ELEMENTS and all(y.shape == plain.shape for y in arrays))
        if plain.dtype not in FLOATS:
            require(all(np.array_equal(y, plain) for y in arrays))
            return plain, plain, plain
        sizes = np.abs(plain.astype(np.float64))
        require(np.all(sizes <= LARGEST))
        is_half = plain.dtype in HALVES
        # Attributes are float32, and so is much of the reference evaluator's own arithmetic.
        error = float(ml_dtypes.finfo(plain.dtype).eps) if is_half else 2e-6
        if not is_exact:
            way = self.generator.uniform(0.5, 1, plain.shape)
            drift = np.sign(arrays[1].astype(np.float64) - arrays[2].astype(np.float64))
            way *= np.where(drift == 0, self.generator.choice((-1, 1), plain.shape), drift)
            way *= error * sizes + max(error / 8, 2e-6) * max(sizes.max(initial=0), 0.25)
            shaken = arrays[1] + way, arrays[2] - way
            arrays = plain, *(np.asarray(y).astype(plain.dtype) for y in shaken)
        limit = (8 if is_half else 200) * error * max(sizes.max(initial=0), 0.25)
        require(Tensor("", arrays).doubt <= limit)
        return arrays

    def call(self, graph, arguments, outer):
        names = [port.name for port in graph.input]
        scope = ChainMap({x: Tensor(x, y) for x, y in zip(names, arguments, strict=True)}, outer)
        for tensor in graph.initializer:
            scope[tensor.name] = Tensor(tensor.name, (numpy_helper.to_array(tensor),) * 3)
        for node in graph.node:
            scope.update((y.name, y) for y in self.run(node, scope))
        return [scope[port.name].arrays for port in graph.output]

    def walk_if(self, attributes, inputs, scope):
        branch = "then_branch" if inputs[0].array.item() else "else_branch"
        return self.call(attributes[branch].g, [], scope)

    def walk_loop(self, attributes, inputs, scope):
        limit, condition, *carried = inputs
        state = [(np.array(True),) * 3 if condition is None else condition.arrays]
        state += [x.arrays for x in carried]
        trips = []
        while (limit is None or len(trips) < limit.array) and (condition is None or state[0][0]):
            require(len(trips) < 8)
            results = self.call(attributes["body"].g, [(np.array(len(trips)),) * 3, *state], scope)
            state = results[: len(state)]
            trips.append(results[len(state) :])
        require(trips or len(attributes["body"].g.output) == len(state))
        return state[1:] + [stacked(slices, 0, False) for slices in zip(*trips, strict=True)]

    def walk_scan(self, attributes, inputs, scope):
        def option(name, i):
            return attributes[name].ints[i] if name in attributes else 0

        carried = len(inputs) - attributes["num_scan_inputs"].i
        state, trips, sources = [x.arrays for x in inputs[:carried]], [], []
        for i, x in enumerate(inputs[carried:]):
            step = -1 if option("scan_input_directions", i) else 1
            axis = option("scan_input_axes", i)
            sources.append([np.moveaxis(array, axis, 0)[::step] for array in x.arrays])
        for trip in range(len(sources[0][0])):
            slices = [tuple(np.asarray(array[trip]) for array in source) for source in sources]
            results = self.call(attributes["body"].g, state + slices, scope)
            state = results[:carried]
            trips.append(results[carried:])
        return state + [
            stacked(slices, option("scan_output_axes", i), option("scan_output_directions", i))
            for i, slices in enumerate(zip(*trips, strict=True))
        ]


def stacked(slices, axis, reverse):
    require(len({arrays[0].shape for arrays in slices}) == 1)
    return tuple(
        np.stack(lane[:: -1 if reverse else 1], axis) for lane in zip(*slices, strict=True)
    )


class Draft:
    """A graph, or with `outer` a subgraph, and the random choices that make it."""

    def __init__(self, seed=None, outer=None):
        self.root = outer.root if outer else self
        self.depth = outer.depth + 1 if outer else 0
        self.scope = outer.scope.new_child() if outer else ChainMap()
        self.pool = list(outer.pool) if outer else []
        self.nodes, self.inputs, self.initializers = [], [], []
        if outer:
            self.random, self.generator, self.opset = outer.random, outer.generator, outer.opset
            return
        self.random, self.generator = random.Random(seed), np.random.default_rng(seed)
        newest = onnx.defs.onnx_opset_version()
        self.opset = self.one_of(self.between(7, newest), self.between(11, newest), newest)
        self.evaluator = Evaluator(self.opset, self.generator)
        self.usual_type = self.one_of(*[FLOATS[0]] * 6, FLOATS[1], *FLOATS)
        self.names = 0

    # Choices

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def between(self, least, most):
        require(least <= most)
        return self.random.randint(least, most)

    def one_of(self, *choices):
        return self.random.choice(choices)

    def real(self, least, most):
        return self.between(round(least * 8), round(most * 8)) / 8

    def size(self):
        return 0 if self.chance(0.02) else self.one_of(1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7, 17)

    def axis(self, rank):
        """One of `rank` axes, counted from either end where the opset allows."""
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank):
        chosen = self.random.sample(range(rank), self.between(1, rank))
        return [axis - rank if self.opset >= 11 and self.chance() else axis for axis in chosen]

    def array(self, shape, dtype, least=-2, most=2):
        dtype = np.dtype(dtype)
        require(np.prod(shape) <= MOST_ELEMENTS)
        if dtype not in FLOATS:
            least, most = (0, 1) if dtype == BOOL else (int(np.ceil(least)), int(most) * 3)
            least = max(least, 0) if dtype.kind == "u" else least
            return np.asarray(self.generator.integers(least, most + 1, shape)).astype(dtype)
        values = self.generator.uniform(least, most, shape)
        if self.chance(0.15):  # with ties, zeros and kinks
            values = np.clip(np.round(values * 2) / 2, least, most)
        return np.asarray(values).astype(dtype)

    # Tensors

    def define(self, array):
        self.root.names += 1
        tensor = Tensor(f"t{self.root.names}", (array,) * 3)
        self.scope[tensor.name] = tensor
        return tensor

    def input(self, array):
        self.inputs.append(self.define(array))
        return self.inputs[-1]

    def constant(self, values, dtype=np.int64):
        """A given value: an initializer, a Constant, or sometimes an input of the model."""
        array = np.asarray(values).astype(dtype)
        if self.chance(0.15):
            return self.root.input(array)
        tensor = self.define(array)
        proto = numpy_helper.from_array(array, tensor.name)
        if self.chance(0.2) and type_text(dtype) in schema_of("Constant", self.opset)[1][0]:
            self.nodes.append(helper.make_node("Constant", [], [tensor.name], value=proto))
        else:
            self.initializers.append(proto)
        return tensor

    def fresh(self, shape, dtype, least=-2, most=2):
        array = self.array(shape, dtype, least, most)
        return self.root.input(array) if self.chance() else self.constant(array, dtype)

    def like(self, shape, dtype):
        """A tensor of this type: one that exists, or a new one."""
        known = [x for x in self.pool if (x.shape, x.dtype) == (tuple(shape), dtype)]
        return self.one_of(*known) if known and self.chance(0.7) else self.fresh(shape, dtype)

    def pick(self, types=TYPES, ranks=range(6)):
        """Mostly a recent result, so that graphs are deep."""
        known = [x for x in self.pool if x.dtype in types and x.rank in ranks]
        if known and self.chance(0.9):
            return known[-1] if self.chance(0.6) else self.one_of(*known)
        usual = self.root.usual_type
        dtype = usual if usual in types and self.chance(0.8) else self.one_of(*types)
        array = self.array([self.size() for _ in range(self.one_of(*ranks))], dtype)
        self.pool.append(self.root.input(array))
        return self.pool[-1]

    # Nodes

    def has(self, op, name):
        require(schema_of(op, self.opset))
        inputs, _, attributes = schema_of(op, self.opset)
        return name in attributes or name in dict(inputs)

    def node(self, op, *inputs, outputs=1, **options):
        """An option is an attribute or an input, as the opset has it. One that is None is left out.

        One that the opset lacks is left out too, so the node must make sense without it.
        """
        require(schema_of(op, self.opset))
        formal, results, attribute_names = schema_of(op, self.opset)
        inputs, attributes = list(inputs), {}
        for name, value in options.items():
            if value is not None and name in attribute_names:
                require(
                    not isinstance(value, Tensor) and not (isinstance(value, list) and not value)
                )
                attributes[name] = value
            elif value is not None and name in dict(formal):
                at = list(dict(formal)).index(name)
                inputs += [None] * (at + 1 - len(inputs))
                is_real = isinstance(value, float)
                dtype = inputs[0].dtype if is_real else np.int64
                inputs[at] = value if isinstance(value, Tensor) else self.constant(value, dtype)
        for i, x in enumerate(inputs):
            require(x is None or type_text(x.dtype) in formal[min(i, len(formal) - 1)][1])
        self.root.names += 1
        name = f"n{self.root.names}"
        names = [f"{name}_{i}" for i in range(outputs)]
        node = helper.make_node(
            op, [x.name if x else "" for x in inputs], names, name, **attributes
        )
        made = self.root.evaluator.run(node, self.scope)
        for i, y in enumerate(made):
            require(type_text(y.dtype) in results[min(i, len(results) - 1)])
        self.nodes.append(node)
        self.scope.update((y.name, y) for y in made)
        self.pool += made
        return made[0] if outputs == 1 else made

    def grow(self, moves, count):
        """Makes `count` moves that suit, and takes back those that do not."""
        lists = self.nodes, self.initializers, self.pool, self.root.inputs
        for _ in range(count * 10):
            marks = [len(items) for items in lists]
            try:
                self.one_of(*moves)(self)
            except Unsuitable:
                for items, mark in zip(lists, marks, strict=True):
                    del items[mark:]
                continue
            count -= 1
            if count == 0:
                return

    def graph(self, outputs):
        ports = [x.port() for x in self.inputs], [y.port() for y in outputs]
        return helper.make_graph(self.nodes, "generated", *ports, self.initializers)
