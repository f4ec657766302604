"""Short ways to make and run popart sessions."""

import numpy as np
import onnx
from onnx import numpy_helper

import popart


def options_with(accumulation=1, replicas=1, **others):
    options = popart.SessionOptions()
    options.enableGradientAccumulation = accumulation > 1
    options.accumulationFactor = accumulation
    options.enableReplicatedGraphs = replicas > 1
    options.replicatedGraphCount = replicas
    for name, value in others.items():
        setattr(options, name, value)
    return options


def create(model, anchors=(), loss=None, optimizer=None, batches=1, **options):
    """A session that is not prepared. It trains if there is a loss."""
    model = model.getModelProto() if isinstance(model, popart.Builder) else model
    arguments = {
        "fnModel": model,
        "dataFlow": popart.DataFlow(batches, anchors),
        "deviceInfo": popart.DeviceManager().createCpuDevice(),
        "userOptions": options_with(**options),
    }
    if loss is None:
        return popart.InferenceSession(**arguments)
    return popart.TrainingSession(
        loss=loss, optimizer=optimizer or popart.ConstSGD(0.1), **arguments
    )


def ready(*arguments, **keywords):
    session = create(*arguments, **keywords)
    session.prepareDevice()
    session.weightsFromHost()
    return session


def run(session, inputs):
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(inputs, anchors))
    return anchors


def on_host(session, id):
    info = session.getInfo(id)
    array = np.empty(info.shape(), info.data_type_lcase())
    session.readWeights(popart.PyWeightsIO({id: array}))
    return array


def on_device(session, id):
    session.weightsToHost()
    return on_host(session, id)


def saved(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def streamed(builder, array, name="input"):
    """An input of the type of this array."""
    return builder.addInputTensor(popart.TensorInfo(array), name)


def total(builder, id):
    return builder.aiGraphcore.identityloss([id], popart.ReductionType.Sum)


def steered(weights):
    """A model whose loss gives each weight `id` the input "d" + `id` as its gradient."""
    builder = popart.Builder()
    terms = []
    for id, value in weights.items():
        builder.addInitializedInputTensor(value, id)
        product = builder.aiOnnx.mul([id, streamed(builder, value, f"d{id}")])
        terms.append(builder.aiOnnx.cast([total(builder, product)], "FLOAT"))
    return builder, builder.aiOnnx.sum(terms)
