"""Checking a model's gradients, and the optimisations of its program."""

from __future__ import annotations

import operator
from dataclasses import dataclass

from . import _core
from ._arrays import Inputs, to_feeds
from ._data_sets import checked_batch_size
from ._model import Model, ModelSource, as_model


@dataclass(frozen=True)
class CheckReport:
    """What `check` found. It is true if all agrees."""

    agrees: bool
    node: str  # the first that disagrees, or else the first uncertain one, or ""
    message: str  # what was found there, with the values
    finite: bool  # all floating-point outputs are; elements that are not cannot be checked
    gradients: int  # the weights and inputs that a gradient reaches
    nodes: int  # the nodes that it passes through. Of those,
    ruled: int  # these pass it straight through or stop it, and were held to that rule,
    uncertain: int  # and for these, finite differences were too coarse to tell

    def __bool__(self) -> bool:
        return self.agrees


def check(
    model: Model | ModelSource,
    inputs: Inputs | None = None,
    *,
    seed: int = 0,
    batch_size: int | None = None,
    training: bool = False,
    threads: int = 0,
) -> CheckReport:
    """Compare gradients with finite differences, and the optimised program with the plain one.

    The gradients are those by the trained weights and the floating-point inputs. Without `inputs`,
    some are generated from `seed`. `batch_size` takes the first samples of the inputs, or sizes the
    generated ones. With `training`, batch norm and dropout are as in a training step.
    """
    model = as_model(model)
    feeds = None if inputs is None else to_feeds(inputs, model.inputs)
    arguments = feeds, operator.index(seed), checked_batch_size(batch_size), training, threads
    return CheckReport(*model._call(_core.check, *arguments))
