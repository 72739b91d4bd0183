"""Connected components and their enhancement, the slow and obvious way."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform


def extents(mask, nodes):
    """The number of edges in each edge's component, or 0 outside the mask."""
    _, labels = connected_components(squareform(mask))
    component = labels[np.triu_indices(nodes, 1)[0]]
    return np.bincount(component[mask], minlength=nodes)[component] * mask


def enhancement(frequency, nodes):
    heights = np.arange(1, 11) / 10
    return sum(extents(frequency >= height - 1e-9, nodes) ** 0.5 * height**2 * 0.1 for height in heights)
