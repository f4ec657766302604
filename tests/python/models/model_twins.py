"""Exporting a PyTorch module, and training it and its ONNX file side by side."""

import dataclasses
import functools
import io
import warnings

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx import numpy_helper

import abele
from oracles import assert_close, run_onnxruntime


@functools.cache
def export(network, exporter="script", opset=17, fixed=0, fold=False, dtype=torch.float32):
    """The bytes of the ONNX file. `fixed` bakes in a batch of that size, and `fold` lets the
    exporter merge batch norms into convolutions, as it does by default."""
    inputs = tuple(network.batch(fixed or 2, dtype=dtype)[0])
    names = [f"input{i}" for i in range(len(inputs))]
    options = {"input_names": names, "output_names": ["output"], "opset_version": opset}
    module, file = network.module(dtype), io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if exporter == "script":
            axes = None if fixed else {name: {0: "batch"} for name in [*names, "output"]}
            options |= {"dynamic_axes": axes, "do_constant_folding": fold}
            torch.onnx.export(module, inputs, file, dynamo=False, **options)
            return file.getvalue()
        shapes = torch.export.ShapesCollection()
        for x in () if fixed else inputs:
            shapes[x] = {0: torch.export.Dim.DYNAMIC}
        options |= {"dynamic_shapes": shapes.dynamic_shapes(module, inputs), "optimize": fold}
        program = torch.onnx.export(module, inputs, verbose=False, **options)
        return program.model_proto.SerializeToString()


def arrays(tensors):
    return [x.numpy() for x in tensors]


POSITION_TABLES = "position_embeddings.weight", "wpe.weight"


def layouts(name, tensor):
    """How exporters store a tensor: as it is, transposed, or as the positions that are used."""
    yield lambda x: x
    if tensor.dim() == 2:
        yield np.transpose
    for rows in range(1, 24) if name.endswith(POSITION_TABLES) else ():
        yield lambda x, rows=rows: x[:rows]


def pack_gates(*arrays):
    """An LSTM's tensors one after the other, with their gates in ONNX's order."""
    return np.concatenate([np.split(x, 4)[gate] for x in arrays for gate in (0, 3, 1, 2)])


def sources(module):
    """Each way in which tensors of the module may make an initializer."""
    for name, tensor in module.state_dict(keep_vars=True).items():
        # ONNX's running variance is biased, and PyTorch's is not.
        if tensor.is_floating_point() and not name.endswith("running_var"):
            yield from (Source([tensor], layout) for layout in layouts(name, tensor))
    for lstm in (m for m in module.modules() if isinstance(m, torch.nn.LSTM)):
        for layer in range(lstm.num_layers):
            for kinds in ["weight_ih"], ["weight_hh"], ["bias_ih", "bias_hh"]:
                names = [f"{kind}_l{layer}{way}" for way in ("", "_reverse") for kind in kinds]
                yield Source([getattr(lstm, name) for name in names], pack_gates)


@dataclasses.dataclass
class Source:
    tensors: list
    layout: object
    shape: object = -1

    def __call__(self, grad=False):
        """The tensors, or their gradients, as the file lays them out."""
        parts = [(tensor.grad if grad else tensor).detach().numpy() for tensor in self.tensors]
        return self.layout(*parts).reshape(self.shape)


def match_tensors(file, module):
    """The source of each initializer that comes from the module."""
    initializers = onnx.load_from_string(file).graph.initializer
    by_hash = {hash(numpy_helper.to_array(stored).tobytes()): stored for stored in initializers}
    return {
        stored.name: dataclasses.replace(source, shape=tuple(stored.dims))
        for source in sources(module)
        if (stored := by_hash.get(hash(source().tobytes())))
    }


class Twins:
    """A module in training mode and a session on its file, with the same loss and optimizer."""

    def __init__(self, file, module, optimizer="SGD", loss="cross-entropy", **settings):
        self.module = module.train()
        self.tensors = match_tensors(file, module)
        self.start = {name: view().copy() for name, view in self.tensors.items()}
        self.optimizer = getattr(torch.optim, optimizer)(module.parameters(), **settings)
        model = abele.load(file)
        self.weights = [s.name for s in model.stored if s.role == "weight"]
        trained = {id(x) for name in self.weights for x in self.tensors[name].tensors}
        assert trained == set(map(id, module.parameters()))
        self.session = abele.Session(model, loss, getattr(abele, optimizer)(**settings))

    def step(self, inputs, target, criterion=F.cross_entropy, tolerance=1e-4):
        """Takes one step with each, and compares the losses."""
        self.optimizer.zero_grad()
        loss = criterion(self.module(*inputs), target)
        loss.backward()
        self.optimizer.step()
        got = self.session.step(arrays(inputs), target.numpy())
        assert_close(got, loss.item(), tolerance, "the loss")

    def assert_same_gradients(self, inputs, target, tolerance=1e-4):
        """Takes a step. Rounding is judged against the largest gradient, as some are truly zero."""
        for name in self.weights:
            self.session.watch_gradient(name)
        self.step(inputs, target)
        floor = 0.01 * max(x.grad.abs().max().item() for x in self.module.parameters())
        copies = {}  # exporters write a tied weight twice, and then the two gradients add up
        for name in self.weights:
            copies.setdefault(id(self.tensors[name].tensors[0]), []).append(name)
        for name, *twins in copies.values():
            source, got = self.tensors[name], self.session.gradient(name)
            for twin in twins:
                got = got + source.layout(self.tensors[twin].layout(self.session.gradient(twin)))
            assert_close(got, source(grad=True), tolerance, name, floor)

    def distance(self):
        """How far all the weights are from PyTorch's, as a share of how far those have moved."""
        ours, theirs, start = (
            np.concatenate([read(name).ravel() for name in self.weights])
            for read in (self.session.read, lambda name: self.tensors[name](), self.start.get)
        )
        return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs - start)

    def assert_same_weights(self, tolerance):
        """Each weight and running mean has moved as PyTorch's, to a share of that movement."""
        moves = {name: view() - self.start[name] for name, view in self.tensors.items()}
        floor = 0.1 * max(np.abs(moves[name]).max() for name in self.weights)
        assert floor > 0
        for name, want in moves.items():
            assert_close(self.session.read(name) - self.start[name], want, tolerance, name, floor)


def assert_same_outputs(session, module, inputs, tolerance=1e-4):
    with torch.no_grad():
        want = module.eval()(*inputs)
    assert_close(session.run(arrays(inputs))["output"], want, tolerance, "the output", floor=0)


def assert_like_onnxruntime(file, inputs, tolerance=1e-4):
    feeds = {f"input{i}": x for i, x in enumerate(arrays(inputs))}
    (want,) = run_onnxruntime(onnx.load_from_string(file), feeds)
    got = abele.Session(abele.load(file)).run(feeds)["output"]
    assert_close(got, want, tolerance, "the output", floor=0)
