import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.connectome import sym_matrix_to_vec

from hpccpm import InputError, make_cohort, simulate
from hpccpm.cohort import schema
from hpccpm.errors import HpccpmWarning


def matrices(count=4, nodes=5, seed=0):
    values = np.random.default_rng(seed).normal(size=(count, nodes, nodes))
    return values + values.transpose(0, 2, 1)


SCORES = pd.DataFrame({"score": [1.0, 2, 3, 4]})


@given(st.integers(2, 12), st.integers(0, 99))
def test_matrices_and_both_edge_orders_give_one_cohort(nodes, seed):
    stack = matrices(nodes=nodes, seed=seed)
    upper = stack[:, *np.triu_indices(nodes, 1)]
    lower = sym_matrix_to_vec(stack, discard_diagonal=True)
    for fc, order in (stack, None), (np.tril(stack), None), (upper, "upper"), (lower, "lower"):
        np.testing.assert_array_equal(make_cohort(fc, SCORES, edge_order=order).fc, upper.astype(np.float32))


@pytest.mark.parametrize(
    ("fc", "keywords", "message"),
    [
        (np.zeros((4, 10)), {}, "give edge_order"),
        (np.zeros((4, 11)), {}, r"shape \(4, 11\)"),
        (matrices(3), {}, "3 observations, but phenotypes has 4"),
        (np.arange(100).reshape(4, 5, 5), {}, r"fc\[0\]: the matrix is not symmetric"),
        (np.full((4, 5, 5), np.inf), {}, "infinite"),
        (matrices(), {"site_column": "scor"}, "Did you mean 'score'"),
        (matrices(), {"atlas": pd.DataFrame({"lobe": ["a", "b"]})}, "atlas has 2 nodes"),
    ],
)
def test_mistakes_are_named(fc, keywords, message):
    with pytest.raises(InputError, match=message):
        make_cohort(fc, SCORES, **keywords)


def test_missing_codes_become_nan_and_the_callers_table_is_untouched():
    table = pd.DataFrame(
        {"a": [1, -999, -9999, 2], "b": ["x", " ", "n/a", None], "c": ["1", "2.5", "", "-999"]}
    )
    before = table.copy()
    missing = schema.phenotype_table(make_cohort(matrices(), table)).isna()
    assert missing[["a", "b", "c"]].sum().tolist() == [2, 3, 2]
    pd.testing.assert_frame_equal(table, before)


def test_rows_of_one_subject_are_recognised_without_being_declared():
    cohort = make_cohort(matrices(), SCORES.assign(participant_id=[7, 7, 8, 8]))
    assert cohort.subject.values.tolist() == ["7", "7", "8", "8"]


@pytest.mark.parametrize("column", ["SITE_ID", "Family_ID", "rel_family_id", "scanner"])
def test_an_undeclared_site_or_family_is_warned_of(column):
    with pytest.warns(HpccpmWarning, match=column):
        make_cohort(matrices(), SCORES.assign(**{column: list("aabb")}))


def test_a_site_typed_in_two_cases_is_one_site():
    cohort = make_cohort(matrices(), SCORES.assign(site=["NYU", "nyu", "NYU", "UM"]), site_column="site")
    assert schema.phenotype(cohort, "site").tolist() == ["NYU", "NYU", "NYU", "UM"]


def test_a_filtered_cohort_is_still_a_cohort():
    cohort = simulate(20, 8, sites=2)
    older = cohort.where(cohort.age > 40, drop=True).isel(edge=[27, 0])
    schema.check_cohort(older)
    assert schema.site_column(older) == "site"
    assert schema.phenotype(older, "age").min() > 40
    assert np.array_equal(schema.edge_nodes(older), [[6, 0], [7, 1]])
    pd.testing.assert_frame_equal(schema.node_table(older), schema.node_table(cohort))


def test_removing_nodes_is_refused_because_edges_would_be_mislabelled():
    with pytest.raises(InputError, match="Nodes were removed"):
        schema.check_cohort(simulate(5, 8).isel(node=slice(5)))


def test_the_fingerprint_follows_every_part_of_the_content():
    cohort = simulate(6, 5, sites=2)
    edits = [
        cohort,
        cohort.assign(fc=cohort.fc.where(cohort.edge != 3, 0)),
        cohort.assign(score=cohort.score + 1e-9),
        cohort.isel(observation=slice(None, None, -1)),
        cohort.assign_coords(node_x=-cohort.node_x),
        cohort.assign_attrs(site_column=None),
    ]
    assert len({schema.fingerprint(edit) for edit in edits}) == len(edits)
