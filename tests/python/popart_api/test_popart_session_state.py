"""The host's and the device's weights, saved models, legacy spellings and whole programs."""

import numpy as np
import onnx
import pytest
import torch

import popart
from oracles import normal
from session_kit import create, on_device, on_host, ready, run, saved, steered, streamed, total

DEVICE = popart.DeviceManager().createCpuDevice()
ONE = np.ones(1, np.float32)


def test_the_host_and_the_device_have_a_copy_each():
    builder, loss = steered({"w": 0 * ONE})
    session = ready(
        builder,
        [],
        loss,
        popart.SGD({"defaultLearningRate": (1, True), "defaultMomentum": (1, True)}),
    )

    def step():
        run(session, {"dw": ONE})

    step()
    assert on_host(session, "w") == 0
    session.weightsFromHost()  # the velocity goes back too
    step()
    step()
    assert on_device(session, "w") == -3
    step()
    assert on_host(session, "w") == -3
    session.writeWeights(popart.PyWeightsIO({"w": 10 * ONE, "unknown": ONE}))
    assert on_host(session, "w") == 10
    session.weightsFromHost()
    step()
    assert on_device(session, "w") == 7
    session.writeWeights(popart.PyWeightsIO({"w": 20 * ONE}))
    step()
    assert on_device(session, "w") == 3


def test_weights_of_any_type_are_rewritten_for_inference():
    def model(table, index):
        builder = popart.Builder()
        stored = [
            builder.addInitializedInputTensor(x, id) for id, x in (("t", table), ("i", index))
        ]
        y = builder.aiOnnx.gather(stored)
        return builder.getModelProto(), y

    first, y = model(normal(4), np.array([0], np.int32))
    session = ready(first, [y], constantWeights=False)
    assert run(session, {})[y] == normal(4)[0]
    session.resetHostWeights(model(normal(4, seed=1), np.array([2], np.int32))[0])
    assert run(session, {})[y] == normal(4)[0]
    session.weightsFromHost()
    assert run(session, {})[y] == normal(4, seed=1)[2]
    assert session.getInfo(y) == popart.TensorInfo("FLOAT", [1])
    assert np.all(on_host(ready(first, [y]), "t") == normal(4))


def test_a_session_takes_a_snapshot_of_its_arguments():
    builder, loss = steered({"w": 0 * ONE})
    flow, options, optimizer = popart.DataFlow(1, []), popart.SessionOptions(), popart.ConstSGD(1)
    session = popart.TrainingSession(
        builder.getModelProto(), flow, loss, optimizer, DEVICE, userOptions=options
    )
    flow.setBatchesPerStep(3)
    options.compileEngine = False
    optimizer.insertSpecific("w", {"learningRate": (5, True)})
    session.prepareDevice()
    session.weightsFromHost()
    session.updateOptimizerFromHost(popart.ConstSGD(1))
    run(session, {"dw": ONE})
    assert (on_device(session, "w"), session.dataFlow.batchesPerStep()) == (-1, 1)


def test_input_shape_info_fixes_what_the_model_leaves_open():
    info = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Relu", ["x"], ["y"])],
        "g",
        [info("x", 1, ["n", 2])],
        [info("y", 1, None)],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 11)])
    arguments = model.SerializeToString(), popart.DataFlow(1, ["y"]), DEVICE
    with pytest.raises(popart.popart_exception, match="input 'x'"):
        popart.InferenceSession(*arguments)
    shapes = popart.InputShapeInfo()
    shapes.add("x", popart.TensorInfo("FLOAT", [5, 2]))
    assert popart.InferenceSession(*arguments, shapes).initAnchorArrays()["y"].shape == (5, 2)


def test_tensor_ids_and_their_types():
    builder, loss = steered({"w": normal(2, 3)})
    cut = builder.addInitializedInputTensor(ONE, "cut")
    loss = builder.aiOnnx.add([loss, builder.aiGraphcore.detach([cut])])
    session = create(builder, [], loss, popart.Adam({}))
    ids = session.getTensorIds()
    assert {"w", "dw", "cut", "Mul:0", "Gradient___w", "Gradient___Mul:0", "Accl2___w"} <= ids
    assert not {"Gradient___cut", "Accl1___cut", "Accum___w"} & ids
    assert session.getInfo("Gradient___Mul:0") == popart.TensorInfo("FLOAT", [2, 3])


