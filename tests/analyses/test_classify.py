import doctest
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from sklearn import metrics
from sklearn.model_selection import StratifiedKFold

import hpccpm
from benchmarks import classification_abide, classification_calibration
from hpccpm.analyses import classification_study, classifier_transfer
from hpccpm.analyses import classify as classify_module
from hpccpm.analyses.classification_plan import plan_classification
from hpccpm.analyses.classification_tables import summary, tables
from hpccpm.errors import InputError
from hpccpm.settings import settings_model, validate
from tests import slr_reference

FEW = np.arange(66) < 8


def classify(cohort, **settings):
    return hpccpm.classify(cohort, **{"target": "diagnosis", "cv": 4, "bootstraps": 0} | settings)


@pytest.fixture(scope="module")
def plain():
    return hpccpm.simulate(subjects=60, nodes=12, effect=0.7)


@pytest.fixture(scope="module")
def sited():
    return hpccpm.simulate(subjects=90, nodes=12, effect=0.7, sites=3, missing=0.02, confound=0.5)


def refit(fc, labels, fold, covariates=None, site=None, threshold=None):
    """Held-out probabilities, with everything done plainly and afresh in each fold."""
    probability = np.empty(len(fc))
    for number in np.unique(fold):
        train = fold != number
        x = np.where(np.isnan(fc), np.nanmean(fc[train], axis=0, dtype=float), fc)
        design = np.column_stack([np.ones(len(x)), *([] if covariates is None else covariates)])
        if site is not None:
            dummies = (site[:, None] == np.unique(site[train])).astype(float)
            dummies[~dummies.any(axis=1)] = dummies[train].mean(axis=0)
            design = np.column_stack([design, dummies[:, 1:]])
        both = np.column_stack([x, labels])
        both = both - design @ np.linalg.lstsq(design[train], both[train])[0]
        x = both[:, :-1]
        if threshold:
            r, freedom = np.corrcoef(both[train].T)[-1, :-1], train.sum() - design.shape[1] - 1
            x = x[:, 2 * stats.t.sf(abs(r) * np.sqrt(freedom / (1 - r**2)), freedom) < threshold]
        probability[~train] = slr_reference.probabilities(x[train], labels[train], x[~train], iterations=1000)
    return probability


def within_site(metric, labels, values, site):
    groups = [site == each for each in np.unique(site) if np.ptp(labels[site == each])]
    weights = [labels[rows].sum() * (1 - labels[rows].mean()) for rows in groups]
    return np.average([metric(labels[rows], values[rows]) for rows in groups], weights=weights)


@pytest.mark.parametrize("module", [classify_module, classifier_transfer])
def test_the_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted > failed == 0


@pytest.mark.parametrize("cv", [4, "site"])
@pytest.mark.parametrize("threshold", [None, 0.05])
def test_probabilities_are_those_of_a_plain_refit_with_sites_covariates_and_missing_edges(
    sited, cv, threshold
):
    cohort = sited.assign(motion=sited.motion * 1e9 + 1e12)
    result = classify(cohort, cv=cv, threshold=threshold, covariates=["motion", "sex"])
    covariates = [sited.motion.values, sited.sex.values == "M"]
    expected = refit(
        sited.fc.values,
        sited.diagnosis.values,
        result.fold.values[0],
        covariates,
        sited.site.values,
        threshold,
    )
    np.testing.assert_allclose(result.probability[0], expected, atol=1e-3)


def test_leave_one_out_with_selection_is_that_of_a_plain_refit(plain):
    cohort = plain.isel(observation=slice(24))
    result = classify(cohort, cv="loo", threshold=0.05)
    expected = refit(cohort.fc.values, cohort.diagnosis.values, np.arange(24), threshold=0.05)
    np.testing.assert_allclose(result.probability[0], expected, atol=1e-3)
    assert any("biased downward" in note for note in result.notes)
    assert not any("biased downward" in note for note in classify(cohort, edges=FEW).notes)


