"""How kernels are compiled."""

from typing import Any

import numba

_njit: Any = numba.njit  # Its stubs know neither `_nrt` nor the types that compiled code converts between.
_EXACT = {"cache": True, "nogil": True, "error_model": "numpy"}
_SUMMING = _EXACT | {"fastmath": {"reassoc", "contract", "nsz"}}

kernel = _njit(**_EXACT)
"""Arithmetic exactly as written."""

summing_kernel = _njit(**_SUMMING)
"""Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning."""

inner_kernel = _njit(**_SUMMING, _nrt=False)
"""A summing kernel that allocates nothing. It skips reference counts, which threads would contend for."""

inline_kernel = _njit(**_SUMMING, _nrt=False, forceinline=True)
"""An inner kernel so short that passing its arguments would cost as much as running it."""
