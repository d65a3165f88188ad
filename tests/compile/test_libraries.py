"""These tests check which NVRTC is chosen where there are several, a damaged one, or none."""

import ctypes
import sys

import pytest

import jaxgpu
from jaxgpu._compile import libraries, nvrtc
from tests.checks import run_python
from tests.compile.versions import nvrtc_of, path_of
from tests.emulator import build

choose = nvrtc.load.__wrapped__


@pytest.fixture
def both(monkeypatch):
    """Both versions are installed, and other libraries have opened them."""
    for major in (12, 13):
        monkeypatch.syspath_prepend(path_of(major).parents[3])
        nvrtc_of(major)


@pytest.mark.parametrize(("driver", "major"), [(12, 12), (13, 13), (14, 13), (None, 13)])
def test_the_driver_decides(both, monkeypatch, driver, major):
    monkeypatch.setattr(libraries, "driver_major", lambda: driver)
    assert choose().major == major


def test_the_driver_s_version_is_read(monkeypatch):
    monkeypatch.setattr(libraries, "_DRIVER", str(build.driver()))
    assert libraries.driver_major() == 12
    # A stub library gives this error.
    ctypes.CDLL(build.driver()).emulator_fail_next(b"cuDriverGetVersion", 34)
    assert libraries.driver_major() is None
    monkeypatch.setattr(libraries, "_DRIVER", "libabsent.so")
    assert libraries.driver_major() is None


def test_an_old_driver_gets_a_toolkit_s_nvrtc_though_a_newer_one_is_open(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(build.driver())
    code = (
        "import ctypes, sys; ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)\n"
        "from tests.compile.test_nvrtc import ADD, H100, compile_kernels, nvrtc\n"
        "sys.path[:] = [sys.argv[2]]\n"
        "print(compile_kernels([ADD], H100).driver_version, nvrtc.load().identity)"
    )
    settings = {
        "LD_LIBRARY_PATH": f"{tmp_path}:{path_of(12).parent}",
        "JAXGPU_CACHE_DIR": str(tmp_path),
        "JAX_PLATFORMS": "cpu",
    }
    done = run_python("-c", code, path_of(13), path_of(13).parents[3], **settings)
    assert done.stdout.split() == ["12000", nvrtc_of(12).identity]


@pytest.mark.parametrize(("variable", "folder"), [("CUDA_HOME", "lib64"), ("CONDA_PREFIX", "lib")])
def test_a_toolkit_is_found_by_its_variable(monkeypatch, tmp_path, variable, folder):
    (tmp_path / folder).symlink_to(path_of(12).parent)
    monkeypatch.setenv(variable, str(tmp_path))
    assert str(tmp_path / folder / "libnvrtc.so.12") in libraries.nvrtc_paths()


def test_a_damaged_library_is_passed_over(both, monkeypatch, tmp_path):
    (tmp_path / "nvidia/cu13/lib").mkdir(parents=True)
    (tmp_path / "nvidia/cu13/lib/libnvrtc.so.13").write_text("half a download")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(libraries, "driver_major", lambda: 13)
    assert choose().identity == nvrtc_of(13).identity


def test_missing_nvrtc_is_an_error(monkeypatch):
    monkeypatch.setattr(libraries, "_MAJORS", (99,))
    with pytest.raises(jaxgpu.BackendUnavailableError, match="cuda12 or cuda13"):
        choose()
