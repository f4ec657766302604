"""The prefixes of the ids that PopART makes: `reservedGradientPrefix()` and its like."""

from collections.abc import Callable

_PLAIN = "Gradient Accum Accl Accl1 Accl2 Accl3 Step UpdatedVar Stashed Restored AdamUpdater"
_SETTINGS = """ScaledLearningRate0 ScaledLearningRate1 WeightDecayScaleFactor0 ScaledWeightDecay1
    DampeningScaleFactor1 ScaledMomentum1 LearningRate WeightDecay LossScaling MaxWeightNorm
    AdamBeta1 AdamBeta2 AdamEps Step"""

_PREFIXES = {
    **{name: f"{name}___" for name in (*_PLAIN.split(), "LambR1Sq", "LambR2Sq", "RemoteArg")},
    "AcclToReduce": "AcclIntoReduce___",
    "AcclToUpdate": "AcclIntoUpdate___",
    "AcclFinalOut": "AcclOutOfAcclUpdate___",
    "FinalReducedGrad": "FinalReducedGradient___",
    "RandomSeed": "randomSeed___",
    "LossScaling": "lossScaling_",
    **{
        scope + name: f"{name[0].lower()}{name[1:]}___{scope.lower()}___"
        for scope in ("Default", "Specific")
        for name in _SETTINGS.split()
    },
}


def _getter(name: str, prefix: str) -> Callable[[], str]:
    def get() -> str:
        return prefix

    get.__name__ = get.__qualname__ = f"reserved{name}Prefix"
    get.__doc__ = f"Returns {prefix!r}."
    return get


_GETTERS = {get.__name__: get for get in map(_getter, _PREFIXES, _PREFIXES.values())}
globals().update(_GETTERS)
__all__ = list(_GETTERS)
