"""A result of `classify` or `apply_classifier` as tables and as a summary."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hpccpm.analyses.frozen import with_bounds
from hpccpm.analyses.results import exclusion_table, label_edges, long_table, records


def _scores(result: xr.Dataset) -> pd.DataFrame:
    result, bounds = with_bounds(result)
    table = long_table(result, ["score", *bounds, "p_value", "p_random_edges", "pooled_score"])
    if "fold_auc" in result and result["fold_auc"].notnull().any():
        table.loc[len(table), ["metric", "score"]] = "mean_fold_auc", float(result["fold_auc"].mean())
    return table.dropna(axis=1, how="all")


def _predictions(result: xr.Dataset) -> pd.DataFrame:
    names = ["probability", "subject", "row", "fold", "observed"]
    table = long_table(result.reset_coords(["subject", "row"]), names)
    classes = np.array([result.attrs["negative_class"], result.attrs["positive_class"]], object)
    table["predicted"] = classes[(table["probability"] > 0.5).astype(int)]
    if "observed" in table:
        table["observed"] = classes[table["observed"]]
    return table.filter(["subject", "row", "repeat", "fold", "observed", "predicted", "probability"])


def _edges(result: xr.Dataset) -> pd.DataFrame:
    either_sign = result.assign(selection_frequency=result["selection_frequency"].sum("network"))
    table = long_table(
        either_sign, ["selection_frequency", "mean_scaled_weight", "scaled_weight", "edge_weight"]
    )
    table = table[(table["selection_frequency"] > 0) | (table["edge_weight"] != 0)]
    order = np.lexsort((-table["mean_scaled_weight"].abs(), -table["selection_frequency"]))
    return label_edges(result, table.iloc[order])


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    written = {"predictions": _predictions(result), "excluded": exclusion_table(result)}
    if "score" in result:
        roc = {
            str(name)[4:]: column.values for name, column in result.items() if column.dims == ("roc_point",)
        }
        order = ["repeat", "probability", "false_positive_rate", "true_positive_rate"]
        written |= {"scores": _scores(result), "roc": pd.DataFrame(roc)[order]}
    if "site_score" in result:
        sites = result[["site_size", "site_positives"]].merge(result["site_score"].to_dataset("metric"))
        written["sites"] = long_table(sites, list(map(str, sites)))
    if "fold" in result:
        written |= {
            "edges": _edges(result),
            "folds": long_table(result, ["fold_auc", "edges_offered", "edges_kept"]),
        }
    return written


def summary(result: xr.Dataset) -> dict[str, Any]:
    described = {
        **{name: result.attrs[name] for name in ("target", "positive_class", "negative_class")},
        "observations": result.sizes["observation"],
        "subjects": len(set(result["subject"].values)),
        "excluded": result.sizes["excluded"],
    }
    if "score" in result:
        described |= {
            "permutations": result.sizes["permutation"],
            "scoring": result.attrs["scoring"],
            "scores": records(_scores(result)),
        }
    if "fold" in result:
        described |= {
            "random_edge_sets": result.sizes["edge_set"],
            "mean_edges_kept": float(result["edges_kept"].mean()),
            "whole_sample_edges": int(result["whole_sample_network"].sum()),
        }
    figures = ("empty_folds", "movable_share", "smallest_p")
    return described | {name: result[name].item() for name in figures if name in result}
