"""ABIDE as a cohort with no declared site, for tests on real data."""

from functools import cache

import numpy as np
import pandas as pd

import hpccpm


@cache
def load_abide(shared_data):
    """Every tenth edge, to keep the slow references quick."""
    folder = shared_data / "abide"
    table = pd.read_csv(folder / "Phenotypic_V1_0b_preprocessed1.csv", index_col="FILE_ID")
    subjects = (folder / "cc200_subjects.txt").read_text().split()
    table = table.loc[subjects, ["AGE_AT_SCAN", "DX_GROUP", "PIQ", "VIQ", "SITE_ID"]].reset_index()
    table = table.rename(columns={"SITE_ID": "place"})
    cohort = hpccpm.make_cohort(
        np.load(folder / "cc200_fisher_z.npy"), table, id_column="FILE_ID", edge_order="upper"
    )
    return cohort.isel(edge=slice(None, None, 10))
