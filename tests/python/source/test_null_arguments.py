"""No function of the C API that returns a status crashes when one of its pointers is NULL."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

MODEL = """<ir_version: 8, opset_import: ["" : 17]>
scaled (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"""


def prototypes(headers):
    text = re.sub("//.*", "", "".join(path.read_text() for path in Path(headers).glob("*.h")))
    for name, parameters in re.findall(r"ABELE_API\s+abele_status\s+(\w+)\(([^;]*)\);", text):
        yield name, [" ".join(parameter.split()) for parameter in parameters.split(",")]


def zeros():
    return ctypes.create_string_buffer(1 << 14)


def call(library, name, parameters, missing):
    """The other arguments are live objects, a name that exists, or zeros."""
    model, session, builder = (ctypes.c_void_p() for _ in range(3))
    assert not library.abele_model_load(b"model.onnx", ctypes.byref(model), None)
    assert not library.abele_session_create(model, zeros(), ctypes.byref(session), None)
    assert not library.abele_builder_create(model, False, ctypes.byref(builder), None)
    known = {"abele_model *": model, "abele_session *": session, "abele_builder *": builder}
    known |= {"abele_job *": None, "char *": b"w"}

    def argument(parameter):
        if "*" not in parameter:
            return ctypes.c_double(0) if "double" in parameter else ctypes.c_int64(0)
        kinds = [kind for kind in known if kind in parameter and "**" not in parameter]
        return known[kinds[0]] if kinds else zeros()

    getattr(library, name)(*(None if p == missing else argument(p) for p in parameters))


def test_each_pointer_may_be_null(tmp_path):
    import onnx

    from samples import BUILD, ROOT

    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    line = [sys.executable, __file__, BUILD / "libabele.so", ROOT / "include" / "abele"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    calls = done.stdout.splitlines()
    assert done.returncode == 0, (calls[-1:], done.stderr)
    assert len(calls) > 250


if __name__ == "__main__":
    library = ctypes.CDLL(sys.argv[1])
    for name, parameters in prototypes(sys.argv[2]):
        for missing in (parameter for parameter in parameters if "*" in parameter):
            print(f"{name} without {missing}", flush=True)
            call(library, name, parameters, missing)
