"""Runs of popart that a test makes alone, and that this file makes on each rank of a job."""

import contextlib
import os
from typing import NamedTuple

import numpy as np

import abele
import horovod.popart as hvd
import popart
import popdist
import popdist.popart

STEPS, ACCUMULATION, BATCH, BLOCKS = 2, 7, 3, 4
WORDS, LENGTH, WIDTH = 37, 6, 8


class Network:
    """Its blocks are spread over as many marks as it is given."""

    def __init__(self, seed, mark):
        self.builder = popart.Builder()
        self.onnx, self.graphcore = self.builder.aiOnnx, self.builder.aiGraphcore
        self.random, self.weights = np.random.default_rng(seed), {}
        self.block = lambda i: getattr(self.builder, mark)(i) if mark else contextlib.nullcontext()

    def weight(self, *shape, around=0, name="w"):
        value = self.random.normal(around, 0.2, shape).astype(np.float32)
        id = self.builder.addInitializedInputTensor(value, name)
        self.weights[id] = value
        return id

    def input(self, dtype, *shape):
        return self.builder.addInputTensor(popart.TensorInfo(dtype, [BATCH, *shape]))

    def loss(self, scores, labels):
        return self.graphcore.nllloss([self.onnx.softmax([scores], 1), labels])


def resnet(n):
    def layer(x, inputs):
        x = n.onnx.conv([x, n.weight(WIDTH, inputs, 3, 3)], pads=[1] * 4)
        learned = n.weight(WIDTH, around=1), n.weight(WIDTH)
        running = n.weight(WIDTH, name="running"), n.weight(WIDTH, around=1, name="running")
        return n.onnx.batchnormalization([x, *learned, *running], 5)[0]

    images, labels = n.input("FLOAT", 3, 5, 4), n.input("INT32")
    with n.block(0):
        x = stem = layer(images, 3)
    for i in range(BLOCKS):
        with n.block(i):
            x = n.onnx.relu([n.onnx.add([x, layer(x, WIDTH)])])
    with n.block(BLOCKS - 1):
        x = n.onnx.flatten([n.onnx.globalaveragepool([n.onnx.add([x, stem])])])
        loss = n.loss(n.onnx.matmul([x, n.weight(WIDTH, 5)]), labels)

    def data(random, shape):
        pixels = random.normal(size=(*shape, 3, 5, 4)).astype(np.float32)
        return {images: pixels, labels: random.integers(0, 5, shape, np.int32)}

    return loss, stem, data


def gpt2(n):
    def linear(x, inputs=WIDTH, outputs=WIDTH):
        return n.onnx.matmul([x, n.weight(inputs, outputs)])

    def norm(x):
        rows = n.graphcore.reshape(x, [BATCH * LENGTH, WIDTH])
        y = n.graphcore.groupnormalization([rows, n.weight(WIDTH, around=1), n.weight(WIDTH)], 1)
        return n.graphcore.reshape(y[0], [BATCH, LENGTH, WIDTH])

    def drop(x):
        return n.onnx.dropout([x], 1, 0.2)[0]

    ids, labels = n.input("INT32", LENGTH), n.input("INT32", LENGTH)
    table = n.weight(WORDS, WIDTH)
    with n.block(0):
        future = n.onnx.constant(np.triu(np.full((LENGTH, LENGTH), -1e9, np.float32), 1))
        x = first = drop(n.onnx.add([n.onnx.gather([table, ids]), n.weight(LENGTH, WIDTH)]))
    for i in range(BLOCKS):
        with n.block(i):
            h = norm(x)
            scores = n.onnx.matmul([linear(h), n.onnx.transpose([linear(h)], [0, 2, 1])])
            weights = drop(n.onnx.softmax([n.onnx.add([scores, future])], 2))
            x = n.onnx.add([x, drop(n.onnx.matmul([weights, linear(h)]))])
            h = n.graphcore.gelu([linear(norm(x), WIDTH, 16)])
            x = n.onnx.add([x, drop(linear(h, 16, WIDTH))])
    with n.block(BLOCKS - 1):
        rows = n.graphcore.reshape(norm(x), [BATCH * LENGTH, WIDTH])
        scores = n.onnx.matmul([rows, n.onnx.transpose([table])])
        loss = n.loss(scores, n.graphcore.reshape(labels, [BATCH * LENGTH]))

    def data(random, shape):
        return {id: random.integers(0, WORDS, (*shape, LENGTH), np.int32) for id in (ids, labels)}

    return loss, first, data


