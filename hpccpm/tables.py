"""Tables as people save them, and tables that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import pandas as pd

from hpccpm.errors import InputError, some, warn
from hpccpm.files import atomic_file

MISSING_WORDS = {"", "n/a", "na", "nan", "#n/a", "null", ".", "<na>", "nat"}
MISSING_CODES = (-999, -9999)
MAX_TABLE_BYTES = 2**30
_FEW_CATEGORIES = 12

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_COMMA_DECIMAL = r"[+-]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][+-]?\d+)?"
_COMMA_THOUSANDS = r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
_DOT_THOUSANDS = r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+"


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path} is over the limit of 1 GiB for a text file.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """How many rows have the commonest number of fields above one, and that number."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _split(text: str) -> tuple[dict[int, list[str]], str]:
    """Rows by line number, cut at whichever separator gives the most rows of one width."""
    sample = [line for line in text.split("\n", 200)[:200] if line.strip()]
    fits = {mark: _usual_width(list(csv.reader(sample, delimiter=mark)))[0] for mark in "\t;,|"}
    separator = max(fits, key=fits.__getitem__)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows = {}
    for row in reader:
        rows[reader.line_num] = row
    return rows, separator


def read_cells(path: Path | str) -> pd.DataFrame:
    """A CSV, TSV or Excel table as stripped text, indexed by line number, without titles or empty rows."""
    path = Path(path)
    try:
        if path.suffix.lower() in (".xlsx", ".xlsm", ".xls"):
            sheet = pd.read_excel(path, header=None, dtype=str, keep_default_na=False).fillna("")
            lines, separator = dict(enumerate(sheet.values.tolist(), 1)), ""
        else:
            lines, separator = _split(read_text(path))
    except InputError:
        raise
    except Exception as error:  # Each spreadsheet engine has its own exceptions.
        raise InputError(f"{path} cannot be read as a table: {error}") from None
    rows = {line: [cell.strip() for cell in row] for line, row in lines.items() if "".join(row).strip()}
    filled = {line: sum(map(bool, row)) for line, row in rows.items()}
    if len(rows) < 2:
        raise InputError(f"{path} has no rows of data below a header.")
    widest = max(filled.values())
    # A title fills a cell or two; a header fills most, though not always the index's or the last.
    start = next(line for line in rows if 2 * filled[line] > widest or filled[line] == widest - 1 > 1)
    if widest == 2 and rows[first := next(iter(rows))][0] == "" and len(rows[first]) == 2:
        start = first
    header = rows[start]
    body = {line: row for line, row in rows.items() if line > start and row != header}
    if not body:
        raise InputError(f"{path} has no rows of data below a header.")
    named = max(position for position, name in enumerate(header, 1) if name)
    for line, row in body.items():
        if len(row) < named or any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}: found {len(row)} fields ({some(row, 3)}), but the header on line "
                f"{start} has {len(header)}. Complete or remove that line."
            )
    padded = [(row + [""] * len(header))[: len(header)] for row in body.values()]
    cells = pd.DataFrame(padded, index=list(body), dtype=object)
    cells = cells[[position for position, name in enumerate(header) if name or cells[position].any()]]
    cells.columns = [header[position] or f"column_{position + 1}" for position in cells.columns]
    if cells.columns.has_duplicates:
        repeated = cells.columns[cells.columns.duplicated()]
        raise InputError(f"{path}, line {start}: the header repeats {some(repeated)}. Rename one of each.")
    cells.attrs["separator"] = separator
    return cells


def read_table(path: Path | str, text: Collection[str] = ()) -> pd.DataFrame:
    """A user's table, with numbers as numbers and NaN for missing values. Columns in `text` stay text."""
    return parse_columns(read_cells(path), str(path), text).reset_index(drop=True)


def _as_text(column: pd.Series) -> pd.Series:
    """Stripped text, or NaN. Whole numbers that a gap has turned into floats lose their `.0`."""

    def spell(value: object) -> object:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        word = str(value).strip()
        missing = value is None or word.casefold() in MISSING_WORDS or re.fullmatch(r"-9999?([.,]0+)?", word)
        return np.nan if missing else word

    spellings = {value: spell(value) for value in column.dropna().unique().tolist()}
    return column.astype(object).map(spellings).astype(object)


