"""From a table's cells to features and labels, with an account of what was left out."""

import collections
import dataclasses
import re
from typing import Any

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.checks import listed
from cirq_subpure.datasets.dataset import Dataset, Labels
from cirq_subpure.datasets.encoding import narrowed
from cirq_subpure.datasets.files import numerals
from cirq_subpure.datasets.files.assembly import assemble, counts_up
from cirq_subpure.datasets.files.labels import clean_labels, find_label
from cirq_subpure.datasets.files.layout import Body, Request, name_key, preview

_ID_NAME = re.compile(r"(?i:(.*[\s_.-]|sample|row|record|uu)?id|unnamed: ?0(\.\d+)?)|.*[a-z]I[dD]")
# These may also name a measurement, so the values must look like ids too.
_COUNTER_NAME = re.compile(
    r"#|idx|index|level0|(sample|row|record|serial|case|s|sr)?\.?(no|nr|num|number|idx|index)\.?"
    r"|sample|row|record|serial|case"
)
# A spreadsheet may save a date as its serial number, which would swamp the features.
_DATE_NAME = re.compile(r"(?i)(.*[\s_.-])?(date|datetime|timestamp)")
_SUBTOTAL = re.compile(r"(?i)sub-?\s?totals?\b.*|grand totals?:?")
_SUMMARY = re.compile(
    r"(?i)(totals?|totale|sums?|summe|gesamt|mean|average|avg|median|std|stdev|min|max|count)[.:]?"
)
_TRUTH = {"true": 1.0, "false": 0.0}
# A first column that counts this many rows does not do so by chance.
_SURELY_AN_INDEX = 10


def to_dataset(table: Body, request: Request) -> Dataset:
    """Takes the label, leaves out ids, text and totals, and reads the rest as numbers.

    Raises:
        ValueError: For a cell that is missing, ambiguous or not a number, naming its place.
    """
    table = _without_margins(table, request)
    cells = table.cells
    columns = list(map(int, cells.columns))
    y = label = None
    if request.label is not None:
        names = table.names and [table.names[column] for column in columns]
        label = columns.pop(find_label(request.label, names, len(columns), request.name))
    columns = _feature_columns(table, columns, request)
    if not columns:
        raise ValueError(
            " ".join([f"{request.name} has no column of numbers to encode.", *request.notes])
        )
    decimal = table.decimal or _decimal_mark(table, columns, request)
    X = _features(table, columns, decimal, request)
    if label is not None:
        y = clean_labels(
            cells[label].to_numpy(), request, lambda row: _place(table, row, request), decimal
        )
    remarks = [] if table.names else ["no header"]
    remarks += [numerals.MARK_NAMES[decimal]] if decimal == "," else []
    return assemble(
        X,
        y,
        request,
        names=table.names and [table.names[column] for column in columns],
        label=None if label is None else f"column {_title(table, label)}",
        remarks=remarks,
    )


def _title(table: Body, column: int) -> str:
    return repr(table.names[column]) if table.names and table.names[column] else str(column)


def _place(table: Body, row: int, request: Request) -> str:
    number = table.cells.index[row]
    among_data = f" (data row {row + 1})" if number != row + 1 else ""
    return f"{table.row_word.capitalize()} {number} of {request.name}{among_data}"


def _unparsed(cells: pd.DataFrame) -> list[int]:
    """The columns that are not yet numbers, which alone need a look at each cell."""
    kinds = zip(cells.columns.tolist(), cells.dtypes, strict=True)
    return [int(column) for column, dtype in kinds if not _is_numeric(dtype)]


