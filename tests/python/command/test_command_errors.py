"""Bad input gets one message with the cause and the values, and touches no file."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from samples import blobs, command, encoder, make_model, mlp, port, sentences

TRAIN = "train model.onnx --data train.npz --loss cross-entropy --output out"
RUN = "run model.onnx --data train.npz --output out"
X, Y = blobs(100).values()


def refused(line, *parts, status=1):
    Path("out").write_text("precious")
    files = set(Path().iterdir())
    done = command(*line.split(), status=status)
    assert done.stderr.startswith("abele: ")
    assert done.stderr.count("\n") == 1, done.stderr
    for part in parts:
        assert part in done.stderr
    assert Path("out").read_text() == "precious"
    assert set(Path().iterdir()) == files
    return done


def having(array, index, value):
    copy = array.astype(np.result_type(array, value))
    copy[index] = value
    return copy


@pytest.mark.parametrize(
    ("line", "part"),
    [
        ("", "a command is needed"),
        ("trian model.onnx", "'trian'"),
        ("--frobnicate", "'--frobnicate'"),
        ("inspect", "a model is needed"),
        ("inspect model.onnx more.onnx", "'more.onnx'"),
        ("inspect model.onnx --json=1", "--json takes no value"),
        ("inspect model.onnx --epochs 1", "'--epochs'"),
        ("run model.onnx --output out", "--data"),
        ("run model.onnx --data train.npz", "--output"),
        ("train model.onnx --data train.npz --output out", "--loss"),
        (f"{TRAIN} --epoch 3", "'--epoch'"),
        (f"{TRAIN} --epochs", "--epochs needs a value"),
        (f"{TRAIN} --target --epochs 2", "--target needs a value"),
        (f"{TRAIN} --epochs 0", "'0'"),
        (f"{TRAIN} --epochs 1.5", "'1.5'"),
        (f"{TRAIN} --batch-size -4", "'-4'"),
        (f"{TRAIN} --seed 99999999999999999999", "'99999999999999999999'"),
        (f"{TRAIN} --lr fast", "'fast'"),
        (f"{TRAIN} --lr nan", "'nan'"),
        (f"{TRAIN} --lr=-1", "'-1'"),
        (f"{TRAIN} --optimizer ada", "rmsprop|adadelta, not 'ada'"),
        (f"{TRAIN} --head 2 --pool max", "mean|first, not 'max'"),
        (f"{TRAIN} --pool mean", "--head"),
        (f"{TRAIN} --from hidden", "--head"),
        (f"{TRAIN} --momentum 0.9", "--optimizer sgd"),
        (f"{TRAIN} --clip-norm 0", "above 0, not '0'"),
        (f"{TRAIN} --min-lr 0", "--schedule cosine"),
        (f"{TRAIN} --schedule cosine --gamma 0.5", "--schedule step"),
        (f"{TRAIN} --patience 2", "--validate"),
        (f"{TRAIN} --validate test.npz --keep-best --min-delta 1", "--patience"),
        (f"{TRAIN} --monitor accuracy", "--patience N or --keep-best"),
        (f"{TRAIN} --log ./train.npz", "--log needs a file of its own"),
        (f"{TRAIN} --report out", "--report needs a file of its own"),
        (f"{TRAIN} --log new --report new", "--log needs a file of its own"),
        (f"{TRAIN} --output ./train.npz", "--output needs a file of its own"),
        (f"{TRAIN} --validate out", "--output needs a file of its own"),
        (f"{RUN} --output model.onnx", "--output needs a file of its own"),
        (f"{RUN} --weights out", "--output needs a file of its own"),
        ("eval model.onnx", "--data"),
        ("eval model.onnx --seed 1", "it is a flag of train, check"),
    ],
)
def test_a_bad_command_line(line, part):
    refused(line, part, status=2)


@pytest.mark.parametrize(
    ("flags", "part"),
    [
        ("--loss crossentropy", "'crossentropy'"),
        ("--loss crossentropy", "--loss takes cross-entropy, "),
        ("--target labels", "'labels'"),
        ("--freeze w3*", "w3*"),
        ("--head 3 --train w3*", "w3*"),
        ("--untie w3", "w3"),
        ("--head 3 --from nowhere", "nowhere"),
        ("--freeze *", "no weight to train"),
        ("--data absent.npz", "absent.npz"),
        ("--validate absent.npz", "absent.npz"),
        ("--data model.onnx", "not a .npz"),
        ("--output absent/out", "absent/out"),
        ("--output .", "'.'"),
        ("--log absent/log", "absent/log"),
        ("--report absent/page", "absent/page"),
        ("--log log --report page --validate absent.npz", "absent.npz"),
        ("--epochs 9223372036854775807", "9223372036854775807"),
    ],
)
def test_a_bad_name_is_refused_before_training(flags, part):
    assert refused(f"{TRAIN} {flags}", part).stdout == ""


@pytest.mark.parametrize(
    ("line", "meant", "status"),
    [
        ("trian model.onnx", "train", 2),
        ("evaluate model.onnx", "eval", 2),
        ("--versoin", "--version", 2),
        ("inspect model.onnx -json", "--json", 2),
        (f"{TRAIN} --epoch=3", "--epochs", 2),
        (f"{TRAIN} --batch_size 3", "--batch-size", 2),
        (f"{TRAIN} --val test.npz", "--validate", 2),
        (f"{TRAIN} --learning-rat 1", "--lr", 2),
        (f"{TRAIN} -o out", "--output", 2),
        (f"{TRAIN} --schedule cosin", "cosine", 2),
        (f"{TRAIN} --offload weights,optimiser", "optimizer", 2),
        (f"{TRAIN} --loss crossentropy", "cross-entropy", 1),
        (f"{TRAIN} --loss socres", "scores", 1),
        (f"{TRAIN} --head 2 --from hiden", "hidden", 1),
        (f"{TRAIN} --freeze w22", "w2", 1),
        (f"{TRAIN} --target Y", "y", 1),
    ],
)
def test_a_typo_gets_the_nearest_name(line, meant, status):
    refused(line, f"; did you mean '{meant}'?\n", status=status)


def test_nothing_far_is_suggested():
    assert "did you mean" not in refused(f"{TRAIN} --zzz", "abele train --help", status=2).stderr


@pytest.mark.parametrize("line", [TRAIN, RUN, "inspect model.onnx", "bench model.onnx"])
def test_a_bad_model_file(line):
    model = Path("model.onnx")
    model.write_bytes(model.read_bytes()[:200])
    refused(line, "model.onnx", "truncated")
    model.write_text("<!DOCTYPE html><html></html>")
    refused(line, "model.onnx", "HTML")
    model.unlink()
    refused(line, "model.onnx", "No such file")


@pytest.mark.parametrize("line", [TRAIN, RUN, "inspect model.onnx", "bench model.onnx"])
def test_unsupported_operators_are_listed_at_once(line):
    nodes = [("Frob", ["x"], "a"), ("Relu", ["a"], "b"), ("Twiddle", ["b"], "c")]
    onnx.save(make_model(nodes, [port("x", ["N", 4])], [port("c", ["N", 4])]), "model.onnx")
    refused(line, "Frob", "Twiddle")


@pytest.mark.parametrize(("file", "role"), [("train.npz", "training"), ("test.npz", "validation")])
@pytest.mark.parametrize(
    ("arrays", "parts"),
    [
        ({"x": X, "y": Y[:99]}, ["'x' has 100", "'y' has 99"]),
        ({"x": X[:0], "y": Y[:0]}, ["empty", "[0, 4]"]),
        ({"x": X}, ["'y'", "'x' [100, 4]"]),
        ({"y": Y}, ["'x'", "'y' [100]"]),
        ({"a": X, "b": X, "y": Y}, ["'x'", "'a'", "'b'"]),
        ({"x": X[:, :3], "y": Y}, ["'x'", "3]", "4]"]),
        ({"x": X[:, None], "y": Y}, ["'x'", "1, 4]"]),
        ({"x": X, "y": np.stack([Y, Y], 1)}, ["2]"]),
        ({"x": X, "y": having(Y, 97, 3)}, ["sample 97", "0 to 2", "is 3"]),
        ({"x": X, "y": having(having(Y, 5, -100), 41, -1)}, ["sample 41", "0 to 2", "is -1"]),
        ({"x": X, "y": having(Y, 60, 1.5)}, ["sample 60", "1.5"]),
        ({"x": X, "y": having(Y, 61, np.nan)}, ["sample 61", "nan"]),
        ({"x": X, "y": Y.astype(str)}, ["'y'", "string"]),
    ],
)
def test_bad_data_is_refused_before_training(file, role, arrays, parts):
    np.savez(file, **arrays)
    assert refused(f"{TRAIN} --validate test.npz", f"the {role} data", *parts).stdout == ""


def test_a_token_out_of_range_is_refused_before_training():
    onnx.save(encoder(), "model.onnx")
    data = sentences(100)
    data["input_ids"][83, 2] = 20
    np.savez("train.npz", **data)
    assert refused(f"{TRAIN} --head 4", "sample 83", "20").stdout == ""


def test_real_numbers_for_an_integer_input():
    onnx.save(encoder(), "model.onnx")
    np.savez("train.npz", input_ids=np.full((2, 3), 0.5), attention_mask=np.ones((2, 3)))
    refused(RUN, "input_ids", "int64", "float64", "0.5")


def test_a_loss_that_is_not_finite_names_the_step():
    np.savez("train.npz", x=X, y=np.eye(3)[Y])
    refused(f"{TRAIN} --loss mse --optimizer sgd --lr 1e30", "step 2 (epoch 1)")
    np.savez("train.npz", x=having(X, (70, 1), np.nan), y=Y)
    refused(f"{TRAIN} --batch-size 100", "step 1 (epoch 1)", "sample 70 of array 'x' holds NaN")


def test_a_last_step_that_ruins_the_weights_is_not_saved():
    refused(f"{TRAIN} --batch-size 100 --epochs 1 --lr 1e38", "the loss is", "after step 1")


def test_a_fixed_batch_runs_only_at_that_size():
    onnx.save(mlp(batch=8), "model.onnx")
    refused(RUN, "only batches of 8", "100 samples leave 4 over")
    for line in RUN, "bench model.onnx":
        refused(f"{line} --batch-size 4", "only batches of 8, not of 4")
