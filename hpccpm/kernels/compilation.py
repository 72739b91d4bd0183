"""How kernels are compiled."""

from numba import njit

kernel = njit(cache=True, nogil=True, error_model="numpy")
"""Arithmetic exactly as written."""

summing_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
"""Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""
