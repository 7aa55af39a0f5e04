"""Finding the header and the first row of data among the top rows of a sheet or a text file."""

import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np

from cirq_subpure.checks import counted
from cirq_subpure.datasets.files.cells import (
    ReadRequest,
    cell_key,
    is_blank,
    is_number,
    is_numeral,
    is_word,
    name_key,
)

Row = Sequence[object]
HEAD_ROWS = 100
# A pattern that holds for this many rows is no accident.
MANY_ROWS = 10
LABEL_NAMES = {"label", "labels", "class", "target", "category"}
_HEADER_WORDS = LABEL_NAMES | {"y", "id", "index", "name"}
# The chance that a real sample is exactly 0, 1, 2, ... is negligible from this width on.
_LEAST_NUMBERED_WIDTH = 16
# The cells at the two ends of a long row show what kind of row it is.
_END_CELLS = 500
_HEADER_OPTIONS = "header=True (--header) or header=False (--no-header)"


def column_names(header: Row) -> list[str]:
    """A header's cells as names, which are empty where a column has none."""
    return ["" if is_blank(cell) else str(cell).strip() for cell in header]


def filled_width(row: Row) -> int:
    """The number of cells, less the empty ones at the end."""
    width = len(row)
    while width and is_blank(row[width - 1]):
        width -= 1
    return width