def _is_numeric(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc"


def _where(column: "pd.Series[Any]", test: Any) -> Labels:
    """`test` of every cell, computed once for each distinct one."""
    codes, distinct = pd.factorize(column.to_numpy(object), use_na_sentinel=False)
    return np.array([test(cell) for cell in distinct])[codes]


def _without_margins(table: Body, request: Request) -> Body:
    """Leaves out empty rows, unnamed empty columns, and the totals and notes below the data."""
    cells = table.cells
    if cells.empty:
        raise _no_rows(request)
    blank = cells.isna().to_numpy(copy=True)
    subtotal, summary = np.zeros((2, len(cells)), dtype=bool)
    for column in _unparsed(cells):
        codes, distinct = pd.factorize(cells[column].to_numpy(object), use_na_sentinel=False)
        texts = [cell.strip() if isinstance(cell, str) else "?" for cell in distinct]
        blank[:, column] |= np.array([not text for text in texts])[codes]
        subtotal |= np.array([bool(_SUBTOTAL.fullmatch(text)) for text in texts])[codes]
        # A word that other rows have too, such as the rating "average", is a class.
        unique = np.bincount(codes) == 1
        summary |= (unique & [bool(_SUMMARY.fullmatch(text)) for text in texts])[codes]

    rows = np.flatnonzero(~blank.all(axis=1))
    first_column = int(np.argmin(blank.all(axis=0)))

    def is_footnote(row: int) -> bool:
        filled = np.flatnonzero(~blank[row]).tolist()
        return filled == [first_column] and numerals.is_word(cells.iat[row, first_column])

    end = len(rows)
    while end > 1 and (summary[last := rows[end - 1]] or subtotal[last] or is_footnote(last)):
        end -= 1
    dropped = subtotal[rows] | (np.arange(len(rows)) >= end)
    if dropped.any():
        numbers = cells.index[rows[dropped]].tolist()
        request.notes.append(
            f"Left out totals or notes at {table.row_word} {listed(numbers)}, starting with "
            f"{preview(cells.iloc[rows[dropped][0]].tolist())}."
        )
    rows = rows[~dropped]
    if len(rows) == 0:
        raise _no_rows(request)
    named = np.array([bool(name) for name in table.names or [""] * cells.shape[1]])
    columns = np.flatnonzero(named | ~blank[rows].all(axis=0))
    return dataclasses.replace(table, cells=cells.iloc[rows, columns])


def _no_rows(request: Request) -> ValueError:
    return ValueError(f"{request.name} has no rows. It needs a row of numbers for each sample.")


def _feature_columns(table: Body, columns: list[int], request: Request) -> list[int]:
    cells = table.cells
    unparsed = set(_unparsed(cells))
    empty = set(map(int, cells.columns[cells.isna().all()]))
    features = []
    left_out = collections.defaultdict(list)
    for column in columns:
        if column in empty:
            left_out["empty"].append(_title(table, column))
        elif _is_id(table, column):
            left_out["index or id"].append(_title(table, column))
        elif table.names and _DATE_NAME.fullmatch(table.names[column]):
            left_out["date"].append(_title(table, column))
        elif column in unparsed and not any(map(_is_quantity, cells[column].unique())):
            left_out["text"].append(_title(table, column))
        else:
            features.append(column)
    advice = {
        "text": " To classify by one, name it as the label." if request.label is None else "",
        **dict.fromkeys(("index or id", "date"), " To keep one as a feature, rename it."),
    }
    for kind, titles in left_out.items():
        noun = "column" if len(titles) == 1 else "columns"
        request.notes.append(
            f"Left out the {kind} {noun} {', '.join(titles)}.{advice.get(kind, '')}"
        )
    return features


def _is_quantity(cell: object) -> bool:
    return (
        numerals.is_number(cell)
        or numerals.is_decorated_number(cell)
        or str(cell).strip().casefold() in _TRUTH
    )


def _is_id(table: Body, column: int) -> bool:
    first = column == int(table.cells.columns[0])
    if table.names is None:
        if not first or len(table.cells) < _SURELY_AN_INDEX:
            return False
        values = _numbers(table.cells[column], ".")
        return values[0] in (0, 1) and counts_up(values)
    name = table.names[column]
    if _COUNTER_NAME.fullmatch(name_key(name)):
        values = _numbers(table.cells[column], table.decimal or ".")
        return len(np.unique(values)) == len(values) and bool((values == values.round()).all())
    return bool(_ID_NAME.fullmatch(name)) or (first and not name)


def _decimal_mark(table: Body, columns: list[int], request: Request) -> str:
    """The mark that most numbers prove, so that the odd one out is the one reported."""
    texts = table.cells[_unparsed(table.cells[columns])]
    marks = {cell: numerals.possible_marks(cell) for cell in pd.unique(texts.to_numpy().ravel())}
    votes = collections.Counter(marks.values())
    if votes["."] or votes[","]:
        return "," if votes[","] > votes["."] else "."
    # 1.234 is taken at face value, except beside the semicolons that go with decimal commas.
    for cell, possible in marks.items():
        if len(possible) == 2 and ("," in cell or table.separator == ";"):
            row, position = np.argwhere(texts.eq(cell).to_numpy(bool, na_value=False))[0]
            small, large = sorted(abs(numerals.parse_number(cell, mark) or 0) for mark in possible)
            raise ValueError(
                f"{_place(table, row, request)} has {cell!r} in column "
                f"{_title(table, int(texts.columns[position]))}, which may mean {small:g} or "
                f"{large:g}, and no other number shows which. Save the file with commas between "
                "cells and no thousands separators, or pass decimal='.' or decimal=',' to load."
            )
    return "."


def _numbers(column: "pd.Series[Any]", decimal: str) -> Amplitudes:
    """The column's values, NaN where a cell is not a number."""

    def value(cell: object) -> complex:
        number = numerals.parse_number(cell, decimal)
        return _TRUTH.get(str(cell).strip().casefold(), np.nan) if number is None else number

    return column.to_numpy() if _is_numeric(column.dtype) else narrowed(_where(column, value))


def _features(table: Body, columns: list[int], decimal: str, request: Request) -> Amplitudes:
    cells = table.cells[columns]
    parsed = {column: _numbers(cells[column], decimal) for column in _unparsed(cells)}
    numeric = [column not in parsed for column in columns]
    kinds = {dtype.kind for dtype in cells.dtypes} | {part.dtype.kind for part in parsed.values()}
    X = np.empty(cells.shape, np.complex128 if "c" in kinds else np.float64)
    X[:, numeric] = cells.loc[:, numeric].to_numpy(X.dtype)
    for position, column in enumerate(columns):
        if column in parsed:
            X[:, position] = parsed[column]

    finite = np.isfinite(X)
    if finite.all():
        return X
    row, position = map(int, np.unravel_index(np.argmin(finite), X.shape))
    cell = cells.iat[row, position]
    place, title = _place(table, row, request), _title(table, columns[position])
    if numerals.is_blank(cell):
        raise ValueError(f"{place} has no value in column {title}. Fill it in or delete the row.")
    if numerals.is_number(cell):
        raise ValueError(
            f"{place} has {cell!r} in column {title}, and the table uses "
            f"{numerals.MARK_NAMES[decimal]}. Use one decimal mark throughout."
        )
    raise ValueError(
        f"{place} has {str(cell)!r} in column {title}, which is not a finite number. Write a plain "
        "number, or delete the row or the column."
    )
