"""This module implements `python -m jaxgpu run`, by starting `_bootstrap` in a new interpreter.

This interpreter has imported JAX, which reads variables such as `JAX_ENABLE_X64` only then. A
program that sets them before its own `import jax` therefore needs an interpreter that has not.
"""

import os
import re
import subprocess
import sys
from collections.abc import Sequence

from jaxgpu import _bootstrap

USAGE = "python -m jaxgpu run (script.py | -m module) [args ...]"
DESCRIPTION = "`run` runs a program as `python` would, with jaxgpu.install() in force."


def run(arguments: Sequence[str]) -> int:
    """Runs the program that `arguments` name, in place of this process if that is ours to end."""
    first, *rest = arguments or [""]
    if first in ("-h", "--help"):
        print(f"usage: {USAGE}\n\n{DESCRIPTION}")
        return 0
    if first.startswith("-m") and first != "-m":
        first, rest = "-m", [first.removeprefix("-m"), *rest]
    if fault := _fault(first, rest):
        print(f"jaxgpu: {fault}; use {USAGE}", file=sys.stderr)
        return 2
    options = _interpreter_options()
    command = [sys.executable, *(options or []), _bootstrap.__file__, first, *rest]
    if options is None:
        return subprocess.call(command)
    os.execv(sys.executable, command)


def _fault(first: str, rest: Sequence[str]) -> str | None:
    if first == "-m":
        return None if rest else "-m needs the name of a module"
    if not first:
        return "run needs a script or a module"
    if first.startswith("-"):
        return f"run has no option {first}, and Python's own options go before -m jaxgpu"
    return None if os.access(first, os.R_OK) else f"the script {first!r} is missing or unreadable"


def _interpreter_options() -> list[str] | None:
    """Returns what stood before `-m jaxgpu`, or None within another program, such as IPython."""
    *options, last = sys.orig_argv[1 : 1 - len(sys.argv)] or [""]
    if last == "jaxgpu" and options:
        last = options.pop() + last
    # Python lets other flags and the module's name share a word with the `m`, as in `-umjaxgpu`.
    if not (word := re.fullmatch(r"-(\w*)mjaxgpu", last)):
        return None
    return [*options, f"-{word[1]}"] if word[1] else options