# ---- Saving ----


def test_with_nothing_to_train_the_saved_file_is_the_given_one(tmp_path):
    builder = popart.Builder()
    w = builder.aiGraphcore.detach([builder.addInitializedInputTensor(normal(3))])
    loss = total(builder, builder.aiOnnx.mul([w, streamed(builder, normal(3))]))
    for session in (
        ready(builder, [loss]),
        ready(builder, [loss], constantWeights=False),
        ready(builder, [loss], loss, popart.Adam({"defaultWeightDecay": (0.5, True)})),
    ):
        run(session, {"input": normal(3)})
        session.modelToHost(str(tmp_path / "model.onnx"))
        assert (tmp_path / "model.onnx").read_bytes() == builder.getModelProto()


MOMENTUM = {"defaultMomentum": (0.9, True), "defaultWeightDecay": (0.1, True)}
OPTIMIZERS = {
    "combined": (popart.SGD(MOMENTUM), ["Accl"]),
    "separate": (popart.SGD(MOMENTUM, [], popart.SGDAccumulatorAndMomentum.Separate), ["Accl1"]),
    "adam": (popart.Adam({}), ["Accl1", "Accl2", "Step"]),
    "lamb": (popart.Adam({}, popart.AdamMode.LambNoBias), ["Accl1", "Accl2"]),
    "adadelta": (
        popart.Adaptive(MOMENTUM, popart.AdaptiveMode.AdaDelta),
        ["Accl1", "Accl2", "Accl3"],
    ),
}


