"""How a user's mistake, or a reason for doubt, is reported."""

import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake that the user can fix. The command line prints it and exits with status 2."""


class HpccpmWarning(UserWarning):
    """Something that is allowed, but may change how a result should be read."""


def warn(message: str) -> None:
    """Warn, pointing at the line that called into the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "hpccpm":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, HpccpmWarning, stacklevel=level)


def some(items: Iterable[object], limit: int = 5) -> str:
    """List the first few items, and count the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence offering the known name nearest to a mistyped one."""
    spellings = {str(option).casefold(): str(option) for option in known}
    typed = str(name).casefold()
    nearest = get_close_matches(typed, spellings, n=1) or [key for key in spellings if typed in key]
    if nearest:
        return f"Did you mean {spellings[nearest[0]]!r}?"
    return f"Choose from: {some(spellings.values(), limit=12)}." if spellings else "There are none."
