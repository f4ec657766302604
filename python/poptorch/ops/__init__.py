"""PopTorch's operators. Each works in a captured `forward`, and in eager PyTorch too."""

from .._blocks import BeginBlock, Block, BlockFunction, removeBlocks
from ._control import cond, dynamic_slice, dynamic_update, for_loop
from ._cpu import CPU
from ._custom import ctc_beam_search_decoder, custom_op, fps, ipu_print_tensor, nearest
from ._marks import (
    MultiConv,
    NameScope,
    identity_loss,
    nop,
    recomputationCheckpoint,
    serializedMatMul,
    set_available_memory,
    set_overlap_for_input,
    set_overlap_for_output,
)

__all__ = [
    "CPU",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "MultiConv",
    "NameScope",
    "cond",
    "ctc_beam_search_decoder",
    "custom_op",
    "dynamic_slice",
    "dynamic_update",
    "for_loop",
    "fps",
    "identity_loss",
    "ipu_print_tensor",
    "nearest",
    "nop",
    "recomputationCheckpoint",
    "removeBlocks",
    "serializedMatMul",
    "set_available_memory",
    "set_overlap_for_input",
    "set_overlap_for_output",
]
