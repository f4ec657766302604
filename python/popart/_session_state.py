"""A session's methods on its state: weights, saved models and random numbers."""

import operator
import os
from collections.abc import Sequence

import numpy as np

from abele import _core
from abele._arrays import Array, Path, to_tensor
from abele._model import ModelSource

from . import _model_io
from ._errors import popart_runtime_error
from ._host_weights import MODEL_STATE, OPTIMIZER_STATE, states
from ._logging import warn
from ._runner import Runner
from ._step_io import IWeightsIO

_RANDOM_STATE = "randomSeed___"


def _arrays_of(weights: IWeightsIO) -> dict[str, Array]:
    if not isinstance(weights, IWeightsIO):
        raise TypeError(f"weights are given as a PyWeightsIO, not as {weights!r:.80}")
    return weights._arrays


class StatefulRunner(Runner):
    """It keeps a host's copy of the weights beside the device's, as PopART did."""

    # Weights

    def weightsFromHost(self) -> None:
        """From the host's copy of the weights to the device's."""
        with self._in_use():
            self._require_prepared("weightsFromHost")
            self._host.to_device()
            self._program.compile()  # a constant that was written is now state
            self._uploaded = True

    def weightsToHost(self) -> None:
        """From the device's copy of the weights to the host's, for `readWeights`."""
        with self._in_use():
            self._require_prepared("weightsToHost")
            self._host.from_device()

    def readWeights(self, weightsIo: IWeightsIO) -> None:
        """From the host's copy to the arrays."""
        with self._in_use():
            self._host.read_into(_arrays_of(weightsIo))

    def _require_variables(self, call: str) -> None:
        if self._constant:
            raise popart_runtime_error(f"{call} needs the option constantWeights to be False")

    def writeWeights(self, weightsIo: IWeightsIO) -> None:
        """From the arrays to the host's copy. `weightsFromHost` takes it on."""
        self._require_variables("writeWeights")
        with self._in_use():
            self._host.write_from(_arrays_of(weightsIo))

    def resetHostWeights(
        self,
        modelProtoOrFilename: ModelSource,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        """From a model's initializers to the host's copy. `weightsFromHost` takes it on."""
        self._require_variables("resetHostWeights")
        model = _model_io.load(modelProtoOrFilename)
        with self._in_use():
            self._host.load(model, ignoreWeightsInModelWithoutCorrespondingHostWeight)

    def _is_saved(self, name: str, kind: int) -> bool:
        if kind != OPTIMIZER_STATE or not self._options.disableOptimizerStateTensorStreams:
            return kind in (MODEL_STATE, OPTIMIZER_STATE)
        return name.startswith("Accl___") and not self._options.disableGradAccumulationTensorStreams

    def modelToHost(self, path: Path) -> None:
        """Writes the model as it was given, with the device's weights and optimizer state."""
        with self._in_use():
            self._require_prepared("modelToHost")
            held = states(self._handle).items()
            names = [name for name, s in held if not s.is_idle and self._is_saved(name, s.kind)]
            _core.session_save_state(self._handle, os.fsencode(path), self._given._handle, names)
            self._host.from_device()

    def updateExternallySavedTensorLocations(self, fromLocation: Path, toLocation: Path) -> None:
        """Copies a file of external tensors, which `modelToHost` then writes to instead."""
        with self._in_use():
            _model_io.relocate(self._given, fromLocation, toLocation)

    # Random numbers

    def _random_state(self, call: str, value: int | None = None) -> int:
        """Sets it, if a value is given."""
        state = np.array(value or 0, np.uint64)
        with self._in_use():
            self._require_prepared(call)
            if value is None:
                _core.session_get_state(self._handle, _RANDOM_STATE, 0, state)
            else:
                _core.session_write(self._handle, to_tensor(_RANDOM_STATE, state))
        return int(state)

    def setRandomSeed(self, seedValue: int) -> None:
        """Seeds dropout and the other random operators."""
        seed = operator.index(seedValue)
        if not 0 <= seed < 2**64:
            raise TypeError(f"a seed is from 0 to 2**64 - 1, but this is {seed}")
        self._random_state("setRandomSeed", seed)
        if not self._program.draws and not self._options.enableStochasticRounding:
            warn("setRandomSeed has no effect, since the session draws no random numbers.")

    def getRandomSeed(self) -> int:
        """The seed with which `setRandomSeed` repeats the runs that come next."""
        return self._random_state("getRandomSeed")

    def _require_rng_option(self, call: str) -> None:
        if not self._options.enableLoadAndOffloadRNGState:
            raise popart_runtime_error(f"{call} needs the option enableLoadAndOffloadRNGState")

    def getRNGState(self) -> list[int]:
        """Two numbers with which `setRNGState` repeats the draws that come next."""
        self._require_rng_option("getRNGState")
        high, low = divmod(self._random_state("getRNGState"), 2**32)
        return [low, high]

    def setRNGState(self, rngValue: Sequence[int]) -> None:
        """Takes what `getRNGState` gave."""
        self._require_rng_option("setRNGState")
        words = [operator.index(word) for word in rngValue]
        if len(words) != 2 or not all(0 <= word < 2**32 for word in words):
            raise popart_runtime_error(
                f"the RNG state is two uint32 numbers, as getRNGState gives, not {words!r:.80}"
            )
        self._random_state("setRNGState", words[0] | words[1] << 32)
