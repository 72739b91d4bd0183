"""Selection by Pearson's or Spearman's r, at a p-value, a false discovery rate or a top fraction."""

from functools import lru_cache

import numpy as np

from hpccpm.kernels.edges import Edges, imputed_rows
from hpccpm.kernels.method import Method
from hpccpm.kernels.ranks import average_ranks
from hpccpm.kernels.selection import Selection, critical_r, select, sort_entries
from hpccpm.kernels.splits import TRAINING, UNUSED, Split, make_split, training_rows
from hpccpm.kernels.targets import Targets, prepare_targets

EDGES_RANKED_AT_ONCE = 128
CORRELATIONS_AT_ONCE = 8_000_000


def select_in_folds(
    edges: Edges, split: Split, covariates: np.ndarray | None, targets: np.ndarray, method: Method
) -> tuple[Selection, np.ndarray]:
    """The selection, and a (target, fold) mask of folds that were skipped and must be selected alone."""
    fold, controlled = split.fold, method.partial_selection or method.residual_edges
    covariates = covariates if controlled else None
    if len(split.labels) == 1:
        training = training_rows(split, 0)
        fold = np.where(training, TRAINING, UNUSED)
        if method.spearman:
            edges, targets = _rank_edges(edges, training), average_ranks(targets[:, training])
            covariates = None if covariates is None else average_ranks(covariates[training].T).T
            fold = fold[training]
    split = make_split(fold, covariates)
    prepared, freedom = prepare_targets(targets, split), split.freedom
    if covariates is not None and not method.partial_selection:
        # Only the edges are residuals: the target keeps its whole variance, as in a plain correlation.
        plain = prepare_targets(targets, make_split(fold))
        norm = plain.norm * plain.scale / prepared.scale
        prepared = prepared._replace(norm=np.where(np.isfinite(prepared.norm), norm, np.inf))
        freedom = split.training_size - 1
    if method.rule == "p":
        critical = critical_r(np.array(method.thresholds)[:, None], freedom)
        return select(edges, split, prepared, critical)[0], prepared.fragile
    return _select_by_order(edges, split, prepared, freedom, method), prepared.fragile


def _rank_edges(edges: Edges, training: np.ndarray) -> Edges:
    ranks = np.empty((len(edges.values), training.sum()), np.float32)
    for start in range(0, len(ranks), EDGES_RANKED_AT_ONCE):
        chosen = np.arange(start, min(len(ranks), start + EDGES_RANKED_AT_ONCE))
        ranks[chosen] = average_ranks(imputed_rows(edges, chosen, training, np.flatnonzero(training)))
    return Edges(ranks, np.zeros_like(edges.missing_starts), edges.missing_rows[:0])


def _select_by_order(
    edges: Edges, split: Split, targets: Targets, freedom: np.ndarray, method: Method
) -> Selection:
    """Shortlist edges at a looser p-value, with their correlations, and apply the rule to the shortlist."""
    total, loosest = len(edges.values), max(method.thresholds)
    pending, p = np.arange(len(targets.norm)), min(1.0, loosest * (1.001 if method.rule == "fdr" else 2))
    entries = []
    while len(pending):
        short = []
        step = max(1, int(CORRELATIONS_AT_ONCE / (min(1, 4 * p) * total * len(freedom))))
        for batch in np.split(pending, range(step, len(pending), step)):
            subset = Targets(*(array[batch] for array in targets))
            shortlist, correlations = select(edges, split, subset, critical_r(p, freedom)[None], keep_r=True)
            for index, target in enumerate(batch):
                start, middle, stop = shortlist.starts[2 * index : 2 * index + 3]
                strength = correlations[start:stop]
                cutoffs = _cutoffs(np.sort(strength.T)[:, ::-1], total, freedom, method)
                if (
                    method.rule == "top"
                    and p < 1
                    and (cutoffs[:, np.isfinite(subset.norm[index])] == 0).any()
                ):
                    short.append(target)
                    continue
                for level, cutoff in enumerate(cutoffs):
                    chosen = (strength >= cutoff) & (strength > 0)
                    kept = np.flatnonzero(chosen.any(axis=1))
                    network = 2 * (target * len(cutoffs) + level) + (kept >= middle - start)
                    folds = np.packbits(chosen[kept], axis=1, bitorder="little")
                    entries.append((network, shortlist.edge[start + kept], folds))
        pending, p = np.array(short, int), min(1.0, 3 * p)
    network, edge, folds = map(np.concatenate, zip(*entries, strict=True))
    return sort_entries(network, edge, folds, 2 * len(method.thresholds) * len(targets.norm))


def _cutoffs(ordered: np.ndarray, total: int, freedom: np.ndarray, method: Method) -> np.ndarray:
    """The least |r| that passes, as (threshold, fold), from each fold's |r| in falling order."""
    cutoffs, size = np.zeros((len(method.thresholds), len(ordered))), ordered.shape[1]
    for level, threshold in enumerate(method.thresholds):
        if method.rule == "top":
            count = max(1, round(threshold * total))
            cutoffs[level] = ordered[:, count - 1] if count <= size else 0
            continue
        for value in np.unique(freedom):
            rows = ordered[freedom == value]
            passes = rows >= _step_up_line(threshold / total, int(value), 1 << size.bit_length())[:size]
            cutoffs[level, freedom == value] = rows.min(axis=1, where=passes, initial=np.inf)
    return cutoffs


@lru_cache(maxsize=256)
def _step_up_line(step: float, freedom: int, length: int) -> np.ndarray:
    """The |r| that Benjamini and Hochberg ask of the strongest edge, the second, and so on."""
    return critical_r(np.minimum(1, step * np.arange(1, length + 1)), np.array(freedom))
