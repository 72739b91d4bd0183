import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from hpccpm.kernels.cross_validation import Task, add_fits, cross_validate, fit_model
from hpccpm.kernels.edges import edge_major
from hpccpm.kernels.method import Design, Method
from hpccpm.kernels.model import apply_model
from hpccpm.kernels.selection import critical_r, selected
from hpccpm.kernels.splits import make_split
from hpccpm.kernels.thresholds import select_in_folds
from hpccpm.kernels.transforms import fit_transform
from tests import cpm_reference as reference

QUIRKS = [
    "missing",
    "constant edges",
    "edge offsets",
    "edge scales",
    "sparse edges",
    "target offset",
    "tied target",
    "outlying target",
]


def make_data(seed, size, edges=80, quirks=()):
    random = np.random.default_rng(seed)
    target = random.standard_normal(size)
    fc = random.standard_normal((size, edges)) + np.outer(target, random.normal(0, 0.3, edges))
    if "constant edges" in quirks:
        fc[:, :3] = [0, 0.1, -7]
    if "sparse edges" in quirks:
        fc[:, 3:9] = 0.3
        fc[random.integers(size, size=6), range(3, 9)] = 5
    if "edge scales" in quirks:
        fc *= 10.0 ** random.integers(-3, 4, edges)
    if "edge offsets" in quirks:
        fc += 1e4 * random.standard_normal(edges)
    if "missing" in quirks:
        fc[random.random(fc.shape) < 0.1] = np.nan
        fc[:, 9], fc[1:, 10] = np.nan, np.nan
    if "tied target" in quirks:
        target = target.round()
    if "outlying target" in quirks:
        target[0] = 1e7
    return fc.astype(np.float32), target + 1e6 * ("target offset" in quirks)


