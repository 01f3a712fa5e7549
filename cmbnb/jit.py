"""What the compiled loops share: a cache on disk, and arrays that are quick to read."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

_CACHE_LINE_BYTES = 64


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return ``numba.njit(cache=True, **options)``, without the cache if nothing is writable.

    numba tries ``NUMBA_CACHE_DIR``, the module's ``__pycache__`` and the user's cache folder. A
    shared temporary folder is no substitute, because numba unpickles what it finds there.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # "no locator available". Nothing is compiled until the first call.
            return numba.njit(**options)(function)

    return decorate


@register_jitable
def aligned(rows: int, columns: int, dtype: Any) -> np.ndarray:
    """An empty matrix whose rows start on cache lines, for which it may have more columns.

    A wide SIMD load that straddles two lines costs twice as much.
    """
    itemsize = np.empty(0, dtype).itemsize
    line = _CACHE_LINE_BYTES // itemsize
    width = columns + -columns % line
    room = np.empty(rows * width + line, dtype)
    start = -np.int64(room.ctypes.data) % _CACHE_LINE_BYTES // itemsize
    return room[start : start + rows * width].reshape(rows, width)
