"""Arguments, outputs and batching."""

import collections
import collections.abc
import dataclasses
import io
import threading

import pytest
import torch
from torch import nn

import poptorch
from poptorch import OutputMode
from poptorch_twins import (
    CaptureCounter,
    Forward,
    Regression,
    assert_close,
    assert_same_state,
    batch,
    eager_step,
    infer,
    quiet_options,
    train,
    twins,
)

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Record:
    value: torch.Tensor
    note: str


def test_arguments_bind_however_they_are_written():
    executor = infer(Forward(lambda self, x, y, scale=2, *, shift=1: (x - y) * scale + shift))
    x, y = batch()[0], batch(seed=1)[0]
    with CaptureCounter() as captures:
        for _ in range(2):  # the second round takes the short way where it can
            for got in (
                executor(x, y),
                executor(x, y),
                executor(y=y, x=x),
                executor(y=y, x=x),
                executor(x=x, y=y),
                executor(x, y, 2, shift=1),
            ):
                assert_close(got, (x - y) * 2 + 1)
    assert captures.count == 1


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "phrase"),
    [
        (3, {}, AssertionError, "Too many arguments provided"),
        (1, {"z": 1}, AssertionError, "z is not a valid parameter"),
        (1, {"x": 1}, AssertionError, "x was passed more than once"),
        (0, {"y": 1}, poptorch.Error, "Mandatory parameter x missing"),
    ],
)
def test_arguments_that_do_not_bind(args, kwargs, error, phrase):
    with pytest.raises(error, match=phrase):
        infer(Forward(lambda self, x, y=None: x))(*[torch.ones(1)] * args, **kwargs)


def test_nested_arguments_and_outputs_keep_their_form():
    def forward(self, pair, table, *rest, **named):
        total = pair.a + pair.b[0] * table["u"] - table["v"] + rest[0].value * named["k"]
        return {"z": [total, None], "a": Pair(3, Record(total * 2, rest[0].note))}

    executor, model = infer(Forward(forward)), Forward(forward)
    for order in ("uv", "vu"):
        a, b, u, v, r, k = torch.randn(6, 2)
        table = {key: {"u": u, "v": v}[key] for key in order}
        arguments = (Pair(a, [b]), table, Record(r, "text"))
        got, wanted = executor(*arguments, k=k), model(*arguments, k=k)
        assert list(got) == ["z", "a"] and got["z"][1] is None
        assert got["a"].a == 3 and got["a"].b.note == "text"
        assert_close((got["z"][0], got["a"].b.value), (wanted["z"][0], wanted["a"].b.value))


ONE = torch.ones(2)


@pytest.mark.parametrize(
    ("args", "kwargs", "phrase"),
    [
        ((ONE, (ONE, 1), ONE), {"k": ONE}, "Number of positional arguments mismatch"),
        ((ONE, [ONE, 1]), {"k": ONE}, "Type mismatch for t"),
        ((1.0, (ONE, 1)), {"k": ONE}, "Type mismatch for x"),
        ((ONE, (ONE,)), {"k": ONE}, "Length mismatch for t"),
        ((ONE, (ONE, 1)), {"b": 1, "a": 1}, "Unexpected arguments: a, b. Missing arguments: k."),
        ((ONE.int(), (ONE, 1)), {"k": ONE}, "Data type mismatch for x"),
        ((ONE, (ONE[:1], 1)), {"k": ONE}, r"Shape mismatch for t\[0\].*allowRecompilation"),
        ((ONE, (ONE, 2)), {"k": ONE}, r"Value mismatch for t\[1\]"),
    ],
)
def test_changed_inputs_are_errors(args, kwargs, phrase):
    executor = infer(Forward(lambda self, x, t, *rest, **named: x + t[0]))
    executor(ONE, (ONE, 1), k=ONE)
    with pytest.raises(poptorch.Error, match=phrase):
        executor(*args, **kwargs)
    assert_close(executor(ONE, (ONE, 1), k=ONE), ONE * 2)


@pytest.mark.parametrize(
    "odd", [torch.ones(3), torch.ones(2).double(), torch.ones(2, device="meta")]
)
def test_the_short_way_checks_its_inputs(odd):
    executor = infer(Forward(lambda self, x: x + 1))
    executor(ONE)
    with pytest.raises(poptorch.Error, match=r"mismatch for x|on the CPU"):
        executor(odd)
    executor.destroy()
    assert_close(executor(torch.ones(3)), torch.full((3,), 2.0))


def test_recompilation_keeps_a_capture_for_each_shape_over_one_set_of_weights():
    model, twin = twins()
    executor = train(
        model, quiet_options().allowRecompilation(), poptorch.optim.Adam(model.parameters(), 0.01)
    )
    optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    with CaptureCounter() as captures:
        for rows in [2, 5, 2, 5, *range(6, 24), 2]:  # more than the cache holds
            data = batch(rows, seed=rows)
            assert_close(executor(*data), eager_step(twin, optimizer, *data)[0])
    assert captures.count == 2 + 18 + 1
    assert_same_state(model, twin)


