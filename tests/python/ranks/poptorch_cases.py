"""Runs of poptorch that a test makes alone, and that this file makes on each rank of a job."""

import math
from typing import NamedTuple

import numpy as np
import torch

import abele
import popdist.poptorch
import poptorch
from small_models import GPT2, Branching, ResNet, with_blocks

ACCUMULATION, BATCH, CALLS = 3, 4, 3


class Case(NamedTuple):
    model: type
    stages: int = 1
    blocks: int = 0  # with none, the cut is automatic
    sharded: bool = False
    local: int = 1  # replicas
    clip: float = math.inf

    def __str__(self):
        return "-".join(map(str, (self.model.__name__, *self[1:])))


def cases(ranks):
    return [
        *(Case(model) for model in (ResNet, GPT2)),
        *(Case(model, sharded=True, clip=0.3) for model in (ResNet, GPT2)),
        *(Case(model, ranks, blocks=4) for model in (ResNet, GPT2)),
        Case(ResNet, 2, local=2),
        Case(GPT2, 2, blocks=2, sharded=True, clip=0.3),
        Case(Branching) if ranks > 2 else Case(Branching, 2),
    ]


def run(case, options, instance, instances):
    """The results of training and of evaluating. All instances make up the same data."""
    # The ranks start apart. They must take up the weights of the first instance.
    torch.manual_seed(instance)
    model = with_blocks(case.model(), case.blocks)
    start = {name: x.clone() for name, x in model.state_dict().items()}
    options.randomSeed(5).showCompilationProgressBar(False).outputMode(poptorch.OutputMode.All)
    evaluator = poptorch.inferenceModel(model, options.clone())
    options.Training.gradientAccumulation(ACCUMULATION)
    location = poptorch.TensorLocationSettings().useReplicatedTensorSharding(case.sharded)
    options.TensorLocations.setOptimizerLocation(
        location.minElementsForReplicatedTensorSharding(16)
    )
    if case.sharded:
        optimizer = poptorch.optim.AdamW(
            model.parameters(), lr=0.01, eps=1e-3, max_grad_norm=case.clip
        )
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)
    trainer = poptorch.trainingModel(model, options, optimizer)
    torch.manual_seed(9)
    shape = CALLS, ACCUMULATION, instances, options.replication_factor * BATCH
    data = [x[:, :, instance].flatten(1, 2) for x in case.model.data(shape)]
    scores, losses = zip(*(trainer(*batch) for batch in zip(*data, strict=True)), strict=True)
    results = {"scores": torch.stack(scores), "losses": torch.stack(losses)}
    results = {name: x.view(CALLS * ACCUMULATION, -1) for name, x in results.items()}
    results |= {f"state/{name}": x.clone() for name, x in model.state_dict().items()}
    if case.sharded:
        moments = optimizer.state_dict()["ipu_state"].items()
        results |= {f"state/{name}": x for name, x in moments if "unused" not in name}
    model.eval()
    torch.manual_seed(10)
    batch = (
        x.repeat(options.replication_factor, *[1] * (x.dim() - 1)) for x in model.data([BATCH])
    )
    results["state/evaluated"] = evaluator(*batch)[0][:BATCH]
    results["moved"] = max((x - start[name]).abs().max() for name, x in model.named_parameters())
    trainer.destroy()
    return {name: x.detach().numpy() for name, x in results.items()}


def run_alone(case, ranks):
    return run(case, poptorch.Options().replicationFactor(ranks // case.stages * case.local), 0, 1)


def check_a_dropped_pipeline_hands_its_weights_back():
    model, options = ResNet(), poptorch.Options().showCompilationProgressBar(False)
    options.Distributed.pipelineStages(2)
    before = model.head.bias.detach().clone()
    trainer = poptorch.trainingModel(model, options)
    trainer(*model.data([BATCH]))
    del trainer
    assert not torch.equal(model.head.bias, before)


def loaded_rows():
    options = popdist.poptorch.Options().randomSeed(1)
    loader = poptorch.DataLoader(options, torch.arange(24), batch_size=3, shuffle=True)
    return torch.cat(list(loader)).numpy()


if __name__ == "__main__":
    job = abele.join()
    np.save(f"rows-{job.rank}.npy", loaded_rows())
    check_a_dropped_pipeline_hands_its_weights_back()
    for own in cases(job.size):
        chosen = poptorch.Options().replicationFactor(own.local)
        place = chosen.Distributed.pipelineStages(own.stages)
        np.savez(f"{own}-{job.rank}.npz", **run(own, chosen, place.processId, place.numProcesses))
