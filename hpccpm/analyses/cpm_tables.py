"""A `cpm` result as tables and as a summary."""

from typing import Any

import pandas as pd
import xarray as xr

from hpccpm.analyses.results import exclusion_table, label_edges, long_table, records


def _scores(result: xr.Dataset) -> pd.DataFrame:
    bounds = {
        f"interval_{bound}": result["interval"].sel(bound=bound, drop=True) for bound in ("low", "high")
    }
    table = long_table(result.assign(bounds), ["score", *bounds, "p_value", "p_corrected", "pooled_score"])
    if "increment" in result:
        baselines = long_table(result, ["covariate_score"]).rename(
            columns={"covariate_model": "model", "covariate_score": "score"}
        )
        added = long_table(result, ["increment", "p_increment"]).rename(
            columns={"increment": "score", "p_increment": "p_value"}
        )
        table = pd.concat([table, baselines, added.assign(model="full - covariates")], ignore_index=True)
    return table.dropna(axis=1, how="all")


def _predictions(result: xr.Dataset) -> pd.DataFrame:
    models = result["prediction"].to_dataset("model")
    columns = models.assign(result[["fold", "observed"]].data_vars).reset_coords(["subject", "row"])
    table = long_table(columns, ["fold", "subject", "row", "observed", *map(str, models)])
    table = table[table["fold"] >= 0].drop(columns="observation")
    return table[list(dict.fromkeys(["subject", "row", *table]))]


def _edges(result: xr.Dataset) -> pd.DataFrame:
    weight = result["edge_weight"].sel(model="combined", drop=True)
    names = ["selection_frequency", "common_network", "whole_sample_network", "combined_weight"]
    table = long_table(result.assign(combined_weight=weight * result["whole_sample_network"]), names)
    table = table[(table["selection_frequency"] > 0) | table["whole_sample_network"]]
    return label_edges(result, table.sort_values("selection_frequency", ascending=False, kind="stable"))


def tables(result: xr.Dataset) -> dict[str, pd.DataFrame]:
    written = {"scores": _scores(result), "predictions": _predictions(result), "edges": _edges(result)}
    if "site_score" in result:
        written["sites"] = long_table(result, ["site_score", "site_size"])
    return written | {"excluded": exclusion_table(result)}


def summary(result: xr.Dataset) -> dict[str, Any]:
    edges = [name for name in ("connectome", "edge") if name in result.dims]
    networks = result[["empty_folds"]].assign(
        common_edges=result["common_network"].sum(edges),
        whole_sample_edges=result["whole_sample_network"].sum(edges),
    )
    return {
        "target": result.attrs["target"],
        "observations": result.sizes["observation"],
        "subjects": len(set(result["subject"].values)),
        "excluded": result.sizes["excluded"],
        "permutations": result.sizes["permutation"],
        "scoring": result.attrs["scoring"],
        "scores": records(_scores(result)),
        "networks": records(long_table(networks, list(map(str, networks)))),
        **{name: result[name].values.tolist() for name in ("movable_share", "smallest_p") if name in result},
    }
