"""VariableSettings: groups of replicas with their own values of a weight."""

import numpy as np
import pytest

import popart
from oracles import normal
from popart import CommGroupType, VariableRetrievalMode
from session_kit import ready, run, saved, streamed, total

GROUPS = {
    CommGroupType.Consecutive: [0, 0, 1, 1, 2, 2],
    CommGroupType.Orthogonal: [0, 1, 2, 0, 1, 2],
    CommGroupType.Ungrouped: [0, 1, 2, 3, 4, 5],
}


def product(w, kind, mode=VariableRetrievalMode.OnePerGroup):
    builder = popart.Builder()
    group = popart.CommGroup(
        kind, 2 if kind in (CommGroupType.Consecutive, CommGroupType.Orthogonal) else 0
    )
    builder.addInitializedInputTensor(w, popart.VariableSettings(group, mode), "w")
    y = builder.aiOnnx.gemm(
        [streamed(builder, normal(1, 2)), "w", builder.aiOnnx.constant(np.zeros(1, "f"))], transB=1
    )
    return builder, y, total(builder, y)


@pytest.mark.parametrize("constant", [True, False])
@pytest.mark.parametrize("kind", GROUPS)
def test_each_replica_reads_its_groups_value(kind, constant):
    w, x = normal(max(GROUPS[kind]) + 1, 4, 2), normal(6, 1, 2)
    builder, y, _ = product(w, kind)
    anchors = run(ready(builder, [y, "w"], replicas=6, constantWeights=constant), {"input": x})
    np.testing.assert_array_equal(anchors["w"], w[GROUPS[kind]])
    np.testing.assert_allclose(anchors[y], x @ w[GROUPS[kind]].swapaxes(1, 2), 1e-5, 1e-6)


@pytest.mark.parametrize("momentum", [0, 0.5])
@pytest.mark.parametrize("reduction", [popart.ReductionType.Sum, popart.ReductionType.Mean])
@pytest.mark.parametrize("kind", GROUPS)
def test_each_group_trains_on_its_own_gradients(kind, reduction, momentum, tmp_path):
    group_of = np.array(GROUPS[kind])
    w, x = normal(group_of.max() + 1, 4, 2), normal(2, 6, 1, 2)
    builder, _, loss = product(w, kind, VariableRetrievalMode.AllReplicas)
    options = {
        "replicas": 6,
        "accumulation": 2,
        "accumulationAndReplicationReductionType": reduction,
    }
    optimizer = popart.SGD({"defaultMomentum": (momentum, True)})
    session = ready(builder, ["Gradient___w"], loss, optimizer, **options)
    gradients = run(session, {"input": x})["Gradient___w"]
    np.testing.assert_array_equal(gradients, np.broadcast_to(x, (2, 6, 4, 2)), strict=True)

    reduce = np.mean if reduction == popart.ReductionType.Mean else np.sum
    expected = w - 0.1 * np.stack([reduce(x[:, group_of == g], (0, 1)) for g in range(len(w))])
    session.modelToHost(tmp_path / "model.onnx")
    np.testing.assert_allclose(saved(tmp_path / "model.onnx")["w"], expected, 1e-5, 1e-6)
    each = np.zeros((6, 4, 2), np.float32)
    session.readWeights(popart.PyWeightsIO({"w": each}))
    np.testing.assert_allclose(each, expected[group_of], 1e-5, 1e-6)
    session.writeWeights(popart.PyWeightsIO({"w": w[group_of]}))
    session.weightsFromHost()
    session.modelToHost(tmp_path / "model.onnx")
    np.testing.assert_array_equal(saved(tmp_path / "model.onnx")["w"], w)


def test_one_group_has_no_axis_of_groups():
    builder, y, _ = product(normal(4, 2), CommGroupType.All, VariableRetrievalMode.AllReplicas)
    each = np.zeros((3, 4, 2), np.float32)
    ready(builder, [y], replicas=3).readWeights(popart.PyWeightsIO({"w": each}))
    assert np.all(each == normal(4, 2))


def test_what_a_grouped_weight_cannot_do():
    builder, _, loss = product(normal(3, 4, 2), CommGroupType.Consecutive)
    for replicas, optimizer, text in [
        (4, None, "a value for each of 2 groups"),
        (6, popart.Adam({}, popart.AdamMode.Lamb), "neither clipped nor trained by LAMB"),
        (6, popart.SGD({}, [popart.ClipNormSettings.clipAllWeights(1)]), "neither clipped"),
    ]:
        with pytest.raises(popart.popart_exception, match=text):
            ready(builder, [], loss, optimizer, replicas=replicas)
