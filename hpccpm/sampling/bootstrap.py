"""Resampling whole subjects or families, within their sites."""

from dataclasses import dataclass

import numpy as np

from hpccpm.sampling.randomness import random_keys
from hpccpm.sampling.sample import Sample

INTERVAL = (0.025, 0.975)


@dataclass(frozen=True)
class Bootstrap:
    family: np.ndarray
    """(observation)"""
    by_site: np.ndarray
    """Families, site after site."""
    site_start: np.ndarray
    """(family) where its site starts in `by_site`"""
    site_size: np.ndarray
    """(family)"""
    seed: int

    def __call__(self, resamples: range) -> list[np.ndarray]:
        """Each resample's rows."""
        keys = random_keys(self.seed, "bootstraps", resamples, len(self.by_site))
        drawn = self.by_site[self.site_start + (keys % self.site_size.astype(np.uint64)).astype(np.int64)]
        rows = np.arange(len(self.family))
        return [rows.repeat(np.bincount(each, minlength=len(self.by_site))[self.family]) for each in drawn]


def make_bootstrap(sample: Sample, seed: int) -> Bootstrap:
    first_row = np.unique(sample.family, return_index=True)[1]
    site = np.zeros(len(first_row), int) if sample.site is None else sample.site[first_row]
    sizes = np.bincount(site)
    return Bootstrap(
        sample.family, np.argsort(site, kind="stable"), (sizes.cumsum() - sizes)[site], sizes[site], seed
    )