def make_fold(seed, size, kind):
    order = np.random.default_rng(seed).permutation(size)
    if kind == "uneven":
        return np.digitize(order, [1, size // 3, size // 2])
    return {"loo": order, "families": np.unique(order * 2 // 5, return_inverse=True)[1]}.get(kind, order % 7)


def assert_matches_refit(
    fc, targets, fold, covariates=None, control=("selection",), threshold=0.05, **options
):
    method = Method(
        (threshold,),
        partial_selection="selection" in control,
        residual_edges="edges" in control and covariates is not None,
        **options | {"ridge": (options["ridge"],) if "ridge" in options else ()},
    )
    fit = cross_validate(Task(edge_major(fc), Design(covariates), method, count_votes=True), fold, targets)
    votes = fit.votes.toarray().reshape(len(targets), 2, -1)
    for index, target in enumerate(targets):
        expected = reference.refit(
            fc, target, fold, covariates=covariates, control=control, threshold=threshold, **options
        )
        np.testing.assert_array_equal(votes[index], expected.networks.sum(axis=0))
        np.testing.assert_array_equal(fit.sizes[index, 0], expected.networks.sum(axis=2))
        np.testing.assert_allclose(
            fit.predictions[index, 0], expected.predictions, rtol=0, atol=1e-5 * target.std()
        )


def with_permutations(target, count):
    return np.vstack([target, np.random.default_rng(0).permuted(np.tile(target, (count, 1)), axis=1)])


splits = st.sampled_from(["k-fold", "uneven", "loo", "families"])
seeds = st.integers(0, 2**16)


@settings(max_examples=120)
@given(
    seeds,
    st.integers(20, 45),
    splits,
    st.sets(st.sampled_from(QUIRKS)),
    st.booleans(),
    st.sampled_from([1e-9, 0.01, 0.3, 0.9]),
)
def test_selection_and_predictions_equal_a_float64_refit(seed, size, kind, quirks, standardize, threshold):
    fc, target = make_data(seed, size, quirks=quirks)
    assert_matches_refit(
        fc,
        with_permutations(target, 2),
        make_fold(seed, size, kind),
        threshold=threshold,
        standardize=standardize,
    )


@settings(max_examples=40)
@given(
    seeds,
    splits,
    st.sets(st.sampled_from(QUIRKS[:4])),
    st.booleans(),
    st.sampled_from([("selection",), ("edges",), ("selection", "edges"), ()]),
)
def test_covariates_on_any_scale_equal_a_refit(seed, kind, quirks, standardize, control):
    fc, target = make_data(seed, 40, quirks=quirks)
    noise = np.random.default_rng(seed + 1).standard_normal((40, 2))
    categories = np.eye(3)[np.r_[0, np.arange(39) % 2 + 1]][:, 1:]
    covariates = np.column_stack(
        [1.5e6 + 1e5 * (target + noise[:, 0]), 1e-6 * noise[:, 1], categories[:, 0], 1 - categories[:, 0]]
    )
    assert_matches_refit(
        fc,
        with_permutations(target, 1),
        make_fold(seed, 40, kind),
        covariates,
        control,
        standardize=standardize,
    )


@settings(max_examples=40)
@given(
    seeds,
    splits,
    st.booleans(),
    st.sampled_from(["p", "fdr", "top"]),
    st.booleans(),
    st.sampled_from([{}, {"ridge": 3.0}]),
    st.booleans(),
)
def test_other_statistics_rules_and_ridge_equal_a_refit(
    seed, kind, spearman, rule, with_covariate, ridge, standardize
):
    tied = [] if rule == "top" and spearman else ["tied target", "missing"]
    fc, target = make_data(seed, 24, quirks=tied)
    if spearman and rule == "top":
        with_covariate = (
            True  # Plain rank correlations tie exactly, and rounding would decide the last place.
        )
    fc = fc.round(1) if spearman and tied else fc
    covariates = np.random.default_rng(seed + 1).standard_normal((24, 1)) if with_covariate else None
    options = {"spearman": spearman, "rule": rule, "standardize": standardize, **ridge}
    assert_matches_refit(
        fc, with_permutations(target, 1), make_fold(seed, 24, kind), covariates, threshold=0.1, **options
    )


@pytest.mark.parametrize("folds", [10, 100, 200])
def test_edges_within_float32_rounding_of_the_threshold_are_decided_exactly(folds):
    random, fold = np.random.default_rng(0), np.arange(200) % folds
    target, fc, training = random.standard_normal(200), random.standard_normal((200, 400)), fold != 0
    unit = stats.zscore(target[training])
    noise = stats.zscore(reference.residuals(fc[training], np.column_stack([unit, np.ones(len(unit))])))
    r = critical_r(0.01, np.array(training.sum() - 1))
    fc[training] = r * unit[:, None] + np.sqrt(1 - r**2) * noise
    fc, split = fc.astype(np.float32), make_split(fold)
    expected = reference.select(fc[training].astype(float), target[training], None)[0]
    edge, mask = selected(select_in_folds(edge_major(fc), split, None, target[None], Method())[0], 0, folds)
    assert 100 < expected.sum() < 300
    np.testing.assert_array_equal(edge[mask[:, list(split.labels).index(0)]], np.flatnonzero(expected))


@pytest.mark.parametrize("folds", [10, 130])
def test_real_connectivity_with_missing_edges_equals_a_refit(shared_data, folds):
    fc = np.load(shared_data / "abide" / "cc200_fisher_z.npy")
    fc = fc[np.argsort(-np.isnan(fc).sum(axis=1))[3:133], ::50].astype(np.float32)
    target = np.random.default_rng(0).lognormal(size=130) + np.nanmean(fc[:, :50], axis=1)
    assert_matches_refit(fc, with_permutations(target, 1), np.arange(130) % folds, threshold=0.01)


@settings(max_examples=40)
@given(
    seeds,
    splits,
    st.sampled_from([-3.0, 1e3, 1e12]),
    st.sampled_from([{}, {"standardize": True}, {"thresholds": (0.01, 0.2)}, {"transform": "rank"}]),
)
def test_changing_a_held_out_target_never_changes_its_own_prediction(seed, kind, value, options):
    fc, target = make_data(seed, 24, quirks=["missing"])
    targets, row = np.array([target, target]), seed % 24
    targets[1, row] = value
    task = Task(
        edge_major(fc), Design(inner_order=np.arange(24)), Method(**{"thresholds": (0.05,)} | options)
    )
    before, after = cross_validate(task, make_fold(seed, 24, kind), targets).predictions[:, 0, :, row]
    np.testing.assert_allclose(after, before, rtol=0, atol=1e-6)


@pytest.mark.parametrize("kind", ["k-fold", "loo"])
def test_fits_of_separate_folds_add_up_to_the_whole(kind):
    fc, target = make_data(0, 50, quirks=["missing"])
    task, fold = Task(edge_major(fc), Design(), Method((0.05,)), count_votes=True), make_fold(0, 50, kind)
    whole = cross_validate(task, fold, target[None])
    halves = add_fits(
        *(cross_validate(task, fold, target[None], only) for only in (range(3), range(3, fold.max() + 1)))
    )
    np.testing.assert_allclose(halves.predictions, whole.predictions, atol=1e-7)
    np.testing.assert_array_equal(halves.votes.toarray(), whole.votes.toarray())


@pytest.mark.parametrize("penalties", [(), (100.0, 1.0)])
def test_nested_cross_validation_equals_a_search_inside_each_fold(penalties):
    fc, target = make_data(3, 60, quirks=["missing"])
    fold, order, thresholds = np.arange(60) % 4, np.random.default_rng(0).permutation(60), (0.002, 0.05, 0.4)
    candidates = [
        {"threshold": threshold, "ridge": ridge} for threshold in thresholds for ridge in penalties or [None]
    ]
    task = Task(edge_major(fc), Design(inner_order=order), Method(thresholds, ridge=penalties, inner_folds=3))
    targets = with_permutations(target, 2)
    fit = cross_validate(task, fold, targets)
    for (index, number), choice in np.ndenumerate(fit.choice):
        training, target = fold != number, targets[index]
        inner = stats.rankdata(order[training]).astype(int) % 3
        refits = [reference.refit(fc[training], target[training], inner, **each) for each in candidates]
        merits = [
            stats.pearsonr(each.predictions[2], target[training])[0] * each.networks.any() for each in refits
        ]
        assert choice == np.argmax(merits)
        expected, _ = reference.fit_fold(fc, target, training, **candidates[choice])
        np.testing.assert_allclose(fit.predictions[index, 0][:, ~training], expected[:, ~training], atol=1e-6)
    assert len(np.unique(fit.choice)) > 1


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"spearman": True}])
def test_a_fitted_model_predicts_new_rows_as_a_refit_does(options):
    fc, target = make_data(1, 60, quirks=["missing", "edge offsets"])
    training = np.arange(60) < 45
    model, _ = fit_model(Task(edge_major(fc), Design(), Method((0.05,), **options)), training, target)
    expected, networks = reference.fit_fold(fc, target, training, threshold=0.05, **options)
    np.testing.assert_array_equal(model.network, networks)
    np.testing.assert_allclose(apply_model(model, fc), expected, atol=1e-8)


def test_learnt_transforms_match_scipy_on_the_training_rows():
    values, training = np.random.default_rng(0).gamma([[1], [4], [30]], size=(3, 80)), np.arange(80) < 60
    powers, normal = (
        fit_transform("box-cox", values, training),
        fit_transform("rank", values.round(1), training),
    )
    for index, row in enumerate(values):
        expected = stats.boxcox(row, stats.boxcox(row[training])[1])
        np.testing.assert_allclose(powers[index], stats.zmap(expected, expected[training]), atol=1e-5)
        blom = stats.norm.ppf((stats.rankdata(row[training].round(1)) - 0.375) / 60.25)
        np.testing.assert_allclose(normal[index, training], stats.zscore(blom), atol=1e-12)
