"""Delimited text: finding its separator, and cutting it into cells."""

import array
import contextlib
import csv
import gzip
import itertools
import re
import statistics
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from cirq_subpure import limits
from cirq_subpure.arrays import Reals
from cirq_subpure.checks import counted
from cirq_subpure.datasets.files import layout
from cirq_subpure.datasets.files.layout import HEAD_ROWS, Body, Cells, Mask, filled_width
from cirq_subpure.datasets.files.numerals import OTHER_MARK, UNIT, is_number, is_word
from cirq_subpure.datasets.files.request import Request

# Spaces also occur inside cells, so they must split the rows clearly better to win.
_SEPARATORS = {"\t": 1.0, ";": 1.0, ",": 1.0, "|": 1.0, " ": 0.75}
_CHUNK_CHARACTERS = 2**24
_BLOCK_CHARACTERS = 2**14
# Measured on the worst case: one-digit cells between semicolons, read under both decimal marks.
_BYTES_PER_CHARACTER = 20
_IMAGINARY_PART = rf"-?[\d.,]+(?:[eE][-+]?\d+)?{UNIT}\b"
# "1 -2i" alone may be two numbers, but not in a file that also has "1 +2i" or "1 - 2i".
_SURELY_SPACED = re.compile(rf" (?:\+ *|- +){_IMAGINARY_PART}")
_SPACED = re.compile(rf"(?<=[\d.]) +[-+] *{_IMAGINARY_PART}")
_UNSPLIT = re.compile(r"\S*[,;]\S*")
# No file holds a NUL, so it can join a row's cells into one string, which saves most of the memory.
_JOINT = "\0"

# The rows that are not empty, by the number of their first line.
_Rows = dict[int, str]


def read_text(path: Path, request: Request) -> Body:
    """Reads a table from CSV, TSV or whitespace-separated text, gzipped or not."""
    lines = _lines(path, request.name)
    if any(map(_SURELY_SPACED.search, lines)):
        lines = [_SPACED.sub(lambda part: part[0].replace(" ", ""), line) for line in lines]
    merits = {separator: _merit(lines, separator) for separator in _SEPARATORS}
    separator = max(merits, key=merits.__getitem__) if any(merits.values()) else ","
    comments = _blank_comments(lines, separator)
    rows = _rows(lines, separator, request.name)
    del lines
    head = [row.split(_JOINT) for row in itertools.islice(rows.values(), HEAD_ROWS)]
    header_at, start = layout.find_layout(head, request)
    header = None if header_at is None else head[header_at]
    rows = dict(itertools.islice(rows.items(), start, None))
    # numpy.savetxt writes the names in a comment just above the data.
    above = comments.get(min(rows) - 1, "").split(None if separator == " " else separator)
    has_names = len(above) == len(head[start]) and all(map(is_word, above))
    if has_names and header is None and request.header is not False:
        header = [name.strip().strip('"') for name in above]
        del comments[min(rows) - 1]
    if comments:
        request.notes.append(f"Left out {counted(len(comments), 'comment line')}.")
    if separator == "\t" and _is_aligned_by_tabs(rows):
        request.notes.append("Took each run of tabs for one, which makes the rows equally long.")
        rows = {line: _JOINT.join(_filled(row.split(_JOINT))) for line, row in rows.items()}
        header = header and _filled(header)
    header, width = _shape(header, rows, request.name)
    names = None if header is None else layout.column_names(header, width)
    table = np.array(list(rows.values()), dtype=object)

    def saved(mask: Mask) -> Cells:
        needed = mask.any(axis=1)
        cells = itertools.compress(_cells(_blocks(table[needed])), mask[needed].tobytes())
        return np.fromiter(map(sys.intern, cells), dtype=object)

    # This guess only makes most cells plain. The features settle the mark.
    sample = [_JOINT.join(cells[:HEAD_ROWS]) for cells in head[start:]]
    decimal = max(".,", key=lambda mark: np.isfinite(plain_numbers(sample, mark)).sum())
    plain = plain_numbers(_blocks(table), decimal).reshape(-1, width)
    return Body(plain, saved, np.array(list(rows)), names, separator, decimal)


def _blocks(rows: Cells) -> Iterator[str]:
    """The rows joined in runs, since a step of Python for each would outweigh a short row."""
    step = 1 + _BLOCK_CHARACTERS * len(rows) // (1 + sum(map(len, rows)))
    return (_JOINT.join(rows[at : at + step]) for at in range(0, len(rows), step))


def _cells(blocks: Iterable[str]) -> Iterator[str]:
    return itertools.chain.from_iterable(block.split(_JOINT) for block in blocks)


def plain_numbers(blocks: Iterable[str], decimal: str) -> Reals:
    """Each cell, alone or joined to others, as `float` reads it (to the last digit), else NaN."""
    # A cell with the other mark must fail, and so must 12_3, which Python reads as 123.
    spoilt = (block.replace(OTHER_MARK[decimal], "?").replace("_", "?") for block in blocks)
    numbers = map(float, _cells(block.replace(",", ".") for block in spoilt))
    values = array.array("d")
    # A cell that fails stops `extend`, and the next call carries on after it.
    while True:
        try:
            values.extend(numbers)
            return np.asarray(values)
        except ValueError:
            values.append(np.nan)


