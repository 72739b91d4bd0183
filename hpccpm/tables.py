"""Tables as people save them, and tables that are safe to open in a spreadsheet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from hpccpm.errors import InputError, some, warn
from hpccpm.files import atomic_file

MISSING_WORDS = {"", "n/a", "na", "nan", "#n/a", "null", ".", "<na>", "nat"}
MISSING_CODES = (-999, -9999)
MAX_TABLE_BYTES = 2**30
_FEW_CATEGORIES = 12

_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?")
_COMMA_DECIMAL = re.compile(r"[+-]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][+-]?\d+)?")
_COMMA_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_MISSING_CODE = re.compile(r"-9999?([.,]0+)?")
_DIGIT_GAP = re.compile(r"(?<=\d)[\s'](?=\d{3}\b)")
_DOT_DECIMAL = re.compile(r"[+-]?[\d,]*\.\d+(?:[eE][+-]?\d+)?")
_DOT_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+")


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


def _header_line(rows: dict[int, list[str]]) -> int:
    """A title fills a cell or two. A header fills most, though not always the index's."""
    filled = {line: sum(map(bool, row)) for line, row in rows.items()}
    widest = max(filled.values())
    for line, below in pairwise(rows):
        gives_way = filled[below] > filled[line] and not any(map(_NUMBER.fullmatch, rows[below]))
        is_wide = 2 * filled[line] > widest or (widest == 2 and len(rows[line]) == 2 and not rows[line][0])
        if is_wide and not gives_way:
            return line
    return next(line for line in rows if 2 * filled[line] > widest)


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
    if len(rows) < 2:
        raise InputError(f"{path} has no rows of data below a header.")
    start = _header_line(rows)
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


def _spell(value: object) -> str | None:
    """Stripped text, or None if missing. Whole numbers that a gap has turned into floats lose their `.0`."""
    word = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return None if word.casefold() in MISSING_WORDS or _MISSING_CODE.fullmatch(word) else word


def _decimal_marks(words: Iterable[str]) -> set[str]:
    """The marks that can only be decimal marks."""
    marks = set()
    for word in words:
        if "," in word and _COMMA_DECIMAL.fullmatch(word) and not _COMMA_THOUSANDS.fullmatch(word):
            marks.add(",")
        elif "." not in marks and _DOT_DECIMAL.fullmatch(word) and not _DOT_THOUSANDS.fullmatch(word):
            marks.add(".")
    return marks


def _number(word: str, own: set[str], table: set[str]) -> float | None:
    """A word's value, NaN if it has none, or None if that is unclear.

    The decimal marks of its own column, or else the table's, settle whether 1,234 is near one or a thousand.
    """
    marks = own or table
    word = _DIGIT_GAP.sub("", word.replace("\N{MINUS SIGN}", "-"))
    if _COMMA_THOUSANDS.fullmatch(word) and ("." in word or marks != {","}):
        return float(word.replace(",", "")) if "." in word or marks == {"."} else None
    if marks == {","} and _DOT_THOUSANDS.fullmatch(word):
        return None
    if _COMMA_DECIMAL.fullmatch(word):
        word = word.replace(".", "").replace(",", ".")
    return float(word) if _NUMBER.fullmatch(word) and abs(float(word)) < np.inf else np.nan


def parse_columns(
    table: pd.DataFrame, source: str, text: Collection[str] = (), note: Callable[[str], None] = warn
) -> pd.DataFrame:
    """Mark missing values, and turn each column that is mostly numbers into numbers."""
    columns, coded = {}, {}
    for name, column in table.items():
        if name not in text and column.dtype.kind in "biuf":
            columns[name] = _without_missing_codes(column, f"{source}, column {name!r}")
            continue
        codes, values = pd.factorize(column.to_numpy(object))
        words = [*map(_spell, values), None]  # The code of NaN is -1.
        columns[name] = np.array([word or np.nan for word in words], object)[codes]
        if name not in text and not isinstance(column.dtype, pd.CategoricalDtype):
            coded[name] = codes, words, _decimal_marks(filter(None, words))
    marks = set().union(*(own for *_, own in coded.values()))
    if not marks and table.attrs.get("separator") == ";":
        has_commas = any(
            _COMMA_DECIMAL.fullmatch(word or "") for _, words, _ in coded.values() for word in words
        )
        marks = {","} if has_commas else marks
    for name, (codes, words, own) in coded.items():
        values = np.array([_number(word, own, marks) if word else np.nan for word in words], object)[codes]
        spelled = pd.Series(columns[name], table.index, object)
        numbers = _as_numbers(spelled, values, f"{source}, column {name!r}", note)
        columns[name] = columns[name] if numbers is None else numbers
    typed = {name: pd.Series(values, table.index, values.dtype) for name, values in columns.items()}
    return pd.DataFrame(typed, index=table.index)


def _without_missing_codes(column: pd.Series, where: str) -> np.ndarray:
    values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise InputError(f"{where}, row {column.index[np.isinf(values).argmax()]} is infinite.")
    values = np.where(np.isin(values, MISSING_CODES), np.nan, values)
    return values if column.dtype.kind == "f" or np.isnan(values).any() else column.to_numpy(np.int64)


def _as_numbers(
    words: pd.Series, values: np.ndarray, where: str, note: Callable[[str], None]
) -> np.ndarray | None:
    """A column's values, or None if it is mostly words."""
    unclear = np.array([value is None for value in values], bool)
    numbers, present = values.astype(float), words.notna().to_numpy()
    stray = present & np.isnan(numbers) & ~unclear
    if 2 * stray.sum() >= present.sum() > 0:
        spellings = words.dropna().unique()
        cases = Counter(map(str.casefold, spellings))
        alike = sorted((word for word in spellings if cases[word.casefold()] > 1), key=str.casefold)
        if (numbers % 1 > 0).sum() > 1:
            note(
                f"{where} stays text, because it has measurements but mostly words, "
                f"such as {words[stray].iloc[0]!r}."
            )
        elif alike and len(spellings) <= _FEW_CATEGORIES:
            note(f"{where} has {some(map(repr, alike), 4)}, which count as different values.")
        return None
    if unclear.any():
        raise InputError(
            f"{where}, row {words.index[unclear][0]}: "
            f"{words[unclear].iloc[0]!r} may have a decimal mark or a "
            "thousands separator. Save the table with one decimal mark and no thousands separators."
        )
    if stray.any():
        found = some((f"{word!r} (row {row})" for row, word in words[stray].items()), 3)
        note(f"{where} holds numbers, but also {found}. These count as missing.")
    numbers[np.isin(numbers, MISSING_CODES)] = np.nan
    whole = (numbers % 1 == 0).all() and (np.abs(numbers) < 2**53).all()
    return numbers.astype(np.int64) if whole else numbers


def _defuse(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula and not _NUMBER.fullmatch(str(value)) else value


def write_table(frame: pd.DataFrame, path: Path | str) -> None:
    """Write a TSV, without the index. Text that a spreadsheet would run gets a leading apostrophe."""
    safe = frame.apply(lambda column: column if column.dtype.kind in "biuf" else column.map(_defuse))
    with atomic_file(Path(path)) as file:
        safe.rename(columns=_defuse).to_csv(file, sep="\t", index=False, na_rep="n/a")
