"""What a finished step prints."""

import shutil
import textwrap

import xarray as xr

from hpccpm import analyses
from hpccpm.job.definition import INGEST, Step


def describe_result(step: Step, result: xr.Dataset) -> str:
    if step.analysis == INGEST:
        from hpccpm.cohort.summary import describe

        return f"\n{describe(result)}\n\nSaved in {step.store}"
    title = result.attrs["title"]
    paragraphs = [f"{step.name}: {title}" if step.name else title]
    scores = analyses.ANALYSES[step.analysis].tables(result).get("scores")
    if scores is not None:
        paragraphs.append(scores.to_string(index=False, na_rep="-", float_format=_number))
    width = min(110, shutil.get_terminal_size((110, 24)).columns)
    if notes := result.attrs.get("notes"):
        paragraphs.append(
            "\n".join(textwrap.fill(f"- {note}", width, subsequent_indent="  ") for note in notes)
        )
    return "\n" + "\n\n".join([*paragraphs, f"Saved in {step.folder}"])


def _number(value: float) -> str:
    """Three decimals, and more where a small p-value would otherwise read as zero."""
    return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{value:.3f}"
