"""What data flows, step IO, optimizers and sessions refuse. A session stays usable."""

import re

import numpy as np
import pytest

import popart
from oracles import normal
from popart import SGD, Adam, Adaptive, AnchorReturnType, ClipNormSettings, PyStepIO, PyWeightsIO
from session_kit import create, on_device, ready, run, steered, streamed, total

W = normal(2, 3)


def refused(text, kind=popart.popart_exception):
    return pytest.raises(kind, match=re.escape(text))


def model(**weights):
    return steered({"w": W, **weights})


def trainer(optimizer=None, anchors=(), make=ready, **options):
    builder, loss = model()
    return make(builder, anchors, loss, optimizer, **options)


def twice(optimizer):
    optimizer.insertSpecific("w", {})
    optimizer.insertSpecific("w", {})


def scaling(**settings):
    return {"automaticLossScalingSettings": popart.AutomaticLossScalingSettings(True, **settings)}


def clips(*groups):
    return SGD({}, [ClipNormSettings(ids, norm) for ids, norm in groups])


@pytest.mark.parametrize(
    ("work", "text"),
    [
        (lambda: AnchorReturnType("Some"), "'Some' is not an anchor type"),
        (lambda: AnchorReturnType("EveryN"), "positive return period, not None"),
        (lambda: AnchorReturnType("EveryN", 0), "positive return period, not 0"),
        (lambda: AnchorReturnType("Final", 2), "Final was given 2"),
        (lambda: AnchorReturnType("All").rp(), "this is All"),
        (lambda: popart.DataFlow(5, ["a"], AnchorReturnType("EveryN", 2)), "divide the 5 batches"),
        (lambda: popart.DataFlow(0, []), "batchesPerStep is 0"),
        (lambda: popart.DataFlow(1, []).art("a"), "'a' is not anchored"),
        (lambda: PyStepIO({"x": W.T}, {}), "'x' is not C-contiguous"),
        (lambda: PyStepIO({}, {"y": W[:, 0]}), "'y' is not C-contiguous"),
        (lambda: PyWeightsIO({"w": W.T}), "'w' is not C-contiguous"),
        (lambda: SGD({"learningRate": (0.1, True)}), "no hyper-parameter 'learningRate'"),
        (lambda: SGD().insertSpecific("w", {"lossScaling": (2, True)}), "'lossScaling'"),
        (lambda: twice(Adam({})), "'w' has specific hyper-parameters already"),
        (lambda: SGD({"defaultMomentum": (-1, False)}), "momentum must be at least 0"),
        (lambda: SGD().insertSpecific("w", {"weightDecay": (-2, True)}), "not -2"),
        (lambda: SGD({"defaultVelocityScaling": (0, True)}), "velocity scaling must be above 0"),
        (lambda: popart.ConstSGD(0), "const 0"),
        (lambda: popart.ConstSGD(0.1, loss_scaling=0), "loss scaling must be above 0"),
        (lambda: SGD({"nesterov": (1, True), "defaultDampening": (0.1, True)}), "dampening is 0.1"),
        (lambda: Adam({"defaultBeta1": (1, True)}), "beta1 must be at least 0 and below 1"),
        (lambda: Adam({}, accl1_type=popart.DataType.INT32), "floating-point, not int32"),
        (lambda: Adaptive({}, popart.AdaptiveMode.AdaGrad, rmsprop_tf_variant=True), "AdaGrad"),
        (lambda: SGD({}, [ClipNormSettings.clipAllWeights(1)] * 2), "only clipping group"),
        (lambda: trainer(clips((["w"], 1), (["w"], 2))), "'w' is in more than one"),
        (lambda: trainer(clips((["v"], 1))), "'v' is to be clipped"),
        (lambda: trainer(clips((["w"], -1))), "at least 0, not -1"),
        (lambda: trainer(**scaling()), "lossScaling that is not const"),
        (lambda: trainer(SGD({"lossScaling": (2, False)}), **scaling()), "no float16 gradient"),
        (lambda: create(model()[0]), "no anchor"),
        (lambda: create(model()[0], ["w"], accumulation=2), "does not train"),
        (lambda: create(model()[0], [], "nothing"), "no tensor 'nothing'"),
        (lambda: create(model()[0], [], ""), "needs a loss"),
        (lambda: create(model()[0], [], "Mul:0"), "one element, but has the shape [2, 3]"),
        (lambda: create("no/such/file.onnx", ["y"]), "neither a file nor serialized bytes"),
        (lambda: trainer().getInfo("v"), "no tensor 'v'"),
        (lambda: run(trainer(make=create), {"dw": W}), "run needs prepareDevice"),
        (lambda: trainer(make=create).modelToHost("x"), "modelToHost needs prepareDevice"),
        (lambda: trainer(make=create).setRandomSeed(0), "setRandomSeed needs prepareDevice"),
        (lambda: trainer(make=create).getGraphReport(), "getGraphReport needs prepareDevice"),
        (lambda: trainer(compileEngine=False), "with compileEngine on"),
        (lambda: trainer().getRNGState(), "enableLoadAndOffloadRNGState"),
        (lambda: trainer(enableLoadAndOffloadRNGState=True).setRNGState([1]), "not [1]"),
        (lambda: trainer().getCycleCount(), "instrumentWithHardwareCycleCounter"),
        (lambda: ready(model()[0], ["w"]).writeWeights(PyWeightsIO({})), "constantWeights"),
        (lambda: ready(model()[0], ["w"]).resetHostWeights(b""), "constantWeights"),
        (lambda: trainer().readWeights(PyWeightsIO({"w": normal(5)})), "its array is float32[5]"),
        (lambda: trainer().writeWeights(PyWeightsIO({"w": np.zeros((2, 3))})), "is float64[2, 3]"),
        (lambda: trainer().resetHostWeights(model(w=W.T.copy())[0].getModelProto()), "[3, 2]"),
    ],
)
def test_what_is_refused(work, text):
    with refused(text):
        work()


