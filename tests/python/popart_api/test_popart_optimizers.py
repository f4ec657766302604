"""PopART's optimizers against their equations in float64, and against torch.optim."""

import dataclasses

import numpy as np
import pytest
import torch

import popart
from abele import _core
from oracles import normal
from popart import AdamMode, AdaptiveMode, WeightDecayMode
from session_kit import on_device, ready, run, saved, steered, streamed, total

COMBINED = popart.SGDAccumulatorAndMomentum.Combined
SEPARATE = popart.SGDAccumulatorAndMomentum.Separate
WEIGHTS = {"a": normal(3, 4), "b": normal(5)}
STEPS = 4


def keyed(const=True, **values):
    plain = ("lossScaling", "nesterov")
    return {
        name if name in plain else f"default{name[0].upper()}{name[1:]}": (value, const)
        for name, value in values.items()
    }


def gradients(step, *leading):
    return {f"d{id}": normal(*leading, *w.shape, seed=step + 1) for id, w in WEIGHTS.items()}


@dataclasses.dataclass
class Sgd:
    learningRate: float = 0.1
    weightDecay: float = 0
    momentum: float = 0
    dampening: float = 0
    velocityScaling: float = 1
    lossScaling: float = 1
    nesterov: float = 0
    v: float = 0

    def step(self, w, g):
        lr, wd, mm, dm, vs, *_ = dataclasses.astuple(self)
        self.v = mm * self.v + (1 - dm) * vs * (g + wd * w)
        return w - lr * (g + wd * w + mm * self.v / vs if self.nesterov else self.v / vs)


@dataclasses.dataclass
class Adam:
    mode: AdamMode
    decay: WeightDecayMode
    learningRate: float = 0.1
    weightDecay: float = 0
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-6
    maxWeightNorm: float = 10
    lossScaling: float = 1
    m = v = t = 0

    def step(self, w, g):
        b1, b2, wd = self.beta1, self.beta2, self.weightDecay
        g = g + wd * w if self.decay == WeightDecayMode.L2Regularization else g
        self.t += 1
        self.m = b1 * self.m + (1 - b1) * g
        c1, c2 = (1, 1) if "NoBias" in self.mode.name else (1 - b1**self.t, 1 - b2**self.t)
        if self.mode == AdamMode.AdaMax:
            self.v = np.maximum(b2 * self.v, abs(g))
            x = self.m / c1 / (self.v + self.eps)
        else:
            self.v = b2 * self.v + (1 - b2) * g * g
            x = self.m / c1 / (np.sqrt(self.v / c2) + self.eps)
        x = x + wd * w if self.decay == WeightDecayMode.Decay else x
        above, below = min(np.linalg.norm(w), self.maxWeightNorm), np.linalg.norm(x)
        ratio = above / below if "Lamb" in self.mode.name and above and below else 1
        return w - self.learningRate * ratio * x


@dataclasses.dataclass
class Adaptive:
    mode: AdaptiveMode
    decay: WeightDecayMode
    tf: bool
    learningRate: float = 0.01
    weightDecay: float = 0
    alpha: float = 0.99
    momentum: float = 0
    eps: float = 1e-6
    lossScaling: float = 1
    v1 = None
    v2 = v3 = 0

    def step(self, w, g):
        a, eps, lr = self.alpha, self.eps, self.learningRate
        g = g + self.weightDecay * w if self.decay == WeightDecayMode.L2Regularization else g
        decay = self.weightDecay * w if self.decay == WeightDecayMode.Decay else 0
        v1 = float(self.tf) if self.v1 is None else self.v1
        square = self.v1 = (
            v1 + g * g if self.mode == AdaptiveMode.AdaGrad else a * v1 + (1 - a) * g * g
        )
        if self.mode == AdaptiveMode.CenteredRMSProp:
            self.v2 = a * self.v2 + (1 - a) * g
            square = square - self.v2**2
        if self.mode == AdaptiveMode.AdaDelta:
            x = g * np.sqrt(self.v2 + eps) / np.sqrt(square + eps)
            self.v2 = a * self.v2 + (1 - a) * x * x
        else:
            x = g / (np.sqrt(square + eps) if self.tf else np.sqrt(square) + eps)
        if self.tf and self.momentum:
            self.v3 = self.momentum * self.v3 + lr * x
            return w - self.v3 - decay
        self.v3 = self.momentum * self.v3 + x
        return w - lr * (self.v3 + decay)