def test_autism_on_abide_is_that_of_a_plain_refit_and_beats_chance(shared_data):
    cohort = classification_abide.open_abide()
    result = classify(cohort, target="DX_GROUP", positive=1, threshold=1e-4, cv=3)
    fc, site = cohort.fc.values[result.row], result.site_number.values
    kept = result.selection_frequency.sum("network").values > 0
    autism, fold = cohort.DX_GROUP.values[result.row] == 1, result.fold.values[0]
    train = fold != 0
    x = classification_abide.prepared(fc, site, train)
    centred = autism[train] - pd.Series(autism[train]).groupby(site[train]).transform("mean").to_numpy()
    r = centred @ x[train] / np.linalg.norm(centred) / np.linalg.norm(x[train], axis=0)
    freedom = train.sum() - 21
    chosen = 2 * stats.t.sf(abs(r) * np.sqrt(freedom / (1 - r**2)), freedom) < 1e-4
    expected = slr_reference.probabilities(x[train][:, chosen], autism[train], x[~train][:, chosen])
    np.testing.assert_allclose(result.probability[0, ~train], expected, atol=1e-3)
    assert result.edges_offered[0, 0] == chosen.sum() > (kept & chosen).sum() > 0
    assert result.score.sel(metric="auc") > 0.62


def test_scores_are_scikit_learns_pooled_by_fold_and_by_site(sited):
    result = classify(sited, edges=sited.planted != 0, repeats=2, bootstraps=50)
    labels, site = sited.diagnosis.values, sited.site.values
    functions = [
        metrics.roc_auc_score,
        lambda truth, p: metrics.balanced_accuracy_score(truth, p > 0.5),
        lambda truth, p: metrics.recall_score(truth, p > 0.5),
        lambda truth, p: metrics.recall_score(truth, p > 0.5, pos_label=0),
    ]
    repeats, first = result.probability.values, site == "site01"
    for name, score in {
        "score": lambda function, p: within_site(function, labels, p, site),
        "pooled_score": lambda function, p: function(labels, p),
        "site_score": lambda function, p: function(labels[first], p[first]),
    }.items():
        expected = [np.mean([score(function, p) for p in repeats]) for function in functions]
        np.testing.assert_allclose(result.sel(site="site01")[name], expected)
    held_out = result.fold.values[1] == 2
    assert result.fold_auc[1, 2] == pytest.approx(
        metrics.roc_auc_score(labels[held_out], repeats[1, held_out])
    )
    curve = tables(result)["roc"].query("repeat == 1")
    area = metrics.auc(curve.false_positive_rate, curve.true_positive_rate)
    assert area == pytest.approx(metrics.roc_auc_score(labels, repeats[1]))
    assert ((result.interval[:, 0] < result.score) & (result.score < result.interval[:, 1])).all()


def test_folds_are_stratified_and_keep_families_whole():
    cohort = hpccpm.simulate(subjects=60, nodes=12, families=15)
    assert (
        classify(cohort, edges=FEW).fold[0].to_series().groupby(cohort.family.values).nunique() == 1
    ).all()
    cohort = hpccpm.simulate(subjects=60, nodes=12).assign(diagnosis=("observation", np.arange(60) < 12))
    assert list(np.bincount(classify(cohort, edges=FEW).fold[0, :12])) == [3] * 4


def test_changing_a_held_out_label_never_changes_its_own_probability(sited):
    settings = {"threshold": 0.1, "covariates": "motion", "stratified": False}
    before = classify(sited, **settings)
    held_out = before.fold.values[0] == 1
    after = classify(sited.assign(diagnosis=sited.diagnosis ^ held_out), **settings)
    np.testing.assert_allclose(after.probability[0, held_out], before.probability[0, held_out], atol=1e-9)
    assert abs(after.probability - before.probability).max() > 0.05


def test_the_positive_class_sorts_last_unless_it_is_chosen(plain):
    cohort = plain.assign(diagnosis=("observation", np.where(plain.diagnosis, "anxious", "control")))
    default, chosen = (
        classify(cohort, edges=plain.planted != 0, positive=each, permutations=5)
        for each in (None, "anxious")
    )
    assert (default.positive_class, chosen.positive_class) == ("control", "anxious")
    assert "positive class is diagnosis = anxious" in chosen.notes[0]
    np.testing.assert_allclose(chosen.probability, 1 - default.probability, atol=1e-6)
    np.testing.assert_allclose(chosen.score, default.score[[0, 1, 3, 2]])
    np.testing.assert_allclose(chosen.null[:, 0], default.null[:, 0], atol=1e-6)
    assert list(tables(chosen)["predictions"].observed) == list(cohort.diagnosis.values)


