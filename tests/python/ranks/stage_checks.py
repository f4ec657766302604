"""Runs on each of four ranks. A check trains pipelines, and the same model once more alone.

It prints the names of the checks that have passed.
"""

import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import abele
from onnx_models import Draft, gpt2, resnet

warnings.simplefilter("ignore")
job = abele.join()
OWN = Path(f"model-{job.rank}.onnx")


def made(make, *arguments):
    data = make(OWN, *arguments)
    return abele.load(OWN.read_bytes()), data


def pair(model, stages, loss="cross-entropy", replicas=1, shard_optimizer=False, **options):
    total = replicas * job.size // stages
    return (
        abele.Session(
            model,
            loss,
            stages=stages,
            replicas=replicas,
            shard_optimizer=shard_optimizer,
            **options,
        ),
        abele.Session(model, loss, job=abele.Job(), replicas=total, **options),
    )


def fit(session, data, **options):
    return session.fit(data, progress=False, accumulate_within=True, **options)


def assert_alike(session, alone, stages=job.size, atol=1e-5):
    for name in alone.state_names:
        got, wanted = session.read(name), alone.read(name)
        is_shared = not name.startswith("Accum___") and (job.rank < stages or "___" in name)
        if is_shared:
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=atol, err_msg=name)


def refusal(call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except abele.Error as error:
        return str(error)
    raise AssertionError("it was not refused")


def mark(node, name, number):
    node.attribute.append(helper.make_attribute(name, number))


def tangle(path, seed, marks):
    """Layers that read any earlier value, and often an earlier weight."""
    d = Draft(seed)
    values, weights = ["x"], []

    def pick(items):
        return items[d.random.integers(len(items))]

    def weight():
        if not weights or d.random.random() < 0.7:
            weights.append(d.weight(6, 6, spread=0.4))
            return weights[-1]
        return pick(weights)

    moves = [
        lambda x: d("Add", x, pick(values)),
        lambda x: d("Mul", x, d("Sigmoid", pick(values))),
        lambda x: d("Dropout", x, d.tensor(np.float32(0.3))),
        lambda x: d("Where", d("Less", pick(values), d.tensor(np.float32(0.1))), x, pick(values)),
        lambda x: d("Add", x, d("Floor", d("MatMul", d("Sign", pick(values)), d.weight(6, 6)))),
        lambda x: d("BatchNormalization", x, *(d.weight(6, around=1) for _ in range(4))),
    ]
    for layer in range(8):
        first = len(d.nodes)
        values.append(pick(moves)(d("Tanh", d("MatMul", values[-1], weight()))))
        for node in d.nodes[first:] if marks else ():
            mark(node, marks, 10 * (layer // 2))
    d.save(path, 1, [6], d("MatMul", values[-1], weights[0]))
    return {"x": d.random.normal(size=(61, 6)), "y": d.random.integers(0, 6, 61)}


def check_random_graphs():
    ways = [
        {},
        {"recompute": "all"},
        {"disabled_passes": "all"},
        {"offload": ["weights", "activations"]},
        {"outline_threshold": 1},
        {"threads": 2, "batch_slices": 2},
        {"max_grad_norm": 0.05, "shard_optimizer": True},
    ]
    for seed in range(14):
        marks = [None, "__pipeline_stage", "__ipu_number"][seed % 3]
        model, data = made(tangle, seed, marks)
        stages, accumulation, replicas = 2 + seed % 2 * 2, 1 + seed % 5, 1 + seed % 4 // 3
        options = {"optimizer": abele.SGD(0.05, 0.5, weight_decay=0.1), **ways[seed // 2]}
        size = 6 * accumulation * replicas * job.size // stages
        data = {name: np.resize(x, (2 * size, *x.shape[1:])) for name, x in data.items()}
        sessions = pair(model, stages, replicas=replicas, accumulation=accumulation, **options)
        losses = [fit(own, data, batch_size=size, validation=data)[-1] for own in sessions]
        assert_alike(*sessions, stages)
        np.testing.assert_allclose(*([p.training.loss, p.validation.loss] for p in losses), 1e-4)


def check_results_are_whole_on_every_stage():
    model, data = made(resnet, 4)
    sessions = pair(model, 4)
    output, weight, inner = model.outputs[0].name, model.stored[0].name, model.nodes[9].outputs[0]
    for session in sessions:
        session.watch(output)
        session.watch(inner)
        for name in "x", weight, inner:
            session.watch_gradient(name)
    np.testing.assert_allclose(*(own.step(data["x"], data["y"]) for own in sessions), 1e-5)
    for name in "x", weight, inner:
        np.testing.assert_allclose(*(own.gradient(name) for own in sessions), atol=1e-6)
    for name in output, inner:
        np.testing.assert_allclose(*(own.read(name) for own in sessions), atol=1e-5)
    np.testing.assert_allclose(*(own.predict(data["x"])[output] for own in sessions), atol=1e-3)
    inference = abele.Session(model, stages=4), abele.Session(model)
    np.testing.assert_allclose(*(own.run(data["x"])[output] for own in inference), atol=1e-5)


def wide(path, layers=8, width=1024):
    d, x = Draft(), "x"
    for _ in range(layers):
        x = d("Tanh", d("MatMul", x, d.weight(width, width, spread=0.03)))
    d.save(path, 1, [width], x)
    return {"x": np.ones((4, width), np.float32), "y": np.arange(4)}


def resident():
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("RssAnon:")[2].split()[0])


def check_a_stage_holds_only_its_share():
    model, data = made(wide)
    before = resident()
    session = abele.Session(model, "cross-entropy", stages=4, accumulation=2)
    fit(session, data, batch_size=4)
    plan, whole = session.compile(data["x"][:2], data["y"][:2]), 8 * 4 * 1024**2
    assert plan.weight_bytes == whole // 4, plan
    assert 3 * whole // 4 <= plan.optimizer_bytes < 0.8 * whole, plan
    session.save("wide.onnx")
    # One process has the weights, two moments and an accumulator.
    assert resident() - before < 0.45 * 4 * whole, resident() - before


def lopsided(path):
    """The table costs the optimizer as much as several layers cost their products."""
    d = Draft()
    x = d("Gather", d.weight(6000, 64), "x")
    for _ in range(8):
        x = d("Tanh", d("MatMul", x, d.weight(64, 64)))
    d.save(path, 7, [], x)


def check_the_cut_counts_the_optimizer():
    model, _ = made(lopsided)
    ids, layers = np.zeros(512, np.int64), []
    for loss in None, "cross-entropy":
        session = abele.Session(model, loss, stages=2)
        session.compile(ids, ids if loss else None)
        layers.append(session.program_text().count(" = tanh("))
    first, second = job.all_gather(layers)[:2]
    assert list(first + second) == [8, 8] and first[0] in (3, 4) and first[1] <= 1, (first, second)


def check_a_failed_micro_batch_changes_nothing():
    for make, name, bad, message in (resnet, "y", 9, "9"), (gpt2, "x", 99, "99"):
        model, data = made(make, 12)
        sessions = pair(model, 4, optimizer=abele.SGD(0.1), accumulation=6)
        for session in sessions:
            # fit screens labels and indices, so they turn bad once it has started.
            own = {key: x.copy() for key, x in data.items()}

            def spoil(progress, own=own, name=name, bad=bad):
                own[name][5] = bad

            text = refusal(
                fit, session, own, batch_size=12, epochs=2, shuffle=False, callback=spoil
            )
            assert message in text and "step 2" in text, text
            fit(session, data, batch_size=12, shuffle=False)
        assert_alike(*sessions)


def check_checkpoints_go_both_ways():
    model, data = made(gpt2, 16)
    options = {"optimizer": abele.AdamW(0.01, eps=1e-3), "accumulation": 2}
    session, alone = pair(model, 2, shard_optimizer=True, **options)
    for own in session, alone:
        fit(own, data, batch_size=8)
    session.save_checkpoint("state")
    job.barrier()
    resumed, resumed_alone = pair(model, 2, **options)
    for own in resumed, resumed_alone:
        own.load_checkpoint("state")
    for own in resumed, resumed_alone, alone:
        fit(own, data, batch_size=8, seed=5)
    assert_alike(resumed, alone, 2)
    assert_alike(resumed_alone, alone)
    resumed.step(data["x"][:2], data["y"][:2])
    assert "between updates" in refusal(resumed.save_checkpoint, "state")


def check_loss_scaling_skips_on_all_stages():
    _, data = made(wide, 4, 8)
    proto = onnx.load(OWN)
    for tensor in proto.graph.initializer:
        narrow = (20 * onnx.numpy_helper.to_array(tensor)).astype(np.float16)
        tensor.CopyFrom(onnx.numpy_helper.from_array(narrow, tensor.name))
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    model = abele.load(proto.SerializeToString())
    sessions = pair(model, 4, optimizer=abele.SGD(0.1), accumulation=2, loss_scaling="auto")
    for session in sessions:
        session.write("lossScaleUpdateFactor", np.float32(2**22))
        fit(session, data, batch_size=4, epochs=12)
    assert 1 < sessions[1].read("lossScaleUpdateFactor") < 2**20
    assert_alike(*sessions, atol=5e-3)


def unfit(path, kind):
    d = Draft()
    statistics = [d.weight(6, around=1) for _ in range(4)]
    x = d("Tanh", d("BatchNormalization", "x", *statistics))
    if kind == "decided":
        x = d("Gather", x, d("Reshape", d("NonZero", "x"), d.tensor([-1])))
    x = d("MatMul", x, d.weight(6, 6))
    for stage, node in enumerate(d.nodes if kind == "marked" else ()):
        mark(node, "__pipeline_stage", stage)
    d.save(path, 1, [6], x)


def check_refusals():
    x, y = np.ones((4, 6), np.float32), np.zeros(4, np.int64)
    for kind, message in {
        "marked": "marks 3 stages, which cannot fill a pipeline of 4",
        "short": "cannot be cut into 4 stages",
        "decided": "compiled from shapes alone",
    }.items():
        session = abele.Session(made(unfit, kind)[0], "cross-entropy", stages=4)
        assert message in (text := refusal(session.step, x, y)), text
    session = abele.Session(made(tangle, 0, None)[0], "cross-entropy", stages=4)
    size = 4 - (job.rank == 2)
    assert "[3, 6]" in (text := refusal(session.step, x[:size], y[:size])), text
    assert "no input 'z'" in (text := refusal(session.step, {"xz"[job.rank == 1]: x}, y)), text
    assert "No such file" in (text := refusal(session.save, "missing/model.onnx")), text
    assert np.isfinite(session.step(x, y))


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        job.barrier()
        if job.rank == 0:
            print(name, flush=True)