def follow(optimizer, make_rule, weights=WEIGHTS, between=None, **options):
    """Checks each step against a rule for each weight. Returns the session and the rules."""
    builder, loss = steered(weights)
    session = ready(builder, [], loss, optimizer, **options)
    rules = {id: make_rule(id) for id in weights}
    expected = {id: w.astype(np.float64) for id, w in weights.items()}
    count = options.get("accumulation", 1) * options.get("replicas", 1)
    mean = options.get("accumulationAndReplicationReductionType") == popart.ReductionType.Mean
    for step in range(STEPS):
        inputs = gradients(step, count)
        run(session, inputs)
        for id, rule in rules.items():
            gradient = inputs[f"d{id}"].sum(0, np.float64) / (count if mean else 1)
            expected[id] = rule.step(expected[id], gradient)
            np.testing.assert_allclose(on_device(session, id), expected[id], 2e-5, 2e-6)
        if between:
            between(session, rules)
    return session, rules


MEAN = {"accumulationAndReplicationReductionType": popart.ReductionType.Mean}
RUNNING = {"meanAccumulationAndReplicationReductionStrategy": popart.MeanReductionStrategy.Running}
LAYOUTS = {
    "plain": {},
    "summed": {"accumulation": 3},
    "mean": {"accumulation": 2, "replicas": 2, **MEAN},
    "running": {"accumulation": 3, "replicas": 2, **MEAN, **RUNNING},
}
SGD_VALUES = [
    {},
    {"learningRate": 0.2, "weightDecay": 0.3, "dampening": 0.4, "lossScaling": 8},
    {"weightDecay": 0.3, "momentum": 0.7, "dampening": 0.4, "velocityScaling": 3, "lossScaling": 5},
    {"weightDecay": 0.3, "momentum": 0.7, "velocityScaling": 0.25, "nesterov": 1, "lossScaling": 2},
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("const", [True, False])
@pytest.mark.parametrize("form", [COMBINED, SEPARATE])
@pytest.mark.parametrize("values", SGD_VALUES)
def test_sgd(values, form, const, layout):
    optimizer = popart.SGD(keyed(const, **values), accumulatorAndMomentum=form)
    follow(optimizer, lambda id: Sgd(**values), **LAYOUTS[layout])


@pytest.mark.parametrize("variant", ["const", "variable", "scaled", "mean"])
@pytest.mark.parametrize("decay", WeightDecayMode)
@pytest.mark.parametrize("mode", AdamMode)
def test_adam(mode, decay, variant):
    values = {"weightDecay": 0.2, "beta1": 0.8, "beta2": 0.7, "eps": 0.05, "maxWeightNorm": 2.5}
    values["lossScaling"] = 6
    given = keyed(variant == "const", **values)
    optimizer = popart.Adam(given, mode, decay, scaled_optimizer_state=variant == "scaled")
    session, rules = follow(
        optimizer, lambda id: Adam(mode, decay, **values), **LAYOUTS.get(variant, {})
    )
    scale = 6 if variant == "scaled" else 1
    np.testing.assert_allclose(on_device(session, "Accl1___a"), scale * rules["a"].m, 1e-4, 1e-6)


@pytest.mark.parametrize("momentum", [0, 0.6])
@pytest.mark.parametrize("decay", WeightDecayMode)
@pytest.mark.parametrize(
    ("mode", "tf"),
    [(mode, False) for mode in AdaptiveMode]
    + [(AdaptiveMode.RMSProp, True), (AdaptiveMode.CenteredRMSProp, True)],
)
def test_adaptive(mode, tf, decay, momentum):
    values = {"weightDecay": 0.2, "alpha": 0.7, "momentum": momentum, "eps": 0.05, "lossScaling": 3}
    given = keyed(not momentum, **values)
    optimizer = popart.Adaptive(given, mode, decay, rmsprop_tf_variant=tf)
    follow(optimizer, lambda id: Adaptive(mode, decay, tf, **values), accumulation=1 + tf)


def test_the_defaults():
    follow(popart.SGD(), lambda id: Sgd())
    follow(popart.ConstSGD(0.3, 0.1, 4), lambda id: Sgd(0.3, 0.1))
    follow(popart.Adam({}), lambda id: Adam(AdamMode.Adam, WeightDecayMode.Decay))
    follow(
        popart.Adaptive({}), lambda id: Adaptive(AdaptiveMode.RMSProp, WeightDecayMode.Decay, False)
    )


@pytest.mark.parametrize(
    ("ours", "name", "settings"),
    [
        (
            popart.SGD(keyed(momentum=0.9, weightDecay=0.1)),
            "SGD",
            {"momentum": 0.9, "weight_decay": 0.1},
        ),
        (popart.Adam(keyed(weightDecay=0.1)), "AdamW", {"eps": 1e-6, "weight_decay": 0.1}),
        (popart.Adaptive(keyed(learningRate=0.1), AdaptiveMode.AdaGrad), "Adagrad", {"eps": 1e-6}),
        (
            popart.Adaptive(keyed(learningRate=0.1), AdaptiveMode.AdaDelta),
            "Adadelta",
            {"rho": 0.99},
        ),
    ],
)
def test_where_the_equations_agree_so_do_popart_and_pytorch(ours, name, settings):
    class Theirs:
        def __init__(self, id):
            self.w = torch.tensor(WEIGHTS[id], dtype=torch.float64)
            self.optimizer = getattr(torch.optim, name)([self.w], lr=0.1, **settings)

        def step(self, w, g):
            self.w.grad = torch.tensor(g)
            self.optimizer.step()
            return self.w.numpy()

    follow(ours, Theirs)


@pytest.mark.parametrize("cap", [0, 10])
def test_lambs_ratio_is_one_where_a_norm_or_the_cap_is_zero(cap):
    weights = {"a": np.zeros((3, 4), np.float32), "b": WEIGHTS["b"]}
    optimizer = popart.Adam({"maxWeightNorm": (cap, True)}, AdamMode.Lamb)
    follow(
        optimizer, lambda id: Adam(AdamMode.Lamb, WeightDecayMode.Decay, maxWeightNorm=cap), weights
    )


def test_specific_values_override_the_optimizers():
    optimizer = popart.SGD(keyed(learningRate=0.2, weightDecay=0.1, lossScaling=4))
    optimizer.insertSpecific("b", {"momentum": (0.5, False), "learningRate": (0.05, True)})
    rules = {"a": Sgd(0.2, 0.1), "b": Sgd(0.05, 0.1, 0.5)}
    session, _ = follow(optimizer, rules.get, accumulation=2)
    assert {"Accum___a", "Accl___b"} <= session.getTensorIds()
    assert not {"Accl___a", "Accum___b"} & session.getTensorIds()
    assert optimizer.momentums().get("b") == popart.OptimizerValue(0.5, False)
    assert optimizer.learningRates().getDefault().val() == 0.2
    assert optimizer.getLossScalingVal() == 4


@pytest.mark.parametrize("scaled", [False, True])
def test_new_values_keep_the_state_and_the_program(scaled):
    def make(step):
        values = {"learningRate": 0.1 / step, "beta1": 0.9 / step, "lossScaling": 4.0**step}
        optimizer = popart.Adam(keyed(False, **values), scaled_optimizer_state=scaled)
        optimizer.insertSpecific("b", {"weightDecay": (0.1 * step, False)})
        return optimizer

    texts = []

    def change(session, rules):
        step = rules["a"].t + 1
        session.updateOptimizerFromHost(make(step))
        texts.append(_core.session_program_text(session._handle))  # raises if it was dropped
        for rule in rules.values():
            rule.learningRate, rule.beta1 = 0.1 / step, 0.9 / step
        rules["b"].weightDecay = 0.1 * step

    def first_rule(id):
        return Adam(AdamMode.Adam, WeightDecayMode.Decay, weightDecay=0.1 * (id == "b"))

    follow(make(1), first_rule, between=change)
    assert len(set(texts)) == 1


def test_the_combined_velocity_is_one_step_ahead():
    def make(momentum):
        values = {"weightDecay": 0.2, "dampening": 0.25, "velocityScaling": 2}
        return popart.SGD(keyed(**values) | {"defaultMomentum": (momentum, False)})

    w, g = WEIGHTS["b"], normal(5, seed=1)
    builder, loss = steered({"b": w})
    stages = [popart.reservedAcclToUpdatePrefix() + "b", popart.reservedAcclFinalOutPrefix() + "b"]
    session = ready(builder, stages, loss, make(0.5))
    v = 0.75 * 0.2 * 2 * w
    for momentum in (0.5, 0.9, 0.1):
        np.testing.assert_allclose(on_device(session, "Accl___b"), v, 1e-5)
        session.updateOptimizer(make(momentum))
        session.optimizerFromHost()
        anchors = run(session, {"db": g})
        fed = v + 0.75 * 2 * g
        w = w - 0.1 / 2 * fed
        v = momentum * fed + 0.75 * 0.2 * 2 * w
        np.testing.assert_allclose([anchors[id] for id in stages], [fed, v], 1e-5)
        np.testing.assert_allclose(on_device(session, "b"), w, 1e-5)


def clipped(arrays, limit):
    norm = np.sqrt(sum(np.sum(x * x) for x in arrays))
    return [x * limit / max(norm, limit) for x in arrays]


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("limit", [1.5, 1000])
@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("kind", ["sgd", COMBINED, SEPARATE, "adam"])
def test_clipping(kind, together, limit, accumulation):
    groups = [popart.ClipNormSettings.clipWeights(["a"], limit)]
    if together:
        groups = [popart.ClipNormSettings.clipAllWeights(limit)]
    if kind == "adam":
        optimizer = popart.Adam(keyed(lossScaling=4, eps=0.5), clip_norm_settings=groups)
    elif kind == "sgd":
        optimizer = popart.ConstSGD(0.1, 0.2, 4, groups)
    else:
        optimizer = popart.SGD(keyed(lossScaling=4, momentum=0.5, weightDecay=0.2), groups, kind)
    builder, loss = steered(WEIGHTS)
    session = ready(builder, [], loss, optimizer, accumulation=accumulation)

    def clip(a, b):
        return clipped([a, b], limit) if together else [*clipped([a], limit), b]

    w, v = list(WEIGHTS.values()), [0, 0]
    rules = [Adam(AdamMode.Adam, WeightDecayMode.Decay, eps=0.5) for _ in w]
    for step in range(3):
        inputs = gradients(step, accumulation)
        run(session, inputs)
        g = [x.sum(0) for x in inputs.values()]
        if kind == "adam":
            w = [rule.step(*pair) for rule, *pair in zip(rules, w, clip(*g), strict=True)]
        elif kind == "sgd":
            w = [w[i] - 0.1 * (x / 4 + 0.2 * w[i]) for i, x in enumerate(clip(4 * g[0], 4 * g[1]))]
        else:
            v = [0.5 * v[i] + g[i] + 0.2 * w[i] for i in range(2)]
            w = [w[i] - 0.1 * x for i, x in enumerate(clip(*v))]
        for id, expected in zip(WEIGHTS, w, strict=True):
            np.testing.assert_allclose(on_device(session, id), expected, 2e-5, 2e-6)


def test_the_types_of_state(tmp_path):
    half, single = popart.DataType.FLOAT16, popart.DataType.FLOAT
    builder, loss = steered({"h": normal(3, dtype=np.float16), "s": normal(3)})
    for optimizer, expected in [
        (popart.SGD(keyed(momentum=0.5)), {"Accl___h": "float16", "Accl___s": "float32"}),
        (
            popart.SGD(keyed(momentum=0.5), [], SEPARATE, single, half),
            {"Accum___h": "float32", "Accl1___h": "float16", "Accl1___s": "float16"},
        ),
        (
            popart.Adam({}, accl1_type=half),
            {"Accum___h": "float16", "Accl1___s": "float16", "Accl2___h": "float32"},
        ),
        (popart.Adaptive(keyed(momentum=0.5)), {"Accl1___h": "float32", "Accl3___h": "float16"}),
    ]:
        session = ready(builder, [], loss, optimizer, accumulation=2)
        assert {id: session.getInfo(id).data_type_lcase() for id in expected} == expected
        run(session, {"dh": np.ones((2, 3), np.float16), "ds": np.ones((2, 3), np.float32)})
        session.modelToHost(tmp_path / "model.onnx")
        state = saved(tmp_path / "model.onnx")
        assert all(state[id].dtype == name for id, name in expected.items() if "Accum" not in id)
        assert np.all(state["h"] < normal(3, dtype=np.float16))


def test_a_running_mean_does_not_overflow_a_half_accumulator():
    builder, loss = steered({"h": np.zeros(1, np.float16)})
    results = []
    for strategy in ({}, RUNNING):
        session = ready(builder, [], loss, popart.ConstSGD(0.5), accumulation=4, **MEAN, **strategy)
        run(session, {"dh": np.full((4, 1), 40000, np.float16)})
        results.append(on_device(session, "h")[0])
    assert results == [-np.inf, -20000]


def test_the_reserved_prefixes():
    plain = "Gradient Accum Accl Accl1 Accl2 Accl3 Step UpdatedVar Stashed Restored AdamUpdater"
    expected = {name: f"{name}___" for name in f"{plain} LambR1Sq LambR2Sq RemoteArg".split()} | {
        "AcclToReduce": "AcclIntoReduce___",
        "AcclToUpdate": "AcclIntoUpdate___",
        "AcclFinalOut": "AcclOutOfAcclUpdate___",
        "FinalReducedGrad": "FinalReducedGradient___",
        "RandomSeed": "randomSeed___",
        "LossScaling": "lossScaling_",
        "DefaultAdamBeta2": "adamBeta2___default___",
        "SpecificMaxWeightNorm": "maxWeightNorm___specific___",
        "DefaultStep": "step___default___",
    }
    assert {name: getattr(popart, f"reserved{name}Prefix")() for name in expected} == expected


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize(
    ("optimizer", "copies"),
    [
        (popart.SGD(keyed(False, momentum=0.5)), 0),
        (popart.Adam({}), 0),
        (popart.Adam({}, clip_norm_settings=[popart.ClipNormSettings.clipAllWeights(1)]), 1),
        (popart.Adam({}, AdamMode.Lamb), 1),
    ],
)
def test_a_step_stores_a_gradient_only_where_a_norm_needs_it(optimizer, copies, accumulation):
    builder = popart.Builder()
    w = normal(200, 300)
    y = builder.aiOnnx.matmul(
        [streamed(builder, normal(4, 200)), builder.addInitializedInputTensor(w)]
    )
    session = ready(
        builder, [], builder.aiGraphcore.l1loss([y], 1), optimizer, accumulation=accumulation
    )
    assert session._program.plan.activation_bytes // w.nbytes <= copies


def test_hyper_parameters_can_be_anchored():
    values = keyed(False, learningRate=0.5, weightDecay=0.2, dampening=0.25, lossScaling=4)
    optimizer = popart.SGD(values)
    optimizer.insertSpecific("b", {"momentum": (0.7, False), "velocityScaling": (2, False)})
    expected = {
        popart.reservedDefaultScaledLearningRate0Prefix() + "FLOAT": 0.5 * 0.75 / 4,
        popart.reservedDefaultWeightDecayScaleFactor0Prefix() + "FLOAT": 1 - 0.5 * 0.75 * 0.2,
        popart.reservedLossScalingPrefix() + "FLOAT": 4,
        popart.reservedSpecificScaledMomentum1Prefix() + "b": 0.7,
        popart.reservedSpecificScaledLearningRate1Prefix() + "b": 0.25,
        popart.reservedSpecificDampeningScaleFactor1Prefix() + "b": 0.75 * 2 / 4,
        popart.reservedSpecificScaledWeightDecay1Prefix() + "b": 0.75 * 2 * 0.2,
    }
    assert "scaledLearningRate0___default___FLOAT" in expected
    builder, loss = steered(WEIGHTS)
    anchors = run(ready(builder, list(expected), loss, optimizer), gradients(0))
    assert anchors == pytest.approx(expected)


@pytest.mark.parametrize("accumulation", [1, 2])
def test_the_steps_of_lamb_can_be_anchored(accumulation):
    names = ["AdamUpdater", "LambR1Sq", "LambR2Sq", "UpdatedVar", "FinalReducedGrad"]
    ids = [getattr(popart, f"reserved{name}Prefix")() + "a" for name in names]
    builder, loss = steered(WEIGHTS)
    optimizer = popart.Adam(keyed(weightDecay=0.5), AdamMode.Lamb)
    anchors = dict.fromkeys(ids, popart.AnchorReturnType("Final"))
    session = ready(builder, anchors, loss, optimizer, accumulation=accumulation)
    inputs = gradients(0, accumulation)
    anchors = run(session, inputs)
    w, g = WEIGHTS["a"], inputs["da"].sum(0)
    x = g / (abs(g) + 1e-6) + 0.5 * w
    expected = [x, np.sum(w * w), np.sum(x * x), on_device(session, "a"), g]
    for id, value in zip(ids, expected, strict=True):
        np.testing.assert_allclose(anchors[id], value, 1e-4, err_msg=id)


# ---- Half precision ----


def test_updates_too_small_to_round_up_add_up_under_stochastic_rounding():
    ones = np.ones(2000, np.float16)
    builder, loss = steered({"w": ones})
    inputs = {"dw": np.full((1000, 2000), -1, np.float16)}
    results = []
    for enabled in (False, True):
        optimizer = popart.ConstSGD(1e-4)  # a tenth of the spacing
        session = ready(builder, [], loss, optimizer, 1000, enableStochasticRounding=enabled)
        if enabled:
            session.setRandomSeed(1)
        run(session, inputs)
        results.append(on_device(session, "w").astype(np.float64))
    assert np.all(results[0] == 1)
    # Each weight is a sum of 1000 draws: its deviation is 0.0093, and the mean's is 0.0002.
    assert results[1].mean() == pytest.approx(1.1, abs=0.001)
    assert results[1].std() == pytest.approx(0.0093, rel=0.1)


@pytest.mark.parametrize(
    "x", [1.0003, -2047.7, 1.99999, 3e-6, -1e-8, 65000, 0.5, 0, np.inf, np.nan]
)
def test_stochastic_rounding_picks_a_neighbour_without_bias(x):
    data = np.full(20000, x, np.float32)
    builder = popart.Builder()
    y = builder.aiOnnx.cast([streamed(builder, data)], "FLOAT16")
    session = ready(builder, [y], enableStochasticRounding=True)
    session.setRandomSeed(2)
    result, x, nearest = run(session, {"input": data})[y], data[0], np.float16(x)
    if not np.isfinite(x) or nearest == x:
        np.testing.assert_array_equal(result, nearest)
        return
    other = np.nextafter(nearest, np.float16(np.inf if x > nearest else -np.inf))
    assert set(result) == {nearest, other}
    spacing = abs(float(other) - float(nearest))
    assert result.mean(dtype=np.float64) == pytest.approx(x, abs=0.015 * spacing)


def scaling_session(anchors=(), scale=1024, accumulation=1, **settings):
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.ones((2, 2), np.float16), "w")
    y = builder.aiOnnx.matmul([streamed(builder, np.ones((1, 2), np.float16)), w])
    loss = builder.aiOnnx.cast([total(builder, builder.aiGraphcore.scale([y], 0.125))], "FLOAT")
    optimizer = popart.SGD({"defaultLearningRate": (2**-3, True), "lossScaling": (scale, False)})
    automatic = popart.AutomaticLossScalingSettings(enabled=True, **settings)
    options = {"automaticLossScalingSettings": automatic, "accumulation": accumulation}
    return ready(builder, ["finalLossScale", *anchors], loss, optimizer, 8, **options)


