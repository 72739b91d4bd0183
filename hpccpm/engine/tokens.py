"""Names for data, equal where the content is equal.

Dask's own tokens hash an array's memory. They confuse a square matrix with its transpose, and tell an array
from its copy in another order.
"""

import dataclasses
import hashlib
import pickle
from types import FunctionType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np


class _Hasher(pickle.Pickler):
    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            digest = hashlib.sha256()
            flags: Any = ["external_loop", "buffered", "zerosize_ok"]
            for run in np.nditer(value, flags, order="C", buffersize=2**16):
                digest.update(np.asarray(run).tobytes())
            return str(value.dtype), value.shape, digest.digest()
        if isinstance(value, np.ndarray):
            return "objects", value.tolist()
        if isinstance(value, FunctionType | type):
            return cloudpickle.dumps(value)
        if isinstance(value, set | frozenset):
            return "set", sorted(map(content_token, value))
        if dataclasses.is_dataclass(value):
            # Fields alone, so that a cached property does not count.
            return type(value), [getattr(value, field.name) for field in dataclasses.fields(value)]
        return None


def content_token(*values: Any) -> str:
    digest = hashlib.sha256()
    hasher = _Hasher(SimpleNamespace(write=digest.update), protocol=5)
    # Without a memo, it makes no difference whether equal values are one object.
    hasher.fast = True
    hasher.dump(values)
    return digest.hexdigest()[:32]
