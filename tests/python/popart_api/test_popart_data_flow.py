"""The arrays of a run: layouts, anchors, gradients, callbacks and replicas."""

import threading

import numpy as np
import pytest

import popart
from oracles import normal
from popart import AnchorReturnType
from session_kit import create, on_device, ready, run, steered, streamed, total

GRADIENT = popart.reservedGradientPrefix()


def doubling(*shape, dtype=np.float32):
    builder = popart.Builder()
    x = streamed(builder, np.zeros(shape, dtype))
    return builder, builder.aiOnnx.add([x, x])


@pytest.mark.parametrize("shape", [(), (1, 3), (2, 0)])
@pytest.mark.parametrize("kind", ["All", "EveryN", "Final", "Sum"])
@pytest.mark.parametrize("counts", [(1, 1, 1), (4, 1, 1), (2, 3, 1), (1, 1, 2), (6, 2, 3)])
def test_the_layout_of_each_anchor_type(counts, kind, shape):
    batches, accumulation, replicas = counts
    period = min(batches, 2)
    art = AnchorReturnType(kind, period) if kind == "EveryN" else AnchorReturnType(kind.upper())
    builder, y = doubling(*shape)
    loss = total(builder, builder.aiOnnx.mul([y, y]))
    anchors = {y: art, GRADIENT + y: art, "input": art}
    session = create(
        builder, anchors, loss, None, batches, accumulation=accumulation, replicas=replicas
    )
    arrays = session.initAnchorArrays()
    session.prepareDevice()
    x = normal(*counts, *shape)
    expected = {
        "All": x,
        "EveryN": x[period - 1 :: period],
        "Final": x[-1, -1],
        "Sum": x.sum((0, 1)),
    }
    leading = expected[kind].shape[: expected[kind].ndim - len(shape)]
    stepio = popart.PyStepIO({"input": x}, arrays)
    for _ in range(2):  # a sum starts afresh
        session.run(stepio)
    for id, factor in ("input", 1), (y, 2), (GRADIENT + y, 4):
        assert arrays[id].shape == (*(size for size in leading if size != 1), *shape)
        np.testing.assert_allclose(arrays[id].ravel(), factor * expected[kind].ravel(), 1e-5, 1e-6)
    assert (session.accumulationFactor, session.replicationFactor) == (accumulation, replicas)


@pytest.mark.parametrize("dtype", [np.int32, np.float16, np.uint32])
def test_a_sum_has_the_tensors_own_type(dtype):
    builder, y = doubling(2, dtype=dtype)
    session = ready(builder, {y: AnchorReturnType("Sum")}, batches=3, replicas=2)
    x = np.arange(12, dtype=dtype).reshape(3, 2, 2)
    np.testing.assert_array_equal(run(session, {"input": x})[y], 2 * x.sum(0, dtype), strict=True)


def test_a_data_flow_answers_questions():
    flow = popart.DataFlow(4, ["a", "b"], AnchorReturnType("everyn", 2, popart.TileSet.IO))
    assert (flow.anchors(), flow.nAnchors(), flow.isAnchored("c")) == (["a", "b"], 2, False)
    art = flow.art("a")
    assert (art.id(), art.rp()) == (popart.AnchorReturnTypeId.EveryN, 2)
    assert (art.tileSet(), art.exchangeStrategy()) == (1, popart.ExchangeStrategy.JustInTime)
    flow.setBatchesPerStep(6)
    assert flow.batchesPerStep() == 6
    assert popart.DataFlow(1, anchorIds=["a"]).art("a").id() == popart.AnchorReturnTypeId.All


def test_arrays_are_used_in_place_and_only_their_size_counts():
    builder, y = doubling(2, 3)
    session = ready(builder, [y], batches=2)
    x, out = np.zeros(12, np.float32), np.zeros((3, 4), np.float32)
    stepio = popart.PyStepIO({"input": x}, {y: out})
    for value in (1, 5):
        x[:] = value
        session.run(stepio)
        assert np.all(out == 2 * value)


