"""Options, blocks, strategies and the small utilities."""

import copy
import inspect
import pickle
import re
import types

import pytest
import torch
from torch import nn

import poptorch
from poptorch import OutputMode
from poptorch._option_table import SETTERS
from poptorch_page import PAGE, current_page
from poptorch_twins import Forward, Regression, assert_close, batch, infer, quiet_options


def test_the_table_lists_every_setter():
    options = poptorch.Options()
    others = {"exists", "set", "toDict", "clone", "defaultOutputMode", "loadFromFile", "from_json"}
    groups = {"": options, **{f"{name}.": group for name, group in options._groups().items()}}
    found = {
        path + name
        for path, group in groups.items()
        for name, _ in inspect.getmembers(type(group), inspect.isfunction)
        if not name.startswith("_") and name not in others
    }
    assert found == set(SETTERS)


def test_the_docs_list_the_table():
    assert PAGE.read_text() == current_page(), "run poptorch_page.py to rewrite the list"


def test_the_example_of_the_docs_learns():
    scope = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], scope)
    assert scope["accuracy"] > 0.9


def test_setters_chain_and_values_read_back():
    options = poptorch.Options().deviceIterations(4).replicationFactor(2).maxRepeatLogs(None)
    assert options.Training.gradientAccumulation(3) is options.Training
    assert options.outputMode(OutputMode.EveryN, 2).output_return_period == 2
    assert options.anchorTensor("a", "b") is None and list(options.anchored_tensors) == ["a"]
    assert not options.exists("random_seed") and not hasattr(options, "random_seed")
    assert options.randomSeed(5).random_seed == torch.initial_seed() == 5
    assert repr(options).startswith("Options(replication_factor=2, ")
    values = options.set(device_iterations=8).toDict()
    assert (values["device_iterations"], values["gradient_accumulation"]) == (8, 3)


def test_frozen_options_and_their_copies():
    options = poptorch.Options()
    options._Popart.set("syntheticDataMode", 1)
    executor = infer(Regression(), options)
    for frozen in (options, executor.options, pickle.loads(pickle.dumps(options))):
        for change in (
            lambda o: o.randomSeed(1),
            lambda o: o.set(device_iterations=2),
            lambda o: setattr(o, "device_iterations", 2),
            lambda o: o.Training.gradientAccumulation(2),
            lambda o: o.Precision.enableStochasticRounding(True),
            lambda o: o._Popart.set("syntheticDataMode", 2),
        ):
            with pytest.raises(AttributeError, match="Can't modify frozen Options"):
                change(frozen)
    for thawed in (options.clone(), copy.deepcopy(options)):
        thawed.Precision.enableStochasticRounding(True)
        assert thawed._Popart.options == {"syntheticDataMode": 1, "enableStochasticRounding": True}
    assert options._Popart.options == {"syntheticDataMode": 1}


@pytest.mark.parametrize(
    ("line", "error", "phrase"),
    [
        ("deviceIterations(2.0)", AssertionError, "Unexpected type float"),
        ("deviceIterations(0)", AssertionError, "positive"),
        ("broadcastBuffers(1)", AssertionError, "Unexpected type int"),
        ("connectionType(2)", AssertionError, "ConnectionType"),
        ("set(unknown=1)", AssertionError, "Invalid option unknown"),
        ("outputMode(poptorch.OutputMode.EveryN)", AssertionError, "positive integer"),
        ("inputReplicaGrouping(1, poptorch.CommGroupType.All)", ValueError, "All"),
        ("inputReplicaGrouping(2, poptorch.CommGroupType.Orthogonal)", ValueError, "divisible"),
        ("setAvailableMemoryProportion({'0': 0.1})", AssertionError, "IPU0"),
        (
            "Training.accumulationAndReplicationReductionType(poptorch.ReductionType(2))",
            ValueError,
            "Sum",
        ),
        ("Precision.setPartialsType(torch.int32)", ValueError, "torch.half"),
        ("Jit.traceModel(True)", ValueError, "no longer supported"),
        ("TensorLocations.numIOTiles(33)", AssertionError, "even number"),
        ("Distributed.configureProcessId(2, 2)", AssertionError, "from 0 to 1"),
        ("deviceIterations(4", poptorch.options.ConfigFileError, "SyntaxError at line 2 of a.conf"),
    ],
)
def test_bad_values(line, error, phrase, tmp_path):
    (tmp_path / "a.conf").write_text(f"# a comment\n{line}\n")
    with pytest.raises(error, match=phrase):
        poptorch.Options().loadFromFile(tmp_path / "a.conf")


def test_files_json_and_the_environment_accumulate(tmp_path, monkeypatch):
    monkeypatch.setenv("POPTORCH_DEFAULT_OPTIONS", '{"Training.gradientAccumulation": 3}')
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "2")
    (tmp_path / "a.conf").write_text("\n  deviceIterations(4)  # indented\n")
    options = quiet_options().loadFromFile(tmp_path / "a.conf")
    options.from_json('{"outputMode": ["OutputMode.EveryN", 2], "logDir": "a.b"}')
    assert (options.device_iterations, options.Training.gradient_accumulation) == (4, 3)
    assert (options.output_mode, options.log_dir) == (OutputMode.EveryN, "a.b")
    assert (options.Distributed.processId, options.Distributed.numProcesses) == (2, 4)
    monkeypatch.delenv("OMPI_COMM_WORLD_SIZE")
    with pytest.raises(poptorch.Error, match="4 processes, but this is rank 0 of 1"):
        poptorch.trainingModel(Regression(), options)(*batch(12))


