"""PopART's optimizers, as settings for those of the core."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

from abele import _core
from abele._optimizers import NUMBERS, Kind, Settings, Variant, defaults

from ._enums import AdamMode, AdaptiveMode, DataType, SGDAccumulatorAndMomentum, WeightDecayMode
from ._errors import popart_exception, translated
from ._model_io import id_list
from ._tensor_info import onnx_code

__all__ = [
    "SGD",
    "Adam",
    "Adaptive",
    "ClipNormSettings",
    "ConstSGD",
    "Optimizer",
    "OptimizerValue",
    "OptimizerValueMap",
]


class OptimizerValue:
    """A hyper-parameter. One that is not const can change between runs."""

    def __init__(self, val: Any = 0.0, isConst: bool = True) -> None:
        if isinstance(val, OptimizerValue):
            val, isConst = val.val(), val.isConst()
        elif isinstance(val, (tuple, list)) and len(val) == 2:
            val, isConst = val
        if isinstance(val, (str, bytes, tuple, list)):
            raise TypeError(f"a hyper-parameter is a pair (number, isConst), but this is {val!r}")
        self._pair = float(val), bool(isConst)

    def __repr__(self) -> str:
        return f"OptimizerValue{self._pair}"

    def __eq__(self, other: object) -> bool:
        return self._pair == other._pair if isinstance(other, OptimizerValue) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._pair)

    def val(self) -> float:
        """The number."""
        return self._pair[0]

    def isConst(self) -> bool:
        """Whether it is compiled in, so that `updateOptimizerFromHost` cannot change it."""
        return self._pair[1]


class OptimizerValueMap:
    """One hyper-parameter: its default, and its values for specific weights."""

    def __init__(self, default: OptimizerValue, specifics: Mapping[str, OptimizerValue]) -> None:
        self._default, self._specifics = default, dict(specifics)

    def getDefault(self) -> OptimizerValue:
        """The value of the weights that have none of their own."""
        return self._default

    def get(self, id: str) -> OptimizerValue:
        """The value that holds for a weight: its own, or else the default."""
        return self._specifics.get(id, self._default)

    def hasSpecific(self, id: str | None = None) -> bool:
        """Whether this weight or, with no id, any weight has a value of its own."""
        return bool(self._specifics) if id is None else id in self._specifics


class ClipNormSettings:
    """Limits the joint L2 norm of some weights' gradients to `maxNorm`."""

    def __init__(self, weightIds: Iterable[str], maxNorm: float) -> None:
        self.weightIds, self.maxNorm = id_list(weightIds), float(maxNorm)
        self._all = False

    @staticmethod
    def clipWeights(weightIds: Iterable[str], maxNorm: float) -> "ClipNormSettings":
        """Limits the joint norm of these weights' gradients."""
        return ClipNormSettings(weightIds, maxNorm)

    @staticmethod
    def clipAllWeights(maxNorm: float) -> "ClipNormSettings":
        """Limits the joint norm of all gradients. It must be the optimizer's only group."""
        settings = ClipNormSettings((), maxNorm)
        settings._all = True
        return settings


Values: TypeAlias = Mapping[str, Any]
_Complete: TypeAlias = dict[str, OptimizerValue]

_CORE_NAMES = {
    "learningRate": "lr",
    "weightDecay": "weight_decay",
    "velocityScaling": "velocity_scaling",
    "maxWeightNorm": "max_weight_norm",
    "lossScaling": "loss_scaling",
}
_UNPREFIXED = ("lossScaling", "nesterov")


def _default_key(name: str) -> str:
    return name if name in _UNPREFIXED else f"default{name[0].upper()}{name[1:]}"


def _decay_variant(mode: WeightDecayMode) -> int:
    return Variant.DECOUPLED_DECAY if WeightDecayMode(mode) == WeightDecayMode.Decay else 0


