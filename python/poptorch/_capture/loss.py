"""Finding the loss among the values that are marked as one, and those that are returned."""

from collections.abc import Sequence

from .._impl import createPoptorchError
from .._logging import logger
from .graph import Value, cone

_SAME_GRADIENT = ("Identity", "Reshape", "Cast", "Add", "Sub")


def _ancestors(values: Sequence[Value]) -> set[Value | None]:
    return {x for node in cone(values) for x in node.inputs}


def _passes_gradient_on(value: Value, loss: Value) -> bool:
    """Whether a scalar is the loss, up to its shape, its type and constant terms."""
    while value is not loss:
        node = value.node
        tracked = [x for x in node.inputs if x and x.tracked] if node else []
        if node is None or node.op not in _SAME_GRADIENT or len(tracked) != 1:
            return False
        if node.op == "Sub" and tracked[0] is not node.inputs[0]:
            return False
        value = tracked[0]
    return True


def find_loss(marked: Sequence[Value], returned: Sequence[Value]) -> Value:
    candidates = list(dict.fromkeys([x for x in marked if x.tracked] or marked))
    inner = _ancestors(candidates)
    final = [x for x in candidates if x not in inner]
    scalars = list(dict.fromkeys(x for x in returned if x.tracked and all(n == 1 for n in x.shape)))
    if len(final) == 1:
        later = [x for x in scalars if final[0] in _ancestors([x])]
        if (
            final[0] not in scalars
            and later
            and not any(_passes_gradient_on(x, final[0]) for x in later)
        ):
            logger.warning(
                "forward computes further with the loss (%s), and training ignores that. To train "
                "on the result, pass it through poptorch.identity_loss.",
                later[0].node and later[0].node.label,
            )
        return final[0]
    if len(scalars) == 1:
        return scalars[0]
    if not final:
        raise createPoptorchError(
            f"Couldn't find a loss in graph! forward calls no loss function, and returns "
            f"{len(scalars)} scalars that depend on the weights. Mark the loss with "
            "poptorch.identity_loss."
        )
    places = ", ".join(dict.fromkeys(x.node.label for x in final if x.node))
    raise createPoptorchError(
        f"Multiple independent losses: {len(final)}, from {places}. Combine them and pass the "
        "result through poptorch.identity_loss."
    )
