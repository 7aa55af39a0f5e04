"""The cells of a table as numbers, however they are spelled."""

import cmath
import math
import numbers
import re

import numpy as np
import pandas as pd

OTHER_MARK = {".": ",", ",": "."}
MARK_NAMES = {".": "decimal points", ",": "decimal commas"}
# The imaginary unit of Python, MATLAB, Julia and Mathematica.
UNIT = r"\s*\*?\s*(?:im|[ijIJ])"
_GROUPED = {
    mark: re.compile(rf"([+-]?[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{3}})+)([{mark}]\d*)?")
    for mark, other in OTHER_MARK.items()
}
_COMPLEX = re.compile(rf"\(?([-+\d.eE\s]*[-+\d.]){UNIT}\)?")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]\d)")
# Digits at the start, as in $5 and 1/2; in a call, as in sqrt(2); or with decimals, as in USD 1.50.
_NUMERAL = re.compile(r"^\W*\d|\w[(\[]\W*\d|\s\d+[.,]\d+$")
_DATE_TIME_OR_FILE = re.compile(
    r"(?i)\d{1,4}([-./ ])(\d\d?|[a-z]{3,9})\1\d|\d+:\d\d|[\w-]+\.[a-z]{3,4}$"
)
_MISSING_WORDS = {"na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--"}


def plain_number(text: str) -> float:
    """The value of a cell that Python reads as it stands, else NaN. Most cells take this way."""
    try:
        # Python would read 12_3 as 123.
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan


def parse_number(cell: object, mark: str = ".") -> complex | None:
    """The cell's value if `mark` is the decimal mark, or None if it is then not a number."""
    if not isinstance(cell, str):
        return complex(cell) if isinstance(cell, numbers.Number | np.bool_) else None  # type: ignore[arg-type]
    text = cell.strip().replace("−", "-")
    grouped = _GROUPED[mark].fullmatch(text)
    if grouped:
        text = re.sub(r"[^-+\d]", "", grouped[1]) + (grouped[2] or "")
    if OTHER_MARK[mark] in text or "_" in text:
        return None
    text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        text = _FORTRAN_EXPONENT.sub("e", text)
    parts = _COMPLEX.fullmatch(text)
    try:
        if parts is None:
            return float(text)
        return complex(re.sub(r"\s*([-+])\s*", r"\1", parts[1]).replace("+-", "-") + "j")
    except ValueError:
        return None


def is_blank(cell: object) -> bool:
    """Whether the cell is empty."""
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def is_missing_word(cell: object) -> bool:
    """Whether the cell is one of the usual ways to write "no value"."""
    return isinstance(cell, str) and cell.strip().casefold() in _MISSING_WORDS


def is_number(cell: object) -> bool:
    """Whether the cell is a finite number under either decimal mark."""
    for mark in OTHER_MARK:
        value = parse_number(cell, mark)
        if value is not None:
            return cmath.isfinite(value)
    return False


def is_word(cell: object) -> bool:
    """Whether the cell is text that could name a column."""
    if not isinstance(cell, str) or is_blank(cell) or is_missing_word(cell):
        return False
    return math.isnan(plain_number(cell)) and not is_number(cell)


def is_numeral(cell: object) -> bool:
    """Whether the cell is a number in any spelling, even one that `parse_number` cannot read."""
    if is_number(cell):
        return True
    text = cell.strip() if isinstance(cell, str) else ""
    return bool(_NUMERAL.search(text)) and not _DATE_TIME_OR_FILE.match(text)


def possible_marks(cell: object) -> str:
    """The decimal marks under which the cell is a number, if the mark matters to it.

    It is "." for 1.5 and 1,234.5; "," for 1,5; ".," for 1.234 and 1,234; and "" for 12 and text.
    """
    if not isinstance(cell, str) or not ("." in cell or "," in cell):
        return ""
    return "".join(mark for mark in OTHER_MARK if parse_number(cell, mark) is not None)