class Optimizer:
    """The base of SGD, Adam and Adaptive. It holds settings alone; a session holds the state."""

    _DEFAULTS: ClassVar[dict[str, float]]
    _OLD_KEYS: ClassVar[dict[str, str]] = {}

    def _set_up(
        self,
        values: Values | None,
        kind: Kind,
        variants: int,
        types: Iterable[DataType],
        clips: Iterable[ClipNormSettings] | None,
    ) -> None:
        """`types` are the accumulator's and the three moments'."""
        accumulator, first, second, third = (onnx_code(DataType(dtype)) for dtype in types)
        self._base = defaults(kind)._replace(
            variants=variants | Variant.NARROW_STATE,
            accumulator_type=accumulator,
            moment_types=(first, second, third),
        )
        # Each is (ids, or None for all weights; the norm).
        self._clips = [(None if c._all else [*c.weightIds], c.maxNorm) for c in clips or ()]
        if len(self._clips) > 1 and any(ids is None for ids, _ in self._clips):
            raise popart_exception(
                f"clipAllWeights must be the only clipping group, but there are {len(self._clips)}"
            )
        keys = {_default_key(name): name for name in self._DEFAULTS} | self._OLD_KEYS
        unset = {name: OptimizerValue(value) for name, value in self._DEFAULTS.items()}
        self._values = self._complete(values or {}, keys, unset)
        self._specifics: dict[str, _Complete] = {}

    def _complete(self, given: Values, keys: Mapping[str, str], others: _Complete) -> _Complete:
        for key in given:
            if key not in keys:
                raise popart_exception(
                    f"{type(self).__name__} has no hyper-parameter {key!r}; it has {list(keys)}"
                )
        values = others | {keys[key]: OptimizerValue(value) for key, value in given.items()}
        with translated():
            _core.optimizer_check(self._settings(values))
        return values

    def _settings(self, values: _Complete) -> Settings:
        named = {_CORE_NAMES.get(name, name): value for name, value in values.items()}
        variable = [name for name in NUMBERS if name in named and not named[name].isConst()]
        numbers: dict[str, Any] = {name: named[name].val() for name in NUMBERS if name in named}
        if "beta1" in numbers:
            numbers["betas"] = numbers.pop("beta1"), numbers.pop("beta2")
        return self._base._replace(
            variable=sum(1 << NUMBERS.index(name) for name in variable), **numbers
        )

    def _all_settings(self) -> dict[str | None, Settings]:
        """The default under None, and then each specific weight's in the order of the ids."""
        specifics = sorted(self._specifics.items())
        return {id: self._settings(values) for id, values in [(None, self._values), *specifics]}

    def _check_replaces(self, old: "Optimizer") -> None:
        name = type(old).__name__
        if old._DEFAULTS is not self._DEFAULTS:
            raise popart_exception(f"a session's {name} cannot become {type(self).__name__}")
        for what, was, now in (
            ("modes and types of state", old._base, self._base),
            ("clipping", old._clips, self._clips),
            ("specific weights", sorted(old._specifics), sorted(self._specifics)),
        ):
            if was != now:
                shown = "" if was is old._base else f" from {was} to {now}"
                raise popart_exception(f"the {what} of a session's {name} cannot change{shown}")
        for id in (None, *self._specifics):
            before, after = (o._values if id is None else o._specifics[id] for o in (old, self))
            for key, value in before.items():
                fixed = value.isConst() or after[key].isConst() or key == "nesterov"
                if fixed and value != after[key]:
                    which = _default_key(key) if id is None else f"{key} of '{id}'"
                    raise popart_exception(
                        f"{which} cannot change from {value._pair} to {after[key]._pair}: "
                        "only a value that is not const, and stays so, may"
                    )

    def _map(self, name: str) -> OptimizerValueMap:
        specifics = {id: values[name] for id, values in self._specifics.items()}
        return OptimizerValueMap(self._values[name], specifics)

    def insertSpecific(self, weightId: str, values: Values) -> None:
        """Gives one weight its own values. Those that are left out are this optimizer's."""
        if weightId in self._specifics:
            raise popart_exception(f"'{weightId}' has specific hyper-parameters already")
        keys = {name: name for name in self._DEFAULTS if name != "lossScaling"}
        self._specifics[weightId] = self._complete(values, keys, self._values)

    def hasSpecific(self, weightId: str | None = None) -> bool:
        """Whether `insertSpecific` was given this weight or, with no id, any."""
        return bool(self._specifics) if weightId is None else weightId in self._specifics

    def lossScaling(self) -> OptimizerValue:
        """The factor that the backward pass starts from, and that the update divides by."""
        return self._values["lossScaling"]

    def getLossScalingVal(self) -> float:
        """The number of `lossScaling()`."""
        return self.lossScaling().val()

    def learningRates(self) -> OptimizerValueMap:
        """The learning rate of each weight."""
        return self._map("learningRate")

    def weightDecays(self) -> OptimizerValueMap:
        """The weight decay of each weight."""
        return self._map("weightDecay")


