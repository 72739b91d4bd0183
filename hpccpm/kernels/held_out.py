"""Network strengths of observations that had no part in selecting the network, with no model fitted."""

import numpy as np

from hpccpm.kernels.compilation import kernel
from hpccpm.kernels.edges import Edges
from hpccpm.kernels.moments import FoldScaling, fold_scaling
from hpccpm.kernels.selection import Selection
from hpccpm.kernels.splits import Split
from hpccpm.kernels.strengths import fold_strength, gather_network


def held_out_strengths(edges: Edges, split: Split, selection: Selection, centred: bool = True) -> np.ndarray:
    """(target, sign, observation) sums of the edges that each observation's fold selected.

    Folds sum different edges, so their raw sums differ in level. `centred` ones are less the training mean.
    """
    out = np.zeros((len(selection.starts) - 1, len(split.fold)))
    _fill(edges, fold_scaling(edges, split, False), selection, split, centred, out)
    return out.reshape(-1, 2, len(split.fold))


@kernel
def _fill(
    edges: Edges, scaling: FoldScaling, selection: Selection, split: Split, centred: bool, out: np.ndarray
) -> None:
    strength = np.empty(out.shape[1])
    for index in range(len(out)):
        start, stop = selection.starts[index], selection.starts[index + 1]
        network = gather_network(edges, scaling, selection.edge[start:stop], selection.folds[start:stop])
        for fold in range(len(split.labels)):
            # Edges that cancel leave rounding error, which a correlation would magnify.
            if not fold_strength(edges, scaling, network, fold, strength):
                continue
            level = 0.0
            if centred:
                for row in split.order:
                    level += strength[row] * (split.fold[row] != fold)
            for row in split.held_out[split.held_out_starts[fold] : split.held_out_starts[fold + 1]]:
                out[index, row] = strength[row] - level / split.training_size[fold]
