"""Runs on each of four ranks. Each check trains with all of them, and once more alone with as many
replicas. It prints the names of the checks that have passed."""

import numpy as np

import abele

job = abele.join()
data = dict(np.load("data.npz"))
model = abele.load("model.onnx")


def weights_of(session, source):
    return {t.name: session.read(t.name) for t in source.stored if t.trained}


def assert_alike(session, alone, source):
    start = abele.Session(source)
    for name, wanted in weights_of(alone, source).items():
        got = session.read(name)
        assert not np.array_equal(wanted, start.read(name)), name
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5, err_msg=name)
        assert (job.all_gather(got) == got).all(), f"the ranks' {name} differ in some bit"


def pair(source, loss="cross-entropy", **options):
    together = abele.Session(source, loss, **options)
    return together, abele.Session(source, loss, job=abele.Job(), replicas=job.size, **options)


def fit(session, **options):
    return session.fit(data, batch_size=9, progress=False, **options)


def check_sharded_optimizers():
    for options in (
        {"optimizer": abele.LAMB(0.01), "max_grad_norm": 0.1},
        {"optimizer": abele.SGD(0.1, 0.9, weight_decay=0.01, nesterov=True), "max_grad_norm": 0.1},
        {"optimizer": abele.Adam(0.01, amsgrad=True), "accumulation": 2},
        {"optimizer": abele.RMSprop(0.001, momentum=0.5, centered=True)},
        {"optimizer": abele.SGD(0.1), "disabled_passes": "all"},
        {"optimizer": abele.AdamW(0.01), "offload": "all"},
    ):
        together, alone = pair(model, shard_optimizer=True, **options)
        losses = [fit(session, epochs=2)[-1].training.loss for session in (together, alone)]
        np.testing.assert_allclose(*losses, rtol=1e-5)
        assert_alike(together, alone, model)


def check_half_precision_keeps_the_ranks_alike():
    """The scale doubles at each update until one overflows, which all ranks must skip."""
    half = abele.load("half.onnx")
    together, alone = pair(half, loss_scaling="auto", shard_optimizer=True)
    for session in (together, alone):
        session.write("lossScaleUpdateFactor", 2.0**22)
        fit(session, epochs=4)
    assert together.read("lossScaleUpdateFactor") == alone.read("lossScaleUpdateFactor") < 2**22
    assert 0 < together.read("Step___w") == alone.read("Step___w") < 12
    rounding = abele.Session(half, "cross-entropy", stochastic_rounding=True)
    fit(rounding)
    for session in (together, rounding):
        assert (job.all_gather(session.read("w")) == session.read("w")).all()


def check_sharded_state_is_read_and_written_whole():
    together, alone = pair(model, shard_optimizer=True)
    for session in (together, alone):
        fit(session)
    moment = alone.read("Accl1___w")
    np.testing.assert_allclose(together.read("Accl1___w"), moment, atol=1e-7)
    marks = np.arange(moment.size, dtype=np.float32).reshape(moment.shape)
    together.write("Accl1___w", marks)
    assert np.array_equal(together.read("Accl1___w"), marks)


def check_sharding_cuts_the_optimizers_memory():
    def optimizer_bytes(**options):
        session = abele.Session(model, "cross-entropy", **options)
        return session.compile(data["x"], data["y"]).optimizer_bytes

    assert optimizer_bytes(shard_optimizer=True) <= 0.3 * optimizer_bytes(job=abele.Job())


def check_weights_come_from_rank_0():
    other = abele.load("other.onnx") if job.rank else model
    together, alone = abele.Session(other, "cross-entropy"), pair(model)[1]
    assert np.array_equal(together.read("w"), alone.read("w"))
    together.write("w", alone.read("w") * (1 + job.rank))
    fit(together), fit(alone)
    assert_alike(together, alone, model)


def take_turns(together, alone, batches):
    """`batches` has, for each update, the arguments of a step on each rank."""
    for batch in batches:
        together.step(*batch[job.rank])
        for arguments in batch:
            alone.step(*arguments)


def check_ranks_that_run_different_programs():
    """The sign of the data chooses a branch, which has its own weight and shape."""
    source = abele.load("branches.onnx")
    random = np.random.default_rng(0)
    signs = [[1, 1, 1, 1], [1, -1, 1, 1], [-1, 1, -1, 1], [-1, -1, -1, -1], [1, 1, 1, -1]]
    batches = [
        [(sign * random.random((1 + (n + r) % 3, 20), np.float32),) for r, sign in enumerate(row)]
        for n, row in enumerate(signs)
    ]
    for sharded in (False, True):
        together, alone = pair(source, "loss", shard_optimizer=sharded)
        take_turns(together, alone, batches)
        assert_alike(together, alone, source)


