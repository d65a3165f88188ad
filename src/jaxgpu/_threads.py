"""This module runs work in new threads, which are outside the caller's mesh and traces."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_in_threads(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Applies a function to each item, in as many threads as there are processors.

    Python refuses a new pool once the main thread has ended, so the caller then does the work.
    """
    if not threading.main_thread().is_alive():
        return list(map(function, items))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))
