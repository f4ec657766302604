"""A program for Graphcore's PopART, which trains an MLP on scikit-learn's digits.

    pip install scikit-learn
    python popart_program.py [OUTPUT.onnx]

Nothing in it is Abele's own.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import popart

BATCH, BATCHES, EPOCHS = 32, 44, 20  # one run of the session is an epoch


def main() -> None:
    random = np.random.default_rng(0)
    digits = load_digits()
    order = random.permutation(len(digits.target))
    images = (digits.data[order] / 16).astype(np.float32)
    labels = digits.target[order].astype(np.int32)
    count = BATCH * BATCHES  # the others are held out

    builder = popart.Builder()

    def linear(source: str, inputs: int, outputs: int) -> str:
        weight = random.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32)
        bias = np.zeros(outputs, np.float32)
        stored = [builder.addInitializedInputTensor(array) for array in (weight, bias)]
        return str(builder.aiOnnx.gemm([source, *stored]))

    x = builder.addInputTensor(popart.TensorInfo("FLOAT", [BATCH, 64]), "image")
    y = builder.addInputTensor(popart.TensorInfo("INT32", [BATCH]), "label")
    hidden = builder.aiOnnx.relu([linear(x, 64, 128)])
    chances = builder.aiOnnx.softmax([linear(hidden, 128, 10)])
    loss = builder.aiGraphcore.nllloss([chances, y])
    builder.addOutputTensor(chances)

    every_batch = popart.AnchorReturnType("All")
    device = popart.DeviceManager().acquireAvailableDevice(1)
    trainer = popart.TrainingSession(
        fnModel=builder.getModelProto(),
        dataFlow=popart.DataFlow(BATCHES, {loss: every_batch}),
        loss=loss,
        optimizer=popart.Adam({"defaultLearningRate": (3e-3, True)}),
        deviceInfo=device,
    )
    trainer.prepareDevice()
    trainer.weightsFromHost()
    anchors = trainer.initAnchorArrays()
    inputs = {x: images[:count].reshape(-1, BATCH, 64), y: labels[:count].reshape(-1, BATCH)}
    for epoch in range(1, EPOCHS + 1):
        trainer.run(popart.PyStepIO(inputs, anchors))
        print(f"epoch {epoch}: loss {anchors[loss].mean():.4f}")
    output = sys.argv[1] if len(sys.argv) > 1 else "trained.onnx"
    trainer.modelToHost(output)

    batches = (len(labels) - count) // BATCH
    rows = slice(count, count + batches * BATCH)
    runner = popart.InferenceSession(output, popart.DataFlow(batches, [chances]), device)
    runner.prepareDevice()
    anchors = runner.initAnchorArrays()
    runner.run(popart.PyStepIO({x: images[rows].reshape(-1, BATCH, 64)}, anchors))
    accuracy = np.mean(anchors[chances].argmax(-1).ravel() == labels[rows])
    print(f"wrote {output}; test accuracy {accuracy:.2%}")


if __name__ == "__main__":
    main()
