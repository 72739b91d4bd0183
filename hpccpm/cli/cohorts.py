"""The commands that make and describe cohorts. Heavy imports wait until one of them runs."""

import warnings
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import nullcontext
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import hpccpm
from hpccpm.ingestion.options import Options, flag

SIMULATION_OPTIONS = {
    "subjects": (int, "Number of subjects (1000)."),
    "nodes": (int, "Number of nodes (268)."),
    "seed": (int, "Seed of the random numbers (0)."),
    "effect": (float, "Strength of the planted network; 0 gives a null cohort (0.25)."),
    "planted_share": (float, "Share of edges in the planted network (0.005)."),
    "planted_lobe": (str, "Plant only edges that touch this lobe."),
    "planted_shared": (float, "Share of the population's planted edges that this cohort keeps (1)."),
    "sites": (int, "Number of sites."),
    "site_effect": (float, "SD of the sites' offsets (0.5)."),
    "families": (int, "Number of twin pairs."),
    "heritability": (float, "Share of variance that identical twins have in common (0.6)."),
    "confound": (float, "SDs by which motion moves both the score and some edges."),
    "trials": (int, "Observations per subject (1)."),
    "trials_per_block": (int, "Trials in a task block (2)."),
    "blocks_per_run": (int, "Blocks in a run (2)."),
    "condition_effect": (float, "SDs by which the threat condition moves the score and planted edges."),
    "missing": (float, "Share of edges that are missing."),
    "population": (int, "Seed of the planted network, for cohorts that share one."),
}


def add_commands(subparsers: Any) -> None:
    def command(name: str, handler: Any) -> ArgumentParser:
        parser = subparsers.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        parser.set_defaults(handler=handler)
        return parser

    parser = command("simulate", _simulate)
    parser.add_argument("store", type=Path, metavar="STORE")
    for name, (kind, text) in SIMULATION_OPTIONS.items():
        parser.add_argument(flag(name), type=kind, default=SUPPRESS, help=text, metavar="X")
    parser.add_argument("--overwrite", action="store_true", help="Replace the store.")

    parser = command("ingest", _ingest)
    parser.usage = "%(prog)s PATH... --phenotypes TABLE --id-column NAME --output STORE [options]"
    parser.add_argument("paths", nargs="+", metavar="PATH", help="Files, folders or quoted glob patterns.")
    parser.add_argument("--cluster", type=Path, metavar="CONFIG.yaml", help="Read the files on this cluster.")
    groups: dict[str, Any] = {}
    for option in fields(Options):
        title = option.metadata["group"]
        groups[title] = groups.get(title) or parser.add_argument_group(title)
        keywords = _argument(option.type) | {"default": SUPPRESS, "required": option.default is MISSING}
        default = f" Default: {option.default}." if option.default and option.default is not MISSING else ""
        groups[title].add_argument(flag(option.name), help=option.metadata["help"] + default, **keywords)

    command("info", _info).add_argument("store", type=Path, metavar="STORE")

    parser = command("phenotypes", _phenotypes)
    parser.add_argument("store", type=Path, metavar="STORE")
    parser.add_argument("tables", type=Path, nargs="*", metavar="TABLE")
    parser.add_argument(
        "--id-column", nargs="+", default=[], metavar="NAME", help="The column of subject IDs."
    )
    parser.add_argument("--family-column", metavar="NAME", help="Declare the column that groups relatives.")
    parser.add_argument("--site-column", metavar="NAME", help="Declare the column that names each site.")

    parser = command("atlas", _atlas)
    parser.add_argument("atlas", metavar="NAME_OR_FILE")
    parser.add_argument("--output", type=Path, metavar="TABLE", help="Write its node table here.")


def _argument(annotation: Any) -> dict[str, Any]:
    """argparse's keywords for a setting's type."""
    kind = annotation if get_origin(annotation) in (None, Literal) else get_args(annotation)[0]
    if kind is bool:
        return {"action": "store_true" if annotation is bool else BooleanOptionalAction}
    if get_origin(kind) is Literal:
        return {"choices": get_args(kind), "type": type(get_args(kind)[0])}
    if get_origin(kind) is tuple:
        return {"nargs": "+", "action": "extend", "metavar": "FILE" if get_args(kind)[0] is Path else "TEXT"}
    return {"type": kind, "metavar": {Path: "PATH", str: "TEXT", int: "N", float: "X"}[kind]}


def _print_summary(cohort: Any) -> str:
    from hpccpm.cohort.summary import describe

    print(summary := describe(cohort))
    return summary


def _simulate(arguments: Namespace) -> None:
    """Write a simulated cohort with a planted network."""
    from hpccpm.cohort.store import check_destination

    check_destination(arguments.store, arguments.overwrite)
    cohort = hpccpm.simulate(
        **{name: value for name, value in vars(arguments).items() if name in SIMULATION_OPTIONS}
    )
    hpccpm.save_cohort(cohort, arguments.store, arguments.overwrite)
    _print_summary(cohort)
    print(f"\nWrote {arguments.store}")


def _ingest(arguments: Namespace) -> None:
    """Turn matrices, time series or preprocessed images into a cohort."""
    settings = {
        each.name: getattr(arguments, each.name) for each in fields(Options) if each.name in arguments
    }
    cluster = hpccpm.start_cluster(arguments.cluster) if arguments.cluster else nullcontext()
    with cluster, warnings.catch_warnings(record=True) as caught:
        cohort = hpccpm.ingest(arguments.paths, **settings)
    summary = _print_summary(cohort)
    for warning in caught:
        if str(warning.message) not in summary:
            warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    print(f"\nThe cohort is in {arguments.output}")


def _info(arguments: Namespace) -> None:
    """Describe a cohort and its quality."""
    _print_summary(hpccpm.open_cohort(arguments.store))


def _phenotypes(arguments: Namespace) -> None:
    """Add or correct a cohort's phenotypes, or declare its families and sites."""
    from hpccpm.ingestion.phenotypes import set_phenotypes

    cohort = hpccpm.open_cohort(arguments.store)
    columns = arguments.id_column, arguments.family_column, arguments.site_column
    edited = set_phenotypes(cohort, arguments.tables, *columns)
    hpccpm.save_cohort(edited, arguments.store, overwrite=True)
    _print_summary(hpccpm.open_cohort(arguments.store))


def _atlas(arguments: Namespace) -> None:
    """Download an atlas into the cache, for machines without a network."""
    from hpccpm.cohort.atlases import cache_folder, load_atlas
    from hpccpm.errors import InputError
    from hpccpm.tables import write_table

    if arguments.output and arguments.output.exists():
        raise InputError(f"{arguments.output} exists. Choose another path.")
    atlas = load_atlas(arguments.atlas)
    print(f"{atlas.name}: {len(atlas.nodes)} nodes, with {', '.join(atlas.nodes.columns)}.")
    if atlas.is_published:
        print(f"Cached in {cache_folder()}")
    if arguments.output:
        write_table(atlas.nodes, arguments.output)
