"""`builder.aiGraphcore`: the operators of the domain ai.graphcore."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

from abele import _core

from ._enums import DataType
from ._errors import popart_exception
from ._graph import INT, Graph
from ._opsets import OperatorSet, name_may_come_early
from ._signatures import Parameter, Signature, bind, read_table

# In the notation of `_signatures`. The lowerings have the same defaults.
_TABLE = """
Abort 1 (condition?) ()
Atan2 1 (y:f x:f) (out:f)
BatchNormalization 1 (X:f scale:f B:f mean:f var:f) (Y:f mean:f? var:f? saved_mean:f? saved_var:f?)
    epsilon=1e-05 momentum=0.9
BitwiseAnd 1 (A:i B:i) (C:i)
BitwiseNot 1 (X:i) (Y:i)
BitwiseOr 1 (A:i B:i) (C:i)
BitwiseXnor 1 (A:i B:i) (C:i)
BitwiseXor 1 (A:i B:i) (C:i)
Bucketize 1 (X:n boundaries:n) (Y:i) right=0
Call 1 (inputs*) (outputs+) callee:g!
CopyVarUpdate 1 (variable value) (updated)
Ctc 1 (log_probabilities:f targets:i input_lengths:i target_lengths:i) (loss:f) reduction:r=Mean
    blank=0 outDataType:d=0 zeroInfinity=0 debugContext enableReducedClassesInLabel=0
CtcBeamSearchDecoder 1 (log_probabilities:f lengths:i) (scores:f label_lengths:i labels:i) blank=0
    beam_width=100 top_paths=1
DepthToSpace 1 (X) (Y) blocksize:i! mode=DCR
Detach 1 (X) (Y)
DynamicAdd 1 (X:n offsets:i slice:n) (Y:n) axes:I! sizes:I!
DynamicSlice 1 (X offsets:i like?) (Y) axes:I! sizes:I! noOverlap=0
DynamicUpdate 1 (X offsets:i slice) (Y) axes:I! sizes:I! noOverlap=0
DynamicZero 1 (X offsets:i) (Y) axes:I! sizes:I!
Expm1 1 (X:f) (Y:f)
Fmod 1 (A:n B:n) (C:n)
Gelu 1 (X:f) (Y:f)
GeluErf 1 (X:f) (Y:f)
GroupNormalization 1 (X:f scale:f B:f) (Y:f mean:f inverse_deviation:f) num_groups:i! epsilon=1e-05
GroupedGather 1 (X indices:i) (Y) axis=0 group_size=1
GroupedScatterReduce 1 (source:n index:i initial:n?) (Y:n) axis_size:i! axis=-1 reduction:x=sum
    group_size=1 enable_index_broadcast=1
IdentityLoss 1 (X:f) (loss:f) reduction:r=Mean
IncrementMod 1 (X:n) (Y:n) increment:f! modulus:f!
Init 1 () (Y) shape:I! data_type:i! init_type:i! batch_axis:i
L1 1 (X:f) (loss:f) lambda:f! reduction:r=Mean
LSTM 1 (X:f weights:f biases:f? state:f? sequence_lens:i?) (Y:f cell:f) outputFullSequence=1
Log1p 1 (X:f) (Y:f)
MultiConv 1 (inputs:f+) (outputs:f+) dilations:L inDilations:L pads:L outPads:L strides:L
    availableMemoryProportions:o partialsTypes:o planType:o perConvReservedTiles:o cycleBackOff:o
    enableConvDithering:o
NearbyInt 1 (X:f) (Y:f)
Nll 1 (probabilities:f labels:i) (loss:f) reduction:r=Mean ignoreIndex:i inputIsLogProbability=0
Nop 1 (X) (Y)
NormalizeImage 1 (image:n offsets:f scales:f) (Y:f) scale=1.0
PackedDataBlock 1 (inputs+) (Y) maxSequenceLengths:I! resultSize:i! callbackBatchSize:i! callback:g!
PrintTensor 1 (X) (Y) print_gradient=1 debugContext title:s summariseThreshold:i edgeItems:i
    maxLineWidth:i digits:i floatFormat:i separator:s openBracket:s closeBracket:s
ReduceMedian 1 (X:n) (values:n indices:i) axes:I keepdims=1
Remainder 1 (A:n B:n) (C:n)
ReplicatedAllReduce 1 (X) (Y) collectiveOperator:i commGroup:c
ReplicatedReduceScatter 1 (X) (Y) collectiveOperator:i commGroup:c
Reshape 1 (X) (Y) shape:I!
Reverse 1 (X) (Y) dimensions:I!
Round 1 (X:f) (Y:f)
Scale 1 (X:n) (Y:n) scale:f!
ScaledAdd 1 (A:f B:f scale0:f? scale1:f?) (C:f) scale0=1.0 scale1=1.0
ScatterReduce 1 (source:n index:i initial:n?) (Y:n) axis_size:i! axis=-1 reduction:x=sum
    enable_index_broadcast=1
