import tracemalloc

import numpy as np
import pytest

from hpccpm.engine import staging


@pytest.mark.parametrize(("memory", "held"), [(1e9, True), (1e6, False)])
def test_data_is_held_in_memory_only_where_it_fits(tmp_path, memory, held):
    random = np.random.default_rng(0)
    data = {
        "odd": np.arange(3, dtype=np.int8),
        "empty": np.zeros((0, 4)),
        "edges": np.asfortranarray(random.normal(size=(500, 1000))),
        "strided": random.normal(size=(6, 6))[::2],
    }
    staging.stage(data, tmp_path)
    tracemalloc.start()
    loaded = staging.load(tmp_path, memory)
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    np.testing.assert_equal(loaded, data)
    assert (allocated > data["edges"].nbytes) == held
    # Otherwise Numba would compile its kernels a second time.
    flags = loaded["edges"].flags
    assert (flags.f_contiguous, flags.writeable, flags.aligned) == (True, True, True)
    assert staging.load(tmp_path, memory) is loaded