class Case(NamedTuple):
    model: object
    stages: int = 1
    mark: str = ""
    sharded: bool = False
    local: int = 1  # replicas
    horovod: bool = False

    def __str__(self):
        return "-".join(map(str, (self.model.__name__, *self[1:])))


def cases(ranks):
    return [
        Case(resnet, horovod=True, local=2),
        Case(gpt2),
        *(Case(model, sharded=True) for model in (resnet, gpt2)),
        Case(resnet, ranks, "virtualGraph"),
        Case(gpt2, ranks, "pipelineStage"),
        Case(resnet, 2, "pipelineStage", local=2, horovod=True),
        Case(gpt2, 2, sharded=True),
    ]


def options_for(case):
    options = popart.SessionOptions()
    options.enableGradientAccumulation, options.accumulationFactor = True, ACCUMULATION
    options.accumulationAndReplicationReductionType = popart.ReductionType.Mean
    options.enablePipelining = case.mark == "pipelineStage"
    if case.mark == "virtualGraph":
        options.virtualGraphMode = popart.VirtualGraphMode.Manual
    if case.sharded:
        settings = options.optimizerStateTensorLocationSettings
        settings.location.replicatedTensorSharding = popart.ReplicatedTensorSharding.On
        settings.minElementsForReplicatedTensorSharding = 16
    return options


def optimizer_for(case):
    if not case.sharded:
        return popart.SGD({"defaultLearningRate": (0.1, True), "defaultMomentum": (0.9, True)})
    numbers = {"defaultLearningRate": (0.01, True), "defaultEps": (1e-3, True)}
    return popart.Adam(numbers, clip_norm_settings=[popart.ClipNormSettings.clipAllWeights(0.1)])


def run(case, options, replicas, instance=0, instances=1):
    # The instances start apart, and take up the weights of the first, or of the one that is named.
    root = instances - 1 if case.horovod else 0
    n = Network(int(instance != root), case.mark)
    loss, early, data = case.model(n)
    anchors = {"loss": loss, "early": early, "gradient": popart.reservedGradientPrefix() + early}
    session = (hvd.DistributedTrainingSession if case.horovod else popart.TrainingSession)(
        fnModel=n.builder.getModelProto(),
        dataFlow=popart.DataFlow(STEPS, list(anchors.values())),
        loss=loss,
        optimizer=optimizer_for(case),
        deviceInfo=popdist.popart.getDevice(),
        userOptions=options,
    )
    session.prepareDevice()
    if case.horovod:
        hvd.broadcast_weights(session, root)
    session.weightsFromHost()
    if case.model is gpt2:
        session.setRandomSeed(3)
    inputs = data(np.random.default_rng(7), (STEPS, ACCUMULATION, instances, replicas, BATCH))
    arrays = session.initAnchorArrays()
    session.run(popart.PyStepIO({id: x[:, :, instance].copy() for id, x in inputs.items()}, arrays))
    results = {name: arrays[id].reshape(STEPS * ACCUMULATION, -1) for name, id in anchors.items()}
    weights = {id: np.empty_like(x) for id, x in n.weights.items()}
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO(weights))
    session.modelToHost(f"{case}-{instance}-of-{instances}.onnx")
    results["moved"] = max(np.abs(weights[id] - x).max() for id, x in n.weights.items())
    return results | {f"state/{id.replace('/', ' ')}": x for id, x in weights.items()}


def with_replicas(options, replicas):
    options.enableReplicatedGraphs, options.replicatedGraphCount = True, replicas
    return options


def run_alone(case, ranks):
    replicas = ranks // case.stages * case.local
    return run(case, with_replicas(options_for(case), replicas), replicas)


if __name__ == "__main__":
    hvd.init()
    job = abele.join()
    for own in cases(job.size):
        instances = job.size // own.stages
        # A session with stages needs no word from the launcher to be the job's one pipeline.
        os.environ["ABELE_STAGES"] = str(1 if own.mark and not own.horovod else own.stages)
        chosen = with_replicas(options_for(own), own.local)
        if not own.horovod and not own.mark:
            popdist.popart.configureSessionOptions(chosen)
        results = run(own, chosen, own.local, job.rank // own.stages, instances)
        np.savez(f"{own}-{job.rank}.npz", **results)
