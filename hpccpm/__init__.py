"""Predict behaviour and diagnosis from fMRI functional connectivity."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that the command line starts without NumPy.
_EXPORTS = {
    "CPMRegressor": "hpccpm.estimators.cpm_regressor",
    "InputError": "hpccpm.errors",
    "SparseLogisticRegression": "hpccpm.estimators.sparse_logistic_regression",
    "anatomy": "hpccpm.analyses.anatomy",
    "anova": "hpccpm.analyses.anova",
    "apply_classifier": "hpccpm.analyses.classifier_transfer",
    "classify": "hpccpm.analyses.classify",
    "compare": "hpccpm.analyses.compare",
    "contrast": "hpccpm.analyses.contrast",
    "cpm": "hpccpm.analyses.cpm",
    "execution": "hpccpm.engine.context",
    "ingest": "hpccpm.ingestion",
    "lesion": "hpccpm.analyses.lesion",
    "make_cohort": "hpccpm.cohort.build",
    "open_cohort": "hpccpm.cohort.store",
    "overlap": "hpccpm.analyses.overlap",
    "run_job": "hpccpm.job.runner",
    "save_cohort": "hpccpm.cohort.store",
    "set_phenotypes": "hpccpm.ingestion.phenotypes",
    "simulate": "hpccpm.cohort.simulation",
    "stability": "hpccpm.analyses.stability",
    "start_cluster": "hpccpm.clusters",
    "strength": "hpccpm.analyses.strength",
    "transfer": "hpccpm.analyses.transfer",
    "trials": "hpccpm.analyses.trials",
}
__all__ = sorted(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'hpccpm' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
