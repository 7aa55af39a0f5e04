"""Finding the header and the first row of data among the top rows of a sheet or a text file."""

import dataclasses
import re
import statistics
import unicodedata
from collections.abc import Sequence

import pandas as pd

from cirq_subpure.checks import counted
from cirq_subpure.datasets.files.numerals import is_blank, is_number, is_word, parse_number

Row = Sequence[object]
HEAD_ROWS = 100
LABEL_NAMES = {"label", "labels", "class", "target", "category"}
_HEADER_WORDS = LABEL_NAMES | {"y", "id", "index", "name"}
# The chance that a real sample is exactly 0, 1, 2, ... is negligible from this width on.
_SURELY_NUMBERED = 16


@dataclasses.dataclass(frozen=True)
class Request:
    """What the user asked to read.

    Attributes:
        name: What messages call the source.
        label: The label column's name or position.
        header: Whether the table has a header, or None to tell from its cells.
        decimal: The decimal mark, or None to tell from the numbers.
        notes: Collects everything that was left out or assumed.
    """

    name: str
    label: str | int | None = None
    header: bool | None = None
    decimal: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Body:
    """The cells below the header.

    Attributes:
        cells: Columns are numbered from 0, and rows as the user's editor numbers them.
        names: A name for each column, or None without a header.
        row_word: What the user's editor calls a row.
        decimal: The decimal mark, if it is settled.
        separator: The separator of a text file.
    """

    cells: pd.DataFrame
    names: list[str] | None
    row_word: str = "row"
    decimal: str | None = None
    separator: str | None = None


def name_key(name: object) -> str:
    """A column's name without the case, spaces and underscores that people vary."""
    return re.sub(r"^#(?=.)|[\s_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def column_names(row: Row, width: int) -> list[str]:
    """A header's cells as `width` names, empty where a column has none."""
    names = ["" if is_blank(cell) else str(cell).strip() for cell in row[:width]]
    return names + [""] * (width - len(names))


def filled_width(row: Row) -> int:
    """The number of cells, less the empty ones at the end."""
    return next((i + 1 for i in reversed(range(len(row))) if not is_blank(row[i])), 0)


def find_layout(rows: Sequence[Row], request: Request) -> tuple[int | None, int]:
    """The positions among `rows`, none of them empty, of the header and the first row of data.

    Raises:
        ValueError: If no row holds a number.
    """
    numbers = [{i for i, cell in enumerate(row) if is_number(cell)} for row in rows]
    counts = sorted(len(found) for found in numbers if found)
    if not counts:
        found = f", only text that starts {preview(rows[0])}" if rows else ""
        raise ValueError(
            f"{request.name} has no rows of numbers{found}. It needs one for each sample, with "
            "commas, semicolons, tabs or spaces between the numbers."
        )
    # A title may hold a number or two, and a damaged row may lack some.
    typical = counts[len(counts) * 3 // 4]
    full = [i for i, found in enumerate(numbers) if 2 * len(found) > typical]
    numeric = {
        column
        for column in set().union(*(numbers[i] for i in full))
        if 2 * sum(column in numbers[i] for i in full) >= len(full)
    }
    above = range(full[0])
    words = [{i for i, cell in enumerate(rows[row]) if is_word(cell)} & numeric for row in above]

    def may_be_header(row: int) -> bool:
        # A header that is far too short still counts, so that the mismatch is reported.
        return 2 * len(words[row]) > len(numeric) or (len(words[row]) > 1 and not numbers[row])

    def merit(row: int) -> tuple[bool, bool, int, int]:
        keys = {name_key(cell) for cell in rows[row] if is_word(cell)}
        has_label = isinstance(request.label, str) and name_key(request.label) in keys
        return has_label, filled_width(rows[row]) == filled_width(rows[full[0]]), len(keys), row

    header = max(filter(may_be_header, above), key=merit, default=None)
    if request.header is False:
        header = None
    elif header is None and (request.header or _names_are_numbers(rows[full[0] :], request)):
        header = full[0]

    if header is None:
        # A sparse row of numbers is a damaged sample, to be reported, and not a title.
        start = next((i for i in above if numbers[i] and not words[i]), full[0])
    else:
        start = header + 1
        while start < full[0] and words[start] and not numbers[start]:
            start += 1
    if start == len(rows):
        raise ValueError(f"{request.name} has a header and no rows below it.")
    if skipped := [i for i in range(start) if i != header]:
        request.notes.append(
            f"Left out {counted(len(skipped), 'row')} of text above the data, starting with "
            f"{preview(rows[skipped[0]])}."
        )
    return header, start


def _names_are_numbers(rows: Sequence[Row], request: Request) -> bool:
    """Whether the first row is a header like `400,410,420,class`, or pandas' `0,1,2,3`."""
    first, *below = rows
    new_words = {
        name_key(cell)
        for i, cell in enumerate(first)
        if is_word(cell) and not any(i < len(row) and row[i] == cell for row in below)
    }
    if new_words & _HEADER_WORDS or (
        isinstance(request.label, str) and name_key(request.label) in new_words
    ):
        return True

    numbers = [str(cell).strip() for cell in first if is_number(cell)]
    if len(numbers) < 2 or not below or numbers != [str(i) for i in range(len(numbers))]:
        return False
    if is_blank(first[0]) and not is_blank(below[0][0]):
        return True
    if len(numbers) == 2:
        return False
    values = [parse_number(cell, mark) for cell in below[0] for mark in ".,"]
    fractional = [value.real % 1 != 0 for value in values if value is not None]
    if len(numbers) >= _SURELY_NUMBERED or new_words or statistics.fmean(fractional or [0]) >= 0.5:
        request.notes.append(
            f"Took the first row, {preview(first)}, for the columns' numbers. If it is a sample, "
            "add a header or pass header=False to load."
        )
        return True
    request.notes.append(
        f"Took the first row, {preview(first)}, for a sample. If it numbers the columns, delete "
        "it or pass header=True to load."
    )
    return False


def preview(row: Row) -> str:
    """The start of a row, quoted for a message."""
    text = ", ".join(str(cell).strip() for cell in row[:20] if not is_blank(cell))
    return repr(text if len(text) <= 40 else f"{text[:37]}...")
