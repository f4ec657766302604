"""The top level of popart: versions, enumerations, tensor types, exceptions, operator lists."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import abele
import popart

ENUMS = {
    "DataType": "UINT8 INT8 FLOAT8_143 FLOAT8_152 UINT16 INT16 INT32 INT64 UINT32 UINT64 BOOL "
    "FLOAT FLOAT16 BFLOAT16 DOUBLE COMPLEX64 COMPLEX128 STRING UNDEFINED",
    "ReductionType": "Sum Mean NoReduction",
    "PatternsLevel": "NoPatterns Minimal Default All",
    "VirtualGraphMode": "Off Manual Auto ExecutionPhases",
    "RecomputationType": "NoRecompute Standard NormOnly Pipeline RecomputeAll",
    "RecomputeType": "Undefined Checkpoint Recompute Recomputed",
    "SubgraphCopyingStrategy": "OnEnterAndExit JustInTime",
    "SyncPattern": "Full SinglePipeline ReplicaAndLadder",
    "DeviceType": "IpuModel Cpu Ipu OfflineIpu Sim",
    "DeviceConnectionType": "Always OnDemand Never",
    "DeviceSelectionCriterion": "First Random",
    "IrSerializationFormat": "JSON",
    "AnchorReturnTypeId": "Final EveryN All Sum",
    "InitType": "NoInit Zero",
    "ScatterReduction": "Sum Max Min Mul NoReduction",
    "TensorRemapType": "FwdBwdReverse FwdBwd Fwd",
    "MeanReductionStrategy": "Running Post",
    "SyntheticDataMode": "Off Zeros RandomNormal RandomUniform",
    "MergeVarUpdateType": "Off All AutoLoose AutoTight",
    "Instrumentation": "Outer Inner",
    "TileSet": "Compute IO",
    "ExchangeStrategy": "JustInTime OverlapInnerLoop OverlapLoops OverlapStep",
    "ReplicatedStreamMode": "Replicate Broadcast",
    "CommGroupType": "All Consecutive Orthogonal Ungrouped",
    "VariableRetrievalMode": "OnePerGroup AllReduceReplicas AllReplicas",
}


@pytest.mark.parametrize("name", ENUMS)
def test_members_count_from_zero(name):
    for number, member in enumerate(ENUMS[name].split()):
        value = getattr(getattr(popart, name), member)
        assert (int(value), value.name, f"{value}") == (number, member, f"{name}.{member}")


def test_legacy_members():
    level = popart.PatternsLevel
    assert (level.NoPatterns, level.Default, level.All) == (level.NONE, level.DEFAULT, level.ALL)
    assert popart.VirtualGraphMode.PingPong is popart.VirtualGraphMode.ExecutionPhases


def test_versions():
    assert popart.versionNumber() == (3, 4, 0)
    assert popart.__version__ == popart.versionString() == f"3.4.0+{popart.packageHash()}"
    assert abele.__version__ in popart.packageHash()
    opsets = popart.defaultAiOnnxOpset, popart.defaultAiOnnxMlOpset, popart.defaultAiGraphcoreOpset
    assert opsets == (10, 1, 1)


def test_numpy_is_the_only_import():
    script = "import sys, popart; print({'onnx', 'torch', 'tqdm', 'google'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("dtype", ["FLOAT16", np.float16, np.dtype("f2"), popart.DataType.FLOAT16])
def test_tensor_info(dtype):
    info = popart.TensorInfo(dtype, (2, np.int64(3)))
    info.shape().append(1)
    assert (info.shape(), info.rank(), info.nelms(), info.nbytes()) == ([2, 3], 2, 6, 12)
    assert (info.dim(1), info.dataType()) == (3, popart.DataType.FLOAT16)
    assert (info.data_type(), info.data_type_lcase()) == ("FLOAT16", "float16")
    array = np.zeros((2, 3), np.float16)
    assert info == popart.TensorInfo(array) == popart.getTensorInfo(array)
    assert info != popart.TensorInfo("FLOAT", [2, 3])


def test_wrong_tensor_infos():
    with pytest.raises(popart.popart_exception, match="'FLOAT32' is not an element type"):
        popart.TensorInfo("FLOAT32", [1])
    with pytest.raises(popart.popart_exception, match=r"\[1\] has no dimension 1"):
        popart.TensorInfo("FLOAT", [1]).dim(1)
    with pytest.raises(TypeError):
        popart.TensorInfo("FLOAT", [1.5])


def test_input_shape_info():
    shapes, info = popart.InputShapeInfo(), popart.TensorInfo("INT32", [4])
    shapes.add("x", info)
    assert (shapes.has("x"), shapes.has("y"), shapes.get("x")) == (True, False, info)
    with pytest.raises(popart.popart_exception, match="no 'y'"):
        shapes.get("y")


def test_exceptions():
    for name in ("popart_runtime_error", "popart_internal_exception", "OutOfMemoryException"):
        assert issubclass(getattr(popart, name), popart.popart_exception)
    for name in ("popart_exception", "poplibs_exception", "poplar_exception"):
        assert getattr(popart, name).__bases__ == (Exception,)
    assert issubclass(popart.poplar_runtime_error, popart.poplar_exception)
    error = popart.PrepareDeviceException("9 bytes")
    assert type(error) is popart.OutOfMemoryException
    assert (error.getSummaryReport(), error.getProfilePath()) == ("9 bytes", "")


def test_supported_operations():
    public, internal = map(popart.getSupportedOperations, (False, True))
    assert set(public) < set(internal)
    names = {(op.domain, op.type, op.version) for op in public}
    assert {("ai.onnx", "Add", 7), ("ai.onnx", "Conv", 11), ("ai.graphcore", "Nll", 1)} <= names
    conv = popart.getSupportedOperationsDefinition(False)[
        popart.OperatorIdentifier("ai.onnx", "Conv", 11)
    ]
    assert [item.name for item in (*conv.inputs, *conv.outputs)] == ["X", "W", "B", "Y"]
    assert popart.DataType.FLOAT16 in conv.inputs[0].supportedTensors
    assert popart.DataType.BOOL not in conv.inputs[0].supportedTensors
    assert conv.attributes["strides"].supportedValuesRegex == ".*"


@pytest.mark.parametrize("opset", [6, 11, 21])
def test_each_operator_is_supported_or_not(opset):
    schemas = onnx.defs.get_all_schemas_with_history()
    names = {s.name for s in schemas if s.domain == "" and s.since_version <= opset}
    runs = {row.name for row in abele.operators() if row.first_opset <= opset}
    assert {op.type for op in popart.getUnsupportedOperations(opset)} == names - runs
