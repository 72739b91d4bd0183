"""From the files that researchers hold to a cohort store."""

from typing import Any

from hpccpm.ingestion.options import resolve_paths

__all__ = ["ingest", "resolve_paths"]


def __getattr__(name: str) -> Any:
    # The command line reads the options without waiting for NumPy.
    if name == "ingest":
        from hpccpm.ingestion.pipeline import ingest

        return ingest
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
