"""From a table's cells to a data set, with notes on what was left out."""

import dataclasses
import math
import re
from collections.abc import Container, Iterator, Sequence
from typing import Self

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.checks import counted, listed
from cirq_subpure.datasets.encoding import Dataset, Labels, Mask, flat_if_aligned, real_if_possible
from cirq_subpure.datasets.files.cells import (
    TRUTH,
    Cells,
    Column,
    ReadRequest,
    cell_key,
    clean_labels,
    column_option,
    is_blank,
    is_missing_word,
    is_number,
    is_numeral,
    is_word,
    name_key,
    parse_features,
)
from cirq_subpure.datasets.files.layout import HEAD_ROWS, LABEL_NAMES, MANY_ROWS, Row, preview


@dataclasses.dataclass(frozen=True)
class Table:
    """The part of a table below its header.

    Attributes:
        rows: The cells, with each row's number in the user's editor as the index.
        names: Each column's name, which is empty if it has none.
        request: How it is to be read.
        separator: The separator, if this is a text file.
    """

    rows: pd.DataFrame
    names: list[str]
    request: ReadRequest
    separator: str | None = None

    def cells(self, columns: Sequence[int]) -> Cells:
        """These columns as they were saved."""
        return self.rows.iloc[:, list(columns)].to_numpy(object)

    def row(self, at: int) -> Row:
        """One row as it was saved."""
        return list(self.rows.iloc[at])

    def numbers(self, columns: list[int], mark: str) -> Amplitudes:
        """The values of these columns under a decimal mark, and NaN where a cell has none."""
        if self.may_have_commas(columns):
            return parse_features(self.cells(columns), mark)
        return self.rows.iloc[:, columns].to_numpy(float)

    def may_have_commas(self, columns: list[int]) -> bool:
        """False if these columns surely have no decimal commas."""
        return any(dtype.kind not in "biuf" for dtype in self.rows.dtypes.iloc[columns])

    def part(self, rows: slice | Mask) -> Self:
        """The table of only these rows."""
        return dataclasses.replace(self, rows=self.rows.iloc[rows])

    @property
    def row_noun(self) -> str:
        """What the user's editor calls a row."""
        return "line" if self.separator else "row"

    def describe_row(self, at: int) -> str:
        """The opening words of an error about one row."""
        number = self.rows.index[at]
        among_data = f" (data row {at + 1})" if number != at + 1 else ""
        return f"{self.row_noun.title()} {number} of {self.request.name}{among_data}"


# Why a column is no feature, in the words of the note that says so.
_EMPTY, _TEXT, _DATE, _ID = "empty", "text", "date", "index or id"
_UNCLEAR = "unclear"
_MARK_NAMES = {".": "decimal points", ",": "decimal commas"}


def to_dataset(table: Table) -> Dataset:
    """Takes the label, leaves out ids, text and totals, and reads the rest as numbers.

    Raises:
        ValueError: For a cell that is missing, ambiguous or not a number, naming its place.
    """
    table = _without_footers(table)
    names, request = table.names, table.request
    without_numbers = _roles_by_text(table)
    # A column with neither a name nor a value is a margin, which a position does not count.
    shown = [at for at, name in enumerate(names) if name or without_numbers.get(at) != _EMPTY]
    titles = {at: names[at] or position for position, at in enumerate(shown)}
    label, drop, keep = request.find_columns(names, shown)
    roles = without_numbers | _roles_by_name(names, shown[0])
    candidates = [at for at in shown if at != label and at not in drop]
    columns = [at for at in candidates if at in keep or at not in roles]

    mark = request.decimal or _decimal_mark(table, columns, titles)
    X = table.numbers(columns, mark)
    is_finite = np.isfinite(X)
    # A subtotal's name can only be in a column that is not all numbers.
    others = set(shown).difference(np.compress(is_finite.all(axis=0), columns).tolist())
    subtotals = _subtotals(table.cells(list(others)))
    if subtotals.any():
        return to_dataset(_without_totals(table, subtotals))
    if not is_finite.all():
        row, at = np.argwhere(~is_finite)[0]
        raise _cell_error(table, row, columns[at], titles[columns[at]], mark)

    roles |= {columns[at]: role for at, role in _ids(X, [names[at] for at in columns]).items()}
    left_out = {at: roles[at] for at in candidates if at in roles and at not in keep}
    _note_columns(left_out, titles, without_numbers, request)
    is_feature = [at not in left_out for at in columns]
    if not any(is_feature):
        raise ValueError(
            " ".join([f"{request.name} has no column of numbers to encode.", *request.notes])
        )
    y, source = None, ""
    if label is not None:
        y = clean_labels(table.cells([label])[:, 0], request, table.describe_row, mark)
        source = f"column {titles[label]!r}"
        if not any(names) and shown != list(range(len(names))):
            request.notes.append(f"Took {source} for the label, not counting empty columns.")
    remarks = [] if any(names) else ["no header"]
    remarks += [_MARK_NAMES[mark]] if mark == "," else []
    features = [names[at] for at in columns if at not in left_out] if any(names) else None
    return assemble(np.compress(is_feature, X, axis=1), y, request, source, remarks, features)


