import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from hpccpm.kernels.components import Graph, Tally, largest, measure_components
from tests.components_reference import enhancement, extents


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(2, 14), st.integers(1, 12), st.integers(1, 3))
def test_components_and_enhancement_match_scipy(seed, nodes, folds, repeats):
    random = np.random.default_rng(seed)
    first, second = np.triu_indices(nodes, 1)
    chance = random.random((4, len(first), 1)) * (
        random.random((4, len(first), 1)) < random.random((4, 1, 1)) / 2
    )
    chosen = random.random((repeats, 4, len(first), folds)) < chance
    votes, total = sparse.csr_array(chosen.sum(axis=(0, 3))), folds * repeats
    counts = Tally(*(each.astype(np.int64) for each in (votes.indptr, votes.indices, votes.data)))
    least = (total + 1) // 2
    _, extent, enhanced = measure_components(Graph(first, second, nodes), counts, total, least)

    for network, expected in enumerate(chosen.sum(axis=(0, 3))):
        own = slice(*counts.starts[network : network + 2])
        edge = counts.edge[own]
        np.testing.assert_array_equal(extent[own], extents(expected >= least, nodes)[edge])
        np.testing.assert_allclose(enhanced[own], enhancement(expected / total, nodes)[edge])
        assert largest(counts, extent)[network] == extents(expected >= least, nodes).max()
