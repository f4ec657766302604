"""Session.fit and score on iterables of batches."""

import math

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, TensorDataset

import abele
from samples import blobs, encoder, loaded, mlp, regression_with_loss, sentences

X, Y = blobs(50).values()
PAIRS = [(X[i : i + 16], Y[i : i + 16]) for i in range(0, 50, 16)]
SAMPLES = TensorDataset(torch.tensor(X), torch.tensor(Y))


class Stream(IterableDataset):
    """It starts anew each time, and has no length."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


class Indexed:
    """It is iterable by its indices alone."""

    def __getitem__(self, index):
        return PAIRS[index]


def trainer(**options):
    return abele.Session(loaded(mlp()), "cross-entropy", abele.Adam(lr=0.01), **options)


def outcome(data, *target, session=None, **options):
    session = session or trainer()
    history = session.fit(data, *target, progress=False, **options)
    weights = [session.read(name).tobytes() for name in session.state_names]
    return [(epoch.step, epoch.training, epoch.validation) for epoch in history], weights


@pytest.mark.parametrize(
    "batches",
    [
        PAIRS,
        tuple(PAIRS),
        [{"x": x, "y": y, "text": ["unused"]} for x, y in PAIRS],
        [({"x": x}, y) for x, y in PAIRS],
        [((x,), y.tolist()) for x, y in PAIRS],
        Stream(PAIRS),
        Indexed(),
        DataLoader(SAMPLES, 16),
        DataLoader(Stream(SAMPLES), 16),
    ],
)
@pytest.mark.parametrize("options", [{}, {"replicas": 3}])
def test_batches_train_as_the_arrays_do(batches, options):
    run = {"epochs": 2, "warmup": 3}
    wanted = outcome(
        X, Y, validation=(X, Y), batch_size=16, shuffle=False, session=trainer(**options), **run
    )
    assert outcome(batches, validation=batches, session=trainer(**options), **run) == wanted
    assert trainer().score(batches) == trainer().score(X, Y, batch_size=16)


def test_arrays_and_batches_mix():
    wanted = outcome(PAIRS, validation=list(PAIRS))
    assert outcome(iter(PAIRS), validation=iter(PAIRS)) == wanted
    assert outcome(PAIRS, validation=(X, Y), batch_size=16) == wanted
    assert outcome(X, Y, validation=PAIRS, batch_size=16, shuffle=False) == wanted


def test_a_shuffling_data_loader_gives_what_it_would_give_a_loop():
    def loader():
        return DataLoader(SAMPLES, 16, shuffle=True, generator=torch.Generator().manual_seed(1))

    fitted, stepped, batches = trainer(), trainer(), loader()
    fitted.fit(loader(), epochs=2, progress=False)
    for x, y in (*batches, *batches):
        stepped.step(x, y)
    np.testing.assert_array_equal(fitted.read("w1"), stepped.read("w1"))


def test_batches_may_differ_in_shape_and_name_their_target():
    model = loaded(encoder())
    model.add_head(4)
    data = sentences(8)
    batches = [
        {name: data[name][:, :length] for name in ("input_ids", "attention_mask")}
        | {"labels": data["y"]}
        for length in (6, 3, 5)
    ]
    session = abele.Session(model, "cross-entropy", abele.Adam(lr=0.05))
    history = session.fit(batches, "labels", epochs=10, progress=False)
    assert history[-1].training.loss < 0.2 * history[0].training.loss


def test_batches_for_a_loss_tensor_have_no_target():
    session = abele.Session(loaded(regression_with_loss()), "squares")
    got = session.score([(X[:30], X[:30, :2]), (X[30:], X[30:, :2])])
    assert got.loss == pytest.approx(session.evaluate((X, X[:, :2])).loss)


def test_the_steps_are_known_after_the_first_epoch():
    seen = []
    trainer().fit(Stream(PAIRS), epochs=2, callback=seen.append, progress=False)
    assert [progress.steps for progress in seen] == [0] * 4 + [8] * 6
    assert math.isnan(seen[0].seconds_left)


class Interrupted(DataLoader):
    left = math.inf

    def __iter__(self):
        for batch in super().__iter__():
            if self.left == 0:
                raise KeyboardInterrupt
            self.left -= 1
            yield batch


@pytest.mark.parametrize("after", [1, 4, 6])
def test_ctrl_c_in_a_loader_leaves_a_checkpoint_that_resumes(tmp_path, after):
    loader = Interrupted(SAMPLES, 16, sampler=DistributedSampler(SAMPLES, 1, 0))
    options = {"epochs": 3, "schedule": "cosine", "checkpoint": tmp_path / "run.ckpt"}
    history, weights = outcome(loader, **options)
    assert loader.sampler.epoch == 2
    loader.left = after
    with pytest.raises(KeyboardInterrupt):
        outcome(loader, **options)
    loader.left, steps = math.inf, []
    resumed = outcome(loader, resume=True, callback=lambda p: steps.append(p.step), **options)
    assert resumed == (history[after // 4 :], weights)
    assert steps[0] == after + 1


def test_a_bad_batch_is_named_and_the_steps_before_it_stay():
    session = trainer()
    with pytest.raises(abele.InvalidError, match=r"batch 2 of epoch 1: array 'x' has 16 .* 3"):
        session.fit([PAIRS[0], {"x": X[:16], "y": Y[:3]}], progress=False)
    assert outcome([PAIRS[0]])[1] == [session.read(n).tobytes() for n in session.state_names]
    with pytest.raises(abele.NotFiniteError, match=r"step 2.*sample 0 of array 'x' holds NaN"):
        session.fit([PAIRS[0], {"x": X * np.nan, "y": Y}], progress=False)


@pytest.mark.parametrize(
    ("data", "options", "part"),
    [
        (iter(PAIRS), {"epochs": 2}, "only once, but there are 2 epochs"),
        (Stream([]), {}, "no batches in epoch 1"),
        (Stream([{}]), {}, "has no arrays"),
        (Stream([X]), {}, "no array is named 'y'"),
        (Stream(PAIRS), {"schedule": "cosine"}, "needs the number of steps"),
        (Stream(PAIRS), {"target": Y}, "their own targets"),
        (PAIRS, {"batch_size": 4}, "batch size 4 does not apply"),
        (PAIRS, {"validation": [(X[:, :3], Y)]}, "validation data.*3]"),
    ],
)
def test_a_refusal_comes_before_any_step(data, options, part):
    session = trainer()
    with pytest.raises(abele.InvalidError, match=part):
        session.fit(data, **options)
    np.testing.assert_array_equal(session.read("w1"), trainer().read("w1"))
