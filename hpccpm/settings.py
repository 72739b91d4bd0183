"""Settings are declared once, as a public function's annotated keywords.

Python calls, job files and the reference page all validate against, or read, that signature.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from hpccpm.errors import InputError, suggestion

P = ParamSpec("P")
R = TypeVar("R")

FROM_STEP_OR_FILE = "from a step or a file"
"""Marks a setting whose text, in a job file, names an earlier step or a file."""


@functools.cache
def settings_model(function: Callable[..., Any]) -> type[BaseModel]:
    """A model of the function's settings: every parameter after the data that it takes first."""
    _, *parameters = inspect.signature(function).parameters.values()
    fields: dict[str, Any] = {
        parameter.name: (
            parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for parameter in parameters
    }
    config = ConfigDict(extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False)
    return create_model(function.__name__, __config__=config, **fields)


def validate(model: type[BaseModel], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting's value, with defaults filled in, or one error that lists what is wrong."""
    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in given.items()}
    try:
        return dict(model.model_validate(plain))
    except ValidationError as error:
        problems: dict[str, str] = {}
        for detail in error.errors():
            name = str(detail["loc"][0]) if detail["loc"] else model.__name__
            if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1:
                problem = f"{name!r} is not a setting. {suggestion(name, model.model_fields)}"
            elif detail["type"] == "missing" and len(detail["loc"]) == 1:
                problem = f"{name!r} is required."
            else:
                reason = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
                problem = f"{name}={plain.get(name)!r} is not valid: {reason}."
            problems.setdefault(name, problem)
        raise InputError(" ".join(problems.values())) from None


def validated(function: Callable[P, R]) -> Callable[P, R]:
    """Check and convert a function's settings against their annotations on every call."""

    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> R:
        signature = inspect.signature(checked)
        given = signature.bind_partial(*args).arguments | keywords
        first = next(iter(signature.parameters))
        if first not in given:
            raise TypeError(f"{function.__name__}() needs {first!r} as its first argument")
        call: Callable[..., R] = function
        return call(given.pop(first), **validate(settings_model(checked), given))

    return checked


def inherits(
    parent: Callable[..., Any], without: Collection[str] = ()
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Give a function that takes `**keywords` the settings of `parent`, as `parent` declares them."""

    def extend(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        own = {name: each for name, each in signature.parameters.items() if each.kind is not each.VAR_KEYWORD}
        inherited = {
            name: each for name, each in inspect.signature(parent).parameters.items() if name not in without
        }
        function.__signature__ = signature.replace(parameters=list((own | inherited).values()))  # type: ignore[attr-defined]
        return function

    return extend