def test_a_training_run_needs_the_weights_if_there_are_any():
    session = trainer(make=create)
    session.prepareDevice()
    with refused("needs weightsFromHost"):
        run(session, {"dw": W})
    session.weightsFromHost()
    run(session, {"dw": W})
    np.testing.assert_allclose(on_device(session, "w"), 0.9 * W, 1e-6)


def test_an_unknown_weight_is_refused_unless_it_is_to_be_ignored():
    session = trainer()
    other = model(w=2 * W, v=W)[0].getModelProto()
    with refused("a weight 'v' that the session lacks"):
        session.resetHostWeights(other)
    session.weightsFromHost()
    np.testing.assert_array_equal(on_device(session, "w"), W)
    session.resetHostWeights(other, True)
    session.weightsFromHost()
    np.testing.assert_array_equal(on_device(session, "w"), 2 * W)


@pytest.mark.parametrize(
    "id",
    ["nothing", "Gradient___nothing", "Gradient___count", "Gradient___cut", "Accl1___w", "a___b"],
)
def test_an_anchor_that_names_no_tensor(id):
    builder, loss = model()
    count = builder.aiOnnx.cast([streamed(builder, np.int32(1), "count")], "FLOAT")
    cut = builder.aiGraphcore.detach([streamed(builder, np.float32(1), "cut")])
    loss = builder.aiOnnx.sum([loss, count, cut])
    for training in (loss, None):
        with pytest.raises(popart.popart_exception) as caught:
            create(builder, [id], training)
        assert caught.type is popart.popart_exception
        assert caught.value.args[0].startswith(f"Anchor tensor `{id}' not in Ir Tensors.")


def callbacks(give, take=lambda id: W.copy()):
    return popart.PyStepIOCallback(lambda id, prefetch: give(), id, take, id)


def test_bad_step_io_changes_nothing():
    session = trainer(anchors=["Mul:0"], batches=2)
    good, out = np.stack([W, W]), session.initAnchorArrays()
    for stepio, text in [
        (PyStepIO({}, out), "no array for input 'dw'"),
        (PyStepIO({"dw": good}, {}), "no array for the anchor 'Mul:0'"),
        (PyStepIO({"dw": good, "x": W}, out), "no input 'x'"),
        (PyStepIO({"dw": W}, out), "or 6 elements, but a step has 12"),
        (PyStepIO({"dw": good}, {"Mul:0": normal(13)}), "or 13 elements"),
        (PyStepIO({"dw": good.astype(np.float64)}, out), "must be float32, but is float64"),
        (PyStepIO({"dw": good.astype(">f4")}, out), "but is >f4"),
        (PyStepIO({"dw": good}, {"Mul:0": np.frombuffer(bytes(48), np.float32)}), "read-only"),
        (callbacks(lambda: None), "gave None for 'dw'"),
        (callbacks(lambda: W.T), "not C-contiguous"),
        (callbacks(lambda: good), "one micro-batch has [2, 3]"),
        (callbacks(session.weightsToHost), "from within its callbacks"),
        (callbacks(lambda: run(session, {"dw": good})), "from within its callbacks"),
    ]:
        with refused(text):
            session.run(stepio)
    np.testing.assert_array_equal(on_device(session, "w"), W)
    np.testing.assert_allclose(run(session, {"dw": good})["Mul:0"], [W * W, 0.9 * W * W], 1e-6)


