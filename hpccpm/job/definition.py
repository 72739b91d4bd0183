"""What a job file says: one analysis, or named steps with shared defaults."""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import xarray as xr

import hpccpm
from hpccpm import analyses, settings
from hpccpm.errors import InputError, suggestion
from hpccpm.job.layout import RESULT, ingest_folder
from hpccpm.yaml_files import located, read_yaml

INGEST = "ingest"
STEP_NAME = re.compile(r"(?!logs$)\w[\w-]{0,63}", re.IGNORECASE)


@dataclass(frozen=True)
class EarlierStep:
    name: str


@dataclass(frozen=True)
class File:
    path: Path


@dataclass(frozen=True)
class Step:
    name: str | None
    """None where the job has only this analysis."""
    analysis: str
    keys: dict[str, Any]
    """Every argument of the function, data first. Inputs are an `EarlierStep` or a `File`."""
    folder: Path
    store: Path

    @property
    def function(self) -> Callable[..., xr.Dataset]:
        return _function(self.analysis)

    @property
    def needs(self) -> set[str]:
        return {source.name for source in sources(self.keys) if isinstance(source, EarlierStep)}

    def located(self) -> AbstractContextManager[None]:
        return located(f"step {self.name}") if self.name else nullcontext()


@dataclass(frozen=True)
class Job:
    path: Path
    written: dict[str, Any]
    output: Path
    steps: list[Step]


def map_sources(value: Any, convert: Callable[[EarlierStep | File], Any]) -> Any:
    if isinstance(value, list):
        return [map_sources(item, convert) for item in value]
    if isinstance(value, dict):
        return {key: map_sources(item, convert) for key, item in value.items()}
    return convert(value) if isinstance(value, EarlierStep | File) else value


def sources(value: Any) -> list[EarlierStep | File]:
    found: list[EarlierStep | File] = []
    map_sources(value, found.append)
    return found


def load_job(path: str | os.PathLike[str]) -> Job:
    return parse_job(read_yaml(Path(path)), Path(path))


def parse_job(written: dict[str, Any], path: Path) -> Job:
    """Check every key, and find every file. `path` is the job file's, which relative paths start from."""
    keys, base = dict(written), path.absolute().parent
    with located(path):
        output = _required(keys, "output", "the folder for the results")
        if not isinstance(output, str):
            raise InputError(f"output={output!r} is not valid: it should be a folder's path, in quotes.")
        folder = _absolute(output, base)
        if (folder / "zarr.json").exists() and str(keys.get("analysis")).lower() != INGEST:
            raise InputError(f"output={output!r} is a Zarr store. Name a folder of its own for the results.")
        if "steps" in keys:
            steps = list(_parse_steps(keys.pop("steps"), keys, base, folder))
        else:
            analysis, store = _analysis(keys), folder / RESULT
            if analysis == INGEST:
                folder, store = ingest_folder(folder), folder
            steps = [Step(None, analysis, _arguments(analysis, keys, base, store, {}), folder, store)]
    return Job(path, written, folder, steps)


def _parse_steps(steps: Any, defaults: dict[str, Any], base: Path, output: Path) -> Iterator[Step]:
    if not (isinstance(steps, dict) and steps and all(isinstance(keys, dict) for keys in steps.values())):
        raise InputError("under `steps:`, write each step's name, a colon, and its settings indented below.")
    is_earlier = dict.fromkeys(map(str, steps), False)
    if len({name.casefold() for name in is_earlier}) < len(steps):
        raise InputError("steps' names become folders, so they must differ by more than letter case.")
    taken = {"analysis"}
    for name, own in zip(is_earlier, steps.values(), strict=True):
        with located(f"step {name}"):
            if not STEP_NAME.fullmatch(name):
                raise InputError("a step's name is a folder's: letters, digits, _ and -, other than 'logs'.")
            if "output" in own:
                raise InputError(f"a step has no 'output' of its own. Its results go to {output / name}.")
            keys = {str(key): value for key, value in own.items()}
            if "analysis" in defaults:
                keys.setdefault("analysis", defaults["analysis"])
            analysis, store = _analysis(keys), output / name / RESULT
            parameters = inspect.signature(_function(analysis)).parameters
            taken.update(parameters)
            keys = {key: value for key, value in defaults.items() if key in parameters} | keys
            yield Step(
                name, analysis, _arguments(analysis, keys, base, store, is_earlier), store.parent, store
            )
        is_earlier[name] = True
    for key in defaults.keys() - taken:
        raise InputError(f"no step has a setting {key!r}. {suggestion(key, taken)}")


