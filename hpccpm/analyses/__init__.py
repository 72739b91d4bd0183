"""The public analyses: xarray in, xarray out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_MODULES = {
    "anatomy": "anatomy",
    "anova": "anova",
    "apply_classifier": "classifier_transfer",
    "classify": "classify",
    "compare": "compare",
    "contrast": "contrast",
    "cpm": "cpm",
    "lesion": "lesion",
    "overlap": "overlap",
    "stability": "stability",
    "strength": "strength",
    "transfer": "transfer",
    "trials": "trials",
}


@dataclass(frozen=True)
class Analysis:
    """A public function, and how its result is written for people to read."""

    function: Callable[..., "xr.Dataset"]
    tables: Callable[["xr.Dataset"], dict[str, "pd.DataFrame"]]
    summary: Callable[["xr.Dataset"], dict[str, Any]]
    files: Callable[["xr.Dataset"], dict[str, str]] = lambda result: {}
    """Text files that are not tables, by name."""


class _Analyses(Mapping[str, Analysis]):
    """Each is imported when it is first asked for."""

    def __getitem__(self, name: str) -> Analysis:
        return import_module(f"{__name__}.{_MODULES[name]}").ANALYSIS

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


ANALYSES = _Analyses()