def specific(**values):
    optimizer = SGD({"defaultLearningRate": (0.1, False)})
    optimizer.insertSpecific("w", values)
    return optimizer


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        (SGD(), Adam({}), "SGD cannot become Adam"),
        (Adam({}), Adam({}, popart.AdamMode.Lamb), "modes and types"),
        (SGD(), clips((["w"], 1)), "clipping"),
        (SGD({"defaultLearningRate": (0.1, False)}), specific(), "from [] to ['w']"),
        (popart.ConstSGD(0.1), popart.ConstSGD(0.2), "from (0.1, True) to (0.2, True)"),
        (SGD(), SGD({"defaultLearningRate": (0.1, False)}), "from (0.1, True) to (0.1, False)"),
        (specific(momentum=(0.5, True)), specific(momentum=(0.6, True)), "momentum of 'w'"),
    ],
)
def test_an_optimizer_that_cannot_replace_the_sessions(old, new, text):
    session = trainer(old)
    with refused(text):
        session.updateOptimizerFromHost(new)
    session.updateOptimizerFromHost(old)


@pytest.mark.parametrize(
    ("dtype", "x", "text"),
    [
        (np.float32, -1, "'root' (Sqrt): the result holds NaN"),
        (np.float32, 1e4, "'power' (Exp): the result holds inf"),
        (np.float16, 144, "'power' (Exp): the result holds"),
        (np.float32, 0, "the gradient of 'w' holds"),
    ],
)
def test_floating_point_checks_name_the_first_node_at_fault(dtype, x, text):
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.ones(1, dtype), "w")
    y = builder.aiOnnx.mul([w, streamed(builder, np.ones(1, dtype))])
    y = builder.aiOnnx.exp([builder.aiOnnx.sqrt([y], "root")], "power")
    masked = builder.aiOnnx.add([y, builder.aiOnnx.constant(np.full(1, -np.inf, dtype))])
    loss = total(builder, builder.aiOnnx.max([masked, y]))
    run(ready(builder, [], loss), {"input": np.full(1, x, dtype)})
    session = ready(builder, [], loss, enableFloatingPointChecks=True)
    with refused(text, popart.poplar_runtime_error):
        run(session, {"input": np.full(1, x, dtype)})
    assert on_device(session, w) == 1
    run(session, {"input": np.ones(1, dtype)})
    assert on_device(session, w) < 1


def test_a_label_is_checked_only_where_it_is_needed():
    builder = popart.Builder()
    p = builder.aiOnnx.softmax([builder.addInitializedInputTensor(W)])
    labels = np.array([1, 3], np.int32)
    loss = builder.aiGraphcore.nllloss([p, streamed(builder, labels)])
    for session in ready(builder, [loss]), ready(builder, [], loss):
        with refused("3", popart.popart_runtime_error):
            run(session, {"input": labels})
    assert run(ready(builder, [p], enableFloatingPointChecks=True), {})[p].sum() == pytest.approx(2)


@pytest.mark.parametrize("form", popart.SGDAccumulatorAndMomentum)
@pytest.mark.parametrize("layout", [{"accumulation": 3}, {"replicas": 3}])
@pytest.mark.parametrize("cause", ["index", "callback"])
def test_a_batch_that_fails_part_way_leaves_no_gradient_behind(form, layout, cause):
    builder = popart.Builder()
    index, w = builder.addInputTensor("INT32", []), builder.addInitializedInputTensor(W, "w")
    loss = total(builder, builder.aiOnnx.gather([w, index]))
    optimizer = SGD({"defaultMomentum": (0.9, True)}, accumulatorAndMomentum=form)
    velocity = "Accl___w" if form == popart.SGDAccumulatorAndMomentum.Combined else "Accl1___w"
    spared, failed = (ready(builder, [], loss, optimizer, **layout) for _ in range(2))
    for session in (spared, failed):
        run(session, {index: np.int32([0, 1, 1])})

    given = [np.int32(0), np.int32(0), np.float32(0)]
    callbacks = popart.PyStepIOCallback(lambda *_: given.pop(0), str, str, str)
    with refused("index 7" if cause == "index" else "must be int32"):
        failed.run(PyStepIO({index: np.int32([0, 0, 7])}, {}) if cause == "index" else callbacks)

    for _ in range(2):
        for id in (w, velocity):
            assert np.array_equal(on_device(failed, id), on_device(spared, id))
        for session in (spared, failed):
            run(session, {index: np.int32([1, 1, 1])})


@pytest.mark.parametrize(
    ("add", "text"),
    [
        (lambda b, x: b.aiGraphcore.subsample([x], [1, 0]), "'strides' is [1, 0]"),
        (lambda b, x: b.aiOnnx.averagepool([x], [2], strides=[0]), "'strides' is [0]"),
        (lambda b, x: b.aiOnnx.conv([x, x], dilations=[-1]), "'dilations' is [-1]"),
        (lambda b, x: b.aiOnnx.randomnormal([2, -1]), "'shape' is [2, -1]"),
        (lambda b, x: b.aiGraphcore.init([-3], popart.DataType.FLOAT, 1), "'shape' is [-3]"),
    ],
)
def test_sizes_that_suit_no_operand_are_refused_at_once(add, text):
    builder = popart.Builder().createSubgraphBuilder()
    x = builder.addUntypedInputTensor()
    with refused(text):
        add(builder, x)
    assert builder.getValueTensorIds() == []
