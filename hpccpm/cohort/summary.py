"""What a cohort holds, and what in it deserves a second look."""

import hashlib
import json
import textwrap
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from hpccpm.cohort import schema
from hpccpm.cohort.build import undeclared_groups
from hpccpm.errors import some

MOST_MISSING = 0.2
_LISTED_PHENOTYPES = 200


@dataclass(frozen=True)
class EdgeQuality:
    missing_share: np.ndarray
    """Per observation."""
    missing_nodes: np.ndarray
    """(observation, node): whether all of a node's edges are missing."""
    copies: list[list[str]]
    """Groups of subjects with identical connectivity."""


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def inspect_edges(cohort: xr.Dataset) -> EdgeQuality:
    fc, ends = cohort["fc"].variable, np.column_stack(schema.edge_nodes(cohort))
    edges, nodes = len(ends), cohort.sizes["node"]
    incidence = sparse.csr_array(
        (np.ones(2 * edges, np.int16), ends.ravel(), np.arange(0, 2 * edges + 1, 2)), (edges, nodes)
    )
    gaps = np.zeros((fc.shape[0], nodes), np.int16)
    digests = [hashlib.sha256() for _ in range(fc.shape[0])]
    for rows, columns in schema.tiles(fc.shape):
        values = np.ascontiguousarray(fc[rows, columns].values)
        missing = np.isnan(values)
        affected = np.flatnonzero(missing.any(axis=1))
        gaps[rows.start + affected] += missing[affected].astype(np.int16) @ incidence[columns]
        for digest, row in zip(digests[rows], values, strict=True):
            digest.update(row.data)
    share = gaps.sum(axis=1) / (2 * edges)
    owners: dict[bytes, dict[str, None]] = defaultdict(dict)
    for digest, subject, absent in zip(digests, cohort["subject"].values, share, strict=True):
        if absent < 1:
            owners[digest.digest()][str(subject)] = None
    degree = np.bincount(ends.ravel(), minlength=nodes)
    return EdgeQuality(
        share, (gaps == degree) & (degree > 0), [list(names) for names in owners.values() if len(names) > 1]
    )


def doubts(cohort: xr.Dataset, quality: EdgeQuality | None = None) -> list[str]:
    quality = quality or inspect_edges(cohort)
    found = undeclared_groups(cohort)
    if quality.copies:
        groups = some((" = ".join(names) for names in quality.copies), 10)
        found.append(f"Identical matrices under different IDs, which would leak between folds: {groups}.")
    if len(sparse_rows := np.flatnonzero(quality.missing_share > MOST_MISSING)):
        names = some(dict.fromkeys(cohort["subject"].values[sparse_rows]), 10)
        found.append(
            f"Over {MOST_MISSING:.0%} of edges are missing in {counted(len(sparse_rows), 'observation')}, "
            f"which analyses leave out: {names}."
        )
    return found


def _spread(column: pd.Series) -> str:
    return f"{column.min():.6g} to {column.max():.6g}, median {column.median():.6g}"


def _describe_phenotype(column: pd.Series) -> str:
    present = column.dropna()
    if present.empty:
        content = "no values"
    elif column.dtype == object or present.nunique() <= 2:
        counts = present.value_counts()
        spelled = (
            f"{value:g}" if isinstance(value, float) else textwrap.shorten(str(value), 30, placeholder="...")
            for value in counts.index
        )
        content = some((f"{value} ({count})" for value, count in zip(spelled, counts, strict=True)), 4)
        content = f"{len(counts)} different values" if len(counts) == len(present) > 4 else content
    else:
        content = _spread(present)
    missing = len(column) - len(present)
    return content + f"; {missing} missing" * bool(missing)


def describe(cohort: xr.Dataset) -> str:
    """The text of `hpccpm info`. What needs attention comes last."""
    schema.check_cohort(cohort)
    table, nodes, quality = schema.phenotype_table(cohort), schema.node_table(cohort), inspect_edges(cohort)
    history = json.loads(cohort.attrs.get("ingests", "[]"))
    shown = table.iloc[:, :_LISTED_PHENOTYPES]
    width = min(max(map(len, shown.columns)), 36)
    lines = [
        "Phenotypes",
        *(f"  {name:<{width}}  {_describe_phenotype(column)}" for name, column in shown.items()),
    ]
    lines += [f"  and {table.shape[1] - shown.shape[1]} more"] * (table.shape[1] > shown.shape[1])
    sizes, subjects = cohort.sizes, len(set(cohort["subject"].values))
    facts = {
        "Cohort": f"{counted(sizes['observation'], 'observation')} of {counted(subjects, 'subject')}; "
        f"{sizes['node']} nodes, {sizes['edge']} edges",
        "Node columns": ", ".join(nodes.columns),
    }
    for title, column in ("Families", schema.family_column(cohort)), ("Sites", schema.site_column(cohort)):
        facts[title] = f"{table[column].nunique()}, in {column}" if column in table else "none declared"
    if history:
        facts["Read"] = "; then ".join(record["read"] for record in history)
        facts["Matched"] = "; ".join(tally for record in history for tally in record["matched"]) or "no table"
        facts["Values"] = "; ".join(dict.fromkeys(record["values"] for record in history))
        facts["Atlas"] = history[0]["atlas"] or "none"
        facts["Processing"] = (
            ", ".join(f"{name}={value}" for name, value in history[0]["processing"].items()) or "none"
        )
    facts["Missing edges"] = (
        f"{quality.missing_share.mean():.2%}, in {counted((quality.missing_share > 0).sum(), 'observation')}"
    )
    lacking = pd.Series(quality.missing_nodes.sum(axis=0), nodes["label"]).sort_values(
        ascending=False, kind="stable"
    )
    worst = some(f"{label} (in {count})" for label, count in lacking[lacking > 0].items())
    facts["Missing nodes"] = (
        f"in {counted(quality.missing_nodes.any(axis=1).sum(), 'observation')}: {worst}" if worst else "none"
    )
    for title, name in ("Motion (mean FD, mm)", "mean_fd"), ("Frames kept", "frames_kept"):
        if name in table and table[name].dtype != object:
            facts[title] = (
                _describe_phenotype(table[name]) if table[name].isna().all() else _spread(table[name])
            )
    lines += ["", *(f"{title + ':':<22}{fact}" for title, fact in facts.items())]
    notes = list(
        dict.fromkeys([*(note for record in history for note in record["notes"]), *doubts(cohort, quality)])
    )
    return "\n".join([*lines, *(["", "Notes"] if notes else []), *(f"- {note}" for note in notes)])
