"""Connectome-based predictive modelling (Shen et al., 2017)."""

from typing import Annotated, Literal

import xarray as xr
from pydantic import Field

from hpccpm import engine
from hpccpm.analyses import Analysis, options
from hpccpm.analyses.cpm_plan import plan_cpm
from hpccpm.analyses.cpm_result import build_result, headline, observed_scores
from hpccpm.analyses.cpm_study import null_scores, observe
from hpccpm.analyses.cpm_tables import summary, tables
from hpccpm.analyses.networks import NetworkSetting
from hpccpm.settings import validated


@validated
def cpm(
    cohort: xr.Dataset,
    target: Annotated[
        str | Annotated[options.Columns, Field(min_length=1)],
        Field(description="The phenotype to predict, or a list of them, corrected for together."),
    ],
    *,
    cv: options.Folding = 10,
    repeats: options.Repeats = 1,
    threshold: options.Thresholds = (0.01,),
    threshold_type: Annotated[
        Literal["p", "fdr", "top"],
        Field(description="A two-sided p-value, a false discovery rate, or a top share of the edges."),
    ] = "p",
    selection: Annotated[
        Literal["pearson", "spearman", "t"],
        Field(description="The edge statistic. `t` compares two groups, and adds AUC."),
    ] = "pearson",
    standardize_edges: Annotated[
        bool, Field(description="Scale each edge by its training SD before summing.")
    ] = False,
    ridge: options.Penalties = (),
    inner_folds: Annotated[
        int,
        Field(
            ge=2,
            le=100,
            description="Folds, inside each training fold, that choose among thresholds and penalties.",
        ),
    ] = 5,
    edges: Annotated[
        NetworkSetting | None, Field(description="Select only among this network's edges.")
    ] = None,
    allow_circular: options.AllowCircular = False,
    separate_ids: options.SeparateIds = False,
    connectomes: Annotated[
        str | None,
        Field(description="A column, such as the task, whose observations form one predictor per subject."),
    ] = None,
    covariates: options.Covariates = (),
    categorical: options.Categorical = (),
    control: options.Control = ("selection", "scoring"),
    where: options.Where = None,
    outlier_sd: options.OutlierSD = None,
    transform: options.Transform = None,
    parents: options.Parents = (),
    zygosity: options.Zygosity = (),
    task_block: options.TaskBlock = (),
    permutations: options.Permutations = 1000,
    bootstraps: options.Bootstraps = 1000,
    seed: options.Seed = 0,
) -> xr.Dataset:
    """Predict a phenotype from the edges that correlate with it, and test the prediction by permutation.

    Each training fold selects the edges that correlate with the target, sums the positive and the
    negative ones into two strengths, and regresses the target on each and on both. Held-out predictions
    are pooled and scored. Every permutation repeats all of that on a shuffled target.

    Examples
    --------
    >>> import hpccpm
    >>> cohort = hpccpm.simulate(subjects=200, nodes=60, effect=0.5)
    >>> result = hpccpm.cpm(cohort, target="score", permutations=99)
    >>> float(result.p_value.sel(model="combined", metric="r"))
    0.01
    """
    settings = {name: value for name, value in locals().items() if name != "cohort"}
    plan = plan_cpm(cohort, settings)
    with engine.share(plan.study) as study:
        fits = observe(study)
        scores = observed_scores(plan, fits)
        null = null_scores(study, permutations, scores, headline(plan, scores))
    return build_result(plan, fits, scores, null)


ANALYSIS = Analysis(cpm, tables, summary)
