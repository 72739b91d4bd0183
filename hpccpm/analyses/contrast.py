"""Networks that separate people high on one score alone from those high on another (Wang et al.)."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from hpccpm import engine
from hpccpm.analyses import Analysis, options
from hpccpm.analyses.contrast_groups import specific_groups
from hpccpm.analyses.cpm_result import NETWORKS
from hpccpm.analyses.frozen import check_network, network_strengths
from hpccpm.analyses.identity import identifiers
from hpccpm.analyses.networks import Network, NetworkSetting, read_network, refuse_circular
from hpccpm.analyses.results import (
    atlas_coordinates,
    exclusion_table,
    exclusion_variables,
    label_edges,
    long_table,
    permutation_notes,
    records,
    result_attrs,
    text,
)
from hpccpm.analyses.scores import Scorer, significance
from hpccpm.analyses.strength import group_statistics
from hpccpm.errors import InputError
from hpccpm.kernels.anova import two_way_anova
from hpccpm.kernels.edges import Edges, edge_major
from hpccpm.kernels.held_out import held_out_strengths
from hpccpm.kernels.method import Method
from hpccpm.kernels.regression import MODELS
from hpccpm.kernels.selection import Selection, selected
from hpccpm.kernels.splits import TRAINING, Split, make_split
from hpccpm.kernels.thresholds import select_in_folds
from hpccpm.sampling.folds import make_folds
from hpccpm.sampling.permutations import PermutedTargets, permuted_targets
from hpccpm.settings import validated

FROM_STRENGTHS = np.array([[1.0, 0], [0, 1], [1, -1]])
TOWARDS_FIRST = np.array([[1.0], [-1], [1]])
PUBLISHED_NOTE = (
    "The table `published` holds Wang et al.'s t-tests, which are not valid: the one between networks "
    "ignores the groups, and those between groups are circular unless other people selected the edges."
)


@dataclass(frozen=True)
class Study:
    group: np.ndarray
    scorer: Scorer
    permuted: PermutedTargets | None
    edges: Edges
    fold: np.ndarray
    method: Method
    fixed: np.ndarray | None
    """(sign, observation) strengths of a given network, in place of any selection"""

    def select(self, fold: np.ndarray, targets: np.ndarray) -> tuple[Split, Selection]:
        split = make_split(fold)
        return split, select_in_folds(self.edges, split, self.scorer.covariates, targets, self.method)[0]

    def strengths(self, targets: np.ndarray) -> np.ndarray:
        """(target, model, observation)"""
        if self.fixed is not None:
            return (FROM_STRENGTHS @ self.fixed)[None].repeat(len(targets), 0)
        return FROM_STRENGTHS @ held_out_strengths(self.edges, *self.select(self.fold, targets))

    def score(self, strengths: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(target, model, metric), each network in the direction that it was selected for."""
        scores = self.scorer(strengths * TOWARDS_FIRST, targets)
        return scores[..., [self.scorer.metrics.index(metric) for metric in ("auc", "r")]]


