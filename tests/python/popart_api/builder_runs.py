"""Running what a builder has made."""

import popart
from session_kit import ready, run


def infer(model, anchors, inputs):
    """The values of the anchors, in their order."""
    results = run(ready(model, list(anchors)), inputs)
    return [results[id] for id in anchors]


def gradients(builder, loss, ids, inputs):
    """The loss, and then its gradients."""
    anchors = [loss, *(popart.reservedGradientPrefix() + id for id in ids)]
    results = run(ready(builder, anchors, loss), inputs)
    return [results[id] for id in anchors]
