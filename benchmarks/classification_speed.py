"""Sparse logistic regression against liblinear on Takagi's design, and against plain NumPy on ABIDE.

python -m benchmarks.classification_speed takagi [--sets 10000]
python -m benchmarks.classification_speed connectome
"""

import argparse
import resource
import time

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import hpccpm
from benchmarks.classification_abide import open_abide
from hpccpm.analyses.classification_study import random_edges
from tests import slr_reference

PEER_SETS = 20


def timed(function, *arguments, **keywords):
    """The result, and the seconds that it took on the clock and on all cores together."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments, **keywords)
    return result, time.perf_counter() - wall, time.process_time() - cpu


def takagi(sets):
    cohort = hpccpm.simulate(subjects=174, nodes=268)
    edges = np.isin(cohort.edge, np.flatnonzero(cohort.planted)[:16])
    design = {"target": "diagnosis", "edges": edges, "cv": "loo"}
    hpccpm.classify(cohort, random_edge_sets=2, **design)
    result, wall, cpu = timed(hpccpm.classify, cohort, random_edge_sets=sets, **design)
    fits = 174 * sets
    print(f"hpccpm.classify: {fits:,} fits in {wall:.1f} s, {1e3 * cpu / fits:.3f} core-ms each")

    # The peer's folds are scaled and cut before its clock starts.
    fc, labels, folds = cohort.fc.values, result.observed.values, []
    for number in range(PEER_SETS):
        x = fc[:, random_edges(0, number, fc.shape[1], 16)]
        for held_out in np.eye(174, dtype=bool):
            train, test = slr_reference.prepare(x[~held_out], x[held_out])
            folds.append((train[:, :-1].copy(), labels[~held_out], test[:, :-1].copy()))

    def liblinear():
        for train, known, test in folds:
            LogisticRegression(l1_ratio=1, solver="liblinear").fit(train, known).predict_proba(test)

    with threadpool_limits(1):
        peer = timed(liblinear)[2] / len(folds)
    print(f"liblinear L1: {1e3 * peer:.3f} core-ms each, {peer * fits / cpu:.1f} times as long")


def connectome():
    cohort = open_abide()
    fc, autism = cohort.fc.values, cohort.DX_GROUP.values == 1
    fc = np.where(np.isnan(fc), np.nanmean(fc, axis=0), fc)
    test = np.arange(len(fc)) % 10 == 0
    model = hpccpm.SparseLogisticRegression().fit(fc[:50, :200], np.arange(50) % 2)
    with threadpool_limits(1):
        _, ours, _ = timed(model.fit, fc[~test], autism[~test])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"hpccpm: {ours:.1f} s, {model.support_.sum()} edges kept, {peak:.2f} GB peak for the process")
        train, held_out = slr_reference.prepare(fc[~test], fc[test])
        weights, plain, _ = timed(slr_reference.fit, train, autism[~test])
    print(f"NumPy, dual while edges outnumber subjects: {plain:.1f} s, {plain / ours:.1f} times as long")
    difference = abs(expit(held_out @ weights) - model.predict_proba(fc[test])[:, 1]).max()
    print(f"Largest difference in a held-out probability: {difference:.1g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("design", choices=["takagi", "connectome"])
    parser.add_argument("--sets", type=int, default=1000, help="random edge sets; Takagi drew 10,000")
    given = parser.parse_args()
    takagi(given.sets) if given.design == "takagi" else connectome()