class SGD(Optimizer):
    """Stochastic gradient descent. Unlike PyTorch's, it dampens the first step too."""

    _DEFAULTS: ClassVar = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "momentum": 0,
        "dampening": 0,
        "velocityScaling": 1,
        "lossScaling": 1,
        "nesterov": 0,
    }

    def __init__(
        self,
        dict: Values | None = None,
        clip_norm_settings: Iterable[ClipNormSettings] | None = None,
        accumulatorAndMomentum: SGDAccumulatorAndMomentum = SGDAccumulatorAndMomentum.Combined,
        accumType: DataType = DataType.UNDEFINED,
        accl1Type: DataType = DataType.UNDEFINED,
        debugContext: str = "",
    ) -> None:
        form = SGDAccumulatorAndMomentum(accumulatorAndMomentum)
        combined = form == SGDAccumulatorAndMomentum.Combined
        variants = Variant.COMBINED_VELOCITY if combined else Variant.DAMPEN_ALWAYS
        types = accumType, accl1Type, DataType.UNDEFINED, DataType.UNDEFINED
        self._set_up(dict, Kind.SGD, variants, types, clip_norm_settings)

    def _settings(self, values: _Complete) -> Settings:
        zero = OptimizerValue(0)
        if values["learningRate"] == zero:
            raise popart_exception("the learning rate is a const 0, so nothing would be trained")
        nesterov, dampening = values["nesterov"].val(), values["dampening"].val()
        if nesterov < 0 or (nesterov and dampening):
            raise popart_exception(
                f"nesterov is {nesterov} and the dampening is {dampening}, "
                "but nesterov must be 0, or else 1 with no dampening"
            )
        settings = super()._settings(values)
        if nesterov and values["momentum"] != zero:
            return settings._replace(variants=settings.variants | Variant.NESTEROV)
        return settings

    def momentums(self) -> OptimizerValueMap:
        """The factor with which each weight's velocity is kept from step to step."""
        return self._map("momentum")

    def dampenings(self) -> OptimizerValueMap:
        """The share of each weight's gradient that its velocity leaves out."""
        return self._map("dampening")

    def velocityScalings(self) -> OptimizerValueMap:
        """The factor with which each weight's velocity is stored."""
        return self._map("velocityScaling")

    def nesterovs(self) -> OptimizerValueMap:
        """For each weight, 1 if it takes Nesterov's momentum, and otherwise 0."""
        return self._map("nesterov")


class ConstSGD(SGD):
    """SGD without momentum, all of whose values are const."""

    def __init__(
        self,
        learning_rate: float,
        weight_decay: float = 0,
        loss_scaling: float = 1,
        clip_norm_settings: Iterable[ClipNormSettings] | None = None,
    ) -> None:
        values = {
            "defaultLearningRate": learning_rate,
            "defaultWeightDecay": weight_decay,
            "lossScaling": loss_scaling,
        }
        super().__init__({key: (value, True) for key, value in values.items()}, clip_norm_settings)