@validated
def contrast(
    cohort: xr.Dataset,
    *,
    first: Annotated[str, Field(description="The score whose group has the stronger positive network.")],
    second: Annotated[str, Field(description="The score whose group has the stronger negative network.")],
    top: Annotated[
        float, Field(gt=0, lt=1, description="The share of subjects who count as high on a score, with ties.")
    ] = 0.55,
    cv: options.Folding = "loo",
    threshold: Annotated[
        options.Share, options.Number, Field(description="The two-sided p-value that selects edges.")
    ] = 0.01,
    edges: Annotated[
        NetworkSetting | None, Field(description="Score this network, from other people, and select none.")
    ] = None,
    allow_circular: options.AllowCircular = False,
    separate_ids: options.SeparateIds = False,
    procedure: Annotated[
        Literal["permutation", "wang"], Field(description="`wang` adds the published t-tests.")
    ] = "permutation",
    covariates: options.Covariates = (),
    categorical: options.Categorical = (),
    where: options.Where = None,
    outlier_sd: Annotated[
        options.OutlierSD,
        Field(description="First leave out subjects this many SDs from either score's mean."),
    ] = None,
    parents: options.Parents = (),
    zygosity: options.Zygosity = (),
    permutations: options.Permutations = 1000,
    seed: options.Seed = 0,
) -> xr.Dataset:
    """Compare the subjects who are high on only the first score with those high on only the second.

    Each training fold selects the edges that differ between the two groups by a t-test. Held-out subjects
    get both networks' strengths, less the training mean, and their difference. AUC says how well each
    separates the groups, and every permutation of the groups repeats the selection.

    Examples
    --------
    >>> import hpccpm
    >>> cohort = hpccpm.simulate(subjects=600, nodes=30, effect=2)
    >>> result = hpccpm.contrast(cohort, first="anxiety", second="depression", permutations=99)
    >>> float(result.p_value.sel(model="combined", metric="auc"))
    0.01
    """
    settings = {name: value for name, value in locals().items() if name != "cohort"}
    sample, cutoffs = specific_groups(cohort, settings)
    notes, fc, group = list(sample.notes), cohort["fc"].values, sample.target
    fixed, fold, strata, description = None, np.zeros(len(group), int), None, "a given network"
    if edges is None:
        folds = make_folds(cohort, sample, cv, seed=seed)
        if len(folds.fold) > 1:
            raise InputError(f"cv: {folds.description} has several repeats, but a contrast takes one.")
        fold, strata, description = folds.fold[0], folds.strata, folds.description
    else:
        network = read_network(edges, cohort)
        scored = cohort.isel(observation=sample.rows)
        notes += check_network(network) + refuse_circular(
            network, sample.subject_ids, allow_circular, cohort=scored, separate_ids=separate_ids
        )
        fixed = network_strengths(network, fc[sample.rows])[:2]
    permuted = permuted_targets(sample, seed, strata, keep_values=True) if permutations else None
    notes += permutation_notes(sample.name, permuted.exchangeability, permutations) if permuted else []
    scorer, method = (
        Scorer(sample.site, sample.covariates, auc=True),
        Method((threshold,), partial_selection=True),
    )
    study = Study(group, scorer, permuted, edge_major(fc, sample.rows), fold, method, fixed)

    with engine.share(study) as shared:
        fit = engine.run(engine.Work("folds", 1, _observe, 1), shared)
        null = np.empty((0, *fit["score"].shape))
        if permutations:
            headline = engine.Headline("combined auc", "score", (2, 0), float(fit["score"][2, 0]))
            work = engine.Work("permutations", permutations, _permute, 256, 64, headline=headline)
            null = engine.run(work, shared)["score"]

    names = [f"{first}-specific", f"{second}-specific"]
    difference, _, cohens_d = group_statistics(fit["strength"], group > 0, scorer, np.arange(len(group)))
    result = xr.Dataset(
        {
            "strength": (("model", "observation"), fit["strength"]),
            "observed": ("observation", group),
            "score": (("model", "metric"), fit["score"]),
            "null": (("permutation", "model", "metric"), null),
            "difference": ("model", difference),
            "cohens_d": ("model", cohens_d),
            "cutoff": ("group", cutoffs),
            "group_size": ("group", np.bincount(group == 0)),
            **exclusion_variables([sample]),
        },
        {
            "model": text(MODELS),
            "network": text(NETWORKS),
            "metric": text(["auc", "r"]),
            "group": text(names),
            "subject": ("observation", text(sample.subject_ids)),
            "row": ("observation", sample.rows),
            **atlas_coordinates(cohort),
        },
    )
    result["p_value"], result["p_corrected"] = significance(result["score"], result["null"], ["model"])
    if edges is None:
        result = result.assign(
            fold=("observation", fold),
            selection_frequency=(("network", "edge"), fit["frequency"]),
            common_network=(("network", "edge"), fit["frequency"] == 1),
            whole_sample_network=(("network", "edge"), fit["whole"] == 1),
        ).assign(identifiers(cohort, sample.rows))
        empty = [name for name, votes in zip(NETWORKS, fit["frequency"], strict=True) if not votes.any()]
        notes += [f"{name} network: no edges selected in any fold, so it scores at chance." for name in empty]
    if procedure == "wang":
        network = Network(*(fit["frequency"] == 1)) if edges is None else network
        common = network_strengths(network, fc[sample.rows])[:2]
        result = result.merge(_published_tests(fit["raw"], common, group))
        notes.append(PUBLISHED_NOTE)
    sizes = result["group_size"].values
    notes.append(f"The positive network is stronger in the {names[0]} group, the negative in the {names[1]}.")
    notes += ["Scores and their tests are within sites."] * (sample.site is not None)
    title = f"Contrast of {sizes[0]} {names[0]} and {sizes[1]} {names[1]} subjects: {description}"
    attrs = result_attrs("contrast", f"{title}, {permutations:,} permutations", notes, settings)
    return result.assign_attrs(attrs, target=sample.name)


