"""ATen's operators as ONNX nodes, one module a family.

A rule gets all arguments of its operator's schema, but for the device, the layout and the like. It
emits nodes with `op`, or calls other operators of PyTorch. It may return NotImplemented, or be
missing: PyTorch's decomposition is then used. In-place and `out=` forms need no rule.
"""

from . import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    convolutions,
    copies,
    counting,
    creation,
    embeddings,
    indexing,
    joining,
    logic,
    losses,
    matrices,
    norms,
    pointwise,
    pools,
    products,
    quantizers,
    random,
    recurrent,
    reductions,
    resizing,
    scans,
    scatter,
    sorting,
    special,
    views,
)
from .kit import RULES, fit_into
from .losses import LOSSES

__all__ = ["LOSSES", "RULES", "fit_into"]
