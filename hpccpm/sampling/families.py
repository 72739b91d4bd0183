"""Who is related to whom, and which relatives can stand in for each other."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hpccpm.errors import InputError, some

ZYGOSITIES = {
    **dict.fromkeys(["mz", "monozygotic", "identical"], "monozygotic"),
    **dict.fromkeys(["dz", "notmz", "dizygotic", "fraternal"], "dizygotic"),
    **dict.fromkeys(["nottwin", "nontwin", "sibling", "sib", "single", "singleton"], "ordinary"),
}


def link(subject: np.ndarray, columns: Sequence[pd.Series]) -> np.ndarray:
    """Number the groups of rows that are joined, directly or not, by a subject or any column's value."""
    codes = np.array([subject, *(pd.factorize(column)[0] for column in columns)])
    column, row = np.nonzero(codes >= 0)
    size = len(subject)
    joins = (np.ones(len(row)), (row, (1 + column) * size + codes[column, row]))
    graph = sparse.coo_array(joins, shape=(size * (1 + len(codes)),) * 2)
    return pd.factorize(connected_components(graph, directed=False)[1][:size])[0]


def read_zygosity(columns: Sequence[pd.Series]) -> pd.Series:
    """Each row's status from the first column that gives one."""
    status = pd.Series(np.nan, columns[0].index, object)
    for column in columns:
        words = column.dropna().astype(str).str.casefold().str.replace(r"[\s_-]", "", regex=True)
        if unknown := sorted(set(column[words.index[~words.isin([*ZYGOSITIES, ""])]].astype(str))):
            raise InputError(
                f"Column {column.name!r} has zygosities that are not understood: {some(unknown)}. "
                "Use MZ, DZ (or NotMZ) and NotTwin."
            )
        status = status.where(status.notna(), words.map(ZYGOSITIES))
    return status


def roles(
    family: np.ndarray, subject: np.ndarray, parents: list[pd.Series], status: pd.Series | None
) -> list[str]:
    """Each row's place in its family. Swapping subjects with equal roles keeps every relationship.

    A role names the parents, by their order of appearance among the family's sibships, and the twin status.
    """
    couples = list(zip(*parents, strict=True)) or [()] * len(family)
    kinds = ["ordinary"] * len(family) if status is None else list(status)
    sibships: dict[int, dict[tuple[object, ...], dict[int, str]]] = {}
    for home, couple, person, kind in zip(family, couples, subject, kinds, strict=True):
        sibships.setdefault(home, {}).setdefault(couple, {})[person] = kind
    role = {}
    for by_couple in sibships.values():
        for children in by_couple.values():
            counts = Counter(children.values())
            children.update({person: "ordinary" for person, kind in children.items() if counts[kind] == 1})
        numbers: dict[object, int] = {}
        for couple, children in sorted(by_couple.items(), key=lambda item: sorted(item[1].values())):
            lineage = [numbers.setdefault(parent, len(numbers)) for parent in enumerate(couple)]
            role.update({person: f"{lineage} {kind}" for person, kind in children.items()})
    return [role[person] for person in subject]
