import numpy as np
import pytest
import xarray as xr

import hpccpm
from hpccpm.analyses import ANALYSES
from hpccpm.kernels.steiger import steiger_z
from hpccpm.sampling.randomness import random_orders

FIRST, SECOND = np.triu_indices(30, 1)


@pytest.fixture(scope="module")
def cohort():
    return hpccpm.simulate(90, 30, effect=0.6, planted_share=0.05, planted_lobe="limbic", missing=0.02)


def touching(lobe, name):
    return (lobe[FIRST] == name) | (lobe[SECOND] == name)


@pytest.mark.parametrize("mode", ["remove", "keep"])
@pytest.mark.parametrize(
    "options", [{}, {"cv": "loo", "standardize_edges": True, "covariates": "age"}, {"threshold_type": "top"}]
)
def test_each_lesion_equals_cpm_on_the_remaining_edges(cohort, mode, options):
    options = {"threshold": 0.1, "permutations": 5, **options}
    result = hpccpm.lesion(
        cohort,
        "score",
        by="lobe",
        groups=["limbic", "motor"],
        pairs=True,
        mode=mode,
        random_lesions=2,
        **options,
    )
    lobe = cohort["node_lobe"].values

    def cpm_without(inside):
        return hpccpm.cpm(cohort.isel(edge=inside == (mode == "keep")), "score", bootstraps=0, **options)

    between = touching(lobe, "limbic") & touching(lobe, "motor")
    for name, inside in {"limbic": touching(lobe, "limbic"), "limbic - motor": between}.items():
        for variable in "score", "null", "p_value":
            xr.testing.assert_allclose(
                result[variable].sel(lesion=name, drop=True), cpm_without(inside)[variable], atol=1e-6
            )
    shuffled = lobe[random_orders(0, "lesions", range(2), 30)[1]]
    np.testing.assert_allclose(
        result["random_score"][1].sel(lesion="motor"),
        cpm_without(touching(shuffled, "motor"))["score"],
        atol=1e-6,
    )


def test_only_the_planted_lobe_matters(cohort):
    result = hpccpm.lesion(cohort, "score", by="lobe", permutations=39, random_lesions=199)
    assert result["score"].dims == ("lesion", "model", "metric")
    table = ANALYSES["lesion"].tables(result)["scores"].set_index("lesion")
    assert list(table.index[table["p_drop_corrected"] < 0.05]) == ["limbic"]
    assert list(table.index[table["p_value"] > 0.05]) == ["limbic"]

    spared = cohort.isel(edge=~touching(cohort["node_lobe"].values, "motor"))
    guesses = [
        hpccpm.cpm(each, "score", permutations=0, bootstraps=0)["prediction"][2, 0]
        for each in (spared, cohort)
    ]
    r = np.corrcoef([cohort["score"], *guesses])
    assert table.loc["motor", "steiger_z"] == pytest.approx(
        steiger_z(r[0, 1], r[0, 2], r[1, 2], 90), abs=1e-5
    )


@pytest.mark.parametrize(
    ("options", "message"), [({"by": "lobes"}, "'lobe'"), ({"by": "lobe", "groups": "Limbic"}, "'limbic'")]
)
def test_an_unknown_column_or_group_gets_a_suggestion(cohort, options, message):
    with pytest.raises(hpccpm.InputError, match=f"Did you mean {message}"):
        hpccpm.lesion(cohort, "score", **options)