def check_collective_operators_span_ranks():
    """Rank r has x = r + 1, and the groups are {0, 2} and {1, 3}."""
    session = abele.Session(abele.load("collective.onnx"), "loss", abele.SGD(1.0))
    w = session.read("w")
    session.watch("sum")
    session.step(np.full((1, 3), job.rank + 1.0))
    np.testing.assert_allclose(session.read("sum"), [w * (4, 6)[job.rank % 2]], rtol=1e-6)
    # The loss is the mean of (4 w)^2 and (6 w)^2 over three elements.
    np.testing.assert_allclose(session.read("w"), w - (16 + 36) * w / 3, rtol=1e-5)


def check_a_failed_step_can_be_repeated():
    together, alone = pair(model)
    x, y = data["x"][:4], np.arange(4)
    if job.rank == 2:
        try:
            together.step(x, y + 100)
        except abele.InvalidError:
            pass
        else:
            raise AssertionError("a bad label was taken")
    take_turns(together, alone, [[(x + r, y) for r in range(4)]])
    assert_alike(together, alone, model)


def check_a_watched_gradient_is_the_ranks_own():
    together, alone = pair(model)
    lone = abele.Session(model, "cross-entropy", job=abele.Job())
    batch = [(data["x"][r : 2 * r + 1], np.arange(r + 1)) for r in range(4)]
    for session in (together, lone):
        session.watch_gradient("w")
    take_turns(together, alone, [batch])
    lone.step(*batch[job.rank])
    np.testing.assert_allclose(together.gradient("w"), lone.gradient("w"), atol=1e-6)
    assert_alike(together, alone, model)


def check_one_rank_stops_all():
    together = abele.Session(model, "cross-entropy")
    steps = []

    def callback(progress):
        steps.append(progress.step)
        return job.rank != 3 or progress.step < 2

    fit(together, callback=callback)
    assert steps == [1, 2]


def check_an_unfinished_update_resumes_on_fewer_ranks():
    together, alone = pair(model, accumulation=2, shard_optimizer=True)
    fit(together, checkpoint="state")  # three batches
    half = job.split(job.rank // 2)
    resumed = abele.Session(model, "cross-entropy", accumulation=2, job=half)
    fit(resumed, checkpoint="state", resume=True, epochs=2, callback=lambda _: job.barrier())
    fit(alone, epochs=2)
    assert_alike(resumed, alone, model)


def check_a_part_of_the_job_trains_by_itself():
    part = job.split(job.rank % 2)
    together = abele.Session(model, "cross-entropy", seed=job.rank % 2, job=part)
    alone = abele.Session(model, "cross-entropy", seed=job.rank % 2, job=abele.Job(), replicas=2)
    fit(together), fit(alone)
    np.testing.assert_allclose(together.read("w"), alone.read("w"), atol=1e-5)


def check_disagreements_are_named():
    odd = job.rank == 2

    def start(source=model, samples=None, batch_size=8, **options):
        session = abele.Session(source, "cross-entropy", **options)
        part = {name: array[:samples] for name, array in data.items()}
        session.fit(part, batch_size=batch_size, progress=False)

    for changes, message in (
        (
            {"optimizer": abele.Adam(0.5)},
            "learning rate 0.001, but rank 2 has the learning rate 0.5",
        ),
        ({"source": abele.load("wider.onnx")}, "rank 2 has the weight 'w' float32[101, 30]"),
        ({"source": abele.load("relu.onnx")}, "but rank 2 has the node Relu("),
        ({"shard_optimizer": True}, "sharding from 0 elements, but rank 2"),
        ({"batch_size": 4}, "batches of 8, but rank 2 has batches of 4"),
        ({"samples": 20}, "x float32[20, 30]"),
        ({"accumulation": -1}, "rank 2: accumulation"),
    ):
        try:
            start(**(changes if odd else {}))
        except abele.InvalidError as error:
            assert message in str(error), error
        else:
            raise AssertionError(f"{changes} went unnoticed")


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        job.barrier()
        if job.rank == 0:
            print(name, flush=True)
