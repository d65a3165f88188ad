"""These tests check the package as a whole: its C++ layers, public names, import and wheel."""

import importlib.metadata
import itertools
import re
import sysconfig
from pathlib import Path

import pytest

import jaxgpu
from tests.checks import ROOT, run_python
from tests.routes import INSTRUCTION_SETS

# A folder of csrc/ may include itself and the folders of earlier layers. The layers of the Python
# package are import-linter's contracts in pyproject.toml.
CXX_LAYERS = [{"core"}, {"cuda", "cpu"}, {"runtime"}, {"ffi"}, {"module.cc"}]


def includable_from(part):
    index = next(i for i, layer in enumerate(CXX_LAYERS) if part in layer)
    return {part}.union(*CXX_LAYERS[:index])


def test_cxx_layers():
    only_in = {"xla": "ffi", "nanobind": "module.cc", "sys": "runtime"}
    for path in (path for path in (ROOT / "csrc").rglob("*") if path.is_file()):
        part = path.relative_to(ROOT / "csrc").parts[0]
        for folder in re.findall(r'#include ["<](\w+)/', path.read_text()):
            assert only_in.get(folder) == part or folder in includable_from(part), path


def test_the_public_names_are_those_listed():
    assert sorted(name for name in dir(jaxgpu) if name[0] != "_") == sorted(jaxgpu.__all__)


def test_importing_starts_no_backend_and_writes_no_file(tmp_path):
    code = (
        "import jaxgpu\n"
        "from jax._src import xla_bridge\n"
        "print(xla_bridge.backends_are_initialized())"
    )
    done = run_python("-c", code, HOME=str(tmp_path), JAXGPU_CACHE_DIR=str(tmp_path / "cache"))
    assert (done.stdout.strip(), list(tmp_path.iterdir())) == ("False", [])


def test_the_installed_version_is_the_package_s_own():
    assert importlib.metadata.version("jaxgpu") == jaxgpu.__version__


@pytest.mark.skipif(
    Path(jaxgpu.__file__).resolve().is_relative_to(ROOT.resolve() / "src"),
    reason="jaxgpu comes from the checkout; `make test-newest-jax` tests a wheel",
)
def test_the_wheel_holds_the_modules_and_kernels_and_no_tests():
    files = set(map(str, importlib.metadata.files("jaxgpu")))
    assert {str(path.relative_to(ROOT / "src")) for path in ROOT.glob("src/**/*.py")} <= files
    kernels = [*ROOT.glob("csrc/core/*"), *ROOT.glob("csrc/cuda/**/*.cuh")]
    assert {f"jaxgpu/_include/{path.relative_to(ROOT / 'csrc')}" for path in kernels} <= files
    assert "jaxgpu/py.typed" in files
    libraries = itertools.product(["fft", "scan"], INSTRUCTION_SETS)
    assert {f"jaxgpu/_kernels/{family}-{name}.so" for family, name in libraries} <= files
    assert not [name for name in files if re.search("test|emulat", name)]


def test_the_installed_package_compiles_kernels_outside_the_checkout(tmp_path):
    code = (
        "import jax, jaxgpu\n"
        "traced = jax.jit(jaxgpu.fft).trace(jax.ShapeDtypeStruct((2, 8), 'complex64'))\n"
        "traced.lower(lowering_platforms=('cuda',))\n"
        "print(jaxgpu.cache_info().compilations)"
    )
    settings = {"JAXGPU_TARGET": "sm_90", "JAXGPU_CACHE_DIR": str(tmp_path)}
    assert run_python("-c", code, cwd=tmp_path, **settings).stdout.strip() == "1"


def test_importing_leaves_a_free_threaded_python_without_its_gil():
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("needs a free-threaded Python")
    assert run_python("-c", "import sys, jaxgpu; print(sys._is_gil_enabled())").stdout == "False\n"


def test_assembly_that_loads_or_stores_tells_the_compiler_so():
    source = "".join(path.read_text() for path in ROOT.glob("csrc/cuda/**/*.cuh"))
    statements = re.findall(r'asm[ a-z]*\("(?:ld|st|cp|red|atom)\..*?\);', source, re.DOTALL)
    assert statements
    assert [each for each in statements if '"memory"' not in each] == []