_SUBTOTAL = re.compile(r"sub-?\s?totals?\b.*|grand totals?:?")
_SUMMARY = re.compile(
    r"(totals?|totale|sums?|summe|gesamt|mean|average|avg|median|std|stdev|min|max|count)[.:]?"
)


def _subtotals(cells: Cells) -> Mask:
    """The rows that call themselves a subtotal."""
    found = [cell for cell in set(cells.flat) if _SUBTOTAL.fullmatch(cell_key(cell))]
    return pd.DataFrame(cells, dtype=object).isin(found).any(axis=1).to_numpy(bool)


def _without_footers(table: Table) -> Table:
    """Leaves out the totals and notes below the data."""

    def is_footer(row: int) -> bool:
        cells = table.row(row)
        first, *others = (at for at, cell in enumerate(cells) if not is_blank(cell))
        # In a single column, 1/2 is an amplitude that cannot be read, and no note.
        is_note = not others and is_word(cells[first]) and (cells[1:] or not is_numeral(*cells))
        # A note starts at the table's left edge. Further in, it may be a sample's label.
        if is_note and all(map(is_blank, table.cells(range(first)).flat)):
            return True
        # A word that other rows have too, such as the rating "average", is a class.
        return any(
            _SUBTOTAL.fullmatch(key)
            or (
                _SUMMARY.fullmatch(key) and table.cells([at]).ravel().tolist().count(cells[at]) == 1
            )
            for at, key in enumerate(map(cell_key, cells))
            if key[:1].isalpha()
        )

    end = length = len(table.rows)
    while end > 1 and is_footer(end - 1):
        end -= 1
    return _without_totals(table, np.arange(length) >= end)


def _without_totals(table: Table, totals: Mask) -> Table:
    request = table.request
    if totals.all():
        raise ValueError(f"{request.name} has no rows. It needs a row of numbers for each sample.")
    if not totals.any():
        return table
    request.notes.append(
        f"Left out totals or notes at {table.row_noun} {listed(table.rows.index[totals])}, "
        f"starting with {preview(table.part(totals).row(0))}."
    )
    return table.part(~totals)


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
_LEAST_DISTINCT_SHARE = 0.8
_LEAST_CODE = 10_000
_LEAST_CODE_RATIO = 100
_ENOUGH_WORDS = 1000


def _roles_by_text(table: Table) -> dict[int, str]:
    """The columns that are empty or text. Numbers in any spelling make a column neither."""
    first = np.array(table.row(0), dtype=object)
    # pandas rules out the plain numbers of a wide table many times as fast.
    others = np.flatnonzero(pd.isna(pd.to_numeric(first, errors="coerce"))).tolist()
    columns = [at for at in others if not is_number(first[at])]
    roles = {}
    for at, cells in zip(columns, table.cells(columns).T, strict=True):
        filled = [cell for cell in pd.unique(cells) if not is_blank(cell)]
        keys = set(map(cell_key, filled))
        words = [cell for cell in filled[:_ENOUGH_WORDS] if not is_missing_word(cell)]
        # Between spaces, a lone sign or imaginary unit is part of a number that was cut apart.
        is_cut = table.separator == " " and (
            keys <= set("+-−±×*/") or keys in ({"i"}, {"j"}, {"im"})
        )
        has_values = keys & TRUTH.keys() or any(map(is_number, filled))
        if not filled:
            roles[at] = _EMPTY
        elif not (is_cut or has_values or 2 * sum(map(is_numeral, words)) > len(words)):
            roles[at] = _TEXT
    return roles


def _roles_by_name(names: list[str], first: int) -> dict[int, str]:
    """The columns that are named as ids or dates are. pandas leaves its index without a name."""
    roles = {first: _ID} if any(names) and not names[first] else {}
    for pattern, role in ((_DATE_NAME, _DATE), (_ID_NAME, _ID)):
        roles |= {at: role for at, name in enumerate(names) if pattern.fullmatch(name)}
    return roles


