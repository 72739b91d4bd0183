"""How kernels are compiled."""

from numba import njit

kernel = njit(cache=True, nogil=True, error_model="numpy")
"""Arithmetic exactly as written."""

summing_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})
"""Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""

inner_kernel = njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"}, _nrt=False
)
"""A summing kernel that allocates nothing. It skips reference counts, which threads would contend for."""
