"""The covariates and sites that are regressed out of edges, as learnt from training rows alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from hpccpm.analyses.classification_scores import class_name
from hpccpm.cohort.schema import phenotype
from hpccpm.kernels.splits import RANK_TOLERANCE
from hpccpm.sampling.sample import Sample

SITE = ""
"""Stands for the site among the columns that terms come from."""


class Confounds(NamedTuple):
    terms: np.ndarray
    """(observation, term): the covariates' terms, then an indicator for each site"""
    is_site: np.ndarray
    """(term)"""

    def axes(self, train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The terms' training means, and the (axis, term) mixtures of them that are orthonormal there."""
        terms = self.terms[train]
        mean, varies = terms.mean(axis=0), np.ptp(terms, axis=0) > 0
        centred = terms - mean
        scale = np.divide(1, np.linalg.norm(centred, axis=0), out=np.zeros_like(mean), where=varies)
        _, singular, right = np.linalg.svd(centred * scale, full_matrices=False)
        kept = singular > RANK_TOLERANCE
        return mean, right[kept] * scale / singular[kept, None]

    def centred(self, mean: np.ndarray) -> np.ndarray:
        """A site that was not trained on has no offset of its own, and takes the average one."""
        centred = self.terms - mean
        unseen = ~self.terms[:, self.is_site & (mean > 0)].any(axis=1)
        centred[np.ix_(unseen, self.is_site)] = 0
        return centred

    def basis(self, train: np.ndarray) -> np.ndarray:
        """(axis, observation), as the kernels take it."""
        if not len(self.is_site):
            return np.empty((0, len(self.terms)))
        mean, axes = self.axes(train)
        return axes @ self.centred(mean).T


def make_confounds(sample: Sample) -> Confounds:
    none = np.empty((len(sample.rows), 0))
    covariates = none if sample.covariates is None else sample.covariates
    sites = none if sample.site is None else np.eye(len(sample.site_names))[sample.site]
    terms = np.hstack([covariates, sites])
    return Confounds(terms, np.arange(terms.shape[1]) >= covariates.shape[1])


def name_terms(
    cohort: xr.Dataset, sample: Sample, covariates: Sequence[str], terms: np.ndarray
) -> list[tuple[str, str]]:
    """Each term's column, and the category that it indicates. A number has no category."""
    names: list[tuple[str, str]] = []
    for name in covariates:
        column = phenotype(cohort, name).iloc[sample.rows]
        if np.array_equal(column, terms[:, len(names)]):
            names.append((name, ""))
        else:
            examples = terms[:, len(names) : len(names) + column.nunique()].argmax(axis=0)
            names += [(name, class_name(level)) for level in column.iloc[examples].tolist()]
    return names + [(SITE, site) for site in sample.site_names]