def _ids(X: Amplitudes, names: list[str]) -> dict[int, str]:
    """The columns of numbers that count the rows, or are codes far larger than the rest."""
    named = [at for at, name in enumerate(names) if _COUNTER_NAME.fullmatch(name_key(name))]
    ids = {at: _ID for at in named if _are_distinct_and_whole(X[:, at])}
    if len(X) < MANY_ROWS or len(names) < 2:
        return ids
    first = min(set(range(len(names))) - ids.keys(), default=0)
    ids |= {at: _ID for at in _counting_columns(X) if X[0, at] in (0, 1)}
    # The first column of shuffled rows counts them out of order.
    ordered = np.sort(X[:, first])
    if ordered[0] in (0, 1) and (np.diff(ordered) == 1).all():
        ids[first] = _ID
    measured = [at for at in range(len(names)) if at not in ids]
    if len(measured) < 2:
        return ids if measured else {}

    sizes = np.median(np.abs(X[:HEAD_ROWS, measured]), axis=0)
    *_, second, most = np.sort(sizes)
    at = measured[np.argmax(sizes)]
    if most >= max(_LEAST_CODE, _LEAST_CODE_RATIO * second) and _are_distinct_and_whole(X[:, at]):
        # Codes come first and measurements have names. If only one of these holds, ask.
        clues = [at == first, not names[at]]
        if any(clues):
            ids[at] = _ID if all(clues) else _UNCLEAR
    return ids


def _counting_columns(values: Amplitudes) -> list[int]:
    """The columns that rise by 1 from each row to the next."""
    candidates = np.flatnonzero(values[1] - 1 == values[0])
    return list(candidates[(np.diff(values[:, candidates], axis=0) == 1).all(axis=0)])


def _are_distinct_and_whole(values: Amplitudes) -> bool:
    are_whole = np.array_equal(values, values.real.round())
    return are_whole and len(set(values)) > _LEAST_DISTINCT_SHARE * len(values)


def _note_columns(
    roles: dict[int, str],
    titles: dict[int, Column],
    without_numbers: Container[int],
    request: ReadRequest,
) -> None:
    """Says which columns were left out and why, or refuses one whose role is unclear."""
    for role in dict.fromkeys(roles.values()):
        columns = [at for at in roles if roles[at] == role]
        found = [titles[at] for at in columns]
        if role == _UNCLEAR:
            raise ValueError(
                f"Column {found[0]!r} of {request.name} holds whole numbers that are nearly all "
                "different and far larger than the rest, as sample codes are. Pass "
                f"{column_option('drop', found[0])} or {column_option('keep', found[0])}."
            )
        note = f"Left out the {role} {'columns' if found[1:] else 'column'} {listed(found)}."
        if numeric := [titles[at] for at in columns if at not in without_numbers]:
            note += f" To keep one as a feature, pass {column_option('keep', numeric[0])}."
        elif role == _TEXT and request.label is None:
            note += " To classify by one, name it as the label."
        request.notes.append(note)


def _decimal_mark(table: Table, columns: list[int], titles: dict[int, Column]) -> str:
    """The mark that reads more of the features: in the first rows, or else in all."""
    if not table.may_have_commas(columns):
        return "."
    for part in (table.part(slice(HEAD_ROWS)), table):
        by_points, by_commas = (np.abs(part.numbers(columns, mark)) for mark in ".,")
        if lead := np.isfinite(by_commas).sum() - np.isfinite(by_points).sum():
            return "," if lead > 0 else "."
    # 1,234 is always in doubt. 1.234 is taken at face value, except between semicolons.
    doubtful = (by_points > by_commas) | (by_points < by_commas) & (table.separator == ";")
    if doubtful.any():
        row, at = np.argwhere(doubtful)[0]
        small, large = sorted([by_points[row, at], by_commas[row, at]])
        raise ValueError(
            f"{table.describe_row(row)} has {table.row(row)[columns[at]]!r} in column "
            f"{titles[columns[at]]!r}, which may mean {small:g} or {large:g}. Pass "
            "decimal='.' (--decimal .) or decimal=',' (--decimal ,)."
        )
    return "."


def _cell_error(table: Table, row: int, column: int, title: Column, mark: str) -> ValueError:
    cell = table.row(row)[column]
    found, reason = repr(str(cell)), ", which is not a finite number like 1.5 or 1-2j"
    if is_blank(cell):
        found, reason = "no value", ""
    elif is_number(cell):
        reason = f", and the table uses {_MARK_NAMES[mark]}"
    return ValueError(
        f"{table.describe_row(row)} has {found} in column {title!r}{reason}. Correct the cell, "
        f"delete the row, or leave the column out with {column_option('drop', title)}."
    )


