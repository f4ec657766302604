"""The many forms of data that `fit`, `score` and `predict` take, as the extension's three."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from ._arrays import ArrayLike, Inputs, Path, TensorIn, to_tensor, to_tensors
from ._errors import InvalidError
from ._loader import Loader, holds_batches

# Named tensors, the path of a file of them, or batches.
Source: TypeAlias = list[TensorIn] | bytes | Loader
Target: TypeAlias = ArrayLike | str | None


def checked_batch_size(size: int | None) -> int:
    """The core's number, which is 0 for the default."""
    if size is not None and size < 1:
        raise InvalidError(f"batch_size is {size}, but must be at least 1")
    return size or 0


class DataSets(NamedTuple):
    """Reads data for a model with these inputs. `target_name` is None for the core's default."""

    input_names: list[str]
    takes_target: bool
    target_name: str | None = None

    def for_target(self, target: Target) -> "DataSets":
        """An array gets a name that no input has."""
        if target is None or isinstance(target, str):
            return self._replace(target_name=target)
        name = "y"
        while name in self.input_names:
            name += "_"
        # The default also finds the target among arrays that have no names.
        return self._replace(target_name=None if name == "y" and self.takes_target else name)

    def source(self, data: Any, target: Target = None, epochs: int = 1) -> Source:
        has_separate_target = target is not None and not isinstance(target, str)
        if not holds_batches(data) or (has_separate_target and isinstance(data, (list, tuple))):
            return self.arrays(data, target)
        if has_separate_target:
            raise InvalidError("batches bring their own targets, so the target can only be a name")
        return Loader(data, self._batch, epochs)

    def validation(self, held_out: Any, data: Any, training: Source, epochs: int) -> Source | None:
        """`training` is the source of `data`."""
        if held_out is None:
            return None
        if held_out is data and isinstance(training, Loader):
            if isinstance(data, Iterator):
                raise InvalidError(f"{data!r:.80} cannot give both training and validation batches")
            return training
        is_pair = isinstance(held_out, tuple) and len(held_out) == 2
        if self.takes_target and is_pair and not holds_batches(held_out):
            return self.arrays(*held_out)
        return self.source(held_out, None, epochs)

    def arrays(self, data: Inputs | Path, target: Target = None) -> list[TensorIn] | bytes:
        separate = None if target is None or isinstance(target, str) else target
        if isinstance(data, (str, os.PathLike)):
            if separate is not None:
                raise InvalidError(f"the target must be the name of an array in {str(data)!r}")
            return os.fsencode(data)
        tensors = to_tensors(data)
        return tensors if separate is None else self._with_target(tensors, separate)

    def _batch(self, batch: Any) -> list[TensorIn]:
        names = self.input_names
        if isinstance(batch, Mapping):
            # Batches often bring more than the model reads, such as their texts.
            used = [key for key in (*names, self.target_name or "y") if key in batch]
            is_complete = len(used) == len(names) + self.takes_target
            return to_tensors({key: batch[key] for key in used} if is_complete else batch)
        if not self.takes_target or not isinstance(batch, (list, tuple)) or len(batch) < 2:
            return to_tensors(batch)
        *inputs, target = batch
        is_grouped = len(inputs) == 1 and holds_batches(inputs)
        tensors = to_tensors(inputs[0] if is_grouped else inputs)
        if self.target_name is None and [name for name, *_ in tensors] == [None] * len(names):
            return [*tensors, to_tensor(None, target)]  # even if an input is named "y"
        return self._with_target(tensors, target)

    def _with_target(self, tensors: list[TensorIn], target: ArrayLike) -> list[TensorIn]:
        if tensors and tensors[0][0] is None:
            names = self.input_names
            if len(tensors) != len(names):
                raise InvalidError(f"{len(tensors)} arrays were given for the inputs {names}")
            tensors = [(name, *tensor[1:]) for name, tensor in zip(names, tensors, strict=True)]
        return [*tensors, to_tensor(self.target_name or "y", target)]
