"""This script runs a program as `python` would, and calls `install` once the program imports JAX.

Its arguments are `script [args]` or `-m module [args]`. It imports neither JAX nor jaxgpu before
the program does.
"""

import importlib
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any


class _InstallAfterImport:
    """This finder makes importing JAX import jaxgpu, and makes importing jaxgpu call `install`.

    It acts when a module has been executed, so merely looking for one changes nothing.
    """

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in ("jax", "jaxgpu"):
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec and spec.loader:
            spec.loader.exec_module = partial(self._execute, spec.loader.exec_module)
        return spec or None

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        if module.__name__ == "jax" and "jaxgpu" not in sys.modules:
            importlib.import_module("jaxgpu")
        elif module.__name__ == "jaxgpu" and self in sys.meta_path:
            sys.meta_path.remove(self)
            module.install()


def _run_program() -> None:
    # `runpy.run_path` and `run_module` take `__main__` away again when the program's last line has
    # run, though its threads and exit handlers may still need it. Python's own `-m` calls this.
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=sys.modules["builtins"], __annotations__={})
    del sys.argv[0]
    path = os.getcwd() if sys.argv[0] == "." else os.path.join(os.getcwd(), sys.argv[0])
    if sys.argv[0] == "-m":
        _search_first(os.getcwd())
        run_as_main(sys.argv.pop(1))
    elif pkgutil.get_importer(path):  # The program is a folder or a zip file.
        sys.path[: 0 if sys.flags.safe_path else 1] = [path]
        run_as_main("__main__", alter_argv=False)
    else:
        _search_first(os.path.dirname(os.path.realpath(path)))
        loader = SourceFileLoader("__main__", path)
        vars(main).update(__file__=path, __loader__=loader, __cached__=None)
        exec(compile(loader.get_data(path), path, "exec"), vars(main))


def _search_first(folder: str) -> None:
    """Puts `folder` on the import path in place of this file's, unless Python adds no folder."""
    if not sys.flags.safe_path:
        sys.path[0] = folder


if __name__ == "__main__":
    sys.meta_path.insert(0, _InstallAfterImport())
    try:
        _run_program()
    except BaseException as error:
        # The traceback starts in the program, since a bare `raise` adds no frame.
        while error.__traceback__ and error.__traceback__.tb_frame.f_globals is globals():
            error.__traceback__ = error.__traceback__.tb_next
        raise
