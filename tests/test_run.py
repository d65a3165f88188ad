"""These tests check that `python -m jaxgpu run` runs a program as Python does, but accelerated."""

import signal
import subprocess
import sys

import pytest

from jaxgpu import __main__ as command_line
from jaxgpu import _bootstrap, _run
from tests.checks import run_python
from tests.sweeps import sweep

RUN = ("-m", "jaxgpu", "run")
ARGUMENTS = ("--", "-h", "--help", "-m", "run", "", "two words", "--")

SURROUNDINGS = """
import atexit, pickle, sys

class Point:
    pass

print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
print(sorted(set(globals()) - {"__annotations__"}), type(__builtins__), type(__loader__))
print(sys.flags, sys.warnoptions, sys._xoptions, sys.stdout.write_through, "jax" in sys.modules)
print(sys.stdin.read())
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Point())))))
sys.exit(3)
"""

ROUTE = """
import numpy as np

x = np.random.default_rng(0).normal(size=(64, 256)).astype(complex)
transform = jax.jit(jax.numpy.fft.fft)
assert "custom_call @jaxgpu" in transform.lower(x).as_text()
np.testing.assert_allclose(transform(x), np.fft.fft(x), atol=1e-4)
print(transform(x).dtype, jax.device_count())
"""


def outcome(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        input="some input",
        capture_output=True,
        text=True,
        timeout=600,
    )
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
def project(tmp_path):
    (tmp_path / "package").mkdir()
    for name in ("program.py", "__main__.py"):
        (tmp_path / "package" / name).write_text(SURROUNDINGS)
    (tmp_path / "link.py").symlink_to("package/program.py")
    return tmp_path


@pytest.mark.parametrize(
    ("options", "program"),
    sweep(
        [("-O -W ignore -X utf8 -u", "package/program.py")], [("-I", "link.py"), ("", "-mpackage")]
    ),
)
def test_a_program_sees_what_it_sees_under_python(project, options, program):
    expected = outcome(project, *options.split(), program, *ARGUMENTS)
    assert expected[0] == 3
    assert outcome(project, *options.split(), *RUN, program, *ARGUMENTS) == expected


# The tests that start the bootstrap directly save the seconds that importing JAX takes.
@pytest.mark.parametrize("options", ["", "-P"])
@pytest.mark.parametrize(
    "program", ["./link.py", "package", "-m package", "-m package.program", "-m absent", "."]
)
def test_each_kind_of_program_starts_as_under_python(project, options, program):
    words = [*program.split(), *ARGUMENTS]
    expected = outcome(project, *options.split(), *words)
    assert outcome(project, *options.split(), _bootstrap.__file__, *words) == expected


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("pass", 0),
        ("import sys; sys.exit('text')", 1),
        ("def fail():\n    raise ValueError('text')\nfail()", 1),
        ("1 +* 2", 1),
        ("import signal; signal.raise_signal(signal.SIGINT)", -signal.SIGINT),
    ],
)
def test_a_program_ends_as_under_python(tmp_path, code, status):
    (tmp_path / "program.py").write_text(code + "\n")
    expected = outcome(tmp_path, "program.py")
    assert expected[0] == status
    assert outcome(tmp_path, _bootstrap.__file__, "program.py") == expected


def test_a_script_is_accelerated_and_its_settings_count(tmp_path):
    settings = """
import importlib.util, os, sys

assert importlib.util.find_spec("jax") and importlib.util.find_spec("jaxgpu")
assert "jax" not in sys.modules
os.environ.pop("JAX_NUM_CPU_DEVICES", None)
os.environ.update(JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu")
import jax.numpy
from jax._src import xla_bridge

# This is the condition under which `jax.distributed.initialize` works.
assert not xla_bridge.backends_are_initialized()
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=3"
"""
    (tmp_path / "program.py").write_text(settings + ROUTE)
    assert run_python(*RUN, "program.py", cwd=tmp_path).stdout == "complex128 3\n"


def test_a_module_that_imports_jaxgpu_first_is_accelerated_until_it_uninstalls(tmp_path):
    before = """
import jaxgpu, jax

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
"""
    after = """
jaxgpu.uninstall()
assert "custom_call @jaxgpu" not in transform.lower(x).as_text()
"""
    (tmp_path / "program.py").write_text(before + ROUTE + after)
    assert run_python(*RUN, "-m", "program", cwd=tmp_path).stdout == "complex64 2\n"


@pytest.fixture
def main(monkeypatch):
    """Gives a function that calls `main` as if Python had been started with `start`."""

    def call(*arguments, start="-m pytest"):
        monkeypatch.setattr(sys, "argv", [command_line.__file__, *map(str, arguments)])
        monkeypatch.setattr(sys, "orig_argv", ["python", *start.split(), *sys.argv[1:]])
        return command_line.main()

    return call


@pytest.mark.parametrize(
    ("start", "options"),
    [
        ("-m jaxgpu", ""),
        ("-mjaxgpu", ""),
        ("-X dev -um jaxgpu", "-X dev -u"),
        ("-W error -OOmjaxgpu", "-W error -OO"),
    ],
)
def test_the_interpreter_keeps_its_options(main, monkeypatch, start, options):
    commands = []
    monkeypatch.setattr(_run.os, "execv", lambda _, command: commands.append(command))
    main("run", "-m", "jaxgpu", start=start)
    assert commands == [[sys.executable, *options.split(), _bootstrap.__file__, "-m", "jaxgpu"]]


def test_a_program_that_calls_the_command_is_not_replaced(main, monkeypatch, tmp_path):
    monkeypatch.delattr(_run.os, "execv")
    (tmp_path / "program.py").write_text("raise SystemExit(5)")
    assert main("run", tmp_path / "program.py") == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "needs a script or a module"),
        ("-m", "needs the name of a module"),
        ("absent.py -h", "'absent.py' is missing"),
        ("-u program.py", "no option -u"),
    ],
)
def test_a_command_without_a_program_gets_one_line(main, capsys, arguments, message):
    assert main("run", *arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_both_helps_show_how_to_run_a_program(main, capsys):
    assert main("run", "--help") == 0
    with pytest.raises(SystemExit, match="0"):
        main("--help")
    assert capsys.readouterr().out.count(_run.USAGE) == 2
