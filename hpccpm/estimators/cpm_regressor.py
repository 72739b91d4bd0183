"""CPM as a scikit-learn regressor."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from hpccpm.analyses import options
from hpccpm.kernels.cross_validation import Task, fit_model
from hpccpm.kernels.edges import edge_major
from hpccpm.kernels.method import Design, Method
from hpccpm.kernels.model import apply_model
from hpccpm.kernels.regression import MODELS
from hpccpm.settings import settings_model, validate


class CPMRegressor(RegressorMixin, BaseEstimator):
    """Connectome-based predictive modelling on an (observation, edge) array, in which NaN is missing.

    Parameters
    ----------
    threshold
        The two-sided p-value below which an edge's Pearson correlation with the target selects it.
    model
        The network or networks whose strengths predict the target.
    standardize_edges
        Scale each edge by its training SD before summing.

    Attributes
    ----------
    positive_edges_, negative_edges_
        Boolean masks of the two networks.
    coef_, intercept_
        The same model as a linear function of the edges.
    """

    def __init__(
        self,
        threshold: options.Share = 0.01,
        model: Literal["positive", "negative", "combined"] = "combined",
        standardize_edges: bool = False,
    ) -> None:
        self.threshold = threshold
        self.model = model
        self.standardize_edges = standardize_edges

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        settings = validate(settings_model(CPMRegressor.__init__), self.get_params())
        fc, target = self._validate(X, y, y_numeric=True, ensure_min_samples=3)
        # The kernels read float32, which would lose the detail of float64 values with a large offset.
        offset = np.nan_to_num(np.fmin.reduce(fc, axis=0)) if fc.dtype == np.float64 else np.float32(0)
        method = Method((settings["threshold"],), standardize=settings["standardize_edges"])
        task = Task(edge_major(fc - offset), Design(), method)
        fitted, _ = fit_model(
            task,
            np.ones(len(fc), bool),
            check_array(target.astype(np.float64), ensure_2d=False, input_name="y"),
        )
        self._fitted = fitted._replace(
            mean=fitted.mean + offset, weight=fitted.weight[[MODELS.index(self.model)]]
        )
        self.positive_edges_, self.negative_edges_ = fitted.network
        self.coef_ = self._fitted.weight[0]
        self.intercept_ = fitted.intercept - self.coef_ @ self._fitted.mean
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return apply_model(self._fitted, self._validate(X, reset=False))[0]

    def _validate(self, *data: ArrayLike, **checks: Any) -> Any:
        return validate_data(
            self, *data, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan", **checks
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
