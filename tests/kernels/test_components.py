import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hpccpm.kernels.components import Graph, largest, measure_components, tally
from hpccpm.kernels.selection import sort_entries
from tests.components_reference import enhancement, extents


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(2, 14), st.integers(1, 12), st.integers(1, 3))
def test_counts_components_and_enhancement_match_scipy(seed, nodes, folds, repeats):
    random = np.random.default_rng(seed)
    first, second = np.triu_indices(nodes, 1)
    chance = random.random((4, len(first), 1)) * (
        random.random((4, len(first), 1)) < random.random((4, 1, 1)) / 2
    )
    chosen = random.random((repeats, 4, len(first), folds)) < chance
    selections = []
    for mask in chosen:
        network, edge = np.nonzero(mask.any(axis=2))
        bits = np.packbits(mask[network, edge], axis=1, bitorder="little")
        selections.append(sort_entries(network, edge, bits, 4))

    counts, total = tally(selections, len(first)), folds * repeats
    least = (total + 1) // 2
    _, extent, enhanced = measure_components(Graph(first, second, nodes), counts, total, least)

    for network, expected in enumerate(chosen.sum(axis=(0, 3))):
        own = slice(*counts.starts[network : network + 2])
        edge = counts.edge[own]
        assert sorted(edge) == list(np.flatnonzero(expected))
        np.testing.assert_array_equal(counts.count[own], expected[edge])
        np.testing.assert_array_equal(extent[own], extents(expected >= least, nodes)[edge])
        np.testing.assert_allclose(enhanced[own], enhancement(expected / total, nodes)[edge])
        assert largest(counts, extent)[network] == extents(expected >= least, nodes).max()
