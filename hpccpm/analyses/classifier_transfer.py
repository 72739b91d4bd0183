"""Applying a saved classifier, frozen, to a new cohort."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field
from scipy.special import expit

from hpccpm import engine
from hpccpm.analyses import Analysis, options
from hpccpm.analyses.classification_confounds import SITE, Confounds
from hpccpm.analyses.classification_result import ORIGIN_DIMENSIONS
from hpccpm.analyses.classification_scores import (
    METRICS,
    ClassScorer,
    class_name,
    class_names,
    headline,
    scored_result,
)
from hpccpm.analyses.classification_tables import summary, tables
from hpccpm.analyses.classify import ClassLabel
from hpccpm.analyses.networks import Network, ResultSetting, read_network, read_result, refuse_circular
from hpccpm.analyses.results import permutation_notes, result_attrs, text
from hpccpm.analyses.scores import Predictions
from hpccpm.cohort.schema import check_cohort, phenotype, phenotype_table, site_column
from hpccpm.errors import InputError, some
from hpccpm.kernels.edges import count_missing
from hpccpm.sampling.permutations import PermutedTargets, permuted_targets
from hpccpm.sampling.sample import MAX_MISSING_SHARE, prepare_sample
from hpccpm.settings import validated


@validated
def apply_classifier(
    cohort: xr.Dataset,
    classifier: Annotated[ResultSetting, Field(description="A result of `classify`, or its folder.")],
    *,
    target: Annotated[
        str | None,
        Field(description="The true classes. By default the classifier's own column, if the cohort has it."),
    ] = None,
    positive: Annotated[
        ClassLabel, Field(description="What this cohort calls the classifier's positive class.")
    ] = None,
    scored: Annotated[bool, Field(description="Set to false to give probabilities alone.")] = True,
    allow_circular: options.AllowCircular = False,
    separate_ids: options.SeparateIds = False,
    where: options.Where = None,
    parents: options.Parents = (),
    zygosity: options.Zygosity = (),
    task_block: options.TaskBlock = (),
    permutations: options.Permutations = 1000,
    bootstraps: options.Bootstraps = 1000,
    seed: options.Seed = 0,
) -> xr.Dataset:
    """Give each observation of a new cohort its probability, and score those against any true classes.

    Nothing is refitted: weights, means, and the effects of covariates and sites are the training cohort's.

    Examples
    --------
    >>> import hpccpm
    >>> cohort = hpccpm.simulate(subjects=300, nodes=40, effect=0.6)
    >>> first, second = (cohort.isel(observation=rows) for rows in (slice(200), slice(200, None)))
    >>> classifier = hpccpm.classify(first, target="diagnosis", threshold=0.01)
    >>> result = hpccpm.apply_classifier(second, classifier, permutations=99)
    >>> float(result.p_value.sel(metric="auc"))
    0.01
    """
    settings = {name: value for name, value in locals().items() if name != "cohort"}
    check_cohort(cohort)
    saved = read_result(classifier)
    if saved.attrs["analysis"] != "classify":
        raise InputError(f"classifier: this is a result of {saved.attrs['analysis']}. Give one of classify.")
    network = read_network(saved, cohort, "whole_sample_network")
    if network.absent:
        raise InputError(f"The cohort lacks {network.absent:,} of the classifier's edges. Keep every edge.")
    if target is None and saved.attrs["target"] in phenotype_table(cohort):
        target = saved.attrs["target"]
    if scored and target is not None:
        result, notes = _scored(cohort, saved, network, target, settings)
    else:
        result, notes = _unscored(cohort, saved, network, settings)
    if not network.edges.any():
        notes.append("The classifier has no edges selected, so it gives everyone one probability.")
    subjects = len(set(result["subject"].values))
    title = f"The classifier of {saved.attrs['target']}, applied to {subjects:,} subjects"
    result.attrs = result_attrs("apply_classifier", title, notes, settings) | result.attrs
    return result


def _scored(
    cohort: xr.Dataset, saved: xr.Dataset, network: Network, target: str, settings: Mapping[str, Any]
) -> tuple[xr.Dataset, list[str]]:
    trained = json.loads(saved.attrs["settings"])
    sampling = {name: settings[name] for name in ("where", "parents", "zygosity", "task_block")}
    sample = prepare_sample(
        cohort, target, covariates=trained["covariates"], categorical=trained["categorical"], **sampling
    )
    known, positive = [saved.attrs["negative_class"], saved.attrs["positive_class"]], settings["positive"]
    if positive is None and sample.classes and set(map(class_name, sample.classes)) != set(known):
        raise InputError(
            f"The classifier tells {known[1]!r} from {known[0]!r}, but {target!r} holds "
            f"{some(map(class_name, sample.classes))}. "
            f"Set `positive` to the one that stands for {known[1]!r}."
        )
    negative, positive, labels = class_names(sample, known[1] if positive is None else positive)
    used, seed, count = cohort.isel(observation=sample.rows), settings["seed"], settings["permutations"]
    notes = list(sample.notes)
    notes += _refuse_known_subjects(used, saved, network, settings)
    predictions = Predictions(
        _logits(used, saved, network, notes)[None], labels[None], ClassScorer(sample.site)
    )
    permuted, null = None, np.empty((0, len(METRICS)))
    if count:
        permuted = permuted_targets(replace(sample, target=labels), seed, keep_values=True)
        notes += permutation_notes(target, permuted.exchangeability, count)
        work = engine.Work("permutations", count, _permute, 1000, 200, headline=headline(predictions.score()))
        null = engine.run(work, (predictions, permuted))["score"]
    result, first = scored_result(
        sample, (negative, positive), predictions, null, permuted, settings["bootstraps"], seed
    )
    scoring = "pooled" if sample.site is None else "within site"
    result.attrs = {
        "target": target,
        "negative_class": negative,
        "positive_class": positive,
        "scoring": scoring,
    }
    return result, first + notes


def _permute(data: tuple[Predictions, PermutedTargets], permutations: range) -> engine.Arrays:
    predictions, permuted = data
    labels = permuted(permutations)
    return {"score": predictions.scorer(np.broadcast_to(predictions.values, labels.shape), labels)}


def _refuse_known_subjects(
    cohort: xr.Dataset, saved: xr.Dataset, network: Network, settings: Mapping[str, Any]
) -> list[str]:
    """Those who trained the classifier, and those who chose the network that it was given."""
    origins, names = [network], {new: old for old, new in ORIGIN_DIMENSIONS.items()}
    if "origin_subject" in saved:
        subjects, families = saved["origin_subject"].values, saved["origin_family_id"].values
        probe = saved["origin_probe"].rename(names) if "origin_probe" in saved else None
        origins.append(replace(network, subjects=subjects, families=families, probe=probe))
    ids, allowed, separate = cohort["subject"].values, settings["allow_circular"], settings["separate_ids"]
    return [
        note
        for origin in origins
        for note in refuse_circular(origin, ids, allowed, cohort=cohort, separate_ids=separate)
    ]


def _unscored(
    cohort: xr.Dataset, saved: xr.Dataset, network: Network, settings: Mapping[str, Any]
) -> tuple[xr.Dataset, list[str]]:
    if settings["where"]:
        raise InputError("`where` chooses the observations to score, and none are scored here. Leave it out.")
    attrs = {name: saved.attrs[name] for name in ("target", "negative_class", "positive_class")}
    missing, infinite = count_missing(cohort["fc"].values)
    tests = {
        f"no {name}": phenotype(cohort, name).isna().to_numpy()
        for name in set(saved["term_column"].values) - {SITE}
    }
    tests[f"over {MAX_MISSING_SHARE:.0%} of edges missing"] = (
        missing > MAX_MISSING_SHARE * cohort.sizes["edge"]
    )
    tests["infinite connectivity"] = infinite > 0
    reason, subjects = (
        np.select([tests[why] for why in sorted(tests)], sorted(tests), ""),
        cohort["subject"].values,
    )
    rows, dropped = np.flatnonzero(reason == ""), np.flatnonzero(reason != "")
    notes = [
        f"Probabilities are of {attrs['target']} = {attrs['positive_class']}. "
        "They are not scored, which needs a `target`."
    ]
    if len(dropped):
        notes.append(f"Left out: {some(f'{subjects[row]} ({reason[row]})' for row in dropped)}.")
    if not len(rows):
        raise InputError(f"No observation can be classified. {notes[-1]}")
    used = cohort.isel(observation=rows)
    notes += _refuse_known_subjects(used, saved, network, settings)
    excluded = {
        "target": text([attrs["target"]] * len(dropped)),
        "row": dropped,
        "subject": text(subjects[dropped]),
        "reason": text(reason[dropped]),
    }
    variables: dict[str, Any] = {
        f"excluded_{name}": ("excluded", column) for name, column in excluded.items()
    }
    variables["probability"] = ("repeat", "observation"), expit(_logits(used, saved, network, notes))[None]
    coordinates = {"subject": ("observation", text(subjects[rows])), "row": ("observation", rows)}
    return xr.Dataset(variables, coordinates, attrs), notes


def _logits(cohort: xr.Dataset, saved: xr.Dataset, network: Network, notes: list[str]) -> np.ndarray:
    model = saved[["edge_weight", "edge_mean"]].sel(edge=cohort["edge"].values[network.edges])
    centred = np.nan_to_num(cohort["fc"].values[:, network.edges] - model["edge_mean"].values)
    terms = _confounds(cohort, saved, notes).centred(saved["term_mean"].values)
    return (
        float(saved["intercept"])
        + centred @ model["edge_weight"].values
        + terms @ saved["term_weight"].values
    )


def _confounds(cohort: xr.Dataset, saved: xr.Dataset, notes: list[str]) -> Confounds:
    """This cohort's values of the terms that the classifier was trained with."""
    columns, categories = (
        saved["term_column"].values.astype(object),
        saved["term_category"].values.astype(object),
    )
    terms = np.zeros((cohort.sizes["observation"], len(columns)))
    for name in dict.fromkeys(columns):
        own = columns == name
        source = site_column(cohort) if name == SITE else name
        values = phenotype(cohort, source) if source else pd.Series([""] * len(terms))
        if not categories[own].any():
            if values.dtype.kind not in "iuf" or np.isinf(values).any():
                raise InputError(
                    f"The classifier takes {name!r} as a finite number, but it holds {some(values.unique())}."
                )
            terms[:, own] = values.to_numpy()[:, None]
            continue
        labels = text(map(class_name, values.tolist()))
        terms[:, own] = labels[:, None] == categories[own]
        unseen = ~terms[:, own].any(axis=1)
        if name == SITE:
            notes.append(
                f"{np.count_nonzero(~unseen):,} of {len(terms):,} observations are from a site named "
                "like a training site, and take its offset. Any others take the average offset."
            )
        elif unseen.any():
            raise InputError(
                f"Covariate {name!r} holds {some(np.unique(labels[unseen]))}, but the classifier knows only "
                f"{some(categories[own])}. Code it as the training cohort did, or leave those rows out."
            )
    return Confounds(terms, columns == SITE)


ANALYSIS = Analysis(apply_classifier, tables, summary)