def small_network():
    builder = popart.Builder()
    stored = {"w": normal(4, 2, 3, 3), "scale": normal(4), "bias": normal(4)}
    stored |= {"mean": np.zeros(4, np.float32), "var": np.ones(4, np.float32)}
    w, *norm = (builder.addInitializedInputTensor(x, id) for id, x in stored.items())
    y = builder.aiOnnx.conv([streamed(builder, normal(3, 2, 5, 5)), w])
    y = builder.aiOnnx.batchnormalization([y, *norm], 5)[0]
    return builder, builder.aiGraphcore.l1loss(builder.aiOnnx.dropout([y], 1, 0.25), 1)


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("way", ["new session", "resetHostWeights"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_goes_on_from_a_saved_model_with_the_same_bits(name, way, accumulation, tmp_path):
    optimizer, prefixes = OPTIMIZERS[name]
    builder, loss = small_network()
    first, second = ({"input": normal(3, accumulation, 3, 2, 5, 5, seed=seed)} for seed in (0, 1))
    middle, ends = tmp_path / "middle.onnx", [tmp_path / "unbroken.onnx", tmp_path / "resumed.onnx"]
    unbroken = ready(builder, [], loss, optimizer, 3, accumulation=accumulation)
    run(unbroken, first)
    unbroken.modelToHost(middle)
    state = {f"{prefix}___{id}" for prefix in prefixes for id in ("w", "scale", "bias")}
    assert saved(middle).keys() == {"w", "scale", "bias", "mean", "var", *state}

    resumed = ready(
        middle if way == "new session" else builder,
        [],
        loss,
        optimizer,
        3,
        accumulation=accumulation,
    )
    if way == "resetHostWeights":
        run(resumed, second)
        resumed.resetHostWeights(middle)
        resumed.weightsFromHost()
    resumed.setRandomSeed(unbroken.getRandomSeed())
    for session, path in zip((unbroken, resumed), ends, strict=True):
        run(session, second)
        session.modelToHost(path)
    assert ends[0].read_bytes() == ends[1].read_bytes()
    assert all(np.any(x != saved(middle)[id]) for id, x in saved(ends[0]).items())


def test_each_weight_resumes_its_own_count_of_steps(tmp_path):
    builder, loss = steered({"old": 0 * ONE, "new": 0 * ONE})
    builder.addInitializedInputTensor(np.array(9, np.float32), "Step___old")
    session = ready(builder, [], loss, popart.Adam({"defaultEps": (0, True)}))
    run(session, {"dold": ONE, "dnew": ONE})
    assert [on_device(session, f"Step___{id}") for id in ("old", "new")] == [10, 1]
    late = 0.1 / (1 - 0.9**10) / np.sqrt(0.001 / (1 - 0.999**10))
    assert [on_device(session, id)[0] for id in ("old", "new")] == pytest.approx(
        [-0.1 * late, -0.1]
    )


@pytest.mark.parametrize(
    ("name", "accumulators", "state", "kept"),
    [
        ("combined", True, False, True),
        ("combined", False, True, True),
        ("combined", True, True, False),
        ("adam", True, False, True),
        ("adam", False, True, False),
    ],
)
def test_options_leave_state_out_of_a_saved_model(name, accumulators, state, kept, tmp_path):
    builder, loss = steered({"w": ONE})
    options = {
        "disableGradAccumulationTensorStreams": accumulators,
        "disableOptimizerStateTensorStreams": state,
    }
    optimizer, prefixes = OPTIMIZERS[name]
    ready(builder, [], loss, optimizer, accumulation=2, **options).modelToHost(tmp_path / "m.onnx")
    assert saved(tmp_path / "m.onnx").keys() == {"w", *(f"{p}___w" for p in prefixes if kept)}


def test_external_weights_move_and_take_their_state_along(tmp_path):
    builder, loss = steered({"w": normal(6)})
    old, new, path = (str(tmp_path / name) for name in ("old.bin", "new.bin", "model.onnx"))
    builder.saveInitializersExternally(["w"], old)
    session = create(builder, [], loss, popart.SGD({"defaultMomentum": (0.5, True)}))
    session.updateExternallySavedTensorLocations(old, new)
    session.prepareDevice()
    session.weightsFromHost()
    run(session, {"dw": normal(6, seed=1)})
    session.modelToHost(path)
    np.testing.assert_array_equal(np.fromfile(old, np.float32), normal(6))
    expected = [on_host(session, id) for id in ("w", "Accl___w")]
    np.testing.assert_array_equal(np.fromfile(new, np.float32).reshape(2, 6), expected)
    np.testing.assert_allclose(expected[0], normal(6) - 0.1 * normal(6, seed=1), 1e-5)


# ---- Legacy spellings ----


@pytest.mark.parametrize("opset", [9, 13])
@pytest.mark.parametrize("reduction", [popart.ReductionType.Sum, popart.ReductionType.Mean])
def test_loss_objects(reduction, opset, tmp_path):
    builder = popart.Builder(opsets={"ai.onnx": opset})
    x, labels = normal(4, 3), np.array([0, 2, 1, 2], np.int32)
    w = builder.addInitializedInputTensor(x, "w")
    p = builder.aiOnnx.softmax([w])
    losses = (
        popart.L1Loss(w, "l1", 0.1, reduction),
        popart.NllLoss(p, streamed(builder, labels), "nll", ignore_index=1, reduction=reduction),
        popart.IdentityLoss(w, "same", reduction=reduction),
    )
    assert (losses[1].input(1), losses[1].output(0)) == ("input", "nll")
    ids = [loss.output(0) for loss in losses]
    arguments = {"fnModel": builder.getModelProto(), "deviceInfo": DEVICE, "losses": losses}
    training = popart.TrainingSession(
        dataFeed=popart.DataFlow(1, [*ids, "Gradient___w", "Gradient___l1"]),
        optimizer=popart.ConstSGD(0.1, loss_scaling=2),
        passes=popart.Patterns(popart.PatternsLevel.DEFAULT),
        userOption=popart.SessionOptions(),
        **arguments,
    )
    inference = popart.InferenceSession(dataFeed=popart.DataFlow(1, ids), **arguments)

    t = torch.tensor(x, requires_grad=True)
    nll = torch.nn.functional.cross_entropy(
        t, torch.tensor(labels).long(), reduction="none", ignore_index=1
    )
    terms = [0.1 * t.abs().sum(1), nll, t]
    terms = [y / y.numel() if reduction == popart.ReductionType.Mean else y for y in terms]
    (2 * sum(y.sum() for y in terms)).backward()
    for session in inference, training:
        session.prepareDevice()
        session.weightsFromHost()
        anchors = run(session, {"input": labels})
        for id, y in zip(ids, terms, strict=True):
            np.testing.assert_allclose(anchors[id], y.detach().numpy(), 1e-5, strict=True)
    np.testing.assert_allclose(anchors["Gradient___w"], t.grad, 1e-5, 1e-6)
    assert anchors["Gradient___l1"].tolist() == [2] * 4
    training.modelToHost(tmp_path / "model.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node] == ["Softmax"]


# ---- Whole programs ----

SIZES = (64, 32, 10)


def classifier(batch):
    builder = popart.Builder()
    y = builder.addInputTensor(popart.TensorInfo("FLOAT", [batch, SIZES[0]]), "image")
    label = builder.addInputTensor(popart.TensorInfo("INT32", [batch]), "label")
    for layer, shape in enumerate((SIZES[:2], SIZES[1:])):
        w = builder.addInitializedInputTensor(0.1 * normal(*shape), f"w{layer}")
        b = builder.addInitializedInputTensor(np.zeros(shape[1], np.float32), f"b{layer}")
        y = builder.aiOnnx.gemm([builder.aiOnnx.relu([y]) if layer else y, w, b])
    p = builder.aiOnnx.softmax([y])
    loss = builder.aiGraphcore.nllloss([p, label])
    return builder.getModelProto(), p, loss


def digits(count, seed):
    labels = np.random.default_rng(seed).integers(0, 10, count)
    return {
        "image": normal(10, SIZES[0])[labels] + normal(count, SIZES[0], seed=seed),
        "label": labels,
    }


def test_a_trainer_with_an_inference_session_beside_it(tmp_path):
    model, p, loss = classifier(16)
    training = ready(model, [loss], loss, popart.SGD({"defaultLearningRate": (0.1, False)}), 10)
    validation = ready(model, [p], batches=20, constantWeights=False)
    held_out = digits(320, 100)

    def accuracy():
        scores = run(validation, {"image": held_out["image"]})[p]  # they need no labels
        return np.mean(scores.argmax(-1).ravel() == held_out["label"])

    assert accuracy() < 0.3
    weights = {"w0": normal(*SIZES[:2]), "w1": normal(*SIZES[1:])}
    weights = {id: torch.tensor(0.1 * w, requires_grad=True) for id, w in weights.items()}
    weights |= {f"b{i}": torch.zeros(SIZES[i + 1], requires_grad=True) for i in range(2)}
    for epoch in range(1, 5):
        data, rate = digits(160, epoch), 0.2 / epoch
        training.updateOptimizerFromHost(popart.SGD({"defaultLearningRate": (rate, False)}))
        losses = run(training, data)[loss]
        batches = (torch.tensor(data[id]).split(16) for id in ("image", "label"))
        for ours, x, labels in zip(losses, *batches, strict=True):
            hidden = torch.relu(x @ weights["w0"] + weights["b0"])
            theirs = torch.nn.functional.cross_entropy(
                hidden @ weights["w1"] + weights["b1"], labels
            )
            assert ours == pytest.approx(theirs.item(), rel=1e-4)
            with torch.no_grad():
                for w, g in zip(
                    weights.values(), torch.autograd.grad(theirs, [*weights.values()]), strict=True
                ):
                    w -= rate * g
        training.modelToHost(str(tmp_path / "epoch.onnx"))
        validation.resetHostWeights(str(tmp_path / "epoch.onnx"))
        validation.weightsFromHost()
    assert accuracy() > 0.95


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_four_accumulated_batches_on_two_replicas_are_one_of_eight_times_the_size(name):
    mean = {"accumulationAndReplicationReductionType": popart.ReductionType.Mean}
    results = []
    for batch, options in (32, {}), (4, {"accumulation": 4, "replicas": 2, **mean}):
        model, _, loss = classifier(batch)
        session = ready(model, [loss], loss, OPTIMIZERS[name][0], 3, **options)
        losses = run(session, digits(96, 1))[loss].reshape(3, -1).mean(1)
        results.append([losses, *(on_device(session, id) for id in ("w0", "b0", "w1", "b1"))])
    for whole, parts in zip(*results, strict=True):
        np.testing.assert_allclose(parts, whole, 1e-3, 2e-4)
    assert np.abs(results[0][1] - 0.1 * normal(*SIZES[:2])).max() > 1e-3