TRACKING = popart.GradientTensorTrackingMethod


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize(
    ("settings", "powers"),
    [
        # The loss's own gradient is the scale, and the others are an eighth of it.
        ({}, [10, 11, 12, 13, 12, 13, 12, 13]),
        ({"updatePeriod": 3}, [10, 11, 11, 11, 12, 12, 12, 13]),
        ({"binEdgeLocation": 0.03}, [10, 11, 10, 11, 10, 11, 10, 11]),
        (
            {
                "gradientTensorTrackingMethod": TRACKING.ConvAndMatmulGradients,
                "binEdgeLocation": 0.03,
            },
            [10, 11, 12, 13, 14, 13, 14, 13],
        ),
        (
            {
                "gradientTensorTrackingMethod": TRACKING.GradientsOfUserSpecifiedTensors,
                "toTrackTensors": ["MatMul:0"],
                "binEdgeLocation": 0.015,
            },
            [10, 11, 12, 13, 12, 13, 12, 13],
        ),
    ],
)
def test_automatic_loss_scaling(settings, powers, accumulation):
    session = scaling_session(accumulation=accumulation, **settings)
    anchors = run(session, {"input": np.ones((8 * accumulation, 2), np.float16)})
    assert np.log2(anchors["finalLossScale"]).reshape(8, -1)[:, -1].tolist() == powers
    np.testing.assert_array_equal(on_device(session, "w"), 1 - 8 * accumulation / 64)


def test_an_update_that_overflows_is_skipped_and_halves_the_scale():
    session = scaling_session(["w"], 2**18, updatePeriod=100)
    anchors = run(session, {"input": np.ones((8, 2), np.float16)})
    assert np.log2(anchors["finalLossScale"]).tolist() == [18, 17, 16, 15, 15, 15, 15, 15]
    assert (64 * (1 - anchors["w"][:, 0, 0])).tolist() == [0, 0, 0, 1, 2, 3, 4, 5]