class Adam(Optimizer):
    """Adam, AdaMax and LAMB."""

    _DEFAULTS: ClassVar = {
        "learningRate": 0.1,
        "weightDecay": 0,
        "beta1": 0.9,
        "beta2": 0.999,
        "eps": 1e-6,
        "maxWeightNorm": 10,
        "lossScaling": 1,
    }
    _OLD_KEYS: ClassVar = {"maxWeightNorm": "maxWeightNorm"}
    _MODES: ClassVar[dict[AdamMode, tuple[Kind, int]]] = {
        AdamMode.Adam: (Kind.ADAM, 0),
        AdamMode.AdamNoBias: (Kind.ADAM, Variant.NO_BIAS_CORRECTION),
        AdamMode.AdaMax: (Kind.ADAMAX, Variant.EPS_AFTER_MAX),
        AdamMode.Lamb: (Kind.LAMB, 0),
        AdamMode.LambNoBias: (Kind.LAMB, Variant.NO_BIAS_CORRECTION),
    }

    def __init__(
        self,
        values: Values | None = None,
        mode: AdamMode = AdamMode.Adam,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        clip_norm_settings: Iterable[ClipNormSettings] | None = None,
        scaled_optimizer_state: bool = False,
        debugContext: str = "",
    ) -> None:
        kind, variants = self._MODES[AdamMode(mode)]
        variants |= _decay_variant(weight_decay_mode)
        variants |= Variant.SCALED_MOMENTS if scaled_optimizer_state else 0
        types = accum_type, accl1_type, accl2_type, DataType.UNDEFINED
        self._set_up(values, kind, variants, types, clip_norm_settings)

    def beta1s(self) -> OptimizerValueMap:
        """The decay of each weight's first moment."""
        return self._map("beta1")

    def beta2s(self) -> OptimizerValueMap:
        """The decay of each weight's second moment."""
        return self._map("beta2")

    def epss(self) -> OptimizerValueMap:
        """What is added to the divisor of each weight's step."""
        return self._map("eps")

    def maxWeightNorms(self) -> OptimizerValueMap:
        """The cap on each weight's norm in LAMB's trust ratio."""
        return self._map("maxWeightNorm")


class Adaptive(Optimizer):
    """AdaGrad, RMSProp and AdaDelta."""

    _DEFAULTS: ClassVar = {
        "learningRate": 0.01,
        "weightDecay": 0,
        "alpha": 0.99,
        "momentum": 0,
        "eps": 1e-6,
        "lossScaling": 1,
    }
    _MODES: ClassVar[dict[AdaptiveMode, tuple[Kind, int]]] = {
        AdaptiveMode.AdaGrad: (Kind.ADAGRAD, 0),
        AdaptiveMode.RMSProp: (Kind.RMSPROP, 0),
        AdaptiveMode.CenteredRMSProp: (Kind.RMSPROP, Variant.CENTERED),
        AdaptiveMode.AdaDelta: (Kind.ADADELTA, 0),
    }

    def __init__(
        self,
        values: Values | None = None,
        mode: AdaptiveMode = AdaptiveMode.RMSProp,
        weight_decay_mode: WeightDecayMode = WeightDecayMode.Decay,
        accum_type: DataType = DataType.UNDEFINED,
        accl1_type: DataType = DataType.FLOAT,
        accl2_type: DataType = DataType.FLOAT,
        accl3_type: DataType = DataType.UNDEFINED,
        rmsprop_tf_variant: bool = False,
        debugContext: str = "",
    ) -> None:
        kind, variants = self._MODES[AdaptiveMode(mode)]
        if rmsprop_tf_variant and kind != Kind.RMSPROP:
            raise popart_exception(f"rmsprop_tf_variant is for RMSProp, but the mode is {mode}")
        variants |= _decay_variant(weight_decay_mode)
        variants |= Variant.TENSORFLOW if rmsprop_tf_variant else 0
        self._set_up(values, kind, variants, (accum_type, accl1_type, accl2_type, accl3_type), None)

    def alphas(self) -> OptimizerValueMap:
        """The decay of each weight's mean of squares."""
        return self._map("alpha")

    def momentums(self) -> OptimizerValueMap:
        """The factor with which each weight's last step is kept."""
        return self._map("momentum")

    def epss(self) -> OptimizerValueMap:
        """What is added to the divisor of each weight's step."""
        return self._map("eps")
