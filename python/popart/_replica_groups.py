"""Weights of which groups of replicas have their own values."""

from typing import NamedTuple

import abele
from abele._options import Options

from ._enums import VariableRetrievalMode
from ._errors import popart_exception
from ._input_settings import variable_settings
from ._model_io import initializers


class Grouping(NamedTuple):
    """With more than one group, the initializer's first axis holds a value for each."""

    groups: int
    group_of: list[int]  # for each replica of all ranks
    local: list[int]  # the same for those of this rank
    is_read_per_replica: bool


def groupings(model: abele.Model, options: Options) -> dict[str, Grouping]:
    """For the initializers that have VariableSettings."""
    replicas = options.replicas * options.job.size // options.stages
    first = options.job.rank // options.stages * options.replicas
    found = {}
    given = variable_settings(model)
    infos = initializers(model) if given else {}
    for id in given.keys() & infos.keys():
        groups = given[id].groups(replicas)
        if len(groups) > 1 and infos[id].shape()[:1] != [len(groups)]:
            raise popart_exception(
                f"'{id}' has the shape {infos[id].shape()}, "
                f"but its first axis must hold a value for each of {len(groups)} groups of replicas"
            )
        group_of = {replica: index for index, group in enumerate(groups) for replica in group}
        per_replica = given[id].getRetrievalMode() == VariableRetrievalMode.AllReplicas
        each = [group_of[r] for r in range(replicas)]
        found[id] = Grouping(len(groups), each, each[first:][: options.replicas], per_replica)
    return found