def _decimal_marks(words: pd.Series) -> set[str]:
    """The marks that can only be decimal marks."""
    comma = words.str.fullmatch(_COMMA_DECIMAL) & ~words.str.fullmatch(_COMMA_THOUSANDS)
    dot = words.str.fullmatch(r"[+-]?[\d,]*\.\d+(?:[eE][+-]?\d+)?") & ~words.str.fullmatch(_DOT_THOUSANDS)
    return {mark for mark, found in ((",", comma), (".", dot)) if found.any()}


def _numbers(words: pd.Series, marks: set[str], where: str) -> pd.Series:
    """Each word's value, or NaN. `marks` settles whether 1,234 is a little over one or over a thousand."""
    words = words.str.replace("\N{MINUS SIGN}", "-").str.replace(r"(?<=\d)[\s'](?=\d{3}\b)", "", regex=True)
    own = _decimal_marks(words)
    commas, dots = words.str.fullmatch(_COMMA_THOUSANDS), words.str.fullmatch(_DOT_THOUSANDS)
    marks = own or marks
    unclear = (commas & (len(marks) != 1)) | (dots & (marks == {","}) & (not own))
    if unclear.any():
        raise InputError(
            f"{where}, row {unclear.idxmax()}: {words[unclear].iloc[0]!r} may have a decimal mark or a "
            "thousands separator. Save the table with one decimal mark and no thousands separators."
        )
    if "," in marks:
        continental = words.str.fullmatch(_COMMA_DECIMAL) | (dots & (marks == {","}))
        words = words.mask(continental, words.str.replace(".", "").str.replace(",", "."))
    else:
        words = words.mask(commas, words.str.replace(",", ""))
    return words.where(words.str.fullmatch(_NUMBER)).astype(float)


def parse_columns(
    table: pd.DataFrame, source: str, text: Collection[str] = (), note: Callable[[str], None] = warn
) -> pd.DataFrame:
    """Mark missing values, and turn each column that is mostly numbers into numbers."""
    columns, words = {}, {}
    for name, column in table.items():
        if name not in text and column.dtype.kind in "biuf":
            values = column.astype(float).mask(lambda values: values.isin(MISSING_CODES))
            if np.isinf(values).any():
                raise InputError(f"{source}, column {name!r}, row {np.isinf(values).idxmax()} is infinite.")
            columns[name] = (
                column.astype(np.int64) if column.dtype.kind != "f" and values.notna().all() else values
            )
        else:
            columns[name] = _as_text(column)
            if name not in text and not isinstance(column.dtype, pd.CategoricalDtype):
                words[name] = columns[name].dropna()
    distinct = pd.Series(list(set().union(*words.values())), dtype=object)
    marks = _decimal_marks(distinct) or ({","} if table.attrs.get("separator") == ";" else set())
    if marks == {","} and not _decimal_marks(distinct) and not distinct.str.fullmatch(_COMMA_DECIMAL).any():
        marks = {"."}
    for name, present in words.items():
        numbers = _numbers(present, marks, f"{source}, column {name!r}")
        stray = present[numbers.isna()]
        if len(present) and 2 * len(stray) >= len(present):
            spellings = pd.Series(present.unique(), dtype=object)
            alike = sorted(spellings[spellings.str.casefold().duplicated(keep=False)], key=str.casefold)
            if alike and len(spellings) <= _FEW_CATEGORIES:
                note(
                    f"{source}: column {name!r} has {some(map(repr, alike), 4)}, "
                    "which count as different values."
                )
            continue
        if len(stray):
            found = some((f"{word!r} (row {row})" for row, word in stray.items()), 3)
            note(f"{source}: column {name!r} holds numbers, but also {found}. These count as missing.")
        numbers = numbers.reindex(table.index)
        whole = numbers.notna().all() and (numbers % 1 == 0).all() and numbers.abs().max() < 2**53
        columns[name] = numbers.astype(np.int64) if whole else numbers
    return pd.DataFrame(columns, index=table.index)


def _defuse(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula and not re.fullmatch(_NUMBER, str(value)) else value


def write_table(frame: pd.DataFrame, path: Path | str) -> None:
    """Write a TSV, without the index. Text that a spreadsheet would run gets a leading apostrophe."""
    safe = frame.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(_defuse))
    with atomic_file(Path(path)) as file:
        safe.rename(columns=_defuse).to_csv(file, sep="\t", index=False, na_rep="n/a")
