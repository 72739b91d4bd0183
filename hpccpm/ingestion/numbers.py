"""Parsing delimited numbers. Unlike NumPy's parser, this releases the GIL, so files parse in parallel."""

import numpy as np

from hpccpm.kernels.compilation import kernel

WHITESPACE = 32
_NEWLINE, _TAB, _RETURN, _QUOTE, _PLUS, _COMMA, _MINUS, _DOT, _ZERO, _NINE = b'\n\t\r"+,-.09'
_POWERS = 10.0 ** np.arange(309)
_LOWER_CASE = 32
_E = ord("e")
_NAN_WORDS = tuple(int.from_bytes(word) for word in (b"nan", b"na", b"n/a", b"#n/a", b"null"))
_INFINITY_WORDS = tuple(int.from_bytes(word) for word in (b"inf", b"infinity"))
DONE, NOT_A_NUMBER, WRONG_WIDTH, MIXED_MARKS = range(4)


@kernel
def _word(text: np.ndarray, at: int, separator: int) -> tuple[float, int]:
    """NaN or infinity and where its spelling ends, or -1 for any other word."""
    word, start = 0, at
    while text[at] > WHITESPACE and text[at] != separator and text[at] != _QUOTE and at < start + 8:
        word = word << 8 | text[at] | _LOWER_CASE
        at += 1
    if word in _INFINITY_WORDS:
        return np.inf, at
    return np.nan, at if word in _NAN_WORDS else -1


@kernel
def parse_numbers(
    text: np.ndarray, separator: int, values: np.ndarray, blank: np.ndarray
) -> tuple[int, int, int]:
    """Fill `values` (row, field) from bytes that end in a newline. Returns the outcome, rows and position.

    An empty field is NaN. A row of nothing but empty fields is kept, and marked in `blank`.
    """
    width = values.shape[1]
    at = row = column = filled = mark = 0
    while at < len(text):
        quoted = False
        byte = text[at]
        while byte != _NEWLINE and (byte <= WHITESPACE or byte == _QUOTE):
            if byte == separator and separator != WHITESPACE:
                break
            quoted |= byte == _QUOTE
            at += 1
            byte = text[at]
        value, empty = np.nan, (byte == _NEWLINE) | (byte == separator)
        if not empty:
            start, sign = at, 1.0 - 2.0 * (byte == _MINUS)
            at += (byte == _MINUS) | (byte == _PLUS)
            first, mantissa, exponent = at, 0, 0
            while _ZERO <= text[at] <= _NINE:
                if mantissa < 10**17:
                    mantissa = 10 * mantissa + (text[at] - _ZERO)
                else:
                    exponent += 1
                at += 1
            if text[at] == _DOT or (text[at] == _COMMA and (quoted or separator != _COMMA)):
                if mark and mark != text[at]:
                    return MIXED_MARKS, row, start
                mark = text[at]
                at += 1
                first += 1
                while _ZERO <= text[at] <= _NINE:
                    if mantissa < 10**17:
                        mantissa = 10 * mantissa + (text[at] - _ZERO)
                        exponent -= 1
                    at += 1
            if at == first:
                value, at = _word(text, at, separator)
                if at < 0:
                    return NOT_A_NUMBER, row, start
            else:
                if text[at] | _LOWER_CASE == _E:
                    direction = 1 - 2 * (text[at + 1] == _MINUS)
                    at += 1 + ((text[at + 1] == _MINUS) | (text[at + 1] == _PLUS))
                    first, power = at, 0
                    while _ZERO <= text[at] <= _NINE:
                        power = min(10 * power + (text[at] - _ZERO), 9999)
                        at += 1
                    if at == first:
                        return NOT_A_NUMBER, row, start
                    exponent += direction * power
                scale = _POWERS[abs(exponent)] if abs(exponent) < len(_POWERS) else np.inf
                value = mantissa / scale if exponent < 0 else mantissa * scale
            value *= sign
            filled += 1
            end = at
            while (
                text[at] != separator
                and text[at] != _NEWLINE
                and (text[at] <= WHITESPACE or text[at] == _QUOTE)
            ):
                at += 1
            if text[at] != separator and text[at] != _NEWLINE and (separator != WHITESPACE or at == end):
                return NOT_A_NUMBER, row, start
        if not (empty and separator == WHITESPACE):
            if column < width:
                values[row, column] = value
            elif not empty:
                return WRONG_WIDTH, row, at
            column += 1
        if text[at] == _NEWLINE:
            if filled and column < width:
                return WRONG_WIDTH, row, at
            if column >= width:
                blank[row] = not filled
                row += 1
            column = filled = 0
            at += 1
        elif text[at] == separator:
            at += 1
    return DONE, row, at


@kernel
def count_lines(text: np.ndarray) -> int:
    lines = 0
    for at in range(len(text)):
        lines += text[at] == _NEWLINE
    return lines