def test_without_asserts_runs_go_round_the_arrays():
    builder, y = doubling()
    session = ready(builder, [y], batches=2)
    out = np.zeros(6, np.float32)
    stepio = popart.PyStepIO({"input": np.array([1, 2, 3], np.float32)}, {y: out})
    stepio.enableRuntimeAsserts(False)
    for _ in range(3):
        session.run(stepio)
    assert out.tolist() == [2, 4, 6, 2, 4, 6]


def test_int64_data_feeds_an_int32_input_if_it_fits():
    builder, y = doubling(2, dtype=np.int32)
    session = ready(builder, [y])
    assert run(session, {"input": np.array([3, -4])})[y].tolist() == [6, -8]
    with pytest.raises(popart.popart_exception, match=r"input 'input'.*int32 is needed"):
        run(session, {"input": np.array([3, 2**32])})


def test_an_input_that_is_not_needed_only_warns():
    builder, y = doubling(2)
    spare = streamed(builder, normal(3), "spare")
    builder.addOutputTensor(builder.aiOnnx.relu([spare]))
    session = ready(builder, [y])
    assert np.all(run(session, {"input": normal(2)})[y] == 2 * normal(2))
    with pytest.warns(RuntimeWarning, match="'spare' is not read"):
        run(session, {"input": normal(2), spare: normal(3)})


def broadcasting():
    builder = popart.Builder()
    settings = popart.InputSettings(popart.ReplicatedStreamMode.Broadcast)
    shared = builder.addInputTensor(popart.TensorInfo("FLOAT", [2]), settings, "shared")
    return builder, builder.aiOnnx.add([shared, streamed(builder, normal(2))])


def test_a_broadcast_input_has_no_axis_of_replicas():
    builder, y = broadcasting()
    inputs = {"shared": normal(4, 2), "input": normal(4, 3, 2)}
    result = run(ready(builder, [y], batches=4, replicas=3), inputs)[y]
    np.testing.assert_array_equal(result, inputs["shared"][:, None] + inputs["input"])


@pytest.mark.parametrize("kind", ["All", "Final", "Sum"])
def test_callbacks_give_and_take_each_slice(kind):
    builder, y = broadcasting()
    session = ready(builder, {y: AnchorReturnType(kind)}, batches=4, replicas=3)
    inputs = {"shared": normal(4, 2), "input": normal(12, 2)}
    expected = run(session, inputs)[y].reshape(-1, 2)
    inputs[y] = np.zeros_like(expected)
    done = dict.fromkeys(inputs, 0)

    def complete(id):
        done[id] += 1

    def next_slice(id, prefetch=False):
        return None if prefetch else inputs[id][done[id]]

    session.run(popart.PyStepIOCallback(next_slice, complete, next_slice, complete))
    assert done == {"shared": 4, "input": 12, y: len(expected)}
    np.testing.assert_array_equal(inputs[y], expected)


def test_a_failure_within_a_batch_drops_its_gradients():
    builder, loss = steered({"w": np.zeros(1, np.float32)})
    session = ready(builder, [], loss, popart.ConstSGD(1), 2, accumulation=3)
    values = iter(np.array([1, 2, 4, 8, 16], np.float32))
    stepio = popart.PyStepIOCallback(lambda *_: next(values), id, id, id)
    with pytest.raises(StopIteration):
        session.run(stepio)
    assert on_device(session, "w") == -7
    run(session, {"dw": np.full(6, 100, np.float32)})
    assert on_device(session, "w") == -607


def test_threads_take_turns_on_a_session():
    builder, loss = steered({"w": np.zeros(1, np.float32)})
    session = ready(builder, [], loss, popart.ConstSGD(1), 200, accumulation=5)
    work = [
        threading.Thread(target=run, args=(session, {"dw": np.ones(1000, "f")})) for _ in range(4)
    ]
    for thread in work:
        thread.start()
    for thread in work:
        thread.join()
    assert on_device(session, "w") == -4000


