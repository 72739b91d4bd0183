"""Finding subjects' IDs in file names, and matching IDs that are spelled differently."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import product
from pathlib import Path

from hpccpm.cohort.schema import looks_like_subject
from hpccpm.errors import InputError, some
from hpccpm.tables import read_cells, read_text

REPEAT = re.compile(
    r"(?<![a-z0-9])(?:(ses|session|task|run|acq|dir)-([a-z0-9]+)|(ses|session|run)_?(\d+))(?![a-z0-9])", re.I
)
_EXTENSION = re.compile(r"(\.(dtseries|ptseries|pconn))?\.(nii(\.gz)?|[a-z1][a-z0-9]{1,4})$", re.I)
_TOKEN = re.compile(r"sub-[^_.\s]+|[^_.\s-]+", re.I)


def stem(path: Path) -> str:
    return _EXTENSION.sub("", path.name)


def _unprefixed(text: str) -> str:
    return re.sub(r"^(sub(j|ject)?[-_ ]|sub(j|ject)?(?=\d))", "", text.strip().casefold())


@lru_cache(maxsize=2**18)
def id_key(text: str) -> str:
    """What is left of an ID without `sub-`, letter case, leading zeros, or punctuation beside a letter."""
    text = re.sub(r"(?<=[a-z])[-_ ]|[-_ ](?=[a-z])", "", _unprefixed(text))
    return re.sub(r"^0+(?=\d+$)", "", re.sub(r"^(\d+)\.0$", r"\1", text))


def match_ids(found: Iterable[str], known: Iterable[str], source: str) -> dict[str, str]:
    """Pair IDs one to one: first those spelled alike, then those that differ only in form."""
    left, right, pairs = set(found), set(known), {}
    keys: tuple[Callable[[str], str], ...] = (str, _unprefixed, id_key)
    for key in keys:
        groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, names in enumerate((left, right)):
            for name in sorted(names):
                groups[key(name)][side].append(name)
        for ours, theirs in groups.values():
            if ours and theirs:
                if len(ours) + len(theirs) > 2:
                    raise InputError(
                        f"{source}: it is ambiguous how {some(map(repr, ours))} should match "
                        f"{some(map(repr, theirs))}. Spell each subject's ID one way."
                    )
                pairs[ours[0]] = theirs[0]
        left, right = left - pairs.keys(), right - set(pairs.values())
    return pairs


def read_order(path: Path, id_columns: Sequence[str]) -> list[str]:
    """A list of IDs: one per line, or a column of a table."""
    lines = [line.strip().strip('",;') for line in read_text(path).splitlines()]
    lines = [line for line in lines if line]
    wanted = {name.casefold() for name in id_columns}
    if any(re.search("[\t,;]", line) for line in lines):
        cells = read_cells(path)
        names = [name for name in cells if name.casefold() in wanted] or list(
            filter(looks_like_subject, cells)
        )
        if not names:
            raise InputError(f"{path} has several columns, and none is the ID column. List one ID per line.")
        return cells[names[0]].tolist()
    if lines and (
        lines[0].casefold() in wanted or (looks_like_subject(lines[0]) and not re.search(r"\d", lines[0]))
    ):
        return lines[1:]
    return lines


class _Name:
    """A file's or folder's name as words, without the parts that name a session, task or run."""

    def __init__(self, text: str) -> None:
        self.text = REPEAT.sub("", text)
        self.spans = [found.span() for found in _TOKEN.finditer(self.text)]
        self.words = [self.text[start:stop] for start, stop in self.spans]

    def cut(self, part: slice) -> str:
        spans = self.spans[part]
        return self.text[spans[0][0] : spans[-1][1]] if spans else ""


def _shared_words(names: Sequence[_Name], direction: int) -> int:
    columns = zip(*(name.words[::direction] for name in names), strict=False)
    shortest = min(len(name.words) for name in names)
    return next(
        (at for at, column in enumerate(columns) if len({word.casefold() for word in column}) > 1), shortest
    )


def _readings(paths: Sequence[Path], depth: int) -> tuple[list[list[str]], list[list[str]]]:
    """Ways to read an ID from the same place in every path: all that varies in a name, or a part of that."""
    whole, partial = [], []
    levels = [[_Name(stem(path)) for path in paths]]
    levels += [
        [_Name(path.parts[-up] if len(path.parts) > up else "") for path in paths]
        for up in range(2, depth + 2)
    ]
    for names in levels:
        lead = _shared_words(names, 1)
        tail = max(0, min(_shared_words(names, -1), min(len(name.words) for name in names) - lead - 1))
        longest = min(max(len(name.words) for name in names), 8)
        varies = len({name.text for name in names}) > 1
        # The narrowest comes first: with no table to go by, the ID is what differs between files.
        for first, last in (
            product(range(min(lead, 8), -1, -1), range(min(tail, 8), -1, -1)) if varies else [(0, 0)]
        ):
            whole.append([name.cut(slice(first, -last or None)) for name in names])
        for first, size in product(range(longest), (3, 2, 1)):
            partial.append([name.cut(slice(first, first + size)) for name in names])
            partial.append([name.cut(slice(-first - size, -first or None)) for name in names])
    return whole, partial


def ids_in_paths(paths: Sequence[Path], depth: int, known: Iterable[str], pattern: str | None) -> list[str]:
    """Each file's subject, as its path spells it. `depth` is how many folders above a file may name it."""
    if pattern is not None:
        return _by_pattern(paths, pattern)
    keys = {id_key(name) for name in known}

    def matched(reading: list[str]) -> int:
        return len(keys.intersection(map(id_key, set(reading))))

    labels = [
        re.findall(r"(?:^|[/_])(sub-[^_./]+)", "/".join(path.parts[-depth - 1 :]), re.I) for path in paths
    ]
    if all(labels):
        for path, found in zip(paths, labels, strict=True):
            if len(set(map(id_key, found))) > 1:
                raise InputError(f"{path} names two subjects. Move or rename it, or give --id-pattern.")
        bids = [found[-1] for found in labels]
        if not any("_" in name for name in known) or 2 * matched(bids) > len(set(bids)):
            return bids
    whole, partial = _readings(paths, depth)
    if not keys:
        # With nothing to match, a folder per subject wins over names that repeat from folder to folder.
        complete = [reading for reading in whole if all(reading)]
        return max(complete, key=lambda reading: len(set(reading)), default=[stem(path) for path in paths])
    best = max(whole, key=matched)
    # Part of a name is tried only where whole names fail, so that 101 is never found in 101-2.
    readings = whole if 2 * matched(best) >= len(set(best)) > 1 else whole + partial
    scores = list(map(matched, readings))
    leaders = [reading for reading, score in zip(readings, scores, strict=True) if score == max(scores)]
    for rival in leaders[1:]:
        for path, one, other in zip(paths, leaders[0], rival, strict=True):
            if {id_key(one), id_key(other)} <= keys and id_key(one) != id_key(other):
                raise InputError(
                    f"{path} could belong to {one!r} or {other!r}. Point to the ID with --id-pattern."
                )
    return [name or stem(path) for name, path in zip(leaders[0], paths, strict=True)]


def _by_pattern(paths: Sequence[Path], pattern: str) -> list[str]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--id-pattern {pattern!r} is not a regular expression: {error}.") from None
    ids = []
    for path in paths:
        found = expression.search(path.name) or expression.search(path.as_posix())
        if not found or not found[min(expression.groups, 1)]:
            raise InputError(
                f"--id-pattern {pattern!r} finds no ID in {path}. Change it, or --ignore that file."
            )
        ids.append(found[min(expression.groups, 1)])
    return ids
