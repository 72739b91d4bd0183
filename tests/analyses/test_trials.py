import json

import nibabel
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.stats.anova import anova_lm

import hpccpm
from hpccpm.analyses import ANALYSES
from hpccpm.analyses.trial_design import design_trials
from hpccpm.analyses.trial_study import family_signs

BLOCKS = {"trials": 36, "trials_per_block": 3, "blocks_per_run": 4}


@pytest.fixture(scope="module")
def cohort():
    """Some trials are dropped, so that blocks and runs differ in length, and rows are in no order."""
    whole = hpccpm.simulate(subjects=5, nodes=20, condition_effect=3, missing=0.02, **BLOCKS)
    return whole.isel(observation=np.random.default_rng(0).permutation(180)[:168])


def trials(cohort, target="condition", **settings):
    return hpccpm.trials(cohort, target, **{"task_block": "block", "permutations": 0} | settings)


def design_of(cohort, result):
    return design_trials(cohort, json.loads(result.attrs["settings"]))[1]


def refit(cohort, target, validation, threshold, strata=("subject", "run")):
    """Raw held-out scores, each participant's r and every fold's network, by regression on the strata."""
    table = cohort[["run"]].to_dataframe()
    stratum = table.groupby(list(strata)).ngroup().to_numpy()
    subject, run = pd.factorize(table["subject"])[0], table["run"].to_numpy()
    fc = pd.DataFrame(cohort.fc.values.astype(float))
    fc = fc.fillna(fc.groupby(stratum).transform("mean")).to_numpy()

    def residuals(values, rows):
        dummies = pd.get_dummies(stratum[rows]).to_numpy(float)
        return values[rows] - dummies @ np.linalg.lstsq(dummies, values[rows])[0]

    raw, centred, networks = np.empty(len(target)), np.empty(len(target)), []
    for one, each in sorted(set(zip(subject, run if validation == "within" else 0 * run, strict=True))):
        own = subject == one
        test, train = (own & (run == each), own & (run != each)) if each else (own, ~own)
        r = stats.pearsonr(residuals(fc, train).T, residuals(target, train), axis=1).statistic
        freedom = train.sum() - len(set(stratum[train])) - 1
        weight = np.sign(r) * (2 * stats.t.sf(abs(r) * np.sqrt(freedom / (1 - r**2)), freedom) < threshold)
        raw[test] = fc[test] @ weight
        centred[test] = raw[test] - (fc[train] @ weight).mean()
        networks.append(weight)
    r = [
        stats.pearsonr(*(residuals(x, subject == one) for x in (centred, target)))[0] for one in set(subject)
    ]
    return raw, np.array(r), np.array(networks)


@pytest.mark.parametrize("validation", ["within", "across"])
@pytest.mark.parametrize("target", ["condition", "score"])
def test_scores_effects_and_networks_match_a_plain_refit(cohort, validation, target):
    result = trials(cohort, target, validation=validation, threshold=0.05)
    values = cohort.score.values if target == "score" else (cohort.condition.values == "threat") * 1.0
    scores, r, networks = refit(cohort, values, validation, 0.05)
    np.testing.assert_allclose(result.trial_score[0], scores, atol=1e-5)
    np.testing.assert_allclose(result.r[0], r, atol=1e-5)
    np.testing.assert_allclose(result.selection_frequency, [(networks == s).mean(axis=0) for s in (1, -1)])


def test_each_null_is_the_refit_of_its_resampled_target(cohort):
    result = trials(cohort, threshold=0.05, permutations=2)
    design = design_of(cohort, result)
    permuted, flipped = design.permuted(range(1, 2))[0], design.target * family_signs(design, range(1, 2))[0]
    np.testing.assert_allclose(result.null[1, 0], refit(cohort, permuted, "within", 0.05)[1], atol=1e-5)
    assert result.group_null[1, 1] == pytest.approx(
        refit(cohort, flipped, "across", 0.05)[1].mean(), abs=1e-5
    )


def test_blocks_move_whole_and_stay_in_their_run_whatever_their_lengths(cohort):
    design, table = design_of(cohort, trials(cohort)), cohort[["run", "block"]].to_dataframe()
    targets = pd.DataFrame(design.permuted(range(60)).T)
    blocks = targets.groupby([table[name].to_numpy() for name in ("subject", "run", "block")])
    assert (blocks.nunique() == 1).all(axis=None)
    assert (blocks.first().nunique(axis=1) == 2).all()
    assert (blocks.first().groupby(level=[0, 1]).sum().nunique(axis=1) == 1).all()


def test_runs_of_one_condition_are_permuted_whole(cohort):
    cohort = cohort.assign(run=cohort.block)
    result = trials(cohort, validation="within", threshold=0.05, permutations=19, task_block=[])
    target = (cohort.condition.values == "threat") * 1.0
    np.testing.assert_allclose(result.r[0], refit(cohort, target, "within", 0.05, ["subject"])[1], atol=1e-5)
    assert "Runs were permuted within each participant." in result.notes


