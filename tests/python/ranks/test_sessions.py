"""Sessions on several ranks, from Python and from C."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import onnx_models
from rank_kit import FULL_MPICH, mpirun, run_script, tool
from samples import BUILD

HERE = Path(__file__).parent


def branches(path):
    d = onnx_models.Draft()

    def arm(width):
        node = helper.make_node("MatMul", ["x", d.weight(20, width)], [f"arm{width}"])
        result = helper.make_tensor_value_info(f"arm{width}", 1, None)
        return helper.make_graph([node], "arm", [], [result])

    positive = d("Greater", d("ReduceSum", "x", keepdims=0), d.tensor(np.float32(0)))
    y = d("If", positive, then_branch=arm(15), else_branch=arm(17))
    d.nodes.append(helper.make_node("Mul", [y, y], ["loss"]))
    d.save(path, 1, [20], "loss")


def half_precision(source, path):
    model = onnx.load(source)
    for tensor in model.graph.initializer:
        narrow = onnx.numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(onnx.numpy_helper.from_array(narrow, tensor.name))
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    onnx.save(model, path)


def collective(path):
    d = onnx_models.Draft()
    own = d("Mul", "x", d.weight(3, name="w"))
    orthogonal = {"domain": "ai.graphcore", "commGroup": [2, 2]}
    d.nodes.append(helper.make_node("ReplicatedAllReduce", [own], ["sum"], **orthogonal))
    d.nodes.append(helper.make_node("Mul", ["sum", "sum"], ["loss"]))
    d.save(path, 1, [3], "loss")


@pytest.mark.parametrize("family", ["openmpi", FULL_MPICH])
def test_sessions_on_four_ranks(tmp_path, family):
    onnx_models.write(onnx_models.mlp, tmp_path, 23, hidden=300)
    onnx_models.mlp(tmp_path / "other.onnx", 1, seed=1, hidden=300)
    onnx_models.mlp(tmp_path / "wider.onnx", 1, hidden=101)
    model = onnx.load(tmp_path / "model.onnx")
    model.graph.node[1].op_type = "Relu"
    onnx.save(model, tmp_path / "relu.onnx")
    branches(tmp_path / "branches.onnx")
    collective(tmp_path / "collective.onnx")
    half_precision(tmp_path / "model.onnx", tmp_path / "half.onnx")
    script = HERE / "session_checks.py"
    passed = mpirun(4, sys.executable, script, cwd=tmp_path, family=family).stdout.split()
    assert passed == re.findall(r"^def (check_\w+)", script.read_text(), re.MULTILINE)


def test_ranks_share_the_cores_of_their_host(tmp_path):
    onnx_models.write(onnx_models.mlp, tmp_path, 1)
    source = """
    model = abele.load("model.onnx")
    cores, own = abele.Session(model).threads, abele.Session(model, "mse").threads
    assert own == max(1, cores // 2), (own, cores)
    """
    run_script(2, source, tmp_path, ABELE_NUM_THREADS=None)


def test_only_a_binding_that_was_asked_for_stays(tmp_path):
    source = "import os; print(len(os.sched_getaffinity(0)))"
    for policy, cores in ((None, len(os.sched_getaffinity(0))), ("hwthread", 1)):
        result = run_script(1, source, tmp_path, OMPI_MCA_hwloc_base_binding_policy=policy)
        assert int(result.stdout) == cores


@pytest.mark.parametrize("family", ["openmpi", FULL_MPICH])
def test_the_callers_communicator_and_the_overlap(tmp_path, family):
    onnx_models.write(onnx_models.mlp, tmp_path, 8)
    program = tmp_path / "program"
    sources = [HERE / "communicator.c", "-I", HERE.parents[2] / "include", BUILD / "libabele.a"]
    flags = ["-rdynamic", "-lz", "-lm", "-ldl", "-pthread", "-o", program]
    subprocess.run([tool("mpicc", family), *sources, *flags], check=True)
    output = mpirun(3, program, cwd=tmp_path, family=family, ABELE_MPI_PATH=BUILD).stdout
    found = dict(re.findall(r"rank (\d): (.*?)\r?\n", output))
    assert found["0"] == found["2"]
    assert found["0"].startswith("2 ranks, overlapped, ")
    assert found["1"].startswith("1 ranks, ")
    assert found["1"].split()[-1] != found["0"].split()[-1]
