"""GraphTransformer."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import popart
from builder_runs import infer
from oracles import assert_close, normal, run_onnxruntime


def checked(transformer):
    model = onnx.load_from_string(transformer.getModelProto())
    onnx.checker.check_model(model, full_check=True)
    return model


@pytest.mark.parametrize(
    ("method", "old", "new"),
    [
        ("convertFloatsToHalfs", np.float32, np.float16),
        ("convertDoublesToFloats", np.float64, np.float32),
        ("convertDoublesToHalfs", np.float64, np.float16),
        ("convertBFloats16ToFloat32", ml_dtypes.bfloat16, np.float32),
        ("convertUINT8ToINT32", np.uint8, np.int32),
        ("convertUINT16ToINT32", np.uint16, np.int32),
        ("convertINT8ToINT32", np.int8, np.int32),
        ("convertINT16ToINT32", np.int16, np.int32),
        ("convertINT64ToINT32", np.int64, np.int32),
    ],
)
def test_conversions_reach_every_tensor(method, old, new):
    b, value = popart.Builder(opsets={"ai.onnx": 14}), np.array([1, 2, 3]).astype(old)
    x, flag = b.addInputTensor(old, [3], "x"), b.addInputTensor("BOOL", [], "flag")
    w = b.addInitializedInputTensor(value)
    yes, no = b.createSubgraphBuilder(), b.createSubgraphBuilder()
    yes.addOutputTensor(yes.aiOnnx.add([x, yes.aiOnnx.constant(value)]))
    no.addOutputTensor(no.aiOnnx.mul([x, no.aiOnnx.cast([flag], old)]))
    (chosen,) = b.aiOnnx.logical_if([flag], 1, no, yes)
    b.addOutputTensor(b.aiOnnx.add([chosen, w]))
    transformer = popart.GraphTransformer(b.getModelProto())
    getattr(transformer, method)()
    (got,) = run_onnxruntime(checked(transformer), {"x": np.ones(3, new), "flag": np.array(True)})
    np.testing.assert_array_equal(got, np.array([3, 5, 7], new), strict=True)


def test_floats_that_are_implied_or_sparse():
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([5])), numpy_helper.from_array(np.array([1])), [2]
    )
    nodes = [
        helper.make_node("Constant", [], ["a"], value_floats=[1.0, 2.0]),
        helper.make_node("Constant", [], ["b"], sparse_value=sparse),
        helper.make_node("Constant", [], ["size"], value_ints=[2]),
        helper.make_node("ConstantOfShape", ["size"], ["c"]),
        helper.make_node("RandomUniform", [], ["d"], shape=[2], high=1e-9),
        helper.make_node("Sum", list("abcd"), ["y"]),
    ]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [2])
    model = helper.make_model(
        helper.make_graph(nodes, "g", [], [output]),
        opset_imports=[helper.make_opsetid("", 13)],
        ir_version=7,
    )
    transformer = popart.GraphTransformer(model.SerializeToString())
    transformer.convertFloatsToHalfs()
    (got,) = ReferenceEvaluator(checked(transformer)).run(None, {})
    np.testing.assert_array_equal(got, np.float16([1, 7]), strict=True)


def test_integers_that_do_not_fit():
    b = popart.Builder()
    b.addInitializedInputTensor(np.array([2**40, -(2**40), 7]), "big")
    transformer = popart.GraphTransformer(b.getModelProto())
    with pytest.raises(popart.popart_exception, match=r"'big'.*int32.*element 0"):
        transformer.convertINT64ToINT32()
    assert transformer.getModelProto() == b.getModelProto()
    transformer.convertINT64ToINT32(clip=True)
    assert checked(transformer).graph.initializer[0].int32_data == [2**31 - 1, -(2**31), 7]


def test_constants_and_unused_inputs():
    b, data = popart.Builder(), normal(2, 3)
    x, flag = b.addInputTensor("FLOAT", [2, 3], "x"), b.addInputTensor("BOOL", [], "flag")
    b.addInputTensor("FLOAT", [1], "idle")
    w, shape, _ = (
        b.addInitializedInputTensor(value, name)
        for name, value in {"w": data, "shape": np.array([6]), "spare": data}.items()
    )
    branch = b.createSubgraphBuilder()
    branch.addOutputTensor(branch.aiOnnx.mul([x, w]))
    b.addOutputTensor(b.aiOnnx.reshape([*b.aiOnnx.logical_if([flag], 1, branch, branch), shape]))
    transformer = popart.GraphTransformer(b.getModelProto())
    for edit, inputs in [
        (transformer.removeUnusedInputs, "x flag w shape"),
        (transformer.convertAllFixedPointInitializersToConstants, "x flag w"),
        (lambda: transformer.convertInitializersToConstants([w]), "x flag"),
    ]:
        edit()
        model = checked(transformer)
        assert [item.name for item in model.graph.input] == inputs.split()
        assert [item.name for item in model.graph.initializer] == inputs.split()[2:]
        (got,) = run_onnxruntime(model, {"x": data, "flag": np.array(True)})
        assert_close(got, (data * data).ravel())
    with pytest.raises(popart.popart_exception, match="'x' is not an initializer"):
        transformer.convertInitializersToConstants([x])


@pytest.mark.parametrize(("opset", "outputs"), [(10, 5), (15, 3)])
def test_preparing_for_training(opset, outputs):
    b = popart.Builder(opsets={"ai.onnx": opset})
    x = b.addInputTensor("FLOAT", [4, 2])
    rest = [b.addInitializedInputTensor(np.ones(2, np.float32)) for _ in range(4)]
    b.addInputTensor("FLOAT", [1], "BatchNormalization:0_mean")
    b.addOutputTensor(b.aiOnnx.batchnormalization([x, *rest], 1)[0])
    transformer = popart.GraphTransformer(b.getModelProto())
    transformer.prepareNodesForTraining()
    once = checked(transformer)
    assert len(set(once.graph.node[0].output)) == outputs
    transformer.prepareNodesForTraining()
    assert checked(transformer) == once


def test_shape_arithmetic_runs_with_narrowed_integers():
    b, data = popart.Builder(), normal(2, 3)
    ops, x = b.aiOnnx, b.addInputTensor("FLOAT", [2, 3])
    columns = ops.gather([ops.shape([x]), ops.constant(np.array([1]))])
    y = ops.reshape([x, ops.concat([columns, ops.constant(np.array([-1]))], 0)])
    transformer = popart.GraphTransformer(b.getModelProto())
    transformer.convertINT64ToINT32()
    assert np.array_equal(infer(transformer.getModelProto(), [y], {x: data})[0], data.reshape(3, 2))