@pytest.mark.parametrize(
    ("mode", "mean", "deviation"),
    [("Zeros", 0, 0), ("RandomNormal", 0, 1), ("RandomUniform", 0, 3**-0.5)],
)
def test_synthetic_data_needs_no_arrays(mode, mean, deviation):
    builder, loss = steered({"w": np.zeros(20000, np.float32)})
    mode = popart.SyntheticDataMode[mode]
    session = ready(builder, [loss], loss, popart.ConstSGD(1), syntheticDataMode=mode)
    session.run(popart.PyStepIO({}, {}))
    w = on_device(session, "w")
    assert (w.mean(), w.std()) == pytest.approx((mean, deviation), abs=0.03)


# ---- Gradients and state ----


def test_gradients_are_of_one_micro_batch_with_the_loss_scaling_in_them():
    builder, loss = steered({"w": normal(2)})
    ids = [GRADIENT + id for id in ("w", "dw", loss)]
    mean = {"accumulationAndReplicationReductionType": popart.ReductionType.Mean}
    session = ready(
        builder, ids, loss, popart.ConstSGD(0.1, 0, 8), accumulation=3, replicas=2, **mean
    )
    d = normal(3, 2, 2)
    anchors = run(session, {"dw": d})
    for id, expected in zip(
        ids, (d, np.broadcast_to(normal(2), d.shape), np.ones((3, 2))), strict=True
    ):
        np.testing.assert_array_equal(anchors[id], 8 * expected)


def test_a_weight_is_seen_after_its_update_unless_gradients_accumulate():
    builder, loss = steered({"w": np.zeros(1, np.float32)})
    d = np.arange(1, 13, dtype=np.float32)
    for counts, expected in [
        ((3, 1, 4), np.repeat([-10, -36, -78], 4)),
        ((3, 2, 2), np.repeat([0, -10, -36], 4)),
        ((12, 1, 1), -np.cumsum(d)),
    ]:
        options = {"accumulation": counts[1], "replicas": counts[2]}
        session = ready(builder, ["w"], loss, popart.ConstSGD(1), counts[0], **options)
        np.testing.assert_array_equal(run(session, {"dw": d})["w"].ravel(), expected)


def test_each_replica_shows_its_own_accumulator():
    builder, loss = steered({"w": np.zeros(3, np.float32)})
    id = popart.reservedAccumPrefix() + "w"
    session = ready(builder, [id], loss, popart.ConstSGD(1), 2, accumulation=4, replicas=2)
    d = normal(2, 4, 2, 3)
    np.testing.assert_allclose(run(session, {"dw": d})[id], d.cumsum(1), 1e-5, 1e-6)
    np.testing.assert_allclose(on_device(session, "w"), -d.sum((0, 1, 2)), 1e-5)


def test_state_that_is_stored_in_another_order_is_seen_in_the_models():
    builder = popart.Builder()
    w, x = normal(4, 3, 2, 2), normal(1, 3, 2, 2)
    builder.addInitializedInputTensor(w, "w")
    loss = total(builder, builder.aiOnnx.conv([streamed(builder, x), "w"]))
    ids = ["w", GRADIENT + "w", "Accl1___w", "UpdatedVar___w", "Step___w"]
    anchors = run(ready(builder, ids, loss, popart.Adam({"defaultEps": (1, True)})), {"input": x})
    g = np.broadcast_to(x, w.shape)
    new = w - 0.1 * g / (abs(g) + 1)
    for id, expected in zip(ids, (new, g, 0.1 * g, new, 1), strict=True):
        np.testing.assert_allclose(anchors[id], expected, 1e-5, 1e-6, err_msg=id)
    assert anchors["Step___w"].dtype == np.float32


