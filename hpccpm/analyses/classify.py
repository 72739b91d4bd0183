"""Telling two groups apart by sparse logistic regression, as in Takagi et al."""

from typing import Annotated, Literal

import xarray as xr
from pydantic import Field

from hpccpm import engine
from hpccpm.analyses import Analysis, options
from hpccpm.analyses.classification_plan import plan_classification
from hpccpm.analyses.classification_result import build_result, held_out_predictions
from hpccpm.analyses.classification_study import edge_set_null, label_null, observe
from hpccpm.analyses.classification_tables import summary, tables
from hpccpm.analyses.networks import NetworkSetting
from hpccpm.settings import validated

ClassLabel = str | int | float | None


@validated
def classify(
    cohort: xr.Dataset,
    target: Annotated[str, Field(description="The phenotype that holds the two classes.")],
    *,
    positive: Annotated[
        ClassLabel,
        Field(description="The class that probabilities are of. By default the one that sorts last."),
    ] = None,
    edges: Annotated[
        NetworkSetting | None, Field(description="The network to classify from. By default every edge.")
    ] = None,
    allow_circular: options.AllowCircular = False,
    separate_ids: options.SeparateIds = False,
    threshold: Annotated[
        options.Share | None,
        options.Number,
        Field(
            description="If set, each training fold first selects the edges that differ between the classes."
        ),
    ] = None,
    threshold_type: Annotated[
        Literal["p", "fdr", "top"],
        Field(description="A two-sided p-value, a false discovery rate, or the top share of edges."),
    ] = "p",
    method: Annotated[
        Literal["variational", "laplace"],
        Field(description="How the posterior of the weights is approximated."),
    ] = "variational",
    cv: options.Folding = 10,
    repeats: options.Repeats = 1,
    stratified: Annotated[bool, Field(description="Balance the classes over a number of folds.")] = True,
    covariates: options.Covariates = (),
    categorical: options.Categorical = (),
    where: options.Where = None,
    parents: options.Parents = (),
    zygosity: options.Zygosity = (),
    task_block: options.TaskBlock = (),
    permutations: options.Permutations = 0,
    random_edge_sets: Annotated[
        options.Resamples, Field(description="Random networks of the same size to compare with.")
    ] = 0,
    bootstraps: options.Bootstraps = 1000,
    seed: options.Seed = 0,
) -> xr.Dataset:
    """Classify held-out subjects by sparse logistic regression, and test the result against two nulls.

    Each training fold regresses sites and covariates out of the edges, selects among them if there is a
    `threshold`, and fits a classifier that prunes those it does not need. Permuted labels show whether it
    beats chance, and random edge sets whether these edges beat others. The result also holds the whole
    sample's classifier, for `apply_classifier`.

    Examples
    --------
    >>> import hpccpm
    >>> cohort = hpccpm.simulate(subjects=150, nodes=40, effect=0.6)
    >>> result = hpccpm.classify(cohort, target="diagnosis", edges=cohort.planted != 0, permutations=99)
    >>> float(result.p_value.sel(metric="auc"))
    0.01
    """
    settings = {name: value for name, value in locals().items() if name != "cohort"}
    plan = plan_classification(cohort, settings)
    with engine.share(plan.study) as study:
        fits = observe(study)
        scores = held_out_predictions(plan, fits).score()
        by_chance = label_null(study, permutations, scores)
        by_other_edges = edge_set_null(study, random_edge_sets, scores, sizes=fits["sizes"][0])
    return build_result(plan, fits, by_chance, by_other_edges)


ANALYSIS = Analysis(classify, tables, summary)
