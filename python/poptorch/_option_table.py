"""Every option, with its class, its default and what it does here.

The setters look themselves up in this table, and docs/poptorch.md is generated from it. Class R
changes results or visible behaviour, M changes only memory or schedule, and H tunes an IPU or its
tools. Of that class, only the options of a profile have an effect.
"""

from typing import Literal, NamedTuple

from ._logging import logger


class Option(NamedTuple):
    kind: Literal["R", "M", "H"]
    default: str
    effect: str
    is_ignored: bool = False


def _r(default: str, effect: str) -> Option:
    return Option("R", default, effect)


def _m(default: str, effect: str) -> Option:
    return Option("M", default, effect)


def _h(default: str = "", effect: str = "No effect.") -> Option:
    return Option("H", default, effect, is_ignored=True)


def _profile(default: str, effect: str) -> Option:
    return Option("H", default, effect)


_LOCATION = _m(
    "on chip",
    "Off chip, they are kept in a file between their uses. Sharding the weights or the optimizer "
    "leaves each rank a part of the optimizer's state.",
)
_DEPRECATED = _h("", "Warns that it is deprecated.")

# By the path of the setter from an Options object.
SETTERS = {
    "deviceIterations": _r("1", "The updates, or inference batches, of one call."),
    "replicationFactor": _r("1", "Replicas that share weights and have their own buffers."),
    "inputReplicaGrouping": _r("1, Consecutive", "The replicas of a group get the same input."),
    "outputMode": _r("Default", "`Final` in training and `All` in inference, unless set."),
    "anchorTensor": _r("", "Keeps a tensor of `getTensorNames()` for `getAnchoredTensor`."),
    "randomSeed": _r("unset", "Seeds the executor, and calls `torch.manual_seed` at once."),
    "broadcastBuffers": _r("True", "Must be False for replicas to change buffers in place."),
    "updatableNamedBuffers": _r("unset", "The buffers that `copyNamedBuffersToDevice` uploads."),
    "connectionType": _r("Always", "With `Never` an executor compiles, but cannot run."),
    "useOfflineIpuTarget": _r("", "Sets the connection type `Never`."),
    "memoryBudget": _m(
        "None", 'Abele\'s addition. The most that the process keeps resident, such as `"6GiB"`.'
    ),
    "allowRecompilation": _r(
        "False", "Abele's addition. Inputs of a new shape, type or structure are captured too."
    ),
    "enableExecutableCaching": _r(
        "off", "Keeps each compiled program in a file there. The module is still captured."
    ),
    "enableSyntheticData": _r("False", "Runs on random normal inputs, and ignores those given."),
    "logCycleCount": _r("False", "Enables `cycleCount()`."),
    "showCompilationProgressBar": _r("True", "Shows a bar on standard error while compiling."),
    "relaxOptimizerAttributesChecks": _r(
        "False", "Logs unexpected optimizer attributes as debug lines, not as warnings."
    ),
    "setExecutionStrategy": _m(
        "Pipelined",
        "Blocks run in order, and bound recomputation. Phases offload weights and optimizer "
        "state, and activations too unless they are `AlwaysLive`.",
    ),
    "setAvailableMemoryProportion": _m(
        "0.6",
        "If any is below 0.2, products and convolutions spend no memory on speed: weights are not "
        "packed, steps not merged, and there are no Winograd transforms.",
    ),
    "useIpuModel": _h("False"),
    "useIpuId": _h("unset"),
    "syncPattern": _h("Full"),
    "autoRoundNumIPUs": _h("False"),
    "enableStableNorm": _h("False", "No effect: norms are always stable."),
    "logDir": _h('"."'),
    "maxRepeatLogs": _h("4"),
    "modelName": _profile("unset", "Names the files of a profile."),
    "enableProfiling": _profile("off", "Writes a [profile](profiling.md) into the folder."),
    "disableModuleNamescope": _profile("", "A profile names lines of code, and not modules."),
    "sourceLocationExcludes": _h(),
    "appendToLocationExcludes": _h(),
    "Training.gradientAccumulation": _r("1", "The micro-batches of one update, for each replica."),
    "Training.accumulationAndReplicationReductionType": _r(
        "Mean", "Whether an update takes the mean or the sum of their gradients."
    ),
    "Training.setMeanAccumulationAndReplicationReductionStrategy": _r(
        "Post", "Divides at the end, or keeps a running mean."
    ),
    "Training.setAutomaticLossScaling": _r("False", "Adapts `loss_scaling` to float16 gradients."),
    "Training.setConvolutionDithering": _h("False"),
    "Precision.enableFloatingPointExceptions": _r(
        "False", "An invalid operation or a division by zero is an error."
    ),
    "Precision.enableStochasticRounding": _r("False", "Rounds to float16 at random, without bias."),
    "Precision.setPartialsType": _h("float", "No effect: sums are taken in float32."),
    "Precision.halfFloatCasting": _DEPRECATED,
    "Precision.runningStatisticsAlwaysFloat": _DEPRECATED,
    "Jit.traceModel": _h("False", "Warns that it is deprecated. True is an error."),
    "Distributed.configureProcessId": _r(
        "the launcher's", "`DataLoader` takes its share, and gradients reduce over the processes."
    ),
    "Distributed.setEnvVarNames": _r(
        "the launcher's", "Reads those two numbers from the environment."
    ),
    "Distributed.disable": _r("", "Process 0 of 1, which needs no other rank."),
    "Distributed.pipelineStages": _m(
        "`poprun --stages`",
        "Abele's addition: so many ranks form a pipeline, and count as one process.",
    ),
    "TensorLocations.setActivationLocation": _LOCATION,
    "TensorLocations.setWeightLocation": _LOCATION,
    "TensorLocations.setOptimizerLocation": _LOCATION,
    "TensorLocations.setAccumulatorLocation": _LOCATION,
    "TensorLocations.numIOTiles": _h("unset"),
    "_Popart.setPatterns": _h(),
    "_Popart.setEngineOptions": _profile("", "Only `autoReport.*` is read: it asks for a profile."),
}

# The keys of `_Popart.set` that mean something. Any other option of popart.SessionOptions is H.
BACKEND_KEYS = {
    "saveInitializersToFile": _m(
        "unset",
        "The first compile writes the weights and buffers to this file, back to back, and keeps "
        "the host's copies out of memory whatever their size. No model needs it.",
    ),
    "autoRecomputation": _m(
        "0", "Recomputes activations: 1 between chosen checkpoints, 2 norms, 3 by stage, 4 all."
    ),
    "batchSerializationSettings.factor": _m("0", "Works on a micro-batch in this many slices."),
    "syntheticDataMode": _r("0", "Runs on zeros (1) or random normal inputs (2)."),
    "groupNormStridedChannelGrouping": _r("False", "GroupNorm groups channels by stride."),
    "enableEngineCaching": SETTERS["enableExecutableCaching"],
    "cachePath": _r("unset", "Set by `enableExecutableCaching`."),
    "enableFloatingPointChecks": _r("False", "As `Precision.enableFloatingPointExceptions`."),
    "enableStochasticRounding": _r("False", "As `Precision.enableStochasticRounding`."),
    "instrumentWithHardwareCycleCounter": _r("False", "As `logCycleCount`."),
}


def announce(name: str, option: Option) -> None:
    """Tells the user what an option that was just set does not do."""
    if option.is_ignored:
        logger.debug("%s has no effect on a CPU", name)