def _observe(study: Study, _: range) -> engine.Arrays:
    targets = study.group[None]
    strengths = study.strengths(targets)
    arrays = {"strength": strengths[0], "score": study.score(strengths, targets)[0]}
    if study.fixed is not None:
        return arrays | {"raw": study.fixed}
    for name, fold in [("whole", np.full(len(study.fold), TRAINING)), ("frequency", study.fold)]:
        split, selection = study.select(fold, targets)
        arrays[name] = np.zeros((2, len(study.edges.values)))
        for sign in range(2):
            edge, mask = selected(selection, sign, len(split.labels))
            arrays[name][sign, edge] = mask.mean(axis=1)
    return arrays | {"raw": held_out_strengths(study.edges, split, selection, centred=False)[0]}


def _permute(study: Study, permutations: range) -> engine.Arrays:
    assert study.permuted is not None
    targets = study.permuted(permutations)
    return {"score": study.score(study.strengths(targets), targets)}


def _published_tests(held_out: np.ndarray, common: np.ndarray, group: np.ndarray) -> xr.Dataset:
    """Two-sample t-tests: of one network's held-out strengths against the other's, and between the groups."""
    tests = {"positive against negative network": (held_out.ravel(), np.repeat([1.0, 0], len(group)))}
    tests |= {
        f"groups, common {name} network": (each, group) for name, each in zip(NETWORKS, common, strict=True)
    }
    fits = [two_way_anova(values, x, np.zeros(len(x), int)) for values, x in tests.values()]
    columns = {
        "published_t": [np.sign(fit.slope[0]) * np.sqrt(fit.f[0]) for fit in fits],
        "published_freedom": [fit.residual_freedom for fit in fits],
        "published_p": [fit.p[0] for fit in fits],
    }
    return xr.Dataset({name: ("test", values) for name, values in columns.items()}, {"test": text(tests)})


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    main = result.sel(metric="auc", drop=True).rename(score="auc")
    strengths = result["strength"].to_dataset("model").to_dataframe()[["subject", "row", *MODELS]]
    strengths.insert(2, "group", result["group"].values[(result["observed"].values == 0).astype(int)])
    written = {
        "scores": long_table(main, ["auc", "difference", "cohens_d", "p_value", "p_corrected"]),
        "groups": long_table(result, ["group_size", "cutoff"]),
        "strengths": strengths,
        "excluded": exclusion_table(result),
    }
    if "common_network" in result:
        table = long_table(result, ["selection_frequency", "common_network", "whole_sample_network"])
        written["edges"] = label_edges(result, table[table["selection_frequency"] > 0])
    if "published_t" in result:
        written["published"] = long_table(result, ["published_t", "published_freedom", "published_p"])
    return written


def summary(result: xr.Dataset) -> dict[str, Any]:
    written = tables(result)
    common = result["common_network"].sum("edge").to_series().to_dict() if "edges" in written else None
    return {
        "target": result.attrs["target"],
        "subjects": result.sizes["observation"],
        "excluded": result.sizes["excluded"],
        "permutations": result.sizes["permutation"],
        "common_edges": common,
        **{name: records(written[name]) for name in ("scores", "groups", "published") if name in written},
    }


ANALYSIS = Analysis(contrast, tables, summary)
