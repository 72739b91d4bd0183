import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.anova import anova_lm

import hpccpm
from hpccpm.analyses import ANALYSES
from hpccpm.kernels.anova import two_way_anova
from tests.abide_cohort import load_abide


def reference(values, x, level, term="C(x, Sum)"):
    data = pd.DataFrame({"y": values, "x": x, "level": level})
    table = anova_lm(smf.ols(f"y ~ {term} * C(level, Sum)", data).fit(), typ=3)
    return table.loc[[term, "C(level, Sum)", f"{term}:C(level, Sum)"]]


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(2, 5), st.booleans())
def test_unbalanced_designs_match_statsmodels(seed, levels, two_groups):
    random = np.random.default_rng(seed)
    level = np.r_[np.arange(levels).repeat(2), random.integers(levels, size=20)]
    x = np.r_[[-0.5, 0.5] * levels, random.choice([-0.5, 0.5], 20) if two_groups else random.normal(size=20)]
    values = 1000 + random.normal(size=len(x)) + x * level
    expected, table = (
        reference(values, x, level, "C(x, Sum)" if two_groups else "x"),
        two_way_anova(values, x, level),
    )
    np.testing.assert_allclose(
        [table.f, table.p, table.freedom], expected[["F", "PR(>F)", "df"]].T, rtol=1e-6
    )


def test_diagnosis_by_site_on_abide_matches_statsmodels(shared_data):
    abide = load_abide(shared_data)
    mask = np.random.default_rng(0).choice([0, 1, -1], abide.sizes["edge"], p=[0.9, 0.05, 0.05])
    result = hpccpm.anova(abide, "DX_GROUP", edges=mask, site="place", permutations=999)
    used = abide.isel(observation=result.row.values)
    fc = pd.DataFrame(used.fc.values[:, mask != 0].astype(float))
    expected = reference(fc.fillna(fc.mean()) @ mask[mask != 0], used.DX_GROUP.values, used.place.values)
    np.testing.assert_allclose(result.anova_f[0], expected["F"], rtol=1e-6)
    np.testing.assert_allclose(result.anova_p[0], expected["PR(>F)"], rtol=1e-6)
    assert result.p_value.item() == pytest.approx(expected["PR(>F)"].iloc[0], abs=0.06)


@pytest.fixture(scope="module")
def cohort():
    return hpccpm.simulate(subjects=120, nodes=20, sites=3)


def test_several_networks_are_corrected_for_together(cohort):
    noise = {f"noise {each}": np.roll(cohort.planted.values, each) for each in (1, 2, 3)}
    result = hpccpm.anova(cohort, "diagnosis", edges={"planted": cohort.planted, **noise}, permutations=99)
    assert result.p_corrected.sel(network="planted") == 0.01
    assert (result.p_corrected > result.p_value)[1:].all()
    cells = result.cell_mean.sel(group="1") - result.cell_mean.sel(group="0")
    np.testing.assert_allclose(result.difference, cells.mean("site"))
    json.dumps(ANALYSES["anova"].summary(result), allow_nan=False)


def test_what_an_anova_cannot_answer_is_refused(cohort):
    one_group = cohort.assign(diagnosis=cohort.diagnosis.where(cohort.site != "site02", 1))
    repeated = hpccpm.simulate(subjects=40, nodes=20, sites=2, trials=2)
    own = hpccpm.cpm(cohort, "score", permutations=0, bootstraps=0)
    for data, changes, message in [
        (one_group, {}, "site02 holds only one of the groups"),
        (repeated, {}, "several observations"),
        (cohort, {"target": "score"}, "needs two groups"),
        (cohort, {"edges": own}, "selected on 120"),
        (cohort, {"site": "sex"}, "would ignore the cohort's sites"),
        (cohort.assign_attrs(site_column=""), {}, "no site column"),
    ]:
        with pytest.raises(hpccpm.InputError, match=message):
            hpccpm.anova(data, **{"target": "diagnosis", "edges": cohort.planted} | changes)
