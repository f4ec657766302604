"""The builder: ids, shapes, annotations, errors, and the models that it makes and goes on from."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import abele
import popart
from oracles import assert_close, normal, run_onnxruntime
from popart._graph import Graph
from popart._input_settings import input_settings, variable_settings
from popart._model_io import load

Error = popart.popart_exception


def parsed(builder):
    return onnx.load_from_string(builder.getModelProto())


def small():
    b = popart.Builder()
    x = b.addInputTensor(popart.TensorInfo("FLOAT", [2, 3]))
    w = b.addInitializedInputTensor(normal(3, 4))
    return b, x, w, b.aiOnnx.matmul([x, w])


def test_a_network_is_standard_onnx():
    b, images, kernel = popart.Builder(), normal(2, 3, 8, 8), normal(4, 3, 3, 3, seed=1)
    x = b.addInputTensor("FLOAT", [2, 3, 8, 8], "images")
    w = b.addInitializedInputTensor(np.asfortranarray(kernel), "w")
    y = b.aiOnnx.relu([b.aiOnnx.conv([x, w], pads=[1, 1, 1, 1])])
    (y,) = b.aiOnnx.maxpool([y], 1, [2, 2], strides=[2, 2])
    y = b.aiOnnx.softmax([b.reshape_const(b.aiOnnx, [y], [2, -1])])
    b.addOutputTensor(y)
    model = parsed(b)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (4, 10)
    assert model.graph.name.startswith("BuilderGraph_")
    assert b.getInputTensorIds() == [i.name for i in model.graph.input] == ["images", "w"]
    assert (b.getOutputTensorIds(), b.getTrainableTensorIds()) == ([y], ["w"])
    values = ["Conv:0", "Relu:0", "MaxPool:0", "Constant:0", "Reshape:0", "Softmax:0"]
    assert b.getValueTensorIds() == values
    assert (b.isInitializer(w), b.isInitializer(x), b.isInitializer("z")) == (True, False, False)
    assert (b.getTensorShape(y), b.getTensorDtypeString(y)) == ([2, 64], "float32")
    assert np.array_equal(numpy_helper.to_array(model.graph.initializer[0]), kernel)
    (want,) = run_onnxruntime(model, {"images": images})
    assert_close(abele.Session(abele.load(b.getModelProto())).run([images])[y], want)


@pytest.mark.parametrize(("opset", "ir_version"), [(6, 3), (8, 3), (9, 4), (11, 4), (21, 10)])
@pytest.mark.parametrize("by_access", [False, True])
def test_choosing_the_opset(opset, ir_version, by_access):
    b = popart.Builder(opsets=None if by_access else {"ai.onnx": opset, "ai.graphcore": 1})
    x = b.addInputTensor("FLOAT", [2])
    b.addOutputTensor(getattr(b, f"aiOnnxOpset{opset}").relu([x]))
    assert b.aiOnnx.version == opset
    model = parsed(b)
    onnx.checker.check_model(model)
    assert (model.ir_version, model.opset_import[0].version) == (ir_version, opset)
    with pytest.raises(RuntimeError, match=f"opset {opset}, so it cannot use 10"):
        _ = b.aiOnnxOpset10


def test_unknown_opsets():
    for opsets in ({"ai.onnx": 5}, {"ai.onnx": 1000}, {"ai.graphcore": 2}):
        with pytest.raises(ValueError, match="opset"):
            popart.Builder(opsets=opsets)
    assert not hasattr(popart.Builder(), "aiOnnxOpset5")


def test_ids():
    b, x, w, y = small()
    assert (x, w, y) == ("input", "init_input", "MatMul:0")
    assert [b.addInputTensor("FLOAT", [1]) for _ in range(2)] == ["input/1", "input/2"]
    assert b.aiOnnx.matmul([x, w], "named") == "MatMul:0/1"
    with b.nameScope("a"), b.nameScope("b"):
        assert (b.getNameScope(), b.getNameScope("w")) == ("a/b/", "a/b/w")
        assert b.addInputTensor("FLOAT", [1], "x") == "a/b/x"
        assert b.aiOnnx.split([y], 2, debugContext="s") == ["a/b/Split:0", "a/b/Split:1"]
    assert b.getNameScope() == ""
    assert [node.name for node in parsed(b).graph.node] == ["", "named", "a/b/s"]


def test_ids_are_unique_up_and_down_but_not_sideways():
    b, x, _, _ = small()
    left, right = b.createSubgraphBuilder(), b.createSubgraphBuilder()
    assert left.addUntypedInputTensor() == right.addUntypedInputTensor() == "input/1"
    assert left.createSubgraphBuilder().aiOnnx.relu([x]) == "Relu:0"
    assert (left.aiOnnx.relu([x]), b.aiOnnx.relu([x])) == ("Relu:0/1", "Relu:0/2")
    assert right.aiOnnx.relu([x]) == "Relu:0"


@pytest.mark.parametrize(
    ("dtype", "field"),
    [("f4", "float_data"), ("i4", "int32_data"), ("i8", "int64_data")]
    + [(dtype, "raw_data") for dtype in ("f2", "f8", "i1", "u1", "i2", "u4", "u8", "?")],
)
def test_encodings(dtype, field):
    b, value = popart.Builder(), np.array([[1, 0, -3], [100, 5, 6]]).astype(dtype)
    b.addInitializedInputTensor(value.astype(value.dtype.newbyteorder(">")))
    b.aiOnnx.constant(value.T)
    graph = parsed(b).graph
    for tensor, want in ((graph.initializer[0], value), (graph.node[0].attribute[0].t, value.T)):
        assert len(getattr(tensor, field)) > 0
        np.testing.assert_array_equal(numpy_helper.to_array(tensor), want, strict=True)


def test_shapes_follow_from_values():
    b, x, _, y = small()
    target = b.addInitializedInputTensor(np.array([4, -1]))
    assert b.getTensorShape(b.aiOnnx.reshape([y, target])) == [4, 2]
    first = b.aiOnnx.gather([b.aiOnnx.shape([x]), b.aiOnnx.constant(np.array([1], np.int32))])
    zeros = b.aiOnnx.constantofshape([b.aiOnnx.concat([first, first], 0)], np.zeros(1, np.int32))
    assert (b.getTensorShape(zeros), b.getTensorDtypeString(zeros)) == ([3, 3], "int32")
    assert b.getTensorDtypeString(b.aiOnnx.argmax([y])) == "int32"
    assert b.getTensorShape(b.aiGraphcore.l1loss([y], 0.1)) == []
    norm = [b.addInitializedInputTensor(np.ones(4, np.float32)) for _ in range(4)]
    outputs = b.aiOnnx.batchnormalization([y, *norm], 5)
    assert [b.getTensorShape(id) for id in outputs] == [[2, 4], [4], [4], [4], [4]]


def test_shapes_that_are_not_known():
    b, x, _, y = small()
    (custom,) = b.customOp("Cube", 3, "com.acme", [y], {"i": 1, "f": [0.5], "s": "t"})
    after = b.aiOnnx.relu([custom])
    for query in (b.getTensorShape, b.getTensorDtypeString):
        with pytest.raises(Error, match=r"'Relu:0' is not known.*com\.acme\.Cube"):
            query(after)
    found = b.aiOnnx.add([b.aiOnnx.nonzero([x]), b.addInputTensor("INT64", [2, 5])])
    with pytest.raises(Error, match=r"NonZero.*depends on the data"):
        b.getTensorShape(found)
    assert b.getTensorDtypeString(b.aiOnnx.cast(["NonZero:0"], "INT32")) == "int32"
    b.addOutputTensor(after)
    model = parsed(b)
    assert ("com.acme", 3) in [(entry.domain, entry.version) for entry in model.opset_import]
    attributes = {a.name: helper.get_attribute_value(a) for a in model.graph.node[1].attribute}
    assert attributes == {"i": 1, "f": [0.5], "s": b"t"}


def test_each_node_is_lowered_once_and_ids_are_not_searched_for(monkeypatch):
    lowered, probes, is_taken = [], [], Graph._is_taken
    monkeypatch.setattr(Graph, "_is_taken", lambda *args: probes.append(1) or is_taken(*args))
    b, _, _, y = small()
    abele.register_operator(
        "Counted",
        domain="test.builder",
        kernel=lambda x: x,
        shape=lambda x: lowered.append(1) or (x.dtype, x.shape),
    )
    for _ in range(500):
        (y,) = b.customOp("Counted", 1, "test.builder", [y], {})
        b.virtualGraph(y, 0)
        assert b.getTensorShape(y) == [2, 4]
    assert len(lowered) == 500 and len(probes) < 1100


def conv(b, **attributes):
    return b.aiOnnx.conv(["image", "kernel"], **attributes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.aiOnnx.add(["image"]), "Add has 1 inputs, but must have 2"),
        (lambda b: b.aiOnnx.clip(["image"] * 3), "Clip has 3 inputs, but must have 1"),
        (lambda b: b.aiOnnx.sum([]), "at least 1"),
        (lambda b: b.aiOnnx.dropout(["image"], 3), "3 outputs, but must have 1 to 2"),
        (lambda b: b.aiOnnx.split(["image"], -1), "-1 outputs"),
        (lambda b: b.aiOnnx.relu(["nothing"]), "'nothing'"),
        (lambda b: b.reshape_const(b.aiOnnx, ["nothing"], [1]), "'nothing'"),
        (lambda b: b.checkpointOutput(["image", "nothing"]), "'nothing'"),
        (lambda b: b.addOutputTensor("nothing"), "'nothing'"),
        (lambda b: b.getTensorShape("nothing"), "'nothing'"),
        (lambda b: b.addUntypedInputTensor(), "only a subgraph"),
        (lambda b: b.addInputTensorFromParentGraph("image"), "main graph"),
        (lambda b: b.createSubgraphBuilder().addInputTensorFromParentGraph("no"), "'no'"),
        (lambda b: b.addInputTensor("FLOAT", [2, -1]), r"negative dimension: \[2, -1\]"),
        (lambda b: b.addInputTensor("STRING", [2]), "string"),
        (lambda b: b.getVirtualGraph(), "no virtual graph"),
        (lambda b: b.getPipelineStage(), "no pipeline stage"),
        (lambda b: b.getExecutionPhase(), "no execution phase"),
        (lambda b: conv(b, strides=[1]), "strides"),
        (lambda b: conv(b, strides=[1, 0]), "strides"),
        (lambda b: conv(b, dilations=[1, 1, 1]), "dilations"),
        (lambda b: conv(b, pads=[0, 0]), "pads"),
        (lambda b: conv(b, kernel_shape=[2, 2]), "kernel_shape"),
        (lambda b: conv(b, dilations=[9, 9]), "Conv"),
        (lambda b: b.aiOnnx.averagepool(["image"], [2]), "kernel_shape"),
        (lambda b: b.aiOnnx.maxpool(["image"], 1, [9, 9]), "MaxPool"),
        (lambda b: b.aiGraphcore.multiconv([["image"]]), "2 or 3 inputs"),
        (lambda b: b.aiGraphcore.multiconv([["image", "kernel"]], pads=[[0], [0]]), "each of 1"),
    ],
)
def test_an_error_of_the_builder_changes_nothing(call, message):
    b = popart.Builder()
    b.addInputTensor("FLOAT", [1, 2, 4, 4], "image")
    b.addInitializedInputTensor(normal(3, 2, 3, 3), "kernel")
    b.aiOnnx.relu(["image"])
    before = b.getModelProto()
    with pytest.raises(Error, match=message) as caught:
        call(b)
    assert type(caught.value) is Error and b.getModelProto() == before
    assert conv(b) == "Conv:0" and b.getTensorShape("Conv:0") == [1, 3, 2, 2]


def test_any_attribute():
    b, _, _, y = small()
    outputs = set(b.aiOnnx.split([y], 2))
    values = {"Int64": 3, "Float": 0.5, "String": "s"}
    values |= {"Int64Vector": [1, 2], "FloatVector": [1.0, 2.5], "StringVector": ["a", "b"]}
    for kind, value in values.items():
        assert not b.nodeHasAttribute(kind, outputs)
        b.addNodeAttribute(kind, value, outputs)
    assert b.getAllNodeAttributeNames(outputs) == list(values)
    again = popart.Builder(b.getModelProto())
    for kind, value in values.items():
        read = getattr(again, f"get{kind}NodeAttribute")
        assert read(kind, outputs) == value
        with pytest.raises(Error, match=", not a"):
            read("String" if kind == "Int64" else "Int64", outputs)
    b.removeNodeAttribute("Float", outputs)
    assert len(parsed(b).graph.node[1].attribute) == 5
    for call, message in [
        (lambda: b.addNodeAttribute("Int64", 4, outputs), "already has"),
        (lambda: b.removeNodeAttribute("Float", outputs), "no attribute 'Float'"),
        (lambda: b.getFloatNodeAttribute("Float", outputs), "no attribute 'Float'"),
        (lambda: b.nodeHasAttribute("Float", {"Split:0"}), "exactly the outputs"),
        (lambda: b.nodeHasAttribute("Float", {"input"}), "no node"),
    ]:
        with pytest.raises(Error, match=message):
            call()


def test_shapes_follow_a_changed_attribute():
    b, _, _, y = small()
    total = b.aiOnnx.reducesum([y], keepdims=0)
    after = b.aiOnnx.relu([total])
    b.addNodeAttribute("axes", [1], {total})
    assert b.getTensorShape(after) == [2]
    b.removeNodeAttribute("keepdims", {total})
    assert b.getTensorShape(after) == [2, 1]


@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("VirtualGraph", "__ipu_number"),
        ("PipelineStage", "__pipeline_stage"),
        ("ExecutionPhase", "__execution_phase"),
    ],
)
def test_placement(name, attribute):
    b, x, _, y = small()
    place = getattr(b, name[0].lower() + name[1:])
    get, has = getattr(b, "get" + name), getattr(b, "has" + name)
    with place(1):
        with pytest.raises(KeyError), place(0):
            assert get() == 0
            inner = b.aiOnnx.constant(normal(3))
            raise KeyError
        assert has() and get() == 1
        outer = b.aiOnnx.add([x, inner])
    assert not has() and not has(y)
    place(y, 2)
    place({outer}, 3)
    assert (get(inner), get([y]), b.getInt64NodeAttribute(attribute, {outer})) == (0, 2, 3)
    assert popart.Builder(b.getModelProto()).getTensorShape(outer) == [2, 3]


def test_other_annotations():
    b, x, _, y = small()
    location = popart.TensorLocation(popart.TensorStorage.OffChip)
    with (
        b.recomputeOutput(popart.RecomputeType.Recompute),
        b.outputTensorLocation(location),
        b.schedulePriority(2),
        b.outlineAttributes({"a": "1"}),
        b.outlineAttributes({"b": "2"}),
        b.commGroup(popart.CommGroupType.Consecutive, 2),
    ):
        z = b.aiOnnx.relu([x])
        (kept,) = b.checkpointOutput([z])
    assert b.getRecomputeOutputInBackwardPass(z) and not b.getRecomputeOutputInBackwardPass(kept)
    assert b.getPartialsType(y) == "FLOAT"
    b.recomputeOutputInBackwardPass(y)
    b.setInplacePreferences(y, {"ReshapeInplace": 10, "Other": -1.0})
    b.setPartialsType(y, "HALF")
    b.setAvailableMemoryProportion({y}, 0.5)
    b.setSerializeMatMul({y}, "reducing_dim", 3, keep_precision=True)
    b.setEnableConvDithering(y, True)
    b.excludePatterns(y, ["InPlace"])
    b.embedReplicationFactor(2)
    b.embedReplicationFactor(4)
    b.setGraphName("mine")
    b.addOutputTensor(y)
    model = parsed(b)
    onnx.checker.check_model(model)
    matmul, relu, copy = (
        {a.name: helper.get_attribute_value(a) for a in node.attribute} for node in model.graph.node
    )
    assert relu == {
        "__recompute_output_in_backward_pass": 2,
        "__output_tensor_location": location.serialize(),
        "__schedule_priority": 2.0,
        "__outline_attribute": [b"a", b"1", b"b", b"2"],
        "__collectiveCommGroup": [1, 2],
    }
    assert copy["__recompute_output_in_backward_pass"] == 1 and kept == "Identity:0"
    assert matmul["__inplace_op_names"] == [b"ReshapeInplace", b"Other"]
    assert matmul["__inplace_op_priorities"] == [10.0, -1.0]
    assert len(matmul) == 10 and b.getPartialsType(y) == "HALF"
    assert (model.graph.name, [entry.value for entry in model.metadata_props]) == ("mine", ["4"])
    for call, message in [
        (lambda: b.setPartialsType(z, "HALF"), "made by Relu"),
        (lambda: b.setSerializeMatMul({z}, "none"), "made by Relu"),
        (lambda: b.setSerializeMatMul({y}, "rows"), "'rows'"),
        (lambda: b.setAvailableMemoryProportion(y, 0), r"\(0, 1\]"),
        (lambda: b.setAvailableMemoryProportion(y, 1.1), r"\(0, 1\]"),
        (lambda: b.virtualGraph(x, 0), "no node"),
    ]:
        with pytest.raises(Error, match=message):
            call()


def test_settings_travel_with_the_model():
    b = popart.Builder()
    broadcast = popart.InputSettings(popart.ReplicatedStreamMode.Broadcast)
    overlap = popart.InputSettings(popart.TileSet.IO, popart.ExchangeStrategy.OverlapStep)
    groups = popart.VariableSettings(popart.CommGroup(popart.CommGroupType.Orthogonal, 2))
    b.addInputTensor(popart.TensorInfo("FLOAT", [1]), broadcast, "x")
    b.addInputTensor("FLOAT", [1], overlap)
    b.addInitializedInputTensor(normal(2, 3), groups, "w")
    model = load(b.getModelProto())
    found = {id: list(vars(settings).values()) for id, settings in input_settings(model).items()}
    assert found == {"x": [0, 0, 1], "input": [1, 3, 0]}
    assert variable_settings(model)["w"].groups(4) == [[0, 2], [1, 3]]


def test_going_on_from_a_model(tmp_path):
    b, x, w, y = small()
    b.saveModelProto(tmp_path / "m.onnx")
    path = str(tmp_path / "m.onnx")
    for source in (b.getModelProto(), tmp_path / "m.onnx", path, path.encode()):
        again = popart.Builder(source)
        assert again.getModelProto() == b.getModelProto()
        assert again.getInputTensorIds() == [x, w] and again.getTensorShape(y) == [2, 4]
        assert again.aiOnnx.matmul([x, w]) == "MatMul:0/1"
        assert again.addInitializedInputTensor(normal(1)) == "init_input/1"
    for source, message in ((b"\x01\x02", "cannot read"), ("absent.onnx", "neither a file")):
        with pytest.raises(Error, match=message):
            popart.Builder(source)


def test_what_a_loaded_model_declares():
    def declared(name, shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    nodes = [
        helper.make_node("Relu", ["x"], ["free"]),
        helper.make_node("Odd", ["x"], ["odd"], domain="com.acme"),
    ]
    graph = helper.make_graph(
        nodes, "g", [declared("x", ["n", 3])], [], value_info=[declared("odd", [5, 1])]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)])
    b = popart.Builder(model.SerializeToString())
    assert b.getTensorShape("x") == [-1, 3] and b.getTensorDtypeString("free") == "float32"
    with pytest.raises(Error, match="input 'x' has no fixed shape"):
        b.getTensorShape("free")
    assert b.aiOnnx.version == 13 and b.getTensorShape(b.aiOnnx.transpose(["odd"])) == [1, 5]


@pytest.mark.parametrize("count", [1, 4, 5])
def test_reading_halves_packed_two_to_an_entry(count):
    values = np.arange(1, count + 1, dtype=np.float16) * -1.5
    b = popart.Builder()
    b.addOutputTensor(b.aiOnnx.identity([b.addInitializedInputTensor(values)]))
    model = parsed(b)
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.int32_data.extend(np.frombuffer(values.tobytes() + b"\0\0" * (count % 2), np.int32))
    got = abele.Session(abele.load(model.SerializeToString())).run([])["Identity:0"]
    assert np.array_equal(got, values)