def find_layout(rows: Sequence[Row], request: ReadRequest) -> tuple[int | None, int]:
    """The positions among `rows`, none of them empty, of the header and the first row of data.

    Raises:
        ValueError: If no row holds a number, or the first may as well be a header as a sample.
    """
    rows = [[*row[:_END_CELLS], *row[_END_CELLS:][-_END_CELLS:]] for row in rows]
    numbers = [{i for i, cell in enumerate(row) if is_number(cell)} for row in rows]
    if not any(numbers):
        found = f", only text that starts {preview(rows[-1])}" if rows else ""
        raise ValueError(
            f"{request.name} has no rows of numbers{found}. It needs one for each sample, with "
            "commas, semicolons, tabs or spaces between numbers such as 1.5, 2e-3 or 1-2j."
        )
    # A title may hold a number or two, and a damaged row may lack some.
    ranked = sorted(filter(None, numbers), key=len)
    numeric = ranked[len(ranked) * 3 // 4]
    first = next(at for at, found in enumerate(numbers) if 2 * len(found) > len(numeric))

    # A row above the first full one is judged by what it has over the numbers.
    samples, units, headers = [], [], []
    for at, row in enumerate(rows[:first]):
        cells = [cell for i, cell in enumerate(row) if i in numeric]
        words = list(filter(is_word, cells))
        has_text = not all(map(is_numeral, words))
        # Names such as 400nm are numerals too, but they are all different.
        is_sample = not has_text and (numbers[at] or len(set(words)) < len(words))
        if is_sample:
            samples.append(at)
        if not numbers[at] and (has_text or {"-", "--"} & set(map(cell_key, cells))):
            units.append(at)
        # A header that is far too short still counts, so that the mismatch is reported.
        has_names = 2 * len(words) > len(numeric) or (len(words) > 1 and not numbers[at])
        if has_names and (request.header or not is_sample):
            keys = _word_keys(row)
            is_as_wide = filled_width(row) == filled_width(rows[first])
            headers.append((name_key(request.label) in keys, is_as_wide, len(keys), at))

    header, start = None, min(samples, default=first)
    if request.header is not False and (
        headers or request.header or _names_are_numbers(rows[first:], request)
    ):
        header = max(headers)[-1] if headers else first
        start = header + 1
        while start in units:
            start += 1
        if start == len(rows):
            raise ValueError(f"{request.name} has a header and no rows below it.")
        _check_one_header([rows[header], *rows[start:]], request, is_named=True)
    elif request.header is None:
        _check_one_header(rows[start:], request, is_named=False)
    if skipped := [row for at, row in enumerate(rows[:start]) if at != header]:
        request.notes.append(
            f"Left out {counted(len(skipped), 'row')} of text above the data, starting with "
            f"{preview(skipped[0])}."
        )
    return header, start


def _word_keys(cells: Iterable[object]) -> set[str]:
    return set(map(name_key, filter(is_word, cells)))


def _check_one_header(rows: Sequence[Row], request: ReadRequest, *, is_named: bool) -> None:
    """Refuses a header of two levels, as from pandas, whose second would pass for a sample."""
    if len(rows) < 3:
        return
    upper, lower, *below = rows
    # A spreadsheet merges the cells of a repeated name, and leaves all but the first empty.
    names: Iterable[object] = itertools.accumulate(
        upper[: filled_width(upper)], lambda last, cell: last if is_blank(cell) else cell
    )
    pairs = [pair for pair in zip(names, lower, strict=False) if not any(map(is_blank, pair))]
    # The two levels together tell the columns apart, though the upper one alone does not.
    are_keys = len(dict(pairs)) < len(pairs) == len(set(pairs))
    lower_repeats = len({cell for _, cell in pairs}) < len(pairs)
    if is_named:
        are_keys &= lower_repeats or not _n_fractions(lower)
    else:
        are_keys &= (
            lower_repeats and not _n_fractions([*upper, *lower]) and _n_fractions(below[0]) > 1
        )
    over_an_index = [at for at, row in enumerate(rows) if is_blank(row[0])] == [0, 1]
    if over_an_index or (are_keys and not request.header):
        option = "header=True (--header)" if is_named else "header=False (--no-header)"
        remedy = "fill its first cell" if over_an_index else f"pass {option}"
        raise ValueError(
            f"{request.name} seems to have a header of two rows, {preview(upper)} and "
            f"{preview(lower)}, as pandas writes for a MultiIndex. Save it with one row of names. "
            f"If the second is a sample, {remedy}."
        )
    if are_keys:
        request.notes.append(f"Took {preview(lower)} for a sample, not for more of the header.")


def _n_fractions(row: Row) -> int:
    return sum(bool(re.search(r"[.,]\d*[1-9]", str(cell))) for cell in row)


def _names_are_numbers(rows: Sequence[Row], request: ReadRequest) -> bool:
    """Whether the first row is a header like `400,410,420,class`, or pandas' `0,1,2,3`."""
    first, *below = rows
    columns = list(itertools.zip_longest(*rows, fillvalue=""))
    new_words = _word_keys(top for top, *rest in columns if top not in rest)
    if new_words & {*_HEADER_WORDS, name_key(request.label)}:
        return True
    numbers = _progression(first) if below and not _progression(below[0]) else []
    if numbers[:1] == [0] and is_blank(first[0]) and not is_blank(below[0][0]):
        return True
    is_over_text = len(below) > 1 and any(
        is_number(top) and all(map(is_word, rest)) for top, *rest in columns
    )
    if len(numbers) < 3 and not is_over_text:
        return False

    many = len(below) >= MANY_ROWS
    numbering = numbers[:2] == [0, 1] or (numbers[:2] == [1, 2] and (many or is_over_text))
    unlike_the_rest = is_over_text or bool(new_words) or 2 * _n_fractions(below[0]) >= len(below[0])
    is_header = numbering and (unlike_the_rest or len(numbers) >= _LEAST_NUMBERED_WIDTH)
    if many and not is_header:
        raise ValueError(
            f"The first row of {request.name}, {preview(first)}, may name the columns or be a "
            f"sample. Say which with {_HEADER_OPTIONS}."
        )
    if numbering or is_over_text:
        taken = "the columns' numbers" if is_header else "a sample"
        request.notes.append(
            f"Took the first row, {preview(first)}, for {taken}. To settle it, pass "
            f"{_HEADER_OPTIONS}."
        )
    return is_header


def _progression(row: Row) -> list[int]:
    """The row's numbers if they rise evenly, as 1, 2, 3 and 400, 410, 420 and 00, 01, 10 do."""
    texts = [cell_key(cell) for cell in row[:_END_CELLS] if is_number(cell)]
    if len(texts) < 2 or not all(map(str.isdecimal, texts)):
        return []
    if texts == [f"{i:0{len(texts[0])}b}" for i in range(len(texts))]:
        return list(range(len(texts)))
    values = list(map(int, texts))
    steps = set(np.diff(values))
    # Three small numbers are often evenly spaced by chance.
    is_evidence = len(values) > 3 or values[:2] in ([0, 1], [1, 2])
    return values if is_evidence and len(steps) == 1 and min(steps) > 0 else []


def preview(row: Row) -> str:
    """The start of a row, quoted for a message."""
    text = ", ".join(str(cell).strip() for cell in row[:20] if not is_blank(cell))
    return repr(text if len(text) <= 40 else f"{text[:37]}...")
