"""Writes small models, in every form that a file takes, to the folder that is given."""

import sys
from pathlib import Path

import numpy as np
from onnx import AttributeProto, TensorProto, helper, numpy_helper

node = helper.make_node


def port(name, shape=("N", 2), dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def weight(name, *shape):
    return numpy_helper.from_array(np.arange(np.prod(shape), dtype="f4").reshape(shape), name)


def graph(nodes, inputs=("x",), outputs=("y",), stored=(), **more):
    ports = [[port(name) for name in names] for names in (inputs, outputs)]
    return helper.make_graph(nodes, "g", *ports, stored, **more)


def model(nodes, stored=(), functions=(), **more):
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("f", 1)]
    main = graph(nodes, stored=stored, **more)
    return helper.make_model(main, opset_imports=imports, functions=functions)


def layers():
    nodes = [
        node("Conv", ["x", "onnx::Conv_1", "onnx::Conv_2"], ["a"], "/l/l.0/Conv", pads=[1] * 4),
        node("BatchNormalization", ["a", "s", "s", "mean", "mean"], ["b"], epsilon=0.1),
        node("Identity", ["w"], ["fc.weight"]),
        node("Gemm", ["b", "fc.weight", "s"], ["c"], transB=1),
        node("Transpose", ["twin"], ["t"], perm=[1, 0]),
        node("MatMul", ["c", "t"], ["y"]),
    ]
    nodes[3].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'a', 'linear']")
    stored = [weight("onnx::Conv_1", 2, 1, 1, 1), weight("w", 2, 2), weight("twin", 2, 2)]
    stored += [weight(name, 2) for name in ("onnx::Conv_2", "s", "mean")]
    made = model(nodes, stored, value_info=[port("w")])
    made.graph.value_info[0].metadata_props.add(
        key="pkg.torch.export.graph_signature.InputSpec.kind", value="PARAMETER"
    )
    helper.set_model_props(made, {"key": "value"})
    yield made
    for op in [
        "Add",
        "Mul",
        "Div",
        "Gather",
        "Concat",
        "Where",
        "Slice",
        "LSTM",
        "LayerNormalization",
        "PRelu",
        "Resize",
    ]:
        nodes = [node("Sqrt", ["x"], ["a"]), node(op, ["a", "val_1", "v"], ["b"])]
        nodes += [node(op, ["v", "b", "val_1"], ["c"]), node("Softmax", ["c"], ["y"])]
        yield model(nodes, [weight("val_1", 2, 1, 2), weight("v", 2, 2)])


def tensors():
    use = [node("Add", ["x", "w"], ["y"])]
    for dtype in ("f2", "f4", "f8", "i1", "i8", "u4", "?"):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        yield model(use, [helper.make_tensor("w", code, [2], np.ones(2, dtype))])
    for indices in ([0, 3], [[0, 0], [1, 1]]):
        parts = weight("w", 2), numpy_helper.from_array(np.array(indices))
        sparse = helper.make_sparse_tensor(*parts, [2, 2])
        yield model(use, sparse_initializer=[sparse])
    values = {"value": weight("", 2), "sparse_value": sparse, "value_floats": [1.0, 2.0]}
    values |= {"value_ints": [1], "value_float": 1.0, "value_strings": ["a"]}
    for name, value in values.items():
        yield model([*use, node("Constant", [], ["w"], **{name: value})])
    for location in ("data", "sub/data", "./sub/../data", "link", "up/out", "../out", "pipe"):
        outer = TensorProto(name="w", data_type=1, dims=[2], data_location=TensorProto.EXTERNAL)
        for key, value in (("location", location), ("offset", "3"), ("length", "8")):
            outer.external_data.add(key=key, value=value)
        yield model(use, [outer])


def control():
    branch = graph([node("MatMul", ["w", "own"], ["r"])], [], ["r"], [weight("own", 2, 2)])
    body = [node("Identity", ["k"], ["k2"]), node("MatMul", ["s", "k"], ["s2"])]
    loop = graph(body, ["i", "c", "k", "s"], ["c", "k2", "s2"])
    scan = graph(body, ["k", "s"], ["k2", "s2"])
    for holder in (
        node("If", ["x"], ["y"], then_branch=branch, else_branch=graph([], [], ["w"])),
        node("Loop", ["", "x", "w", "x"], ["z", "y"], body=loop),
        node("Scan", ["w", "x"], ["z", "y"], body=scan, num_scan_inputs=1),
        node("Call", ["w", "x"], ["z", "y"], domain="ai.graphcore", callee=scan),
    ):
        made = model([holder], [weight("w", 2, 2)])
        made.graph.input.append(helper.make_tensor_sequence_value_info("q", 1, [2]))
        yield made


def functions():
    def referring(made, *names):
        for name in names:
            made.attribute.add(name=name, ref_attr_name="g", type=AttributeProto.GRAPH)
        return made

    branch = graph([node("Constant", [], ["r"], value=weight("", 2))], [], ["r"])
    inner = [referring(node("If", ["a"], ["b"]), "then_branch", "else_branch")]
    outer = [
        node("Constant", [], ["w"], value=weight("", 2, 2)),
        node("MatMul", ["a", "w"], ["m"]),
        node("MatMul", ["m", "w"], ["n"]),
        referring(node("G", ["n"], ["b"], domain="f"), "g"),
    ]
    default = [helper.make_attribute("g", branch)]
    made = [
        helper.make_function("f", "G", ["a"], ["b"], inner, [], ["g"]),
        helper.make_function("f", "F", ["a"], ["b", "a"], outer, [], attribute_protos=default),
    ]
    calls = [node("F", ["x"], ["h"], domain="f"), node("F", ["h"], ["y", "z"], domain="f")]
    yield model(calls, functions=made)
    within = graph([node("G", ["x"], ["r"], domain="f", g=branch)], [], ["r"])
    yield model([node("If", ["x"], ["y"], then_branch=within)], functions=made)


for kind in (layers, tensors, control, functions):
    for index, each in enumerate(kind()):
        Path(sys.argv[1], f"{kind.__name__}-{index}").write_bytes(each.SerializeToString())