def test_planted_edges_are_kept_with_their_signs_and_beat_both_nulls():
    cohort = hpccpm.simulate(subjects=200, nodes=40, effect=0.8)
    result = classify(cohort, threshold=0.02, permutations=19, random_edge_sets=19)
    top = tables(result)["edges"].head(3)
    assert list(np.sign(top.edge_weight)) == list(cohort.planted.values[top.edge])
    assert list(top.selection_frequency) == sorted(top.selection_frequency, reverse=True)
    assert top.selection_frequency[0] == 1
    assert result.p_value[0] == result.p_random_edges[0] == 0.05


@pytest.mark.parametrize(
    "settings",
    [
        {"edges": FEW, "cv": "loo"},
        {"threshold": 0.1, "repeats": 2},
        {"threshold": 0.1, "cv": "site", "method": "laplace"},
    ],
)
def test_a_permutation_scores_as_a_run_on_the_permuted_labels_does(sited, settings):
    result = classify(sited, permutations=3, **settings)
    given = {"target": "diagnosis", "cv": 4, "permutations": 3} | settings
    plan = plan_classification(sited, validate(settings_model(hpccpm.classify), given))
    for labels, null in zip(plan.study.permuted(range(3)), result.null, strict=True):
        assert list(np.bincount(result.site_number, labels)) == list(result.site_positives)
        rerun = classify(sited.assign(diagnosis=("observation", labels)), **settings)
        np.testing.assert_allclose(null, rerun.score, atol=1e-6)


def test_a_splitters_stratified_folds_are_not_frozen_under_free_permutation(plain):
    result = classify(plain, edges=FEW, cv=StratifiedKFold(3, shuffle=True), permutations=2)
    assert any("within folds" in note for note in result.notes)


def test_a_random_set_scores_as_a_run_on_those_edges_does(sited):
    result = classify(sited, edges=FEW, covariates="age", random_edge_sets=3, seed=5)
    for number, null in enumerate(result.random_edge_null):
        mask = np.isin(np.arange(66), classification_study.random_edges(5, number, 66, 8))
        assert mask.sum() == 8
        np.testing.assert_allclose(
            null, classify(sited, edges=mask, covariates="age", seed=5).score, atol=1e-6
        )


@pytest.mark.parametrize("cv", [4, "site"])
def test_blocks_parts_and_resuming_change_nothing(sited, cv, tmp_path, monkeypatch):
    settings = {"threshold": 0.1, "cv": cv, "random_edge_sets": 6}
    whole = classify(sited, permutations=6, **settings)
    monkeypatch.setattr(classification_study, "TASK_SECONDS", 5e-5)
    with hpccpm.execution(block_size=2, checkpoints=tmp_path):
        classify(sited, permutations=3, **settings)
        pieced = classify(sited, permutations=6, **settings)
    xr.testing.assert_allclose(pieced, whole, atol=1e-9)


def test_sites_that_differ_in_edges_and_in_patients_give_no_false_effect():
    def mean_auc(make):
        return np.mean([classify(make(seed), edges=FEW).score[0] for seed in range(12)])

    declared, ignored = map(
        mean_auc, (classification_calibration.sites, classification_calibration.undeclared_sites)
    )
    assert declared < 0.53 < 0.6 < ignored


@pytest.mark.parametrize("cv", [4, "loo"])
def test_with_no_edge_in_any_fold_every_auc_is_a_half(plain, cv):
    cohort = plain.assign(diagnosis=("observation", np.arange(60) < 15))
    result = classify(cohort, cv=cv, threshold=1e-12, permutations=3, random_edge_sets=2)
    assert all((each[..., :2] == 0.5).all() for each in (result.score, result.null, result.random_edge_null))
    assert result.p_value[0] == 1
    assert abs(result.probability - 0.25).max() < 0.05
    assert any("no edges selected" in note for note in result.notes)


def test_separable_constant_and_duplicate_edges_give_a_perfect_finite_result(plain):
    fc = plain.fc.values.copy()
    fc[:, 0] = fc[:, 1] = plain.diagnosis.values
    fc[:, 2], fc[:, 3] = 0.3, np.nan
    result = classify(plain.assign(fc=plain.fc.copy(data=fc)), edges=FEW, permutations=5, random_edge_sets=5)
    assert (result.score == 1).all()
    assert np.isfinite(result.edge_weight).all()
    assert not result.selection_frequency[:, 2:4].any()


