"""Reading the YAML that users write: job files and cluster files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from hpccpm.errors import InputError

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000


class _Loader(yaml.SafeLoader):
    """YAML without the guesses of version 1.1, which reads `12:00:00` as 43200 and the site `NO` as false."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if (name := str(key.value)) in lines:
                raise InputError(f"{name!r} is given twice, on lines {lines[name]} and {line}. Keep one.")
            lines[name] = line
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(_\d{3})+)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Begin the message of any `InputError` with the file or step that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's `key: value` lines."""
    with located(path):
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise InputError("this is over 1 MB, too large for a file of settings.")
            keys = yaml.load(content, _Loader)
        except OSError as error:
            raise InputError(f"cannot be read ({error.strerror}).") from None
        except yaml.MarkedYAMLError as error:
            line = f"line {error.problem_mark.line + 1}" if error.problem_mark else "this"
            raise InputError(
                f"{line} is not valid YAML ({error.problem}). "
                "Write `key: value`, indent with spaces, and quote values that hold punctuation."
            ) from None
        except (yaml.YAMLError, RecursionError):
            raise InputError("this is not YAML text. Save it as UTF-8.") from None
        if not isinstance(keys, dict):
            raise InputError("expected lines of `key: value`, with a space after each colon.")
        _limit_aliases(keys)
        return {str(key): value for key, value in keys.items()}


def _limit_aliases(keys: dict[Any, Any]) -> None:
    values: list[Any] = [keys]
    for value in values:
        if isinstance(value, dict | list):
            values.extend(value.values() if isinstance(value, dict) else value)
        if len(values) > MAX_VALUES:
            raise InputError(f"its aliases expand to more than {MAX_VALUES:,} values.")
