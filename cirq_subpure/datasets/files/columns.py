"""From a table's cells to features and labels, with an account of what was left out."""

import collections
import dataclasses
import itertools
import re

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.checks import listed
from cirq_subpure.datasets.dataset import Dataset
from cirq_subpure.datasets.encoding import narrowed
from cirq_subpure.datasets.files import numerals, roles
from cirq_subpure.datasets.files.assembly import assemble
from cirq_subpure.datasets.files.labels import clean_labels
from cirq_subpure.datasets.files.layout import Body, preview
from cirq_subpure.datasets.files.request import Column, Request, column_option

_SUBTOTAL = re.compile(r"(?i)sub-?\s?totals?\b.*|grand totals?:?")
_SUMMARY = re.compile(
    r"(?i)(totals?|totale|sums?|summe|gesamt|mean|average|avg|median|std|stdev|min|max|count)[.:]?"
)
_MOST_VOTES = 1000


def to_dataset(body: Body, request: Request) -> Dataset:
    """Takes the label, leaves out ids, text and totals, and reads the rest as numbers.

    Raises:
        ValueError: For a cell that is missing, ambiguous or not a number, naming its place.
    """
    body = _without_margins(body, request)
    label, columns = _label_and_features(body, request)
    decimal = request.decimal or _decimal_mark(body, columns, request)
    X = _features(body, columns, decimal, request)
    y = source = None
    if label is not None:
        y = clean_labels(
            body.cells[:, label], request, lambda row: _place(body, row, request), decimal
        )
        source = f"column {_title(body, label)!r}"
    remarks = [] if body.names else ["no header"]
    remarks += [numerals.MARK_NAMES[decimal]] if decimal == "," else []
    names = body.names and [body.names[column] for column in columns]
    return assemble(X, y, request, names=names, label=source, remarks=remarks)


def _title(body: Body, column: int) -> Column:
    return (body.names and body.names[column]) or column


def _place(body: Body, row: int, request: Request) -> str:
    number = body.row_numbers[row]
    among_data = f" (data row {row + 1})" if number != row + 1 else ""
    return f"{'Line' if body.separator else 'Row'} {number} of {request.name}{among_data}"


def _without_margins(body: Body, request: Request) -> Body:
    """Leaves out empty rows, unnamed empty columns, and the totals and notes below the data."""
    unread = np.isnan(body.plain)
    codes, distinct = pd.factorize(body.cells[unread], use_na_sentinel=False)
    texts = [cell.strip() if isinstance(cell, str) else "" for cell in distinct]
    blank, subtotal, summary = np.zeros((3, *unread.shape), dtype=bool)
    blank[unread] = np.array([numerals.is_blank(cell) for cell in distinct])[codes]
    subtotal[unread] = np.array([bool(_SUBTOTAL.fullmatch(text)) for text in texts])[codes]
    summary[unread] = np.array([bool(_SUMMARY.fullmatch(text)) for text in texts])[codes]
    left_out = subtotal.any(axis=1)
    rows = np.flatnonzero(~blank.all(axis=1))

    def is_footer(row: int) -> bool:
        for column in np.flatnonzero(summary[row]):
            # A word that other rows have too, such as the rating "average", is a class.
            if body.cells[:, column].tolist().count(body.cells[row, column]) == 1:
                return True
        first, *others = np.flatnonzero(~blank[row])
        is_note = not others and blank[:, :first].all() and numerals.is_word(body.cells[row, first])
        return bool(is_note or left_out[row])

    left_out[list(itertools.takewhile(is_footer, rows[:0:-1]))] = True
    if left_out.any():
        request.notes.append(
            f"Left out totals or notes at {'line' if body.separator else 'row'} "
            f"{listed(itertools.compress(body.row_numbers, left_out))}, starting with "
            f"{preview(body.cells[np.argmax(left_out)])}."
        )
    rows = rows[~left_out[rows]]
    if len(rows) == 0:
        raise ValueError(f"{request.name} has no rows. It needs a row of numbers for each sample.")
    used = ~blank[rows].all(axis=0) | np.array(body.names or "", dtype=object).astype(bool)
    if len(rows) == len(blank) and used.all():
        return body
    return dataclasses.replace(
        body,
        cells=body.cells[np.ix_(rows, used)],
        plain=body.plain[np.ix_(rows, used)],
        row_numbers=[body.row_numbers[row] for row in rows],
        names=body.names and list(itertools.compress(body.names, used)),
    )


