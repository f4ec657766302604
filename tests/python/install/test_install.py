"""Each way of installing Abele gives something that trains a model, outside the checkout."""

import os
import shutil
import sys

import numpy as np
import onnx
import pytest

from samples import BUILD, ROOT, blobs, execute, mlp, weights_in

FILES = "model.onnx", "data.npz", "data.npz", "out.onnx"
PLAIN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(mlp(), "model.onnx")
    np.savez("data.npz", **blobs(100))


def check_trains(*words, env=PLAIN):
    execute(*words, env=env)
    assert (weights_in("out.onnx")["w1"] != weights_in("model.onnx")["w1"]).all()
    os.remove("out.onnx")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    execute("cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libabele.a")).parent


def test_the_shared_library_exports_the_api_alone(prefix, libraries):
    table = execute("nm", "-D", "--defined-only", libraries / "libabele.so").stdout
    exported = {line.split()[-1] for line in table.splitlines()}
    headers = "".join(header.read_text() for header in prefix.rglob("*.h"))
    assert len(exported) == headers.count("\nABELE_API ")
    assert all(name.startswith("abele_") and f"{name}(" in headers for name in exported)
    assert "soname: [libabele.so." in execute("readelf", "-d", libraries / "libabele.so").stdout


def test_the_stripped_library_is_under_3_mb(libraries):
    execute("strip", libraries / "libabele.so", "-o", "stripped.so")
    assert os.path.getsize("stripped.so") < 3e6


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_headers_are_cxx_too(prefix, libraries, compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    flags = "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{prefix}/include"
    headers = sorted((prefix / "include/abele").glob("*.h"))
    execute(compiler, *flags, "-fsyntax-only", "-x", "c++", *headers)  # each by itself

    # A function that lacked C linkage, or that abele.h left out, would fail here.
    table = execute("nm", "-D", "--defined-only", libraries / "libabele.so").stdout
    casts = "".join(f"(function){line.split()[-1]}, " for line in table.splitlines())
    (tmp_path / "user.cpp").write_text(
        "#include <abele/abele.h>\ntypedef void (*function)();\n"
        f"function all[] = {{{casts}}};\n"
        "int main() { abele_model *model = nullptr; abele_error err;\n"
        'return abele_model_load("model.onnx", &model, &err); }\n'
    )
    execute(compiler, *flags, "user.cpp", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-labele")
    execute("./a.out")


@pytest.mark.parametrize("target", ["Abele::abele", "Abele::abele_static"])
def test_find_package(prefix, tmp_path, target):
    shutil.copy(ROOT / "examples/train.c", ".")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(User C)\nfind_package(Abele 0.1 REQUIRED)\n"
        f"add_executable(train train.c)\ntarget_link_libraries(train {target})\n"
    )
    execute("cmake", "-S", ".", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    execute("cmake", "--build", "build")
    check_trains("build/train", *FILES)


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="pkg-config is not installed")
@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(libraries, static):
    env = {**PLAIN, "PKG_CONFIG_PATH": libraries / "pkgconfig", "LD_LIBRARY_PATH": libraries}
    flags = execute("pkg-config", "--cflags", "--libs", *["--static"] * static, "abele", env=env)
    source = ROOT / "examples/train.c"
    execute("cc", source, *["-static"] * static, *flags.stdout.split(), "-o", "train")
    check_trains("./train", *FILES, env=env)


@pytest.mark.full
@pytest.mark.parametrize("source", ["folder", "wheel", "git"])
def test_pip(source, tmp_path):
    execute(sys.executable, "-m", "venv", "venv")
    what = f"git+{ROOT.as_uri()}" if source == "git" else ROOT
    if source == "wheel":
        execute("venv/bin/pip", "wheel", "--no-deps", ROOT, env=PLAIN)
        (what,) = tmp_path.glob("abele-*-abi3-*.whl")
    execute("venv/bin/pip", "install", what, env=PLAIN)
    (packages,) = tmp_path.glob("venv/lib/python*/site-packages")
    for name in "abele", "popart", "poptorch", "popdist":
        assert (packages / name / "py.typed").is_file()
    assert (packages / "abele/_core.pyi").is_file()

    line = "train model.onnx --data data.npz --loss cross-entropy --output out.onnx"
    check_trains("venv/bin/abele", *line.split())
    code = (
        "import abele; session = abele.Session(abele.load('model.onnx'), 'cross-entropy');"
        "session.fit('data.npz'); session.save('out.onnx')"
    )
    check_trains("venv/bin/python", "-c", code)
