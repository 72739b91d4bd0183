"""Yamashita's sparse logistic regression, transcribed plainly in float64: the twin of hpccpm.kernels.slr."""

import numpy as np
from scipy.special import expit


def prepare(train, test):
    """Centre, divide by the largest absolute training value, drop constants, and append a column of ones."""
    train, test = np.asarray(train, float), np.asarray(test, float)
    varies = np.ptp(train, axis=0) > 0
    mean = train.mean(axis=0)
    scale = np.abs(train - mean).max(axis=0)
    scaled = [(x - mean)[:, varies] / scale[varies] for x in (train, test)]
    return [np.column_stack([x, np.ones(len(x))]) for x in scaled]


def primal(x, alpha, b, u):
    covariance = np.linalg.inv(np.diag(alpha) + x.T @ (b[:, None] * x))
    w = covariance @ (x.T @ (b * u))
    return w, 1 - alpha * np.diag(covariance), ((x @ covariance) * x).sum(axis=1)


def dual(x, alpha, b, u):
    k = (x / alpha) @ x.T
    inverse = np.linalg.inv(k + np.diag(1 / b))
    w = x.T @ (inverse @ u) / alpha
    return w, (x * (inverse @ x)).sum(axis=0) / alpha, (k * inverse).sum(axis=1) / b


def penalised_likelihood(x, t, alpha, w):
    return -np.logaddexp(0, (1 - 2 * t) * (x @ w)).sum() - alpha @ w**2 / 2


def posterior_mode(solve, x, t, alpha, w):
    for _ in range(50):
        eta = x @ w
        b = np.maximum(expit(eta) * expit(-eta), 1e-12)
        proposed, gamma, _ = solve(x, alpha, b, eta + (t - expit(eta)) / b)
        step = proposed - w
        before = penalised_likelihood(x, t, alpha, w)
        while penalised_likelihood(x, t, alpha, w + step) < before - 1e-10:
            step /= 2
        w = w + step
        if np.abs(step).max() < 1e-9:
            break
    return w, gamma


def fit(design, t, method="variational", form="either", iterations=1000):
    """Weights after every one of the iterations. "either" is the dual while features outnumber rows."""
    x, t = design, np.asarray(t, float)
    alive = np.arange(x.shape[1])
    alpha, w, xi = np.ones(len(alive)), np.zeros(len(alive)), np.full(len(x), 2.0)
    for _ in range(iterations):
        solve = dual if form == "dual" or (form == "either" and len(alive) > len(x)) else primal
        if method == "variational":
            b = np.tanh(xi / 2) / (2 * xi)
            w, gamma, v = solve(x, alpha, b, (t - 0.5) / b)
            xi = np.sqrt(np.maximum((x @ w) ** 2 + v, 1e-30))
        else:
            w, gamma = posterior_mode(solve, x, t, alpha, w)
        with np.errstate(divide="ignore", invalid="ignore"):
            alpha = gamma / w**2
        keep = (alpha > 0) & (alpha < 1e8)
        if not keep.all():
            x, alive, alpha, w = x[:, keep], alive[keep], alpha[keep], w[keep]
        if not len(alive):
            break
    weights = np.zeros(design.shape[1])
    weights[alive] = w
    return weights


def probabilities(train, t, test, **options):
    train, test = prepare(train, test)
    return expit(test @ fit(train, t, **options))