def test_a_network_is_refused_on_its_own_subjects_and_used_on_others():
    cohort = hpccpm.simulate(subjects=160, nodes=12, effect=0.7)
    first, second = cohort.isel(observation=slice(80)), cohort.isel(observation=slice(80, None))
    earlier = hpccpm.cpm(first, target="score", permutations=0, bootstraps=0)
    with pytest.raises(InputError, match="selected on 80 of the 80"):
        classify(first, edges=earlier)
    assert any("Circular" in note for note in classify(first, edges=earlier, allow_circular=True).notes)
    result = classify(second, edges=earlier)
    assert (result.edges_offered == earlier.common_network.sum()).all()
    with pytest.raises(InputError, match="selected on 80 of the 80"):
        hpccpm.apply_classifier(first, result)


@pytest.mark.parametrize(
    ("diagnosis", "settings", "message"),
    [
        (np.zeros(60), {}, "is 0.0 in every observation"),
        (np.arange(60) % 3, {}, "two classes, but 'diagnosis' has 3: 0, 1, 2"),
        (np.array(["a", "b", "c"] * 20), {}, "3 different values"),
        (np.arange(60) < 5, {"cv": 10}, "diagnosis = 1 has only 5 subjects or families, too few for 10"),
        (np.arange(60) < 2, {"cv": "loo"}, "leaves 1 of its 2 observations"),
        (np.arange(60) % 2, {"positive": "patient"}, "Choose '0' or '1'"),
        (np.arange(60) % 2, {"random_edge_sets": 5}, "every edge is in use"),
        (np.arange(60) % 2, {"edges": np.zeros(66, bool)}, "no edges"),
    ],
)
def test_mistakes_are_named(plain, diagnosis, settings, message):
    with pytest.raises(InputError, match=message):
        classify(plain.assign(diagnosis=("observation", diagnosis)), **settings)


def test_an_overlap_is_a_network_and_a_classifiers_edges_have_an_anatomy():
    cohort = hpccpm.simulate(subjects=300, nodes=12, effect=0.9)
    first, second, third = (cohort.isel(observation=slice(start, start + 100)) for start in (0, 100, 200))
    state, trait = (
        hpccpm.cpm(each, target="score", permutations=0, bootstraps=0) for each in (first, second)
    )
    shared = hpccpm.overlap(state, second=trait, cohort=first, second_cohort=second, permutations=0)
    result = classify(third, edges=shared)
    assert (result.edges_offered == (state.common_network & trait.common_network).sum()).all()
    assert hpccpm.anatomy(result)["mask"].sum() == result.common_network.sum() > 0
    with pytest.raises(InputError, match="selected on 100 of the 100"):
        classify(second, edges=shared)


def test_a_diagnosis_that_is_the_site_is_refused(sited):
    with pytest.raises(InputError, match="No site has both classes"):
        classify(sited.assign(diagnosis=sited.site == "site01"))


def test_the_example_job_writes_its_tables_and_a_classifier_that_another_job_applies(tmp_path):
    cohort = hpccpm.simulate(subjects=140, nodes=20, effect=0.8, sites=2)
    hpccpm.save_cohort(cohort.isel(observation=slice(90)), tmp_path / "patients.zarr")
    hpccpm.save_cohort(new := cohort.isel(observation=slice(90, None)), tmp_path / "new.zarr")
    job = Path(shutil.copy(Path(__file__).parents[2] / "jobs" / "classify.yaml", tmp_path))
    job.write_text(job.read_text().replace("1000", "9"))
    result = hpccpm.run_job(job)
    folder = tmp_path / "runs" / "classify"
    assert {path.stem for path in folder.glob("*.tsv")} >= {
        "scores",
        "roc",
        "sites",
        "edges",
        "folds",
        "predictions",
    }
    assert json.loads((folder / "summary.json").read_text())["scores"] == summary(result)["scores"]
    job = tmp_path / "apply.yaml"
    job.write_text(
        "analysis: apply_classifier\ncohort: new.zarr\nclassifier: runs/classify\noutput: applied\n"
    )
    applied = hpccpm.run_job(job)
    np.testing.assert_allclose(applied.probability, hpccpm.apply_classifier(new, result).probability)
    assert applied.p_value[0] < 0.05
