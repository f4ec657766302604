"""Matrix products, Abele beside PyTorch. Both write into memory that they already hold."""

import ctypes
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import abele
from timing import burst, take_turns


class Shape(NamedTuple):
    m: int
    k: int
    n: int
    weight: bool  # the second operand is a layer's weight, which each engine stores as it likes
    transposed: int | None = None  # the operand that lies so


SQUARE = [
    Shape(n, n, n, False) for n in (64, 96, 128, 200, 256, 384, 512, 768, 1000, 1024, 1536, 2048)
]
SKINNY = [
    Shape(m, k, n, True)
    for k, n in ((256, 256), (784, 128), (1024, 1024), (768, 3072), (2048, 2048))
    for m in (1, 2, 4, 8, 16, 32)
]

# The rows, inputs and outputs of the workloads' linear layers, in all three directions.
LAYERS = [
    shape
    for m, k, n in (
        *((32, 784, 128), (32, 128, 128), (32, 128, 10)),
        *((800, 784, 256), (32, 256, 10), (2048, 128, 1024), (32, 256, 1024), (8, 512, 1000)),
        *((1024, 384, 384), (1024, 384, 1536), (1024, 1536, 384)),
        *((256, 768, 768), (256, 768, 2304), (256, 768, 3072), (256, 3072, 768), (256, 768, 50257)),
        *((2048, 64, 64), (2048, 64, 512), (512, 128, 1024), (128, 256, 2048), (154, 256, 256)),
    )
    for shape in (Shape(m, k, n, True), Shape(m, n, k, False, 1), Shape(k, m, n, False, 0))
]
KINDS = {"squares": SQUARE, "of 1 to 32 rows": SKINNY, "of the workloads' layers": LAYERS}


class Tensor(ctypes.Structure):
    """abele_tensor. `Session.run` copies its outputs, so the product is timed through the C API."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 12),
        ("data", ctypes.c_void_p),
    )


class Product:
    """A session of the shared library that multiplies two matrices."""

    def __init__(
        self, library: ctypes.CDLL, a: torch.Tensor, b: torch.Tensor, shape: Shape
    ) -> None:
        weight, flips = (
            shape.weight,
            {"transA": shape.transposed == 0, "transB": shape.transposed == 1},
        )
        a, b = a.T if flips["transA"] else a, b.T if flips["transB"] else b
        model = abele.Model(opset=17)
        model.add_input("a", np.float32, a.shape)
        if weight:
            model.add_weight("b", b.numpy())
        else:
            model.add_input("b", np.float32, b.shape)
        model.add_node("Gemm", ["a", "b"], "c", transA=flips["transA"], transB=flips["transB"])
        model.add_output("c")
        self.library, self.session, loaded = library, ctypes.c_void_p(), ctypes.c_void_p()
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "product.onnx"))
            check(library.abele_model_load(bytes(path), ctypes.byref(loaded), None))
        check(library.abele_session_create(loaded, None, ctypes.byref(self.session), None))
        library.abele_model_free(loaded)
        fed = [a] if weight else [a, b]
        inputs = (Tensor * len(fed))(
            *(Tensor(None, 1, 2, tuple(x.shape), x.data_ptr()) for x in fed)
        )
        count = ctypes.c_size_t(len(fed))
        self.run = partial(library.abele_session_run, self.session, inputs, count, None)

    def result(self) -> torch.Tensor:
        out = Tensor()
        check(self.run())
        check(self.library.abele_session_read(self.session, b"c", ctypes.byref(out), None))
        data = ctypes.cast(out.data, ctypes.POINTER(ctypes.c_float))
        return torch.tensor(np.ctypeslib.as_array(data, tuple(out.shape[:2])))

    def close(self) -> None:
        self.library.abele_session_free(self.session)


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"the C API returned the status {status}")


def measure(library: ctypes.CDLL, shape: Shape, rounds: int, seconds: float) -> tuple[float, float]:
    """Seconds for Abele, and for PyTorch with the better of a weight's two layouts."""
    a, b = torch.randn(shape.m, shape.k), torch.randn(shape.k, shape.n)
    a, b = (x.T.contiguous().T if i == shape.transposed else x for i, x in enumerate((a, b)))
    c = a @ b
    product = Product(library, a, b, shape)
    torch.testing.assert_close(product.result(), c, rtol=1e-4, atol=2e-5 * shape.k**0.5)
    engines: dict[str, Callable[[], object]] = {
        "abele": product.run,
        "torch": partial(torch.mm, a, b, out=c),
    }
    if shape.weight:
        engines["transposed"] = partial(torch.mm, a, b.T.contiguous().T, out=c)
    times = take_turns(
        {name: partial(burst, work, seconds) for name, work in engines.items()}, rounds
    )
    product.close()
    return times.pop("abele"), min(times.values())


def report(library: Path, rounds: int, seconds: float) -> dict[str, dict[str, float]]:
    """For each kind of shape, the ratios to PyTorch by the shapes' names."""
    loaded, ratios = ctypes.CDLL(str(library)), {}
    for title, shapes in KINDS.items():
        print(f"\n{title}\n{'':26}  Abele GFLOP/s  PyTorch GFLOP/s  ratio")
        found: dict[str, float] = {}
        for shape in shapes:
            ours, theirs = measure(loaded, shape, rounds, seconds)
            work = 2e-9 * shape.m * shape.k * shape.n
            flip = "" if shape.transposed is None else f", {'ab'[shape.transposed]}.T"
            found[name := f"{shape.m} x {shape.k} x {shape.n}{flip}"] = theirs / ours
            print(
                f"{name:26}  {work / ours:13.1f}  {work / theirs:15.1f}  {found[name]:5.2f}",
                flush=True,
            )
        ratios[title] = found
    return ratios