def test_the_published_procedure_is_a_pooled_t_test_and_a_type_iii_anova(cohort):
    cohort = cohort.assign(fc=cohort.fc.fillna(0))
    result = trials(cohort, procedure="takagi", permutations=99)
    fc, threat, subject = (
        cohort.fc.values.astype(float),
        cohort.condition.values == "threat",
        cohort.subject.values,
    )
    own, held_out = subject == subject[0], result.fold.values == 3
    for validation, test, train in [("across", own, ~own), ("within", own & held_out, own & ~held_out)]:
        t = stats.ttest_ind(fc[train & threat], fc[train & ~threat])
        scores = result.trial_score.sel(validation=validation).values
        np.testing.assert_allclose(
            scores[test], fc[test] @ (np.sign(t.statistic) * (t.pvalue < 0.01)), atol=1e-5
        )
        data = pd.DataFrame({"score": scores, "threat": threat, "subject": subject})
        table = anova_lm(smf.ols("score ~ C(threat, Sum) * C(subject, Sum)", data).fit(), typ=3)[1:4]
        np.testing.assert_allclose(result.anova_f.sel(validation=validation), table["F"])
        np.testing.assert_allclose(result.anova_p.sel(validation=validation), table["PR(>F)"])
    assert result.group_p_value.isnull().all()
    assert "not valid tests" in result.notes[-1]
    assert "anova_p" not in trials(cohort)


def test_a_planted_network_is_found_and_high_sets_its_sign():
    cohort = hpccpm.simulate(subjects=8, nodes=20, condition_effect=4, **BLOCKS)
    result, reverse = trials(cohort, permutations=99), trials(cohort, high="neutral")
    assert (result.group_p_value <= 0.03).all()
    assert result.common_network.sel(network="positive").values[cohort.planted.values == 1].all()
    np.testing.assert_array_equal(result.common_network, reverse.common_network[::-1])
    json.dumps(ANALYSES["trials"].summary(result), allow_nan=False)


def test_a_network_scores_other_people_and_not_its_own(cohort):
    network = trials(cohort)
    with pytest.raises(hpccpm.InputError, match="selected on 5 of the 5"):
        trials(cohort, edges=network)
    others = hpccpm.simulate(subjects=8, nodes=20, condition_effect=3, seed=1, population=0, **BLOCKS)
    result = trials(others, edges=network, permutations=99)
    weight = [1, -1] @ network.common_network.values
    np.testing.assert_allclose(result.trial_score[0], others.fc.values @ weight, atol=1e-4)
    assert result.group_p_value.item() <= 0.03
    json.dumps(ANALYSES["trials"].summary(result), allow_nan=False)


def test_block_sizes_change_nothing(cohort):
    with hpccpm.execution(block_size=2):
        small = trials(cohort, permutations=5)
    np.testing.assert_allclose(small.group_null, trials(cohort, permutations=7).group_null[:5], atol=1e-9)


def test_one_real_participant_s_runs_match_a_refit(shared_data):
    folder, fc, rows = shared_data / "haxby" / "BOLD", [], []
    mean = nibabel.load(min(folder.rglob("bold_1slice.nii.gz"))).get_fdata().mean(axis=-1)
    voxels = np.argsort(-mean.ravel())[:200:10]
    for run, (bold, events) in enumerate(
        zip(sorted(folder.rglob("bold_1slice.nii.gz")), sorted(folder.rglob("bold_events.tsv")), strict=True),
        1,
    ):
        series = nibabel.load(bold).get_fdata().reshape(-1, nibabel.load(bold).shape[-1])
        for kind, onset in pd.read_csv(events, sep="\t").groupby("trial_type")["onset"].min().items():
            fc.append(np.corrcoef(series[voxels, int(onset / 2.5) + 2 :][:, :9]))
            rows.append({"id": "one", "run": run, "living": int(kind in ("face", "cat"))})
    cohort = hpccpm.make_cohort(np.array(fc), pd.DataFrame(rows), id_column="id")
    result = trials(cohort, "living", task_block=[], validation="within", threshold=0.05)
    scores, r, _ = refit(cohort, cohort.living.values * 1.0, "within", 0.05)
    np.testing.assert_allclose(result.trial_score[0], scores, atol=1e-5)
    np.testing.assert_allclose(result.r[0], r, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "trait"}, "does not vary within"),
        ({"high": "thraet"}, "Did you mean 'threat'"),
        ({"target": "score", "high": 1}, "has more values"),
        ({"where": {"run": 1}}, "Holding out a run"),
        ({"where": {"subject": "sub-0001"}}, "validation: within"),
        ({"run": "session"}, "no phenotype 'session'"),
        ({"task_block": "run", "permutations": 9}, "No permutation of whole blocks"),
    ],
)
def test_a_design_that_cannot_be_tested_is_refused(cohort, settings, message):
    with pytest.raises(hpccpm.InputError, match=message):
        trials(cohort, **settings)
