"""Runs on each rank: replica groups of popart or poptorch, which span the ranks. There are six
replicas in all."""

import sys

import numpy as np

import abele

job = abele.join()
REPLICAS = 6
local = REPLICAS // job.size
own = slice(job.rank * local, (job.rank + 1) * local)
GROUPS = {"Consecutive": np.array([0, 0, 1, 1, 2, 2]), "Orthogonal": np.array([0, 1, 2, 0, 1, 2])}
random = np.random.default_rng(0)
w, x = random.normal(size=(3, 4)).astype("f"), random.normal(size=(REPLICAS, 4)).astype("f")


def trained(group_of):
    """After one step of SGD on the mean of each group's gradients of sum(w * x)."""
    return w - 0.1 * np.stack([x[group_of == group].mean(0) for group in range(3)])


def popart_session(builder, anchors, loss):
    import popart

    options = popart.SessionOptions()
    options.enableReplicatedGraphs, options.replicatedGraphCount = True, local
    options.enableDistributedReplicatedGraphs = True
    options.globalReplicationFactor, options.globalReplicaOffset = REPLICAS, own.start
    options.accumulationAndReplicationReductionType = popart.ReductionType.Mean
    session = popart.TrainingSession(
        builder.getModelProto(),
        popart.DataFlow(1, anchors),
        loss,
        popart.ConstSGD(0.1),
        popart.DeviceManager().createCpuDevice(),
        userOptions=options,
    )
    session.prepareDevice()
    session.weightsFromHost()
    results = session.initAnchorArrays()
    session.run(popart.PyStepIO({"x": x[own]}, results))
    session.weightsToHost()
    return session, {name: array.reshape(local, -1) for name, array in results.items()}


def read(session, *shape):
    import popart

    array = np.zeros(shape, "f")
    session.readWeights(popart.PyWeightsIO({"w": array}))
    return array


def check_popart(kind, group_of):
    import popart

    group = popart.CommGroup(getattr(popart.CommGroupType, kind), 2)
    builder = popart.Builder()
    builder.addInputTensor(popart.TensorInfo("FLOAT", [4]), "x")
    settings = popart.VariableSettings(group, popart.VariableRetrievalMode.AllReplicas)
    builder.addInitializedInputTensor(w, settings, "w")
    y = builder.aiOnnx.mul(["x", "w"])
    session, results = popart_session(builder, [y], builder.aiOnnx.reducesum([y], keepdims=0))
    np.testing.assert_allclose(results[y], (x * w[group_of])[own], rtol=1e-6)
    wanted = trained(group_of)[group_of]
    np.testing.assert_allclose(read(session, REPLICAS, 4), wanted, rtol=1e-5)
    np.testing.assert_allclose(read(session, local, 4), wanted[own], rtol=1e-5)

    # Two operators in a row, with gradients that come back through both.
    builder = popart.Builder()
    builder.addInputTensor(popart.TensorInfo("FLOAT", [4]), "x")
    builder.addInitializedInputTensor(w[0], "w")
    y = builder.aiOnnx.mul(["x", "w"])
    sums = builder.aiGraphcore.replicatedallreduce([y], commGroup=group)
    squares = builder.aiOnnx.mul([sums, sums])
    part = builder.aiGraphcore.replicatedreducescatter([squares], commGroup=group)
    loss = builder.aiOnnx.reducesum([part], keepdims=0)
    session, results = popart_session(builder, [sums, part], loss)
    total = np.stack([x[group_of == group].sum(0) for group in group_of])
    np.testing.assert_allclose(results[sums], (total * w[0])[own], rtol=1e-5)
    place = [list(group_of[:replica]).count(group) for replica, group in enumerate(group_of)]
    parts = (2 * (total * w[0]) ** 2).reshape(REPLICAS, 2, 2)[np.arange(REPLICAS), place]
    np.testing.assert_allclose(results[part], parts[own], rtol=1e-5)
    gradient = (2 * total**2 * w[0]).mean(0)
    np.testing.assert_allclose(read(session, 4), w[0] - 0.1 * gradient, rtol=1e-5)


def check_poptorch(kind, group_of):
    import torch

    import poptorch

    class Product(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(torch.tensor(w))

        def forward(self, x):
            y = x * self.w
            return y, poptorch.identity_loss(y, "sum")

    model = Product()
    options = poptorch.Options().replicationFactor(local)
    step = poptorch.trainingModel(model, options, poptorch.optim.SGD(model.parameters(), 0.1))
    retrieval = poptorch.VariableRetrievalMode.OnePerGroup
    step.w.replicaGrouping(getattr(poptorch.CommGroupType, kind), 2, retrieval)
    y, _ = step(torch.tensor(x[own]))
    np.testing.assert_allclose(y, (x * w[group_of])[own], rtol=1e-6)
    step.copyWeightsToHost()
    np.testing.assert_allclose(model.w.detach(), trained(group_of), rtol=1e-5)


for kind, group_of in GROUPS.items():
    {"popart": check_popart, "poptorch": check_poptorch}[sys.argv[1]](kind, group_of)
    print("passed", flush=True)
