"""Which columns are features, and which are ids, dates, text or empty."""

import re

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.datasets.files import numerals
from cirq_subpure.datasets.files.layout import ALL, HEAD_ROWS, MANY_ROWS, Body, Cells
from cirq_subpure.datasets.files.request import name_key

TRUTH = {"true": 1.0, "false": 0.0}
ID = "index or id"
UNCLEAR = "unclear"
_ID_NAME = re.compile(
    r"(?i:(.*[\s_.-]|sample|row|record|uu)?id|row.?names?|unnamed: ?0(\.\d+)?)|.*[a-z]I[dD]"
)
# These may also name a measurement, so the values must look like ids too.
_COUNTER_NAME = re.compile(
    r"#|level0|sample|row|record|serial|case"
    r"|(sample|row|record|serial|case|s|sr)?(code)?\.?(no|nr|num|number|idx|index|code)\.?"
)
# A spreadsheet may save a date as its serial number, which would swamp the features.
_DATE_NAME = re.compile(r"(?i)(.*[\s_.-])?(date|datetime|timestamp)")
# A sample may be listed twice, so codes are distinct only in this share of the rows.
_MOSTLY = 0.8
_LEAST_CODE = 10_000
_DWARFS = 100
_ENOUGH_WORDS = 1000


def non_features(body: Body, columns: list[int]) -> dict[int, str]:
    """What each of `columns` is that is no feature: "empty", "text", "date", ID or UNCLEAR."""
    names = body.names or [""] * body.plain.shape[1]
    has_no_plain_number = set(np.flatnonzero(body.unread.all(axis=0)).tolist())
    texts = [column for column in columns if column in has_no_plain_number]
    cells = dict(zip(texts, body.cells(ALL, texts).reshape(len(body.plain), -1).T, strict=True))
    roles = {}
    for column in columns:
        role = _role_by_name(names[column], body.plain[:, column]) if names[column] else None
        if column in cells:
            role = role or _role_by_text(cells[column], body.separator)
        if role != "empty" and body.names and column == 0 and not names[0]:
            role = ID
        if role:
            roles[column] = role
    numeric = [column for column in columns if column not in roles]
    if len(body.plain) >= MANY_ROWS and len(numeric) > 1:
        roles |= _ids_by_value(body, numeric, names)
    return dict(sorted(roles.items()))


def _role_by_name(name: str, values: Reals) -> str | None:
    if _COUNTER_NAME.fullmatch(name_key(name)):
        return ID if _are_distinct_and_whole(values) else None
    if _ID_NAME.fullmatch(name):
        return ID
    return "date" if _DATE_NAME.fullmatch(name) else None


def _role_by_text(cells: Cells, separator: str | None) -> str | None:
    """A column of numbers is a feature however they are spelled, to be read or refused."""
    filled = [cell for cell in pd.unique(cells) if not numerals.is_blank(cell)]
    if not filled:
        return "empty"
    texts = {str(cell).strip().casefold() for cell in filled}
    if texts & TRUTH.keys() or any(map(numerals.is_number, filled)):
        return None
    # Between spaces, a lone sign or imaginary unit is part of a number that was cut apart.
    if separator == " " and (texts <= set("+-−±×*/") or texts in ({"i"}, {"j"}, {"im"})):
        return None
    words = [cell for cell in filled[:_ENOUGH_WORDS] if not numerals.is_missing_word(cell)]
    return None if 2 * sum(map(numerals.is_numeral, words)) > len(words) else "text"


def _ids_by_value(body: Body, columns: list[int], names: list[str]) -> dict[int, str]:
    """The columns that count the rows, and a column of codes that dwarf every measurement."""
    counters = [at for at in counting_columns(body.plain) if body.plain[0, at] in (0, 1)]
    roles = dict.fromkeys(set(counters) & set(columns), ID)
    # The first column of shuffled rows counts them out of order.
    first = np.sort(body.plain[:, columns[0]])
    if first[0] in (0, 1) and (np.diff(first) == 1).all():
        roles[columns[0]] = ID
    if len(roles) == len(columns):
        return {}

    measured = [column for column in columns if column not in roles]
    sizes = np.nan_to_num(np.median(np.abs(body.plain[:HEAD_ROWS, measured]), axis=0))
    largest = measured[np.argmax(sizes)]
    dwarfs = np.count_nonzero(_DWARFS * sizes > sizes.max()) == 1 < len(measured)
    if dwarfs and sizes.max() >= _LEAST_CODE and _are_distinct_and_whole(body.plain[:, largest]):
        # Codes come first and measurements have names. With one sign and not the other, ask.
        signs = [largest == columns[0], not names[largest]]
        if any(signs):
            roles[largest] = ID if all(signs) else UNCLEAR
    return roles


def counting_columns(values: Amplitudes) -> list[int]:
    """The columns that rise by 1 from each row to the next."""
    candidates = np.flatnonzero(values[1] - 1 == values[0])
    return [int(at) for at in candidates[(np.diff(values[:, candidates], axis=0) == 1).all(axis=0)]]


def _are_distinct_and_whole(values: Reals) -> bool:
    return bool((values == values.round()).all()) and len(np.unique(values)) > _MOSTLY * len(values)
