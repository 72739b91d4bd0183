"""Sparse logistic regression as a scikit-learn classifier."""

from numbers import Integral
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from hpccpm.errors import InputError, some
from hpccpm.kernels import slr


class SparseLogisticRegression(ClassifierMixin, BaseEstimator):
    """Two-class logistic regression that prunes features by automatic relevance determination.

    This is the method of Yamashita et al. (2008), not an L1 penalty: each weight has its own Gaussian prior,
    whose precision is learnt, so there is no strength to tune. Features are centred and scaled by their
    training values, a missing one (NaN) takes its training mean, and they may far outnumber observations.

    Parameters
    ----------
    method : {"variational", "laplace"}, default "variational"
        How the posterior of the weights is approximated.
    iterations : int, default 1000
        The most updates of the precisions. A fit ends sooner once they have settled.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels, sorted. Positive logits favour the second.
    coef_ : ndarray of shape (1, n_features)
        Weights in the features' own units. Those of pruned features are exactly zero.
    intercept_ : ndarray of shape (1,)
    support_ : ndarray of shape (n_features,)
        True for the features that were kept.
    mean_ : ndarray of shape (n_features,)
        What stands in for a missing value of a kept feature; zero for the others.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 500))
    >>> y = X[:, 3] - X[:, 7] > 0
    >>> model = SparseLogisticRegression().fit(X, y)
    >>> sorted(np.argsort(-abs(model.coef_[0]))[:2].tolist())
    [3, 7]
    """

    classes_: np.ndarray
    coef_: np.ndarray
    intercept_: np.ndarray
    support_: np.ndarray
    mean_: np.ndarray

    def __init__(self, method: slr.Method = "variational", iterations: int = slr.ITERATIONS) -> None:
        self.method = method
        self.iterations = iterations

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to (observation, feature) values and labels of two classes."""
        if self.method not in get_args(slr.Method):
            raise InputError(f"method={self.method!r} is not valid. Choose 'variational' or 'laplace'.")
        if not isinstance(self.iterations, Integral) or self.iterations < 1:
            raise InputError(f"iterations={self.iterations!r} is not valid. Give a whole number above 0.")
        values, y = validate_data(self, X, y, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan")
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) != 2:
            found = "one class" if len(classes) == 1 else f"{len(classes)} classes"
            raise InputError(f"Only binary classification is supported, and y has {found}: {some(classes)}.")
        count, width = values.shape
        rows = np.arange(count)
        model, _ = slr.fit(
            np.require(values.T, requirements=["C", "W"]),
            np.arange(width),
            labels.astype(np.float64),
            train=rows,
            test=rows[:0],
            confounds=np.empty((0, count)),
            method=self.method,
            iterations=int(self.iterations),
        )
        self.classes_, self.coef_, self.mean_ = classes, np.zeros((1, width)), np.zeros(width)
        self.coef_[0, model.features] = model.weights / model.scales
        self.mean_[model.features] = model.means
        self.intercept_ = model.bias - self.coef_ @ self.mean_
        self.support_ = self.coef_[0] != 0
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The log odds of `classes_[1]`."""
        check_is_fitted(self)
        values = validate_data(self, X, reset=False, ensure_all_finite="allow-nan")[:, self.support_]
        imputed = np.where(np.isnan(values), self.mean_[self.support_], values)
        return imputed @ self.coef_[0, self.support_] + self.intercept_[0]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """An (observation, class) array of probabilities."""
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likelier class, or the first where they are equally likely."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(np.intp)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        return tags
