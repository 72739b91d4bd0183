"""Autism on ABIDE: sparse logistic regression beside scikit-learn's L1 and L2, on the same folds.

    python -m benchmarks.classification_abide [--cv 10 SITE_ID] [--models slr selected l1 l2] [--save STORE]

The peers get the edges as hpccpm's classifier does: imputed, rid of site means and scaled within each
training fold. Their penalty is scikit-learn's default, C = 1. Their time is that of fit and predict alone.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import hpccpm
from hpccpm.analyses.classification_scores import ClassScorer

ABIDE = Path(__file__).resolve().parents[2] / "shared" / "data" / "abide"
AUTISM = {"target": "DX_GROUP", "positive": 1, "bootstraps": 0}
THRESHOLDS = {"slr": None, "selected": 0.01}
PEERS = {"l1": {"l1_ratio": 1, "solver": "liblinear", "random_state": 0}, "l2": {"max_iter": 1000}}


def open_abide():
    table = pd.read_csv(ABIDE / "Phenotypic_V1_0b_preprocessed1.csv", index_col="FILE_ID")
    table = table.loc[(ABIDE / "cc200_subjects.txt").read_text().split(), ["DX_GROUP", "SITE_ID"]]
    fc = np.load(ABIDE / "cc200_fisher_z.npy")
    return hpccpm.make_cohort(
        fc, table.reset_index(), id_column="FILE_ID", site_column="SITE_ID", edge_order="upper"
    )


def prepared(fc, site, train):
    x = np.nan_to_num(fc - np.nanmean(fc[train], axis=0, dtype=float))
    for number in np.unique(site[train]):
        x[site == number] -= x[train & (site == number)].mean(axis=0)
    return x / abs(x[train]).max(axis=0)


def run_peer(cohort, design, options):
    fc, site, labels = cohort.fc.values[design.row], design.site_number.values, design.observed.values
    logits, kept, seconds = np.zeros(len(fc)), [], 0.0
    for number in np.unique(design.fold):
        train = design.fold.values[0] != number
        x = prepared(fc, site, train)
        known, held_out, started = x[train], x[~train], time.process_time()
        with threadpool_limits(1):
            model = LogisticRegression(**options).fit(known, labels[train])
            logits[~train] = model.decision_function(held_out)
        seconds += time.process_time() - started
        kept.append(np.count_nonzero(model.coef_))
    return ClassScorer(site)(logits, labels)[0], ClassScorer()(logits, labels)[0], np.mean(kept), seconds


def run_own(cohort, cv, threshold):
    started = time.process_time()
    result = hpccpm.classify(cohort, cv=cv, threshold=threshold, **AUTISM)
    within, pooled = (float(result[name].sel(metric="auc")) for name in ("score", "pooled_score"))
    return within, pooled, float(result.edges_kept.mean()), time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cv", nargs="+", default=["10", "SITE_ID"])
    parser.add_argument("--models", nargs="+", default=[*THRESHOLDS, *PEERS], choices=[*THRESHOLDS, *PEERS])
    parser.add_argument("--save", type=Path, help="only write the cohort here, for a job to use")
    given, cohort = parser.parse_args(), open_abide()
    if given.save:
        return hpccpm.save_cohort(cohort, given.save)
    for cv in (int(each) if each.isdigit() else each for each in given.cv):
        design = hpccpm.classify(cohort, cv=cv, threshold=1e-4, **AUTISM)
        for name in given.models:
            figures = (
                run_peer(cohort, design, PEERS[name])
                if name in PEERS
                else run_own(cohort, cv, THRESHOLDS[name])
            )
            line = "AUC {:.3f} within site, {:.3f} pooled; {:,.0f} edges kept; {:.1f} core-seconds"
            print(f"cv={cv}, {name}: {line.format(*figures)}", flush=True)


if __name__ == "__main__":
    main()
