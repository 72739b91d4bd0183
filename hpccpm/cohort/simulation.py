"""Cohorts whose truth is known."""

from typing import Annotated

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from hpccpm.cohort.build import assemble
from hpccpm.cohort.edges import MAX_NODES
from hpccpm.errors import InputError
from hpccpm.settings import settings_model, validate

MAX_VALUES = 4 * 10**9
LOBES = (
    *("prefrontal", "motor", "insula", "parietal", "temporal"),
    *("occipital", "limbic", "cerebellum", "subcortical", "brainstem"),
)
_EDGE_SD = 0.2
_FACTORS = 10
_FACTOR_SHARE = 0.2

Count = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[float, Field(ge=0)]


def simulate(
    subjects: Annotated[int, Field(ge=2)] = 1000,
    nodes: Annotated[int, Field(ge=3, le=MAX_NODES)] = 268,
    seed: Count = 0,
    effect: Size = 0.25,
    planted_share: Share = 0.005,
    planted_lobe: str | None = None,
    planted_shared: Share = 1.0,
    sites: Count = 0,
    site_effect: Size = 0.5,
    families: Count = 0,
    heritability: Share = 0.6,
    confound: Size = 0.0,
    trials: Annotated[int, Field(ge=1)] = 1,
    trials_per_block: Annotated[int, Field(ge=1)] = 2,
    blocks_per_run: Annotated[int, Field(ge=1)] = 2,
    condition_effect: Size = 0.0,
    missing: Share = 0.0,
    population: Count | None = None,
) -> xr.Dataset:
    """Simulate a cohort with correlated edges and a planted network that predicts `score` and `diagnosis`.

    Parameters
    ----------
    subjects
        Number of subjects.
    nodes
        Number of nodes.
    seed
        Seed of the random numbers.
    effect
        SDs by which a planted edge moves per SD of the trait behind `score`. 0 gives a null cohort.
    planted_share
        Share of edges in the planted network, half of each sign. The variable `planted` marks them.
    planted_lobe
        Plant only edges that touch this lobe.
    planted_shared
        Share of the population's planted edges that this cohort keeps. The rest are drawn afresh.
    sites
        Number of sites, declared in the column `site`.
    site_effect
        SD of the sites' offsets, in `score` and in each edge.
    families
        Number of twin pairs, alternately identical and fraternal, declared in the column `family`.
    heritability
        Share of variance that identical twins have in common, in `score` and in each edge.
    confound
        SDs by which `motion` moves both `score` and a tenth of the edges.
    trials
        Observations per subject. Above 1 there are `run`, `block`, `condition` and `trait` columns.
    trials_per_block, blocks_per_run
        The task's design. Blocks are `threat` or `neutral`, in random order within each run.
    condition_effect
        SDs by which `threat` raises a trial's trait, and with it `score` and the planted edges.
    missing
        Share of each observation's edges that are missing.
    population
        Seed of the planted network and edge structure, so that cohorts can share them. By default `seed`.
    """
    given = dict(locals())
    validate(settings_model(simulate), {name: value for name, value in given.items() if name != "subjects"})
    edges, observations = nodes * (nodes - 1) // 2, subjects * trials
    if subjects < max(2, 2 * families, sites):
        raise InputError(f"subjects={subjects} is too few: give at least {max(2, 2 * families, sites)}.")
    if observations * edges > MAX_VALUES:
        raise InputError(
            f"{observations:,} observations of {edges:,} edges pass the limit of {MAX_VALUES:,}."
        )
    anatomy = np.random.default_rng([seed if population is None else population, 0])
    random = np.random.default_rng([seed, 1])
    node_table = _node_table(nodes, anatomy)
    extras = np.random.default_rng([seed, 2])
    planted = _plant(node_table, planted_share, planted_lobe, planted_shared, anatomy, extras)
    person = np.repeat(np.arange(subjects), trials)

    def heritable(width: int) -> np.ndarray:
        values = random.standard_normal((subjects, width), np.float32)
        for pair in range(families):
            likeness = heritability / (1 + pair % 2)
            values[2 * pair + 1] *= np.sqrt(1 - likeness**2)
            values[2 * pair + 1] += likeness * values[2 * pair]
        return values

    def observed(values: np.ndarray) -> np.ndarray:
        """Half of a trial's variance is its subject's."""
        if trials == 1:
            return values
        rows = random.standard_normal((subjects, trials, values.shape[1]), np.float32)
        rows += values[:, None]
        rows *= np.sqrt(0.5)
        return rows.reshape(observations, -1)

    table = _people(subjects, families, seed, random).iloc[person].reset_index(drop=True)
    own_trait = heritable(1)
    trait = observed(own_trait)[:, 0]
    if trials > 1:
        table = table.assign(**_task(subjects, trials, trials_per_block, blocks_per_run, extras))
        table["trait"] = own_trait[person, 0].astype(float)
        trait = trait + condition_effect * (table["condition"] == "threat").to_numpy()
    noise = heritable(2)
    score = 0.7 * trait + np.sqrt(0.51) * observed(noise[:, :1])[:, 0]
    liability = (0.8 * own_trait[:, 0] + 0.6 * noise[:, 1])[person]
    motion = random.standard_normal(subjects)[person]
    score = score + confound * motion

    # Each driver is a value per observation, with a loading per edge.
    drivers = [np.ones(observations), effect * trait, confound * motion, *observed(heritable(_FACTORS)).T]
    loadings = [
        1 + anatomy.standard_normal(edges),
        planted,
        anatomy.choice([0, 1, -1], edges, p=[0.9, 0.05, 0.05]),
        *anatomy.normal(0, np.sqrt(_FACTOR_SHARE / _FACTORS), (_FACTORS, edges)),
    ]
    if sites:
        family = np.maximum(np.arange(subjects) - families, np.arange(subjects) // 2)
        site = (family % sites)[person]
        offset = site_effect * random.standard_normal(sites)[site]
        score, liability = score + offset, liability + offset
        drivers += [site == each for each in range(sites)]
        loadings += list(random.normal(0, site_effect, (sites, edges)))
        table["site"] = [f"site{each + 1:02}" for each in site]
    weights, patterns = np.array(drivers, np.float32).T, _EDGE_SD * np.array(loadings, np.float32)
    fc = observed(heritable(edges))
    for start in range(0, observations, 64):
        rows = fc[start : start + 64]
        rows *= _EDGE_SD * np.sqrt(1 - _FACTOR_SHARE)
        rows += weights[start : start + 64] @ patterns
        if missing:
            rows[random.random(rows.shape, np.float32) < missing] = np.nan

    table["score"] = score
    table["diagnosis"] = (liability > np.median(liability)).astype(np.int64)
    table["motion"] = 0.15 + 0.03 * motion
    # Questionnaires: one is skewed, and normal only after a reciprocal.
    standard = (score - score.mean()) / score.std()
    table["anxiety"] = np.round(100 / np.maximum(3.75 - 0.7 * standard, 1.5))
    table["depression"] = np.round(35 + 8 * (0.6 * standard + 0.8 * extras.standard_normal(subjects)[person]))
    ids = table.pop("subject")
    cohort = assemble(fc, ids, table, node_table, "family" if families else None, "site" if sites else None)
    return cohort.assign_coords(planted=("edge", planted if effect else np.zeros_like(planted)))


def _node_table(nodes: int, random: np.random.Generator) -> pd.DataFrame:
    right = np.arange(nodes) < (nodes + 1) // 2
    lobe = np.concatenate([np.arange(size) * len(LOBES) // size for size in (right.sum(), (~right).sum())])
    if nodes < 2 * len(LOBES):
        lobe = np.arange(nodes) % len(LOBES)
    centres = random.uniform((15, -80, -35), (55, 50, 55), (len(LOBES), 3))
    x, y, z = (centres[lobe] + random.uniform(-12, 12, (nodes, 3))).round(1).T
    columns = {"lobe": np.array(LOBES)[lobe], "hemisphere": np.where(right, "R", "L")}
    return pd.DataFrame({**columns, "x": np.where(right, x, -x), "y": y, "z": z})


def _plant(
    nodes: pd.DataFrame,
    share: float,
    lobe: str | None,
    shared: float,
    population: np.random.Generator,
    own: np.random.Generator,
) -> np.ndarray:
    first, second = np.triu_indices(len(nodes), 1)
    inside = np.ones(len(nodes), bool) if lobe is None else (nodes["lobe"] == lobe).to_numpy()
    if not inside.any():
        raise InputError(f"planted_lobe={lobe!r} is not one of: {', '.join(nodes['lobe'].unique())}.")
    allowed = np.flatnonzero(inside[first] | inside[second])
    # A small atlas still gets a network that can be found.
    size = max(round(share * len(first)), min(20, len(first) // 3)) if share else 0
    common, others = np.split(population.permutation(allowed), [size])
    kept = round(shared * len(common))
    chosen = np.r_[common[:kept], own.permutation(others)[: len(common) - kept]]
    planted = np.zeros(len(first), np.int8)
    planted[chosen[::2]], planted[chosen[1::2]] = 1, -1
    return planted


def _task(
    subjects: int, trials: int, per_block: int, per_run: int, random: np.random.Generator
) -> dict[str, np.ndarray]:
    block = np.arange(trials) // per_block
    runs = block[-1] // per_run + 1
    balanced = (np.arange(subjects * runs * per_run) % 2).reshape(subjects, runs, per_run)
    threat = random.permuted(balanced, axis=2).reshape(subjects, -1)[:, block].ravel()
    block = np.tile(block, subjects)
    return {
        "run": block // per_run + 1,
        "block": block + 1,
        "condition": np.where(threat, "threat", "neutral"),
    }


def _people(subjects: int, families: int, seed: int, random: np.random.Generator) -> pd.DataFrame:
    # Cohorts from different seeds are different people, and must not look like the same ones.
    study = f"s{seed}n" if seed else ""
    number = np.arange(subjects)
    is_twin = number < 2 * families
    eldest = np.where(is_twin, number - number % 2, number)
    people = pd.DataFrame(
        {
            "subject": [f"sub-{study}{each + 1:04}" for each in number],
            "age": random.uniform(18, 65, subjects).round(1)[eldest],
            "sex": random.choice(["F", "M"], subjects)[eldest],
        }
    )
    if families:
        people["family"] = [f"family{study}{each + 1:04}" for each in eldest]
        mothers = 10**7 * (seed % 10**8) + 100_000 + 2 * eldest
        people["Mother_ID"], people["Father_ID"] = mothers, mothers + 1
        people["Zygosity"] = np.where(is_twin, np.where(number // 2 % 2, "DZ", "MZ"), "NotTwin")
    return people
