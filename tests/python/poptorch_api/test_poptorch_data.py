"""DataLoader and the asynchronous accessor."""

import multiprocessing
import subprocess
import sys

import pytest
import torch
from torch.utils.data import BatchSampler, IterableDataset, get_worker_info

import poptorch
from poptorch import AsynchronousDataAccessor, DataLoader, DataLoaderMode

FORK = {"sharing_strategy": poptorch.SharingStrategy.Fork}


def options_of(iterations=1, process=(0, 1)):
    options = poptorch.Options().deviceIterations(iterations)
    options.Distributed.configureProcessId(*process)
    return options


def listed(batches):
    return [batch.tolist() for batch in batches]


def test_a_batch_is_a_whole_call(capsys):
    options = options_of(2).replicationFactor(4)
    options.inputReplicaGrouping(
        2, poptorch.CommGroupType.Consecutive
    ).Training.gradientAccumulation(3)
    loader = DataLoader(options, range(50), batch_size=2)
    assert loader.combinedBatchSize == 24 and len(loader) == 2 and loader.options is options
    assert listed(loader) == [list(range(24)), list(range(24, 48))]
    assert listed(DataLoader(options, range(50), 2, drop_last=False))[-1] == [48, 49]
    assert "batch size of 2" in capsys.readouterr().err
    assert list(DataLoader(options, range(3), batch_size=None)) == [0, 1, 2]
    with pytest.raises(AttributeError, match="frozen"):
        options.deviceIterations(1)


@pytest.mark.parametrize(("drop_last", "count"), [(True, 2), (False, 3)])
def test_batches_of_a_sampler_are_joined(drop_last, count):
    rows = [{"x": torch.tensor([i]), "name": str(i)} for i in range(10)]
    sampler = BatchSampler(range(10), 2, False)
    loader = DataLoader(options_of(2), rows, batch_sampler=sampler, drop_last=drop_last)
    batches = list(loader)
    assert len(loader) == len(batches) == count
    assert batches[1]["x"].tolist() == [[4], [5], [6], [7]] and batches[1]["name"] == list("4567")
    with pytest.raises(poptorch.Error, match="mutually exclusive"):
        DataLoader(options_of(), rows, batch_size=2, batch_sampler=sampler)


@pytest.mark.parametrize(("drop_last", "sizes"), [(True, [6, 6, 6]), (False, [8, 8, 7])])
def test_processes_take_shares(drop_last, sizes):
    def epochs(index, shuffle):
        options = options_of(2, (index, 3)).randomSeed(1)
        loader = DataLoader(options, range(23), shuffle=shuffle, drop_last=drop_last)
        return [torch.cat(list(loader)).tolist() for _ in range(2)]

    plain, shuffled = ([epochs(i, shuffle) for i in range(3)] for shuffle in (False, True))
    assert [row for share in plain for row in share[0]] == list(range(sum(sizes)))
    for epoch in range(2):
        assert [len(share[epoch]) for share in shuffled] == sizes
        assert len({row for share in shuffled for row in share[epoch]}) == sum(sizes)
    assert shuffled[0][0] != shuffled[0][1]
    with pytest.raises(AssertionError, match="randomSeed"):
        DataLoader(options_of(1, (0, 2)), range(8), shuffle=True)


class Refilled(IterableDataset):
    """Each worker counts its own rows, into one tensor."""

    def __iter__(self):
        worker, row = get_worker_info(), torch.zeros((), dtype=torch.int64)
        for i in range(14) if worker is None else range(7 * worker.id, 7 * worker.id + 7):
            yield row.fill_(i) if worker is None else torch.tensor(i)


@pytest.mark.parametrize("load_indefinitely", [True, False])
@pytest.mark.parametrize("early_preload", [True, False])
def test_each_iter_starts_an_epoch(load_indefinitely, early_preload):
    accessor = AsynchronousDataAccessor(
        Refilled(), 2, 0.1, load_indefinitely, early_preload, **FORK
    )
    for taken in (14, 3, 0, 14, 14):
        iterator = iter(accessor)
        assert listed([next(iterator) for _ in range(taken)]) == list(range(taken))
    assert next(iterator, None) is None and next(iterator, None) is None
    assert listed(list(accessor)) == list(range(14))
    accessor.terminate()
    with pytest.raises(poptorch.Error, match="terminated"):
        iter(accessor)


@pytest.mark.parametrize(
    ("mode", "drop_last", "sizes"),
    [
        (DataLoaderMode.Async, True, [4, 4]),
        (DataLoaderMode.AsyncRebatched, True, [4, 4, 4]),
        (DataLoaderMode.Async, False, [4, 4, 4, 2]),
    ],
)
def test_rebatching_saves_the_workers_remainders(mode, drop_last, sizes):
    others = set(multiprocessing.active_children())
    keywords = {"mode": mode, "async_options": FORK, "rebatched_worker_size": 3}
    loader = DataLoader(
        options_of(2), Refilled(), 2, num_workers=2, drop_last=drop_last, **keywords
    )
    batches = listed(loader)
    assert list(map(len, batches)) == sizes
    assert len({row for batch in batches for row in batch}) == sum(sizes)
    with pytest.raises(poptorch.Error, match="already uses an AsynchronousDataAccessor"):
        AsynchronousDataAccessor(loader)
    indexed = DataLoader(options_of(2), range(14), 2, drop_last=drop_last, **keywords)
    assert len(indexed) == len(list(indexed)) == 4 - drop_last
    loader.terminate()
    del indexed
    assert set(multiprocessing.active_children()) <= others


def test_a_broken_dataset_is_reported():
    def rows(good):
        yield from torch.ones(good)
        raise OSError("no such disk")

    with pytest.raises(poptorch.Error, match=r"(?s)worker thread failed to start.*no such disk"):
        AsynchronousDataAccessor(rows(0), **FORK)
    accessor = AsynchronousDataAccessor(rows(2), **FORK)
    with pytest.raises(poptorch.Error, match="no such disk"):
        list(accessor)
    accessor.terminate()


@pytest.mark.full
def test_a_script_ends_in_the_middle_of_an_epoch(tmp_path):
    (tmp_path / "script.py").write_text("""
import poptorch
if __name__ == "__main__":
    mode = poptorch.DataLoaderMode.Async
    loader = poptorch.DataLoader(poptorch.Options(), range(1000), 2, num_workers=1, mode=mode)
    print(next(iter(loader)).tolist())
""")
    command = [sys.executable, tmp_path / "script.py"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    assert (result.stdout, result.stderr) == ("[0, 1]\n", "")