SequenceSlice 1 (source destination N:i source_offsets:i destination_offsets:i) (Y) zeroUnused=0
ShapedDropout 1 (X:f) (Y:f) shape:I! ratio=0.5
Slice 1 (X) (Y) ends:I! starts:I! axes:I
Sort 1 (X:n) (values:n indices:i) axis=-1 descending=0 stable=0
Subsample 1 (X) (Y) strides:I!
Swish 1 (X:f) (Y:f)
TensorRemap 1 (X) (Y) remap_type:i!
"""

# The methods that are not their operator's name in lower case.
_METHODS = {
    "Ctc": "ctcloss",
    "L1": "l1loss",
    "Nll": "nllloss",
    "NormalizeImage": "normalize_image",
    "PackedDataBlock": "packedDataBlock",
}
_SAME_OPERATOR = {"GroupedScatterReduce": "ScatterReduce"}


@functools.cache
def graphcore_signatures() -> dict[str, Signature]:
    """By the names of their methods."""
    return {
        _METHODS.get(row.op, row.op.lower()): dataclasses.replace(
            row, op=_SAME_OPERATOR.get(row.op, row.op)
        )
        for row in read_table(_TABLE)
    }


class AiGraphcore(OperatorSet):
    """Graphcore's operators. `dir` lists the methods, and `help` of one its arguments."""

    domain = "ai.graphcore"

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, 1, graphcore_signatures())

    def _call(
        self, method: str, signature: Signature, args: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        parameters = signature.parameters
        if method == "multiconv":
            return self._multiconv(signature, args, keywords)
        if method == "init":
            args, keywords = name_may_come_early(parameters, args, keywords)
        if method == "reshape":
            parameters = {**parameters, "args": Parameter("args", "s", True)}
        values = bind(method, parameters, args, keywords)
        for name, _, _, default in signature.attributes:
            if default is not None:
                values.setdefault(name, default)
        if method == "reshape":
            values["args"] = [values["args"]]
        if method == "init" and values["data_type"] not in range(len(DataType)):
            raise popart_exception(f"data_type is {values['data_type']}, which is no DataType")
        if method == "call":
            _check_call(values["callee"], len(values.get("args", ())), values["num_outputs"])
            return self._add(signature, values, [("num_outputs", INT, values["num_outputs"])])
        return self._add(signature, values)

    def _multiconv(
        self, signature: Signature, args: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        """The node has three inputs for each convolution, and their lists end to end."""
        parameters = {**signature.parameters, "args": Parameter("args", "A", True)}
        del parameters["num_outputs"]
        values = bind("multiconv", parameters, args, keywords)
        convolutions = values["args"]
        count = values["num_outputs"] = len(convolutions)
        for inputs in convolutions:
            if len(inputs) not in (2, 3):
                raise popart_exception(f"a convolution has 2 or 3 inputs, but one has {inputs}")
        values["args"] = [id for inputs in convolutions for id in (*inputs, "")[:3]]
        for name in [a.name for a in signature.attributes if a.kind == "L" and a.name in values]:
            lists = values.pop(name)
            if len(lists) != count or any(lists) != all(lists):
                raise popart_exception(
                    f"{name} is {lists}, but must have a list for each of {count} convolutions"
                )
            if any(lists):
                values[name] = list(itertools.chain.from_iterable(lists))
        return self._add(signature, values, [("numConvs", INT, count)])

    def splinebasis(self, *args: Any, **keywords: Any) -> None:
        """Raises: the spline operators are out of scope."""
        raise popart_exception("splinebasis is not supported: spline operators are out of scope")

    def splineweighting(self, *args: Any, **keywords: Any) -> None:
        """Raises: the spline operators are out of scope."""
        raise popart_exception(
            "splineweighting is not supported: spline operators are out of scope"
        )


def _check_call(callee: Graph, inputs: int, outputs: int) -> None:
    takes, gives = len(_core.model_inputs(callee.model)), len(_core.model_outputs(callee.model))
    if (inputs, outputs) != (takes, gives):
        raise popart_exception(
            f"the call has {inputs} inputs and {outputs} outputs, "
            f"but the callee has {takes} and {gives}"
        )
