"""The .npy and .npz reader and writer against NumPy, through a model that changes nothing."""

import io
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from samples import command, make_model, port

SAMPLE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def through(content, like=SAMPLE, output="out.npz", status=0):
    dtype = onnx.helper.np_dtype_to_tensor_dtype(like.dtype.newbyteorder("="))
    shape = [f"d{axis}" for axis in range(like.ndim)]
    ports = [port("x", shape, dtype)], [port("the/é", shape, dtype)]
    onnx.save(make_model([("Identity", ["x"], "the/é")], *ports), "model.onnx")
    Path("data").write_bytes(content)
    return command("run", "model.onnx", "--data", "data", "--output", output, status=status)


def check(content, array=SAMPLE):
    through(content, array)
    expected = array.astype(array.dtype.newbyteorder("="))
    np.testing.assert_array_equal(np.load("out.npz")["the/é"], expected, strict=True)


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npy_with(header, data=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + data


def archive(members, method=zipfile.ZIP_STORED, comment=b""):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as zipped:
        zipped.comment = comment
        for name, content in members.items():
            zipped.writestr(name, content)
    return file.getvalue()


@settings(
    max_examples=80,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    array=arrays.arrays(
        arrays.boolean_dtypes()
        | arrays.integer_dtypes()
        | arrays.unsigned_integer_dtypes()
        | arrays.floating_dtypes(),
        arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4),
    ),
    order=st.sampled_from("CF"),
    version=st.sampled_from([(1, 0), (2, 0), (3, 0)]),
    method=st.sampled_from([None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]),
    name=st.sampled_from(["x", "arr_0", "données"]),
)
def test_every_form_of_an_array(array, order, version, method, name):
    content = npy(np.asarray(array, order=order), version)
    check(content if method is None else archive({f"{name}.npy": content}, method), array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64_from", [zipfile.ZIP64_LIMIT, 0])
def test_numpys_own_archives(save, zip64_from, monkeypatch):
    file = io.BytesIO()
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", zip64_from)
        save(file, first=np.zeros(100_000), x=SAMPLE)
    assert (b"PK\6\6" in file.getvalue()) == (zip64_from == 0)
    check(file.getvalue())


def test_other_writers_headers_and_archives():
    header = '{"shape":(2L,3L,4L),"fortran_order":False,"descr":"=f4"}'
    check(npy_with(header, SAMPLE.tobytes()))
    check(npy_with(header.replace(",", " ,\r\n"), SAMPLE.tobytes()))
    check(archive({"notes.txt": "hello", "x.npy": npy(SAMPLE)}, comment=b"a comment"))


def test_an_archive_that_was_appended_to_or_made_on_macos():
    file = io.BytesIO(archive({"x.npy": npy(-SAMPLE), "__MACOSX/._x.npy": "attributes"}))
    with zipfile.ZipFile(file, "a") as zipped, pytest.warns(UserWarning, match="Duplicate"):
        zipped.writestr("x.npy", npy(SAMPLE))
    check(file.getvalue(), np.load(io.BytesIO(file.getvalue()))["x"])


@pytest.mark.parametrize("dtype", [np.float64, np.uint8])
def test_other_types_feed_a_float_input(dtype):
    check(npy(SAMPLE.astype(dtype)))


def test_one_output_may_be_a_npy_file():
    through(npy(SAMPLE), output="out.npy")
    assert Path("out.npy").read_bytes()[-SAMPLE.nbytes :] == SAMPLE.tobytes()
    np.testing.assert_array_equal(np.load("out.npy"), SAMPLE, strict=True)


def header_for(shape):
    return f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}"


BAD_FILES = {
    "pickled": archive({"x.npy": npy(np.array([{}, 1], object))}),
    "records": npy(np.zeros(2, [("a", "f4")])),
    "'<c8'": npy(SAMPLE.astype(np.complex64)),
    "needs 96 bytes, and 95 remain": npy(SAMPLE)[:-1],
    "truncated: its 150 bytes": archive({"x.npy": npy(SAMPLE)})[:150],
    "version 4": npy(SAMPLE).replace(b"NUMPY\1", b"NUMPY\4"),
    "header is damaged": npy_with(header_for("(-1,)")),
    "too many elements": npy_with(header_for((2**40, 2**40))),
    "rank 13": npy(np.zeros((1,) * 13)),
    "checksum": archive({"x.npy": npy(SAMPLE)}).replace(SAMPLE.tobytes(), bytes(SAMPLE.nbytes)),
    "method 12": archive({"x.npy": npy(SAMPLE)}, zipfile.ZIP_BZIP2),
    "'archive/data.pkl'": archive({"archive/data.pkl": "a checkpoint"}),
    "not in .npy format": archive({"x.npy": "words"}),
    "not a .npz or .npy file": b"1,2,3\n",
    "empty": b"",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(cause):
    message = through(BAD_FILES[cause], status=1).stderr
    assert "'data'" in message
    assert cause in message
