"""Groups of replicas, and `executor.<parameter>.replicaGrouping(...)`: a value for each group."""

from typing import Any

import torch

from .._option_store import check_type
from ..enums import CommGroupType, VariableRetrievalMode
from ..poptorch_core import Error


def group_of_each_replica(kind: CommGroupType, size: int, replicas: int) -> list[int]:
    size = {CommGroupType.All: replicas, CommGroupType.NoGrouping: 1}.get(kind, size)
    if size < 1 or replicas % size:
        raise Error(f"{replicas} replicas cannot form groups of {size}")
    strided = kind == CommGroupType.Orthogonal
    return [r % (replicas // size) if strided else r // size for r in range(replicas)]


class _Method:
    """It sits on the user's parameter until the model is compiled, and pickles as None."""

    def __init__(self, groupings: "Groupings", name: str) -> None:
        self._groupings = groupings
        self._name = name

    def __call__(
        self,
        comm_group_type: CommGroupType,
        shards: int,
        variable_retrieval_mode: VariableRetrievalMode,
    ) -> None:
        check_type("comm_group_type", comm_group_type, CommGroupType)
        check_type("shards", shards, int)
        check_type("variable_retrieval_mode", variable_retrieval_mode, VariableRetrievalMode)
        groups = group_of_each_replica(comm_group_type, shards, self._groupings.replicas)
        self._groupings.by_name[self._name] = groups

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Groupings:
    """The parameters of one executor whose dim 0 indexes groups of replicas."""

    def __init__(self, replicas: int) -> None:
        self.replicas = replicas
        self.by_name: dict[str, list[int]] = {}  # the group of each replica

    def offer(self, name: str, parameter: torch.Tensor) -> None:
        vars(parameter)["replicaGrouping"] = _Method(self, name)

    def close(self, module: torch.nn.Module) -> dict[str, list[int]]:
        """Takes the method off the parameters, and checks those that it was called on."""
        for name, parameter in module._parameters.items():
            if parameter is None:
                continue
            vars(parameter).pop("replicaGrouping", None)
            if name not in self.by_name:
                continue
            count = max(self.by_name[name]) + 1
            if parameter.dim() == 0:
                raise Error(f"Scalars cannot be passed as per-replica values, and {name} is one")
            if len(parameter) != count:
                raise Error(
                    f"{name} has the shape {list(parameter.shape)}, but its dim 0 must index the "
                    f"{count} groups of replicas"
                )
        return self.by_name
