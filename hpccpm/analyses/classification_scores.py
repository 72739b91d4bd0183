"""How well logits tell two classes apart, and the parts of a result that say so."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit

from hpccpm import engine
from hpccpm.analyses.results import exclusion_variables, text
from hpccpm.analyses.scores import Predictions, Scorer
from hpccpm.engine.pvalues import p_value
from hpccpm.errors import InputError, some
from hpccpm.kernels.scoring import area_under_curve
from hpccpm.sampling.bootstrap import make_bootstrap
from hpccpm.sampling.permutations import PermutedTargets
from hpccpm.sampling.sample import Sample

METRICS = ["auc", "balanced_accuracy", "sensitivity", "specificity"]
LOPSIDED = 0.35
"""With a smaller share than this in one class, a cut at 0.5 clearly favours the other."""


@dataclass(frozen=True)
class ClassScorer(Scorer):
    """Each metric is the mean of the sites' own, weighted by positives x negatives / size.

    Those are van Elteren's weights. No score gains from telling sites apart.
    """

    @property
    def metrics(self) -> list[str]:
        return METRICS

    def __call__(
        self, predictions: np.ndarray, observed: np.ndarray, empty: np.ndarray | None = None
    ) -> np.ndarray:
        """(..., metric) from (..., observation) logits and labels. An `empty` model has an AUC of 0.5."""
        site = np.zeros(observed.shape[-1], int) if self.site is None else self.site
        sums, weight = np.zeros((3, *predictions.shape[:-1])), np.zeros(predictions.shape[:-1])
        for number in np.unique(site):
            logits, positive = predictions[..., site == number], observed[..., site == number] > 0
            size, cases = positive.shape[-1], positive.sum(axis=-1)
            hits, rejections = (positive & (logits > 0)).sum(-1), (~positive & (logits <= 0)).sum(-1)
            pairs = cases * (size - cases)
            sums += (
                np.array(
                    [area_under_curve(logits, positive) * pairs, hits * (size - cases), rejections * cases]
                )
                / size
            )
            weight += pairs / size
        auc, sensitivity, specificity = np.divide(sums, weight, out=np.full_like(sums, 0.5), where=weight > 0)
        scores = np.stack([auc, (sensitivity + specificity) / 2, sensitivity, specificity], axis=-1)
        if empty is not None:
            # Its bias falls as the held-out share of positives rises, which would score below chance.
            scores[empty, :2] = 0.5
        return scores

    def take(self, rows: np.ndarray) -> "ClassScorer":
        return ClassScorer(None if self.site is None else self.site[rows])


def class_name(value: Any) -> str:
    return str(int(value)) if isinstance(value, float | bool) and value == int(value) else str(value)


def class_names(sample: Sample, positive: Any) -> tuple[str, str, np.ndarray]:
    """The negative class, the positive one, and the sample's labels, with 1.0 for positive."""
    if sample.classes is None:
        values = np.unique(sample.target)
        raise InputError(
            f"Classification needs two classes, but {sample.name!r} has {len(values)}: "
            f"{some(map(class_name, values.tolist()))}. Choose two with `where`, or use cpm for a score."
        )
    names = list(map(class_name, sample.classes))
    if positive is not None and class_name(positive) not in names:
        raise InputError(
            f"positive={positive!r} is not a class of {sample.name!r}. Choose {names[0]!r} or {names[1]!r}."
        )
    index = 1 if positive is None else names.index(class_name(positive))
    labels = (sample.target == np.unique(sample.target)[index]).astype(np.float64)
    if sample.site is not None and not any(np.ptp(labels[sample.site == each]) for each in set(sample.site)):
        raise InputError(
            f"No site has both classes of {sample.name!r}, so they cannot be told from the sites. "
            "Both must be scanned at one site at least."
        )
    return names[1 - index], names[index], labels


def headline(scores: np.ndarray) -> engine.Headline:
    return engine.Headline("auc", "score", (0,), float(scores[0]))


def scored_result(
    sample: Sample,
    classes: tuple[str, str],
    predictions: Predictions,
    null: np.ndarray,
    permuted: PermutedTargets | None,
    bootstraps: int,
    seed: int,
) -> tuple[xr.Dataset, list[str]]:
    """The variables and notes that any scored (repeat, observation) logits give."""
    labels, scores = predictions.observed[0], predictions.score()
    result = xr.Dataset(
        {
            "probability": (("repeat", "observation"), expit(predictions.values)),
            "observed": ("observation", labels.astype(np.int8)),
            "score": ("metric", scores),
            "interval": (
                ("metric", "bound"),
                predictions.intervals(make_bootstrap(sample, seed), bootstraps),
            ),
            "null": (("permutation", "metric"), null),
            "p_value": ("metric", p_value(scores, null)),
            **_roc(predictions),
            **exclusion_variables([sample]),
        },
        {
            "subject": ("observation", text(sample.subject_ids)),
            "row": ("observation", sample.rows),
            "metric": text(METRICS),
            "bound": text(["low", "high"]),
        },
    )
    cases = int(labels.sum())
    notes = [
        f"The positive class is {sample.name} = {classes[1]} ({cases:,} observations), against {classes[0]} "
        f"({len(labels) - cases:,}). Probabilities and sensitivity are of that class; `positive` changes it."
    ]
    if not LOPSIDED <= labels.mean() <= 1 - LOPSIDED:
        notes.append(
            "Calls are made at a probability of 0.5, which favours the larger class. AUC uses no cut."
        )
    if permuted:
        scheme = permuted.exchangeability
        result["movable_share"], result["smallest_p"] = scheme.movable_share, scheme.smallest_p(len(null))
    if sample.site is not None:
        result = result.assign_coords(site=text(sample.site_names)).assign(
            site_number=("observation", sample.site),
            site_size=("site", np.bincount(sample.site)),
            site_positives=("site", np.bincount(sample.site, labels).astype(np.int64)),
            pooled_score=("metric", predictions.pooled().score()),
            site_score=(("site", "metric"), predictions.by_site()),
        )
        notes.append(
            "Scores and their tests are within sites. The pooled score and the ROC curve are across them."
        )
        lone = (result["site_positives"] % result["site_size"] == 0).values
        if lone.any():
            notes.append(f"Sites with one class add nothing to the scores: {some(sample.site_names[lone])}.")
    if bootstraps:
        notes.append("Intervals are 95% bootstrap intervals, conditional on the fitted models.")
    return result, notes


def _roc(predictions: Predictions) -> dict[str, Any]:
    from sklearn.metrics import roc_curve

    logits = (
        predictions.values if predictions.empty is None else predictions.values * ~predictions.empty[:, None]
    )
    curves = [roc_curve(*pair) for pair in zip(predictions.observed, logits, strict=True)]
    false_positives, true_positives, cuts = map(np.concatenate, zip(*curves, strict=True))
    columns = {
        "repeat": np.repeat(np.arange(len(curves)), [len(curve[0]) for curve in curves]),
        "probability": expit(cuts),
        "false_positive_rate": false_positives,
        "true_positive_rate": true_positives,
    }
    return {f"roc_{name}": ("roc_point", column) for name, column in columns.items()}