def test_options_say_what_they_do_not_do(capsys):
    options = quiet_options().useIpuModel(True)
    options._Popart.set("autoRecomputation", 0).set("decomposeGradSum", True)
    options.TensorLocations.setWeightLocation(poptorch.TensorLocationSettings().useOnChipStorage())
    assert capsys.readouterr().err == ""
    options._Popart.set("autoRecomputation", 4)
    off_chip = poptorch.TensorLocationSettings().useOnChipStorage(False)
    options.TensorLocations.setOptimizerLocation(off_chip)
    options.Precision.halfFloatCasting(poptorch.HalfFloatCastingBehavior.HalfUpcastToFloat)
    log = capsys.readouterr().err
    assert log.count("[warning]") == 1 and "[poptorch::python] [warning] [Deprecated]" in log
    assert_close(infer(Regression(), options)(batch()[0]), Regression()(batch()[0]))
    options = options.clone()
    options._Popart.set("accumulateOuterFragmentSettings.schedule", 1).set("noSuchKey", True)
    with pytest.raises(poptorch.Error, match="Unknown bool option noSuchKey"):
        infer(Regression(), options)(batch()[0])


def test_log_levels(capsys):
    try:
        poptorch.setLogLevel("ERR")
        poptorch.Options().Jit.traceModel(False)
        assert capsys.readouterr().err == ""
        poptorch.setLogLevel(1)
        poptorch.Options().useIpuId(0).enableProfiling()
        (line,) = capsys.readouterr().err.splitlines()
        assert "[debug] useIpuId has no effect" in line
        with pytest.raises(ValueError, match="Unknown log level"):
            poptorch.setLogLevel(5)
    finally:
        poptorch.setLogLevel("WARN")


def test_blocks_change_no_result_and_survive_copying():
    model, x = Regression(), batch()[0]
    keys = list(model.state_dict())
    assert poptorch.BeginBlock(model.second, "b", ipu_id=1) is model.second
    assert type(model.second) is nn.Linear and list(model.state_dict()) == keys
    with pytest.raises(poptorch.Error, match="assigned to a block"):
        poptorch.BeginBlock(model.second)
    for copied in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert "(second): BeginBlock(user_id=b, ipu_id=1) Linear(" in repr(infer(copied))
        assert_close(infer(copied)(x), Regression()(x))
        poptorch.removeBlocks(copied)
        assert repr(copied) == repr(Regression())


@pytest.mark.parametrize(
    "strategy",
    [
        poptorch.PipelinedExecution,
        poptorch.ShardedExecution,
        poptorch.SerialPhasedExecution,
        poptorch.ParallelPhasedExecution,
    ],
)
def test_a_strategy_must_list_the_blocks(strategy):
    def forward(self, x):
        poptorch.Block.useAutoId()
        with poptorch.Block():
            x = x + 1
        return poptorch.BeginBlock(torch.neg, "last")(poptorch.BlockFunction()(torch.square)(x))

    listed = strategy(poptorch.Stage("0").ipu(0), ["1", "last"])
    assert listed.stage("0").blocks == ["0"]
    assert (
        infer(Forward(forward), quiet_options().setExecutionStrategy(listed))(torch.ones(1)) == -4
    )
    with pytest.raises(AssertionError, match="Unknown Block 'last'"):
        infer(Forward(forward), quiet_options().setExecutionStrategy(strategy("0", "1")))(
            torch.ones(1)
        )


def test_small_utilities():
    error = poptorch.createPoptorchError("why")
    assert str(pickle.loads(pickle.dumps(error))) == "'poptorch_py_error': why"
    assert [stage.blocks for stage in poptorch.Phase("a", "b").ipus(1).stages] == [["a", "b"]]
    assert not poptorch.ipuHardwareIsAvailable() and not poptorch.isRunningOnIpu()
    x = torch.ones(2)
    assert poptorch.testing.allclose((x, [x]), (x, [x + 1e-9]))
    assert not poptorch.testing.allclose((x, [x]), (x, [x + 1]))
    model, channel = Regression(), poptorch.profiling.Channel("mine")
    assert channel.instrument(model, "forward") is model
    with torch.profiler.profile() as profile:
        model(batch()[0])
    assert "mine.forward" in {event.name for event in profile.events()}


def test_group_norm_may_group_channels_by_stride():
    options, layer, x = quiet_options(), nn.GroupNorm(2, 6), torch.randn(2, 6, 3)
    options._Popart.set("groupNormStridedChannelGrouping", True)
    nn.init.normal_(layer.weight)
    order = torch.tensor([0, 2, 4, 1, 3, 5])
    in_blocks = nn.functional.group_norm(x[:, order], 2, layer.weight[order], layer.bias[order])
    assert_close(infer(layer, options)(x)[:, order], in_blocks)


def test_every_public_method_has_a_docstring():
    groups = map(type, poptorch.Options()._groups().values())
    listed = [getattr(x, name) for x in (poptorch, poptorch.optim) for name in x.__all__]
    classes = {base for x in (*groups, *listed) if isinstance(x, type) for base in x.__mro__}
    lacking = [
        f"{kind.__name__}.{name}"
        for kind in classes
        for name, member in vars(kind).items()
        if kind.__module__.startswith("poptorch") and not name.startswith("_")
        if isinstance(member, (types.FunctionType, property, staticmethod)) and not member.__doc__
    ]
    assert lacking == []
