import collections
import contextlib
import gc
import importlib.metadata
import os
import zlib

# These variables must be set before JAX starts. Parallel workers share one GPU, and the mesh tests
# need several host devices.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
# BLAS's idle threads spin, on cores that other workers need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
for setting in ("JAXGPU_TARGET", "JAXGPU_FALLBACK", "JAXGPU_CPU_ISA"):
    os.environ.pop(setting, None)
# XLA compiles for the CPU four times as fast with its older emitters. Later versions lack them, and
# an unknown flag ends the process.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

import jax  # noqa: E402
import pytest  # noqa: E402
from jax.experimental.compilation_cache import compilation_cache  # noqa: E402

import jaxgpu  # noqa: E402
from jaxgpu._runtime import tuning  # noqa: E402
from jaxgpu._runtime.crossovers import KERNELS_ALWAYS, Crossovers  # noqa: E402
from tests import routes  # noqa: E402
from tests.checks import has_gpu  # noqa: E402
from tests.emulator import emulating  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--half", type=int, choices=(0, 1), help="run only this half of each test's cases"
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if (half := config.getoption("half")) is None:
        return
    # The order of the hashes mixes the parameters, where every other case would keep one of them.
    tests = collections.defaultdict(list)
    for item in sorted(items, key=lambda item: zlib.crc32(item.name.encode())):
        tests[item.parent, item.originalname].append(item)
    kept = {item for cases in tests.values() for item in cases[half::2] or cases}
    items[:] = [item for item in items if item in kept]


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu: runs on the CPU's kernels; its fixtures decide that")
    if config.getoption("markexpr") == "large":
        # A pool that grows piece by piece ends up with no piece large enough.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "true"


def pytest_itemcollected(item):
    chosen = getattr(item, "callspec", None)
    names = {name for name in chosen.params.values() if isinstance(name, str)} if chosen else set()
    names.update(item.fixturenames)
    if item.path.name == "test_cpu.py" or (
        names & {"on_cpu", *routes.INSTRUCTION_SETS}
        and not names & {"kernels", "emulator", "on_reference"}
    ):
        item.add_marker("cpu")


def pytest_collection_finish():
    # Tracing makes many objects, and each full collection would walk all that was imported.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_report_header():
    device = jax.devices()[0].device_kind if has_gpu() else "the emulator"
    sets = ", ".join(routes.INSTRUCTION_SETS)
    return f"JAX {jax.__version__}; CUDA kernels run on {device}, and the CPU's in {sets}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXGPU_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _quick_compilation(tmp_path_factory):
    """Speeds up XLA's CPU compiler, which would otherwise take most of the tests' time."""
    if not has_gpu():
        jax.config.update("jax_disable_most_optimizations", True)
        jax.config.update("jax_traceback_in_locations_limit", 0)
        jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("xla")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()  # Collecting the tests has compiled without the cache.


@pytest.fixture(scope="session", autouse=True)
def _cpu_kernels_required():
    with routes.requiring_cpu_kernels():
        yield


@pytest.fixture(scope="session", autouse=True)
def _kernels_at_any_size():
    """Gives small direct calls their kernels, in every thread. `as_shipped` undoes this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tuning._defaults, Crossovers, KERNELS_ALWAYS)
        yield


@pytest.fixture(scope="module", autouse=True)
def _bounded_memory():
    yield
    jax.clear_caches()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXGPU_CACHE_DIR", str(tmp_path / "cache"))
    jaxgpu.clear_cache()
    return tmp_path / "cache"


@pytest.fixture
def emulator():
    with emulating() as running:
        yield running


@pytest.fixture
def kernels(request):
    """The CUDA kernels run the test: on the GPU if there is one, and else in the emulator."""
    if not has_gpu():
        request.getfixturevalue("emulator")


@pytest.fixture
def on_cpu():
    """The CPU's kernels run the test, in the instruction set that a user gets."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def on_reference(on_cpu):
    """JAX's operations run the test, on the CPU."""
    with routes.without_cpu_kernels():
        yield


def _once_on_each(*choices):
    """Returns a fixture that repeats a test with each of some fixtures and instruction sets."""

    @pytest.fixture(params=choices)
    def fixture(request):
        forced = request.param in routes.INSTRUCTION_SETS
        request.getfixturevalue("on_cpu" if forced else request.param)
        with routes.forcing(request.param) if forced else contextlib.nullcontext():
            yield request.param

    return fixture


# Tests of values use these, since each instruction set has code of its own.
instruction_set = _once_on_each(*routes.INSTRUCTION_SETS)
every_kernel = _once_on_each("kernels", *routes.INSTRUCTION_SETS)
every_route = _once_on_each("kernels", *routes.INSTRUCTION_SETS, "on_reference")
# Tests of compiled combines use this, since only CUDA has kernels for them.
every_platform = _once_on_each("kernels", "on_cpu")
# Tests of arguments and of JAX's transformations use these, since those rules do not depend on the
# kernels. One instruction set stands for all, and for the emulator, which would spend minutes in
# compiling.
_PLATFORMS = ("kernels", "on_cpu") if has_gpu() else ("on_cpu",)
any_platform = _once_on_each(*_PLATFORMS)
any_route = _once_on_each(*_PLATFORMS, "on_reference")
cpu_route = _once_on_each("on_cpu", "on_reference")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def tune():
    """Gives a function that puts planners' `Tuning` values in force for the rest of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *tunings: stack.enter_context(tuning.tuned(*tunings))


@pytest.fixture
def as_shipped(tune):
    """Small direct calls go to XLA, as a user's do."""
    tune(Crossovers())
