"""A fitted CPM as one weight per edge, the form in which it is saved and applied to new observations."""

from typing import NamedTuple

import numpy as np

from hpccpm.kernels.edges import Edges, imputed_rows
from hpccpm.kernels.method import Design, Method
from hpccpm.kernels.regression import COVARIATE_MODELS, MODELS, solve_pair
from hpccpm.kernels.selection import Selection, selected
from hpccpm.kernels.splits import Split, training_rows


class Model(NamedTuple):
    network: np.ndarray
    """(sign, edge) bool"""
    mean: np.ndarray
    """(edge) over the training rows; 0 outside the networks"""
    weight: np.ndarray
    """(model, edge)"""
    intercept: float


def apply_model(model: Model, fc: np.ndarray) -> np.ndarray:
    """(model, observation) predictions from (observation, edge). A missing edge takes its training mean."""
    used = np.flatnonzero(model.weight.any(axis=0))
    deviations = fc[:, used].astype(np.float64) - model.mean[used]
    return model.intercept + model.weight[:, used] @ np.where(np.isnan(deviations), 0, deviations).T


class Features(NamedTuple):
    """The selected edges as one training fold sees them. Matrices are (edge, observation)."""

    mean: np.ndarray
    scale: np.ndarray
    plain: np.ndarray
    residual: np.ndarray
    """With the covariates regressed out."""


def regress_out(values: np.ndarray, split: Split, fold: int) -> np.ndarray:
    """Residuals, along the last axis, from the training rows' regression on the split's basis."""
    basis = split.basis[:, split.position]
    return values - values @ (basis * training_rows(split, fold)).T @ split.inverse[:, :, fold] @ basis


def fold_features(edges: Edges, chosen: np.ndarray, split: Split, fold: int, method: Method) -> Features:
    training = training_rows(split, fold)
    values = imputed_rows(edges, chosen, training, np.arange(len(training)))
    mean = values @ training / training.sum()
    values -= mean[:, None]
    residual = regress_out(values, split, fold) if len(split.basis) > 1 else values
    plain, scale = residual if method.residual_edges else values, np.ones(len(chosen))
    if method.standardize:
        scale = 1 / plain[:, training].std(axis=1, ddof=1)
        plain, residual = plain * scale[:, None], residual * scale[:, None]
    return Features(mean, scale, plain, residual)


def _ridge(features: np.ndarray, target: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """(penalty, edge) weights for centred (edge, observation) features."""
    from sklearn.linear_model import ridge_regression

    if not len(features):
        return np.zeros((len(penalties), 0))
    copies = np.repeat(target[:, None], len(penalties), axis=1)
    weights = ridge_regression(features.T, copies, penalties, solver="cholesky", check_input=False)
    return weights.reshape(len(penalties), -1)


def edge_weights(
    features: np.ndarray, positive: np.ndarray, target: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """(penalty, model, edge) from centred training data. Without any, a network's edges share a weight."""
    members = np.array([positive, ~positive, np.ones_like(positive)])
    weights = np.zeros((max(1, len(penalties)), *members.shape))
    if len(penalties):
        for model, member in enumerate(members):
            weights[:, model, member] = _ridge(features[member], target, penalties)
    else:
        a, b = members[:2] @ features
        for model, (with_a, with_b) in enumerate([(1, 0), (0, 1), (1, 1)]):
            slopes = solve_pair(with_a * a @ a, with_b * b @ b, a @ b, a @ target, b @ target)
            weights[0, model] = np.array(slopes) @ members[:2]
    return weights


def fold_edges(selection: Selection, pair: int, folds: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A pair of networks' edges, which of them are positive, and the (entry, fold) mask."""
    (first, in_first), (second, in_second) = (
        selected(selection, 2 * pair + sign, folds) for sign in range(2)
    )
    edge = np.append(first, second)
    return edge, np.arange(len(edge)) < len(first), np.vstack([in_first, in_second])


def predict_by_ridge(
    edges: Edges,
    selection: Selection,
    split: Split,
    design: Design,
    targets: np.ndarray,
    method: Method,
    penalties: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Predictions and sizes as from `regression.predict`. `penalties` is (target, fold, penalty)."""
    folds, levels = len(split.labels), (len(selection.starts) - 1) // (2 * len(targets))
    models = len(MODELS) + len(COVARIATE_MODELS) * (design.covariates is not None)
    predictions = np.zeros((len(targets), levels, penalties.shape[2], models, targets.shape[1]))
    sizes = np.zeros((*predictions.shape[:3], folds, 2), np.int64)
    for target, level in np.ndindex(len(targets), levels):
        edge, positive, mask = fold_edges(selection, target * levels + level, folds)
        for fold, kept in enumerate(mask.T):
            training, held_out, out = (
                training_rows(split, fold),
                split.fold == fold,
                predictions[target, level],
            )
            features = fold_features(edges, edge[kept], split, fold, method)
            mean = targets[target, training].mean()
            centred, penalty = targets[target] - mean, penalties[target, fold]
            weights = edge_weights(features.plain[:, training], positive[kept], centred[training], penalty)
            out[:, : len(MODELS), held_out] = mean + weights @ features.plain[:, held_out]
            sizes[target, level, :, fold] = positive[kept].sum(), (~positive[kept]).sum()
            if models > len(MODELS):
                rest = regress_out(np.where(training, centred, 0), split, fold)
                added = (
                    _ridge(features.residual[:, training], rest[training], penalty)
                    @ features.residual[:, held_out]
                )
                out[:, -2, held_out], out[:, -1, held_out] = (
                    mean - rest[held_out],
                    mean - rest[held_out] + added,
                )
    return predictions.reshape(len(targets), -1, *predictions.shape[3:]), sizes.reshape(
        len(targets), -1, folds, 2
    )