def _required(keys: dict[str, Any], name: str, meaning: str) -> Any:
    if keys.get(name) in (None, ""):
        others = [key for key in keys if key != name and suggestion(key, [name]).startswith("Did")]
        hint = f" Is {others[0]!r} a misspelling of it?" if others else ""
        raise InputError(f"{name!r} is required: {meaning}.{hint}")
    return keys.pop(name)


def _analysis(keys: dict[str, Any]) -> str:
    known = [*analyses.ANALYSES, INGEST]
    name = _required(keys, "analysis", f"one of {', '.join(known)}")
    if str(name).lower() not in known:
        raise InputError(f"there is no analysis {name!r}. {suggestion(name, known)}")
    return name.lower()


def _function(analysis: str) -> Callable[..., xr.Dataset]:
    return hpccpm.ingest if analysis == INGEST else analyses.ANALYSES[analysis].function


def _absolute(text: str, base: Path) -> Path:
    return (base / os.path.expanduser(text)).resolve()


def _arguments(
    analysis: str, keys: dict[str, Any], base: Path, store: Path, is_earlier: Mapping[str, bool]
) -> dict[str, Any]:
    function = _function(analysis)
    first, *parameters = inspect.signature(function).parameters.values()
    model = settings.settings_model(function)
    if analysis == INGEST:
        from hpccpm.ingestion import resolve_paths

        if "overwrite" in keys:
            raise InputError("'overwrite' is not a setting. Give --overwrite on the command line.")
        keys = resolve_paths(keys, base)
        data = _required(keys, first.name, "the files or folders to read")
        return {first.name: data, **settings.validate(model, keys | {"output": store})}

    data = _source(first.name, _required(keys, first.name, "a path or a step"), base, is_earlier, set())
    if not sources(data):
        raise InputError(f"{first.name}={data!r} is not valid: it should be a path or a step's name.")
    inputs = {}
    for parameter in parameters:
        parts = list(_parts(parameter.annotation))
        if parameter.name in keys and any(
            part is settings.FROM_STEP_OR_FILE or part is Path for part in parts
        ):
            words = {part for part in parts if isinstance(part, str)}
            inputs[parameter.name] = _source(parameter.name, keys[parameter.name], base, is_earlier, words)
    inputs = {name: value for name, value in inputs.items() if sources(value)}
    stand_ins = map_sources(inputs, _stand_in)
    return {first.name: data, **settings.validate(model, keys | stand_ins), **inputs}


def _stand_in(source: EarlierStep | File) -> Any:
    return str(source.path) if isinstance(source, File) and source.path.is_file() else xr.Dataset()


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _source(key: str, value: Any, base: Path, is_earlier: Mapping[str, bool], words: set[str]) -> Any:
    """Text is one of the setting's own `words`, or else an earlier step's name, or else a path."""
    if isinstance(value, list):
        return [_source(key, item, base, is_earlier, words) for item in value]
    if isinstance(value, dict):
        return {name: _source(key, item, base, is_earlier, words) for name, item in value.items()}
    if not isinstance(value, str) or value in words:
        return value
    if value in is_earlier:
        if not is_earlier[value]:
            raise InputError(f"{key}={value!r} names a step that has not run yet. Put that step first.")
        return EarlierStep(value)
    if not (path := _absolute(value, base)).exists():
        nearby = [name for name, earlier in is_earlier.items() if earlier] + sorted(words)
        nearby += [
            os.path.join(os.path.dirname(value), file.name) for file in sorted(path.parent.glob("[!.]*"))
        ]
        what = "is not an earlier step, and " if is_earlier else "is not there: "
        raise InputError(
            f"{key}={value!r} {what}{path} does not exist (paths start from the job file's folder). "
            + (suggestion(value, nearby) if nearby else "")
        )
    return File(path)