_PART_NAMES = (["re", "im"], ["real", "imag"], ["real", "imaginary"])
# Amplitudes printed with four decimals still give a norm this near 1.
_UNIT_NORM = 1e-3
_LEAST_ROWS_FOR_PATTERN = 3
_LEAST_ROWS_FOR_IDS = 50
_LABEL_KEYS = LABEL_NAMES | {""}


def assemble(
    X: Amplitudes,
    y: Labels | None,
    request: ReadRequest,
    source: str,
    remarks: Sequence[str] = (),
    names: list[str] | None = None,
) -> Dataset:
    """The data set, whose first note says what was read and whose others need attention.

    Args:
        X: Finite float64 or complex128 rows or images.
        y: The labels, if any.
        request: What was asked for, with the notes so far.
        source: Where the labels came from.
        remarks: Further words for the first note.
        names: The features' names, if any.
    """
    image_shape = None
    if X.ndim == 3:
        _, height, width = X.shape
        image_shape, size = (height, width), f"{counted(len(X), 'image')} of {height}×{width}"
        X = flat_if_aligned(X)
    else:
        if y is None and (state := _one_state(X, names, request)) is not None:
            X, names = state[None], None
        request.notes.extend(_notes_on_kept_data(X, y, names, request))
        size = f"{counted(len(X), 'row')} of {counted(X.shape[1], 'feature')}"
    labels = "no label" if y is None else f"label from {source} ({len(set(y)):,} distinct)"
    summary = f"Read {request.name}: {', '.join([size, labels, *remarks])}."
    X = np.ascontiguousarray(real_if_possible(X))
    return Dataset(X, y, request.name, [summary, *request.notes], image_shape, names)


def _one_state(X: Amplitudes, names: list[str] | None, request: ReadRequest) -> Amplitudes | None:
    """The table's column, or its two columns of real and imaginary parts, if it is one state."""
    length, width = X.shape
    if length > 1 and width == 1:
        request.notes.append(f"Took the single column for one sample of {length:,} amplitudes.")
        return X[:, 0]
    if length == 1 or width > 2 or np.iscomplexobj(X):
        return None
    if names and list(map(name_key, names)) in _PART_NAMES:
        reason = "the header says so"
    elif names or length < 4 or length.bit_count() != 1:
        return None
    elif abs(math.hypot(*X.flat) - 1) < _UNIT_NORM:
        reason = "their number is a power of two and together they have norm 1"
    else:
        request.notes.append(
            f"Took the {length:,} rows for samples of two features. If they are the real and "
            "imaginary parts of one state, head the columns 're' and 'im'."
        )
        return None
    request.notes.append(
        f"Took the {length:,} rows for the real and imaginary parts of one state, because "
        f"{reason}. If they are samples, head the columns with other names than 're' and 'im'."
    )
    return X[:, 0] + 1j * X[:, 1]


def _notes_on_kept_data(
    X: Amplitudes, y: Labels | None, names: list[str] | None, request: ReadRequest
) -> Iterator[str]:
    """Notes on what was kept as data although it may be an index, a total or a label."""
    length, width = X.shape

    def title(column: int) -> str:
        return f"Column {names[column]!r}" if names and names[column] else f"Feature {column}"

    if length >= _LEAST_ROWS_FOR_PATTERN and not request.keep:
        counters = _counting_columns(X)
        if length >= _LEAST_ROWS_FOR_IDS and _are_distinct_and_whole(X[:, 0]):
            counters.append(0)
        if counters:
            yield (
                f"{title(counters[0])} looks like an index or id, and was kept as a feature. If it "
                "is one, name it in drop (--drop)."
            )
    with np.errstate(all="ignore"):
        is_total = np.allclose(X[-1], X[:-1].sum(axis=0), rtol=1e-6, atol=0)
    if is_total and length > _LEAST_ROWS_FOR_PATTERN and X[-1].any():
        yield (
            "The last row is the sum of the others, and was kept as a sample. If it is a total, "
            "delete it."
        )
    if y is not None:
        return
    others = width - 1
    if suspects := [at for at, name in enumerate(names or []) if name_key(name) in _LABEL_KEYS]:
        yield f"{title(suspects[0])} was kept as a feature. If it is the label, say so."
    elif others >= 16 and (others.bit_count() == 1 or math.sqrt(others).is_integer()):
        yield (
            f"All {width:,} columns were kept as features. If one is a label beside {others:,} "
            "values, give its position as the label: 0 is the first column and -1 the last."
        )
