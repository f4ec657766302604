"""Marks and the budget lower the report's total, and save the plain run's weights."""

import json

import numpy as np
import pytest

import popart
from session_kit import on_device, ready, run, streamed

X = np.random.default_rng(0).normal(size=(512, 8)).astype(np.float32)


def trained(mark=lambda builder, ids: ids[-1], last_width=8, **options):
    """`mark` gets the tensors of each layer, and gives its result."""
    builder, random, weights = popart.Builder(), np.random.default_rng(1), []
    x, ops = streamed(builder, X), builder.aiOnnx
    for layer in range(12):
        ids = [x]
        for shape in (8, 32), (32, last_width if layer == 11 else 8):
            array = (random.normal(size=shape) / shape[0] ** 0.5).astype(np.float32)
            weights.append(builder.addInitializedInputTensor(array))
            ids.append(ops.matmul([ids[-1], weights[-1]]))
            ids.append(ops.tanh([ids[-1]]))
        x = mark(builder, ids[1:])
    loss = builder.aiGraphcore.l1loss([x], 1.0)
    session = ready(builder, [loss], loss, **options)
    run(session, {"input": X})
    total = sum(json.loads(session.getGraphReport())["memory"]["byTile"]["total"])
    return total, np.concatenate([on_device(session, id).ravel() for id in weights])


def assert_saves(found, plain, gain):
    assert gain * found[0] < plain[0]
    np.testing.assert_allclose(found[1], plain[1], atol=1e-6)


def test_outputs_marked_for_recomputation():
    def mark(builder, ids):
        builder.recomputeOutputInBackwardPass(set(ids[:2]))
        return ids[-1]

    assert_saves(trained(mark), trained(), 1.7)


@pytest.mark.parametrize("mode", ["RecomputeAll", "Pipeline"])
def test_checkpoints(mode):
    found = trained(
        lambda builder, ids: builder.checkpointOutput(ids[-1:])[0],
        autoRecomputation=getattr(popart.RecomputationType, mode),
    )
    assert_saves(found, trained(), 1.7)


def test_a_serialized_matmul():
    products = []

    def mark(builder, ids):
        products.append(ids[2])
        if len(products) == 12:
            builder.setSerializeMatMul({ids[2]}, "input_channels", 8)
        return ids[-1]

    assert_saves(trained(mark, last_width=1024), trained(last_width=1024), 1.5)


def test_slices_that_save_nothing_say_so():
    builder = popart.Builder()
    weight = builder.addInitializedInputTensor(np.ones((8, 4096), np.float32))
    loss = builder.aiGraphcore.l1loss(
        [builder.aiOnnx.matmul([streamed(builder, X[:2]), weight])], 1
    )
    with pytest.warns(Warning, match="the batch is not sliced"):
        ready(
            builder, [loss], loss, batchSerializationSettings=popart.BatchSerializationSettings(2)
        )


def test_the_budget():
    options = popart.SessionOptions()
    options.memoryBudget = "6GiB"
    assert options.memoryBudget == 6 << 30
    with pytest.raises(popart.popart_exception, match="the memory budget is 1048576 bytes"):
        trained(memoryBudget="1MiB")
