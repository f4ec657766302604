"""The operators of aiGraphcore that need a session: collectives, and updates of initializers."""

import numpy as np
import pytest
import torch

import popart
from oracles import assert_close, normal
from session_kit import create, on_device, ready, run, streamed, total

Operator, Kind = popart.CollectiveOperator, popart.CommGroupType
GROUPS = [
    (None, [[0, 1, 2, 3]]),
    (popart.CommGroup(Kind.Consecutive, 2), [[0, 1], [2, 3]]),
    (popart.CommGroup(Kind.Orthogonal, 2), [[0, 2], [1, 3]]),
    (popart.CommGroup(Kind.Ungrouped, 0), [[0], [1], [2], [3]]),
]
REDUCTIONS = {
    None: np.sum,
    Operator.Mean: np.mean,
    Operator.Mul: np.prod,
    Operator.Min: np.min,
    Operator.Max: np.max,
    Operator.LogicalAnd: np.all,
    Operator.LogicalOr: np.any,
    Operator.SquareAdd: lambda x, axis: (x * x).sum(axis),
}


@pytest.mark.parametrize(("group", "members"), GROUPS)
@pytest.mark.parametrize("operator", REDUCTIONS)
def test_collectives(operator, group, members):
    data = normal(2, 4, 3, 3) * (normal(2, 4, 3, 3, seed=1) > -0.5)
    builder = popart.Builder()
    x = streamed(builder, data[0, 0])
    whole = builder.aiGraphcore.replicatedallreduce([x], operator, group)
    part = builder.aiGraphcore.replicatedreducescatter([x], operator, group)
    got = run(ready(builder, [whole, part], batches=2, replicas=4), {x: data})
    for replicas in members:
        want = REDUCTIONS[operator](data[:, replicas], axis=1).astype(np.float32)
        padded = np.pad(want.reshape(2, 9), [(0, 0), (0, -9 % len(replicas))])
        assert_close(got[whole][:, replicas], np.stack([want] * len(replicas), 1))
        assert_close(got[part][:, replicas], padded.reshape(2, len(replicas), -1))


@pytest.mark.parametrize(("group", "members"), GROUPS)
@pytest.mark.parametrize("operator", [None, Operator.Mean])
@pytest.mark.parametrize("method", ["replicatedallreduce", "replicatedreducescatter"])
def test_gradients_of_collectives(method, operator, group, members):
    builder, data = popart.Builder(), normal(4, 7)
    builder.embedReplicationFactor(4)
    x = streamed(builder, data[0])
    y = getattr(builder.aiGraphcore, method)([x], operator, group)
    upstream = normal(4, *builder.getTensorShape(y), seed=1)
    factor = streamed(builder, upstream[0])
    loss = total(builder, builder.aiOnnx.mul([y, factor]))
    session = ready(builder, [f"Gradient___{x}"], loss, replicas=4)
    (got,) = run(session, {x: data, factor: upstream}).values()
    for replicas in members:
        own = upstream[replicas]
        want = own.sum(0) if method == "replicatedallreduce" else own.ravel()[:7]
        assert_close(got[replicas], np.stack([want / (len(own) if operator else 1)] * len(own)))


def test_the_builder_does_not_guess_the_size_of_a_scattered_part():
    builder = popart.Builder()
    x = streamed(builder, normal(7))
    part = builder.aiGraphcore.replicatedreducescatter([x])
    half = builder.aiGraphcore.replicatedreducescatter([x], None, GROUPS[1][0])
    assert (builder.getTensorShape(half), builder.getTensorDtypeString(part)) == ([4], "float32")
    with pytest.raises(popart.popart_exception, match="embedReplicationFactor"):
        builder.getTensorShape(part)
    assert [create(builder, [part], replicas=n).getInfo(part).shape() for n in (2, 4)] == [[4], [2]]
    alone = popart.Builder()
    whole = alone.aiGraphcore.replicatedreducescatter([streamed(alone, normal(7))])
    assert create(alone, [whole]).getInfo(whole).shape() == [7]


def test_training_through_collectives_with_dropout_and_callbacks():
    data, start = normal(2, 2, 3, 4, 5), normal(5, 5) / 2
    builder = popart.Builder()
    ops, x = builder.aiOnnx, streamed(builder, data[0, 0, 0])
    w = builder.addInitializedInputTensor(start)
    y, mask = ops.dropout([ops.matmul([x, w])], 2, 0.5)
    y = ops.tanh([ops.sub([y, builder.aiGraphcore.replicatedallreduce([y], Operator.Mean)])])
    loss = total(builder, ops.mul([x, ops.sin([builder.aiGraphcore.replicatedallreduce([y])])]))
    session = ready(builder, [loss, mask], loss, batches=2, accumulation=2, replicas=3)
    anchors = session.initAnchorArrays()
    inputs = iter(data.reshape(12, 4, 5))
    outputs = {id: iter(array.reshape(12, -1)) for id, array in anchors.items()}
    session.run(
        popart.PyStepIOCallback(
            lambda id, prefetch: next(inputs), str, lambda id: next(outputs[id]), str
        )
    )

    weight = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    for batch, kept, got in zip(
        torch.tensor(data).double(), anchors[mask], anchors[loss], strict=True
    ):
        y = batch @ weight * 2 * torch.tensor(kept)
        y = (y - y.mean(1, keepdim=True)).tanh()
        losses = (batch * y.sum(1, keepdim=True).sin()).sum((2, 3))
        assert_close(got, losses.detach(), 1e-4)
        weight = weight - 0.1 * torch.autograd.grad(losses.sum(), weight)[0]
    assert_close(on_device(session, w), weight.detach(), 1e-4)


def test_groups_must_divide_the_replicas():
    builder = popart.Builder()
    with builder.commGroup(Kind.Consecutive, 2):
        y = builder.aiGraphcore.replicatedallreduce([streamed(builder, normal(2))])
    assert builder.getTensorShape(y) == [2]
    with pytest.raises(popart.popart_exception, match="3 replicas cannot form groups of 2"):
        create(builder, [y], replicas=3)


@pytest.mark.parametrize("in_callee", [False, True])
@pytest.mark.parametrize("trains", [False, True])
def test_a_counter_moves_a_window(trains, in_callee):
    builder = popart.Builder()
    counter = builder.addInitializedInputTensor(np.array([0], np.uint32))
    rows = builder.addInitializedInputTensor(np.array([10, 20, 30], np.float32))
    inner = builder.createSubgraphBuilder() if in_callee else builder
    old = inner.addInputTensor(popart.TensorInfo("UINT32", [1])) if in_callee else counter
    now = inner.aiGraphcore.copyvarupdate([old, inner.aiGraphcore.incrementmod([old], 1, 3)])
    assert inner.getTensorShape(now) == [1]
    if in_callee:
        inner.addOutputTensor(now)
        (now,) = builder.aiGraphcore.call([counter], 1, inner)
    picked = total(builder, builder.aiGraphcore.dynamicslice([rows, counter], [0], [1]))
    session = ready(builder, [now, picked], picked if trains else None, popart.ConstSGD(1), 4)
    got = run(session, {})
    assert got[now].ravel().tolist() == [1, 2, 0, 1]
    assert got[picked].tolist() == [10, 20, 30, 10 - trains]
    assert run(session, {})[now].ravel().tolist() == [2, 0, 1, 2]