def _lines(path: Path, name: str) -> list[str]:
    what = f"Reading {name}"
    limits.check_memory(_BYTES_PER_CHARACTER * path.stat().st_size, what)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    lines: list[str] = []
    size = 0
    try:
        with opener(path, "rt", encoding="utf-8-sig") as stream:
            # A gzipped file shows its size only as it is read.
            while chunk := stream.readlines(_CHUNK_CHARACTERS):
                size += sum(map(len, chunk))
                limits.check_memory(_BYTES_PER_CHARACTER * size, what)
                lines += chunk
    except UnicodeDecodeError:
        raise ValueError(
            f"{name} is not UTF-8 text. Save it as CSV UTF-8, or as .npy, .npz, .parquet or .xlsx."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name} is not a whole gzip file ({error}). Copy it again.") from None
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise ValueError(f"Line {number} of {name} has a NUL character. Save it as CSV UTF-8.")
    return lines


def _rows(lines: list[str], separator: str, name: str) -> _Rows:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    # An empty line at the end comes back as an empty row, unless an open quote has swallowed it.
    reader = csv.reader([*lines, ""], delimiter=separator, skipinitialspace=True)
    rows: _Rows = {}
    line = 1
    with contextlib.suppress(csv.Error):
        for cells in reader:
            if line > len(lines):
                return rows
            if reader.line_num > len(lines):
                break
            if any(map(str.strip, cells)):
                rows[line] = _JOINT.join(cells)
            line = reader.line_num + 1
    raise ValueError(
        f"Line {line} of {name} opens a quote that is never closed, or has a cell of over "
        f"{csv.field_size_limit():,} characters. Check its quotes and separators."
    )


def _merit(lines: list[str], separator: str) -> float:
    """The share of the cells that `separator` turns into numbers, summed over the first rows."""
    starts = (line[:2000] for line in lines if line.strip() and not line.startswith("# "))
    merit = 0.0
    for start in itertools.islice(starts, HEAD_ROWS):
        line = " ".join(start.split()) if separator == " " else start
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        filled = _filled(cells)
        # Spaces that leave a piece such as "kg,6" lie inside the cells of another separator.
        if separator == " " and any(map(is_word, filter(_UNSPLIT.fullmatch, filled))):
            continue
        if len(cells) > 1 and filled:
            merit += sum(map(is_number, filled)) / len(filled)
    return merit * _SEPARATORS[separator]


def _blank_comments(lines: list[str], separator: str) -> dict[int, str]:
    """Empties the comment lines, which keeps the others' numbers, and returns their text."""
    comments = {}
    for at, line in enumerate(lines):
        # A row may also start with a cell such as "#N/A" or "#17".
        if line[0] == "#" and (line[1:2] in " #" or separator == " " or separator not in line):
            comments[at + 1] = line.lstrip("# ")
            lines[at] = "\n"
    return comments


def _filled(row: Sequence[str]) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _is_aligned_by_tabs(rows: _Rows) -> bool:
    """Whether the rows differ in length, but only by empty cells between full ones."""
    if len({row.count(_JOINT) for row in rows.values()}) == 1:
        return False
    split = (row.split(_JOINT) for row in rows.values())
    ends, counts = zip(
        *((filled_width(cells), len(_filled(cells))) for cells in split), strict=True
    )
    return len(set(ends)) > 1 and len(set(counts)) == 1


def _shape(header: list[str] | None, rows: _Rows, name: str) -> tuple[list[str] | None, int]:
    """Evens out the rows' empty ends. Returns the header, with R's row names, and the width."""
    lengths = [row.count(_JOINT) + 1 for row in rows.values()]
    usual = statistics.mode(lengths)
    if header is not None and len(header) == usual - 1 and _has_row_names(rows, usual):
        header = ["", *header]
    width = usual if header is None else len(header)
    all_short = header is not None and filled_width(header) > max(lengths)
    for line, length in zip(rows, lengths, strict=True):
        if length == width:
            continue
        cells = rows[line].split(_JOINT)
        if filled_width(cells) > width or all_short:
            raise ValueError(
                f"Line {line} of {name} has {counted(filled_width(cells), 'cell')}, and the table "
                f"has {counted(width, 'column')}. Make the rows and the header equally long, and "
                "quote any cell that holds the separator."
            )
        rows[line] = _JOINT.join(cells[:width] + [""] * (width - length))
    return header, width


def _has_row_names(rows: _Rows, width: int) -> bool:
    head = [row.split(_JOINT) for row in itertools.islice(rows.values(), HEAD_ROWS)]
    firsts = [cells[0].strip() for cells in head]
    numbered = any(firsts == [str(i + start) for i in range(len(firsts))] for start in (0, 1))
    named = all(map(is_word, firsts)) and len(set(firsts)) == len(firsts)
    return filled_width(head[0]) == width and (numbered or named)
