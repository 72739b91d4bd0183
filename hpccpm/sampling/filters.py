"""The `where` setting."""

from numbers import Real
from typing import Any

import pandas as pd

from hpccpm.errors import InputError, suggestion


def matches(column: pd.Series, condition: Any) -> pd.Series:
    """Rows that meet a condition: a value, a list of values, or a mapping with `min`, `max` or `not`."""
    if not isinstance(condition, dict):
        return _is_one_of(column, condition)
    kept = column.notna()
    for test, value in condition.items():
        if test == "not":
            kept &= ~_is_one_of(column, value)
        elif test not in ("min", "max"):
            raise InputError(f"where: {test!r} is not a test. {suggestion(test, ['min', 'max', 'not'])}")
        elif column.dtype.kind not in "iuf" or not isinstance(value, Real):
            raise InputError(
                f"where: {test}={value!r} on {column.name!r} needs a number and a column of numbers."
            )
        else:
            kept &= column >= value if test == "min" else column <= value
    return kept


def _is_one_of(column: pd.Series, values: Any) -> pd.Series:
    """A value that no row has is taken for a typing mistake."""
    values = list(values) if pd.api.types.is_list_like(values) else [values]
    if column.dtype.kind not in "iuf":
        values = [str(value) for value in values]
    for value in values:
        if not column.isin([value]).any():
            known = suggestion(value, column.dropna().unique())
            raise InputError(f"where: no row has {column.name} = {value!r}. {known}")
    return column.isin(values)
