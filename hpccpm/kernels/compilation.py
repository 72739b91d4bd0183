"""How kernels are compiled, and the memory that suits them.

Kernels index a matrix's rows. Iterating over them makes Numba forget that they are contiguous, and loops
over them then do not vectorise.
"""

import hashlib
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE = 64
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES).hexdigest()[:8]


def _compiler(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compile_lazily(function: Callable[..., Any]) -> Any:
        # Numba checks only a kernel's own file, and after an upgrade would run the old code of those it
        # calls. It names the cache after the function, so the name carries every kernel's version.
        function.__qualname__ += f"_{_VERSION}"
        return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)

    return compile_lazily


_REORDER = {"reassoc", "contract", "nsz"}

kernel = _compiler()
"""Arithmetic exactly as written."""

summing_kernel = _compiler(fastmath=_REORDER)
"""Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""

inner_kernel = _compiler(fastmath=_REORDER, _nrt=False)
"""A summing kernel that allocates nothing. It skips reference counts, which threads would contend for."""

inline_kernel = _compiler(fastmath=_REORDER, _nrt=False, forceinline=True)
"""An inner kernel so short that passing its arguments would cost as much as running it."""


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Zeros that start on a cache line. NumPy's may not, which slows every vector store."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)
