"""Small cohorts with the phenotypes that a test names."""

import numpy as np
import pandas as pd

import hpccpm


def cohort_with(nodes=12, effect=0.0, declare=None, **columns):
    """Edges are noise, plus `effect` times `y` in every fifth. `declare` goes to `make_cohort`."""
    table, random = pd.DataFrame(columns), np.random.default_rng(0)
    if "y" not in table:
        table["y"] = random.standard_normal(len(table))
    fc = random.standard_normal((len(table), nodes * (nodes - 1) // 2))
    if effect:
        fc[:, ::5] += effect * np.outer(table["y"].fillna(0), np.resize([1, -1], fc[:, ::5].shape[1]))
    return hpccpm.make_cohort(fc, table, edge_order="upper", **declare or {})
