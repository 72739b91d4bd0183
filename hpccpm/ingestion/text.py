"""Text files of numbers, with or without a title, a header and row labels."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from hpccpm.errors import InputError
from hpccpm.ingestion import numbers
from hpccpm.tables import MAX_TABLE_BYTES

_VALUE = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)|#?n/?a|null|", re.IGNORECASE)
_INDEX_NAME = re.compile(
    r"|unnamed.*|row|index|node|roi|region|parcel|label|name|t|tr|"
    r"(time|frame|vol|volume|scan)([ _(].*|point|s)?",
    re.IGNORECASE,
)
_LINES_BEFORE_DATA = 50


@dataclass(frozen=True)
class TextArray:
    values: np.ndarray
    rows: list[str] | None
    columns: list[str] | None
    hashed: bool
    """Whether each header field began with `#`, as those do that hold an atlas's label values."""


def _separator(line: str) -> str:
    for mark in ";\t":
        if mark in line.strip():
            return mark
    fields = line.split()[1:]
    return (
        ","
        if "," in line and not (fields and all(map(_VALUE.fullmatch, fields)) and ", " not in line)
        else " "
    )


def _fields(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line.rstrip("\r\n")
    if '"' not in line:
        return line.split() if separator == " " else [field.strip() for field in line.split(separator)]
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _is_data(fields: list[str]) -> bool:
    tail = fields[1:] or fields
    return any(tail) and all(map(_VALUE.fullmatch, tail))


def _has_measurements(fields: list[str]) -> bool:
    """Whether a line is mostly measurements, so that it must not be skipped as a title."""
    measurements = sum(bool(field and _VALUE.fullmatch(field) and not field.isdigit()) for field in fields)
    return 2 * measurements > len(fields)


def _is_numbered_header(fields: list[str], below: list[str]) -> bool:
    """Distinct whole numbers above measurements are labels, as pandas writes by default."""
    labels = [field for field in fields[0 if fields[0].isdigit() else 1 :] if field]
    if len(labels) < 2 or not all(map(str.isdigit, labels)) or len(set(labels)) < len(labels):
        return False
    consecutive = len(labels) > 2 and np.all(np.diff([int(label) for label in labels]) == 1)
    above_fractions = any(re.search(r"\d[.,e]", field) for field in below[1:])
    return bool(consecutive or (len(labels) > 2 and above_fractions))


def _filled(fields: list[str]) -> int:
    """The width without trailing empty fields."""
    return max((position for position, field in enumerate(fields, 1) if field), default=0)


def _find_data(content: bytes) -> tuple[int, str, list[str] | None, list[str]]:
    """The offset of the first row of numbers, the separator, the header's fields, and a row's fields."""
    lines, offset = {}, 0
    for raw in islice(io.BytesIO(content), _LINES_BEFORE_DATA):
        if raw.strip(b' \t\r\n,;"'):
            lines[offset] = raw.decode()
        offset += len(raw)
    if not lines:
        raise InputError("it is empty")
    texts = list(lines.values())
    # The last line may have been cut short, and the first few may be titles.
    typical = max(texts[-3:], key=lambda line: sum(map(line.count, "\t;, ")))
    separator = _separator(typical)
    sample = _fields(typical, separator)
    header, after_header = None, 0
    for offset, line in lines.items():
        fields = _fields(line, separator)
        is_comment = line.lstrip().startswith(("# ", "% "))
        if _is_data(fields) and 2 * len(fields) > len(sample) and not is_comment:
            if header is not None or line is typical or not _is_numbered_header(fields, sample):
                return after_header, separator, header, fields
        elif _has_measurements(fields) and not is_comment:
            return after_header, separator, header, fields
        fields = _fields(re.sub(r"^\s*[#%] +", "", line), separator)
        header = fields if 2 * sum(map(bool, fields)) > len(sample) else None
        after_header = content.index(b"\n", offset) + 1
    raise InputError(f"it has no row of numbers in its first {_LINES_BEFORE_DATA} lines")


def _parse(
    body: bytes | memoryview, separator: str, width: int, first_line: int
) -> tuple[np.ndarray, np.ndarray]:
    text = np.frombuffer(body, np.uint8)
    rows = min(numbers.count_lines(text), len(text) // width) + 1
    values, blank = np.empty((rows, width)), np.empty(rows, bool)
    outcome, rows, at = numbers.parse_numbers(text, ord(separator), values, blank)
    if outcome == numbers.DONE:
        return values[:rows], blank[:rows]
    before, after = bytes(body[:at]), bytes(body[at:]).partition(b"\n")[0].decode(errors="replace")
    line = first_line + before.count(b"\n")
    if outcome == numbers.WRONG_WIDTH:
        found = len(_fields(before.rpartition(b"\n")[2].decode(errors="replace") + after, separator))
        raise InputError(
            f"line {line} has {found} values, but the first row has {width}; it may be cut short"
        )
    word = _fields(after, separator)[0][:30]
    if outcome == numbers.MIXED_MARKS:
        raise InputError(
            f"line {line}: numbers have both commas and points; "
            "use one decimal mark and no thousands separators"
        )
    raise InputError(f"line {line}: {word!r} is not a number")


def _split_row_labels(body: bytes, separator: str) -> tuple[list[str], bytes]:
    mark = rb"\s" if separator == " " else separator.encode()
    pattern = re.compile(rb' *("[^"]*"|[^%s]*) *%s?' % (mark, b"[" + mark + b"]"))
    labels, lines = [], []
    for line in body.split(b"\n"):
        found = pattern.match(line)
        assert found
        label, rest = found[1].strip(b'" \r').decode(), line[found.end() :]
        is_row = bool(label or rest.strip(b' \t\r,;"'))
        labels += [label] * is_row
        lines.append(rest if is_row else b"")
    return labels, b"\n".join(lines)


def read_numbers(path: Path, may_count_frames: bool = True) -> TextArray:
    """With `may_count_frames`, a first column that rises evenly is taken for a time, and left out."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError("it is over the limit of 1 GiB for a text file")
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    if not content.endswith(b"\n"):
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n"
    try:
        start, separator, header, first = _find_data(content)
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text; save it as UTF-8") from None
    width = len(first) - (len(first) > 1 and not first[-1] and not (header and _filled(header) >= len(first)))
    if header:
        header = header[: _filled(header)]
        if len(header) == width - 1:  # R leaves out the corner.
            header = ["", *header]
            if _VALUE.fullmatch(first[0]) and not first[0].isdigit():
                raise InputError(f"its header has {width - 1} labels, but its first row has {width} values")
        elif width == 1:
            header = header if len(header) == 1 else None
        elif len(header) != width:
            raise InputError(f"its header has {len(header)} labels, but its first row has {width} values")
    body: bytes | memoryview = memoryview(content)[start:]
    rows = None
    has_index = header and _INDEX_NAME.fullmatch(header[0])
    if width > 1 and (has_index or not _VALUE.fullmatch(first[0])):
        rows, body = _split_row_labels(bytes(body), separator)
        width, header = width - 1, header and header[1:]
        if not has_index and 2 * sum(bool(_VALUE.fullmatch(label)) for label in rows) > len(rows):
            raise InputError(f"its first row starts with {first[0][:30]!r}, which is not a number")
    values, blank = _parse(body, separator, width, first_line=content.count(b"\n", 0, start) + 1)
    # In a matrix, an empty row is a missing node.
    is_matrix = len(values) == width and np.isnan(values[:, blank]).all()
    if rows is None and blank.any() and not is_matrix:
        values = values[~blank]
    if rows is not None and len(rows) != len(values):
        raise InputError("one of its rows has a label but no values; it may be cut short")
    if may_count_frames and rows is None and len(values) > 3 and width > 2 and _counts_up(values[:, 0]):
        values, header = values[:, 1:], header and header[1:]
    hashed = bool(header) and all(label.startswith("#") for label in header or ())
    return TextArray(values, rows, header and [label.lstrip("# ") for label in header], hashed)


def _counts_up(column: np.ndarray) -> bool:
    """Whether a column is a frame number or a time, rather than a node."""
    steps = np.diff(column) if np.isfinite(column).all() else np.zeros(1)
    return bool(steps[0] > 0 and np.abs(steps - steps[0]).max() < 1e-6 * steps[0])
