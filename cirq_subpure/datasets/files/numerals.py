"""The cells of a table as numbers, however they are spelled."""

import cmath
import numbers
import re

import numpy as np
import pandas as pd

OTHER_MARK = {".": ",", ",": "."}
MARK_NAMES = {".": "decimal points", ",": "decimal commas"}
_GROUPED = {
    mark: re.compile(rf"([+-]?[1-9]\d{{0,2}}(?:[{other}'’\s]\d{{3}})+)([{mark}]\d*)?")
    for mark, other in OTHER_MARK.items()
}
_IMAGINARY = re.compile(r"\(?[-+\d.eE\s]*[\d.]\s*[ij]\)?")
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[+-]\d)")
# The look-ahead lets a date such as 01.02.2024 pass as text.
_DECORATED = re.compile(r"(?![\d.]+$)\W{0,3}\d[\d.,\s]*(?:[eE][+-]?\d+)?(?:[^\w]{0,3}|\s\D{1,8})")
_MISSING_WORDS = {"na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--"}


def parse_number(cell: object, mark: str = ".") -> complex | None:
    """The cell's value if `mark` is the decimal mark, or None if it is then not a number."""
    if not isinstance(cell, str):
        return _plain(cell)
    text = cell.strip().replace("−", "-")
    if grouped := _GROUPED[mark].fullmatch(text):
        text = re.sub(r"[^-+\d]", "", grouped[1]) + (grouped[2] or "")
    # Python would read 12_3 as 123.
    if OTHER_MARK[mark] in text or "_" in text:
        return None
    text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        pass
    try:
        if _IMAGINARY.fullmatch(text):
            return complex(re.sub(r"\s*([-+]|[ij])\s*", r"\1", text).replace("i", "j"))
        return float(_FORTRAN_EXPONENT.sub("e", text))
    except ValueError:
        return None


def _plain(cell: object) -> complex | None:
    if isinstance(cell, numbers.Number | np.bool_):
        return complex(cell)  # type: ignore[arg-type]
    return None


def is_blank(cell: object) -> bool:
    """Whether the cell is empty."""
    return not cell.strip() if isinstance(cell, str) else pd.isna(cell) is True


def is_missing_word(cell: object) -> bool:
    """Whether the cell is one of the usual ways to write "no value"."""
    return isinstance(cell, str) and cell.strip().casefold() in _MISSING_WORDS


def is_number(cell: object) -> bool:
    """Whether the cell is a finite number under either decimal mark."""
    values = (parse_number(cell, mark) for mark in OTHER_MARK)
    return any(value is not None and cmath.isfinite(value) for value in values)


def is_word(cell: object) -> bool:
    """Whether the cell is text that could name a column."""
    return (
        isinstance(cell, str)
        and not is_blank(cell)
        and not is_missing_word(cell)
        and all(parse_number(cell, mark) is None for mark in OTHER_MARK)
    )


def is_decorated_number(cell: object) -> bool:
    """Whether the cell is a number with a sign, a unit or brackets, as in 12%, $5 or 3 kg."""
    return isinstance(cell, str) and _DECORATED.fullmatch(cell.strip()) is not None


def possible_marks(cell: object) -> str:
    """The decimal marks under which the cell is a number, if the mark matters to it.

    It is "." for 1.5 and 1,234.5; "," for 1,5; ".," for 1.234 and 1,234; and "" for 12 and text.
    """
    if not isinstance(cell, str) or not ("." in cell or "," in cell):
        return ""
    return "".join(mark for mark in OTHER_MARK if parse_number(cell, mark) is not None)