def _label_and_features(body: Body, request: Request) -> tuple[int | None, list[int]]:
    width = body.cells.shape[1]
    label, drop, keep = request.find_columns(body.names, width)
    columns = [column for column in range(width) if column != label and column not in drop]
    found = roles.non_features(body, columns)
    left_out = {column: role for column, role in found.items() if column not in keep}
    titles = collections.defaultdict(list)
    for column, role in left_out.items():
        titles[role].append(_title(body, column))
    for role, (first, *others) in titles.items():
        if role == roles.UNCLEAR:
            raise ValueError(
                f"Column {first!r} of {request.name} holds whole numbers that are nearly all "
                "different and far larger than the rest, as sample codes are. Pass "
                f"{column_option('drop', first)} or {column_option('keep', first)}."
            )
        note = (
            f"Left out the {role} {'columns' if others else 'column'} {listed([first, *others])}."
        )
        if role in (roles.ID, "date"):
            note += f" To keep one as a feature, pass {column_option('keep', first)}."
        elif role == "text" and label is None:
            note += " To classify by one, name it as the label."
        request.notes.append(note)
    features = [column for column in columns if column not in left_out]
    if not features:
        raise ValueError(
            " ".join([f"{request.name} has no column of numbers to encode.", *request.notes])
        )
    return label, features


def _decimal_mark(body: Body, columns: list[int], request: Request) -> str:
    """The mark that most numbers prove, so that the odd one out is the one reported."""
    # 1.234 is taken at face value, except beside the semicolons that go with decimal commas.
    doubtful = np.isnan(body.plain[:, columns]) | (body.separator == ";")
    if not doubtful.any():
        return "."
    cells = body.cells[:, columns]
    proofs = (mark for mark in map(numerals.possible_marks, cells.flat) if len(mark) == 1)
    votes = collections.Counter(itertools.islice(proofs, _MOST_VOTES))
    if votes:
        return "," if votes[","] > votes["."] else "."
    for at, cell in enumerate(cells[doubtful]):
        if numerals.possible_marks(cell):
            row, position = np.argwhere(doubtful)[at]
            small, large = sorted(abs(numerals.parse_number(cell, mark) or 0) for mark in ".,")
            raise ValueError(
                f"{_place(body, row, request)} has {cell!r} in column "
                f"{_title(body, columns[position])!r}, which may mean {small:g} or {large:g}, and "
                "no other number shows which. Pass decimal='.' (--decimal .) or decimal=',' "
                "(--decimal ,)."
            )
    return "."


def _features(body: Body, columns: list[int], decimal: str, request: Request) -> Amplitudes:
    def value(cell: object) -> complex:
        number = numerals.parse_number(cell, decimal)
        return roles.TRUTH.get(str(cell).strip().casefold(), np.nan) if number is None else number

    X: Amplitudes = body.plain.take(columns, axis=1)
    unread = np.isnan(X) | (decimal == ",")
    if unread.any():
        codes, distinct = pd.factorize(body.cells[:, columns][unread], use_na_sentinel=False)
        values = narrowed(np.array([value(cell) for cell in distinct], dtype=complex))
        X = X.astype(values.dtype)
        X[unread] = values[codes]
    if np.isfinite(X).all():
        return X

    row, position = np.argwhere(~np.isfinite(X))[0]
    cell = body.cells[row, columns[position]]
    place, title = _place(body, row, request), _title(body, columns[position])
    drop = f"or leave the column out with {column_option('drop', title)}"
    if numerals.is_blank(cell):
        raise ValueError(
            f"{place} has no value in column {title!r}. Fill it in, delete the row, {drop}."
        )
    if numerals.is_number(cell):
        raise ValueError(
            f"{place} has {cell!r} in column {title!r}, and the table uses "
            f"{numerals.MARK_NAMES[decimal]}. Use one decimal mark throughout."
        )
    raise ValueError(
        f"{place} has {str(cell)!r} in column {title!r}, which is not a finite number such as 1.5, "
        f"2e-3 or 1-2j. Rewrite it, delete the row, {drop}."
    )