def test_a_custom_parser_serves_subclasses():
    class Box:
        __slots__ = ("content",)

        def __init__(self, content):
            self.content = content

    class Crate(Box):
        __slots__ = ()

    class Parser(poptorch.ICustomArgParser):
        def yieldTensors(self, struct):
            yield struct.content

        def reconstruct(self, original_structure, tensor_iterator):
            return type(original_structure)(next(tensor_iterator))

    with pytest.raises(poptorch.Error, match="ICustomArgParser"):
        poptorch.registerCustomArgParser(Box, object())
    poptorch.registerCustomArgParser(Box, Parser())
    executor = infer(Forward(lambda self, box: Crate(box.content * 2)))
    for x in torch.randn(2, 3):
        assert_close(executor(Crate(x)).content, x * 2)
    poptorch.registerCustomArgParser(Box, None)


def test_odd_inputs_warn_once(capsys):
    executor = infer(Forward(lambda self, x: x * 2))
    x = torch.randn(3, 2)
    for _ in range(2):
        assert_close(executor(x.t()), x.t() * 2)
        assert not executor(x.t().contiguous().requires_grad_()).requires_grad
    log = capsys.readouterr().err
    assert log.count("not contiguous") == log.count("Input tensor has requires_grad=True set") == 1


def test_changes_in_place_reach_the_callers_tensor():
    executor = infer(Forward(lambda self, x: x.add_(1) * 2), quiet_options().deviceIterations(2))
    x = torch.arange(8).view(2, 4).t()
    for step in (1, 2):
        got = executor(x)
        assert torch.equal(x, torch.arange(8).view(2, 4).t() + step)
        assert torch.equal(got, x.int() * 2)


def test_outputs_are_fresh_narrowed_and_refuse_backward():
    executor = infer(Forward(lambda self, x, n: (x * 2, x.argmax(), n * 2, x[:0])))
    x = torch.tensor([1.0, 3.0], dtype=torch.float64)
    first, second = executor(x, torch.tensor(5)), executor(-x, torch.tensor(6))
    assert [y.dtype for y in first] == [torch.float32, torch.int32, torch.int32, torch.float32]
    assert [y.tolist() for y in (*first, *second)] == [[2, 6], 1, 10, [], [-2, -6], 0, 12, []]
    with pytest.raises(poptorch.Error, match=r"backward\(\) cannot be called"):
        first[0].backward()
    with pytest.raises(poptorch.Error, match="int32"):
        executor(x, torch.tensor(2**31))
    file = io.BytesIO()
    torch.save(first, file)
    assert b"poptorch" not in file.getvalue()


def test_a_host_tensor_passes_through():
    host = torch.ones(3)
    executor = infer(Forward(lambda self, x: (host, x + 1)), quiet_options().deviceIterations(2))
    with pytest.warns(UserWarning, match="Output expected"):
        got = executor(torch.zeros(4))
    assert got[0] is host and got[1].tolist() == [1] * 4


def test_a_returned_weight_predates_the_update():
    def forward(self, x):
        return self.w, poptorch.identity_loss(self.w * x, "sum")

    model = Forward(forward, w=nn.Parameter(torch.ones(2)))
    assert train(model)(ONE)[0].tolist() == [1, 1]
    assert_close(model.w.data, ONE * 0.99)


@pytest.mark.parametrize(
    "mode", [OutputMode.All, OutputMode.Final, OutputMode.Sum, OutputMode.EveryN]
)
@pytest.mark.parametrize(("accumulation", "replicas", "mean"), [(1, 1, 1), (3, 2, 1), (2, 1, 0)])
def test_batching_follows_eager(mode, accumulation, replicas, mean):
    model, twin = twins()
    options = quiet_options().deviceIterations(4).replicationFactor(replicas).outputMode(mode, 2)
    options.Training.gradientAccumulation(accumulation).accumulationAndReplicationReductionType(
        poptorch.ReductionType(mean)
    )
    executor, optimizer = train(model, options), torch.optim.SGD(twin.parameters(), 0.01)
    pieces = accumulation * replicas
    for seed in range(2):
        x, target = batch(4 * pieces * 2, seed)
        parts = zip(x.chunk(4), target.chunk(4), strict=True)
        steps = [eager_step(twin, optimizer, *part, pieces=pieces, mean=mean) for part in parts]
        for k, got in enumerate(executor(x, target)):
            every = torch.stack([torch.stack([y[k] for y in step]) for step in steps]).detach()
            by_replica = every.flatten(0, 1).unflatten(0, (-1, replicas))
            wanted = {
                OutputMode.All: by_replica.flatten(0, 1),
                OutputMode.Final: by_replica[-1],
                OutputMode.Sum: by_replica.sum(0),
                OutputMode.EveryN: every[1::2].flatten(0, 1),
            }[mode]
            assert_close(got, wanted.flatten(0, 1) if k == 0 else wanted.squeeze())
    assert_same_state(model, twin)