def test_replicas_have_their_own_statistics():
    builder = popart.Builder()
    x = normal(3, 2, 5, 1)
    stored = [builder.addInitializedInputTensor(np.ones(1, np.float32), id) for id in "sbmv"]
    y, *_ = builder.aiOnnx.batchnormalization(
        [streamed(builder, x[0, 0]), *stored], 5, momentum=0.5
    )
    session = ready(builder, ["m"], total(builder, y), None, 3, replicas=2)
    means = run(session, {"input": x})["m"]
    expected = np.ones((2, 1))
    for batch in range(3):
        expected = 0.5 * expected + 0.5 * x[batch].mean(1)
        np.testing.assert_allclose(means[batch], expected, 1e-5)
    np.testing.assert_allclose(on_device(session, "m"), expected[0], 1e-5)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_a_tensor_that_a_node_updates_is_state_and_is_not_optimised(dtype, trains):
    builder = popart.Builder()
    count = builder.addInitializedInputTensor(np.array([5], dtype), "count")
    new = builder.aiOnnx.add([count, streamed(builder, np.zeros(1, dtype))])
    updated = builder.aiGraphcore.copyvarupdate([count, new])
    loss = total(builder, builder.aiOnnx.cast([new], "FLOAT")) if trains else None
    session = ready(builder, [updated, count], loss, None, 3, replicas=2)
    x = np.arange(6, dtype=dtype).reshape(3, 2, 1)
    anchors = run(session, {"input": x})
    np.testing.assert_array_equal(anchors[updated], 5 + x.cumsum(0))
    np.testing.assert_array_equal(anchors[count], 5 + x.cumsum(0))
    assert on_device(session, count) == 11


def dropping():
    builder = popart.Builder()
    x = streamed(builder, np.ones(200, np.float32))
    masks = [builder.aiOnnx.dropout([x], 1)[0] for _ in range(2)]
    loss = total(builder, builder.aiOnnx.add(masks))
    options = {"accumulation": 2, "replicas": 2, "enableLoadAndOffloadRNGState": True}
    session = ready(builder, masks, loss, None, 2, **options)

    def draw():
        anchors = run(session, {x: np.ones((8, 200), np.float32)})
        return [row.tobytes() for id in masks for row in anchors[id].reshape(8, 200)]

    return session, draw


def test_every_draw_is_fresh_and_a_seed_repeats_them():
    session, draw = dropping()
    assert draw() != dropping()[1]()  # the clock seeds them
    session.setRandomSeed(2**64 - 1)
    first = draw()
    seed, state = session.getRandomSeed(), session.getRNGState()
    second = draw()
    assert len({*first, *second}) == 32
    session.setRandomSeed(seed)
    assert draw() == second
    session.setRNGState(state)
    assert draw() == second
    other, draw = dropping()
    other.setRandomSeed(2**64 - 1)
    assert draw() == first


def test_a_seed_for_a_model_without_randomness_only_warns():
    builder, y = doubling(2)
    with pytest.warns(RuntimeWarning, match="draws no random numbers"):
        ready(builder, [y]).setRandomSeed(1)


def test_a_loop_whose_trips_come_from_the_data_accumulates_each_gradient_once():
    builder = popart.Builder()
    w = builder.addInitializedInputTensor(np.array(2, np.float32), "w")
    body = builder.createSubgraphBuilder()
    body.addInputTensor(popart.TensorInfo("INT64", []))
    body.addOutputTensor(body.addInputTensor(popart.TensorInfo("BOOL", [])))
    body.addOutputTensor(body.aiOnnx.mul([body.addInputTensor(popart.TensorInfo("FLOAT", [])), w]))
    constants = [builder.aiOnnx.constant(np.array(x)) for x in (True, np.float32(1))]
    (power,) = builder.aiOnnx.loop([streamed(builder, np.array(0), "trips"), *constants], 1, body)
    session = ready(builder, [power], power, popart.ConstSGD(1), accumulation=5)
    assert run(session, {"trips": np.array([0, 3, 1, 3, 2])})[power].tolist() == [1, 8, 2, 8, 4]
    assert on_device(session, w) == 2 - (0 + 12 + 1 + 12 + 4)
