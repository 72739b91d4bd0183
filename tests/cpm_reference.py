"""CPM the slow, obvious way: every fold refitted from scratch in float64."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from sklearn.linear_model import Ridge


@dataclass
class Refit:
    predictions: np.ndarray  # (model, observation)
    networks: np.ndarray  # (fold, sign, edge)


def design(covariates, size):
    if covariates is None:
        return np.ones((size, 1))
    spread = covariates.std(axis=0)
    return np.column_stack(
        [np.ones(size), (covariates - covariates.mean(axis=0)) / np.where(spread, spread, 1)]
    )


def residuals(values, terms, training=slice(None)):
    values = values - values[training][0]
    return values - terms @ np.linalg.lstsq(terms[training], values[training], rcond=1e-9)[0]


def impute(fc, training):
    fc = np.ma.masked_invalid(fc.astype(np.float64))
    return np.where(fc.mask, fc[training].mean(axis=0).filled(0), fc.data)


def select(fc, target, covariates, threshold=0.01, rule="p", spearman=False, partial=True):
    if spearman:
        fc, target = stats.rankdata(fc, axis=0), stats.rankdata(target)
        covariates = None if covariates is None else stats.rankdata(covariates, axis=0)
    terms = design(covariates, len(fc))
    target_terms = terms if partial else terms[:, :1]
    x, y = residuals(fc, terms), residuals(target, target_terms)
    varies = (x.std(axis=0) > 1e-9 * fc.std(axis=0)) & (np.ptp(fc, axis=0) > 0) & (np.ptp(target) > 0)
    r = np.zeros(fc.shape[1])
    r[varies] = np.clip(y @ x[:, varies] / np.linalg.norm(x[:, varies], axis=0) / np.linalg.norm(y), -1, 1)
    freedom = len(fc) - np.linalg.matrix_rank(target_terms, tol=1e-7) - 1
    p = stats.beta.sf(r**2, 0.5, freedom / 2)
    if rule == "top":
        chosen = np.abs(r) >= np.sort(np.abs(r))[-max(1, round(threshold * len(r)))]
    else:
        chosen = stats.false_discovery_control(p) <= threshold if rule == "fdr" else p < threshold
    return np.array([chosen & (r > 0), chosen & (r < 0)])


def least_squares(features, target, training):
    features = features[:, np.ptp(features[training], axis=0) > 0]
    features = (features - features[training].mean(axis=0)) / features[training].std(axis=0)
    mean = target[training].mean()
    return mean + features @ np.linalg.lstsq(features[training], target[training] - mean, rcond=1e-7)[0]


def fit_fold(
    fc, target, training, covariates=None, control=("selection",), standardize=False, ridge=None, **rule
):
    """Predictions for every row, and the networks, from the `training` rows."""
    fc = impute(fc, training)
    controlled = covariates is not None and ("selection" in control or "edges" in control)
    known = covariates[training] if controlled else None
    networks = select(fc[training], target[training], known, partial="selection" in control, **rule)
    terms = design(covariates, len(fc))
    fc = residuals(fc, terms if "edges" in control else terms[:, :1], training)
    if standardize:
        fc = fc / np.where(networks.any(axis=0), fc[training].std(axis=0, ddof=1), 1)
    strengths = fc @ networks.T
    if ridge is None:
        predictions = [least_squares(strengths[:, used], target, training) for used in ([0], [1], [0, 1])]
    else:
        blank = np.zeros((len(fc), 1))
        features = [np.hstack([blank, fc[:, mask]]) for mask in (*networks, networks.any(axis=0))]
        predictions = [Ridge(ridge).fit(each[training], target[training]).predict(each) for each in features]
    if covariates is not None:
        baseline = least_squares(covariates, target, training)
        if ridge is None:
            full = least_squares(np.hstack([covariates, strengths]), target, training)
        else:
            rest = residuals(features[2], terms, training)
            full = baseline + Ridge(ridge).fit(rest[training], (target - baseline)[training]).predict(rest)
        predictions += [baseline, full]
    return np.array(predictions), networks


def refit(fc, target, fold, **options):
    predictions, networks = 0, []
    for number in range(fold.max() + 1):
        everyone, chosen = fit_fold(fc, target, fold != number, **options)
        predictions = predictions + everyone * (fold == number)
        networks.append(chosen)
    return Refit(predictions, np.array(networks))


def partial_r(first, second, terms):
    return stats.pearsonr(residuals(first, terms), residuals(second, terms)).statistic