def test_rows_must_divide():
    executor = infer(Regression(), quiet_options().deviceIterations(4))
    for x in (torch.ones(6, 4), torch.tensor(1.0)):
        with pytest.raises(AssertionError, match="Invalid batch dimension"):
            executor(x)


@pytest.mark.parametrize(
    ("kind", "order"), [("Consecutive", [0, 0, 1, 1]), ("Orthogonal", [0, 1, 0, 1])]
)
def test_groups_of_replicas_share_inputs_and_have_their_own_parameters(kind, order):
    kind = poptorch.CommGroupType[kind]
    options = quiet_options().replicationFactor(4).inputReplicaGrouping(2, kind)
    x = torch.tensor([[1.0], [10.0]])
    assert infer(Forward(lambda self, x: x + 0), options)(x).tolist() == x[order].tolist()

    def forward(self, x):
        return poptorch.identity_loss(self.w * x, "sum")

    model = Forward(forward, w=nn.Parameter(torch.tensor([[2.0], [3.0]])))
    executor = train(model, options, poptorch.optim.SGD(model.parameters(), 0.1))
    executor.w.replicaGrouping(kind, 2, poptorch.VariableRetrievalMode.OnePerGroup)
    assert executor(x).tolist() == [[2, 30][group] for group in order]
    assert_close(model.w.data, torch.tensor([[1.9], [2.0]]))


def test_replicas_have_their_own_buffers_if_allowed():
    def forward(self, x):
        self.total += x
        return self.total.clone()

    model, x = Forward(forward, total=torch.zeros(1)), torch.tensor([1.0, 10.0])
    with pytest.raises(poptorch.Error, match="broadcasting buffers"):
        infer(model, quiet_options().replicationFactor(2))(x)
    executor = infer(model, quiet_options().replicationFactor(2).broadcastBuffers(False))
    assert [executor(x).tolist() for _ in range(2)] == [[1, 10], [2, 20]]


def test_synthetic_data_ignores_the_inputs():
    executor = infer(Forward(lambda self, x: x + 0), quiet_options().enableSyntheticData(True))
    y = executor(torch.full((4000,), 9.0))
    assert abs(y.mean()) < 0.1 and abs(y.std() - 1) < 0.1
    assert executor.getPerfCounters()["input"] == [[]]


def test_floating_point_exceptions():
    options = quiet_options()
    options.Precision.enableFloatingPointExceptions(True)
    model = Forward(lambda self, x: x - x * 2)
    assert infer(model)(torch.tensor([torch.inf])).isnan().all()
    with pytest.raises(poptorch.Error):
        infer(model, options)(torch.tensor([torch.inf]))


def test_threads_take_turns():
    def forward(self, x):
        self.count += x
        return self.count.clone()

    executor, seen = infer(Forward(forward, count=torch.zeros(1))), []

    def work():
        seen.extend(int(executor(torch.ones(1))) for _ in range(50))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(seen) == list(range(1, 151))


class Wrapped(collections.abc.MutableMapping):
    """A shallow copy of it shares its items."""

    def __init__(self, **items):
        self.inner = items

    def __getitem__(self, key):
        return self.inner[key]

    def __setitem__(self, key, value):
        self.inner[key] = value

    def __delitem__(self, key):
        del self.inner[key]

    def __iter__(self):
        return iter(self.inner)

    def __len__(self):
        return len(self.inner)


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


def test_a_mapping_that_wraps_a_dict_keeps_its_items():
    executor = infer(Forward(lambda self, given: Wrapped(y=given["x"] * 2)))
    batches = [Wrapped(x=torch.tensor([number])) for number in (1, 2)]
    assert [y["y"].item() for y in list(map(executor, batches))] == [2, 4]
    assert [given["x"].item() for given in batches] == [1, 2]


def test_items_that_are_attributes_too_are_not_compiled_in():
    executor = infer(Forward(lambda self, given: Attributes(y=given.x * 2)))
    assert [executor(Attributes(x=torch.tensor([number]))).y.item() for number in (1, 2)] == [2, 4]


class Slotted:
    __slots__ = ("unset", "x")


def test_tensors_in_slots_are_inputs_and_those_in_a_deque_are_refused():
    executor, given = infer(Forward(lambda self, given: given.x * 2)), Slotted()
    for number in (1, 2):
        given.x = torch.tensor([number])
        assert executor(given).item() == 2 * number
    with pytest.raises(poptorch.Error, match="a deque cannot carry tensors"):
        infer(Forward(lambda self, given: given[0]))(collections.deque([torch.ones(1)]))
