"""Delimited text: finding its separator, then handing the bulk to pandas' C parser."""

import csv
import gzip
import io
import re
import statistics
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cirq_subpure import limits
from cirq_subpure.checks import counted
from cirq_subpure.datasets.files.layout import (
    HEAD_ROWS,
    Body,
    Request,
    column_names,
    filled_width,
    find_layout,
)
from cirq_subpure.datasets.files.numerals import is_number, is_word, possible_marks

# Spaces also occur inside cells, so they must split the rows clearly better to win.
_SEPARATORS = (("\t", 1.0), (";", 1.0), (",", 1.0), ("|", 1.0), (" ", 0.75))
_HEAD_CHARACTERS = 50_000
_LEAST_HEAD_ROWS = 8
_CHUNK_CHARACTERS = 2**24
# The text, the parser's tokens and the numbers, for the worst case of one-digit cells.
_BYTES_PER_CHARACTER = 16
_QUOTED_COMMA = re.compile(r'"[-+−]?[\d.]+,\d')


class _Record(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path, request: Request) -> Body:
    """Reads a table from CSV, TSV or whitespace-separated text, gzipped or not."""
    lines = _lines(path, request.name)
    try:
        separator = _separator(lines)
        comments = _blank_comments(lines, separator)
        head = _head(lines, separator)
    except csv.Error as error:
        raise ValueError(f"{request.name} is not a table ({error}). Check its quotes.") from None
    header_at, start = find_layout([record.cells for record in head], request)
    records = head[start:]
    header = None if header_at is None else head[header_at].cells
    if header is None and request.header is not False:
        header = _commented_header(comments, records[0], separator)
    if comments:
        request.notes.append(f"Left out {counted(len(comments), 'comment line')}.")
    header = _aligned_header(header, records, request.name)

    width = max(len(record.cells) for record in records)
    body = "".join(lines[records[0].line :])
    del lines
    proven = {possible_marks(cell) for record in records for cell in record.cells} & {".", ","}
    decimal = request.decimal or (proven.pop() if len(proven) == 1 else None)
    # Until the mark is settled, 1.234 must stay text: it may turn out to be 1234.
    as_text = decimal is None and _may_have_decimal_commas(body, separator)
    try:
        cells = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            names=range(width),
            index_col=False,
            dtype=object if as_text else None,
            decimal=decimal or ".",
            # The faster default drops digits, all of them in a number with many leading zeros.
            float_precision="round_trip",
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise _parser_error(str(error), records[0].line, request.name) from None
    cells.index += records[0].line + 1
    names = None if header is None else column_names(header, width)
    return Body(cells, names, "line", decimal, separator)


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
    # pandas would silently cut a cell short at a NUL.
    if number := next((i for i, line in enumerate(lines, 1) if "\0" in line), None):
        raise ValueError(f"Line {number} of {name} has a NUL character. Save it as CSV UTF-8.")
    return lines


def _records(lines: Iterable[str], separator: str) -> Iterator[_Record]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 0
    for cells in reader:
        if filled_width(cells):
            yield _Record(line, cells)
        line = reader.line_num


def _head(lines: Iterable[str], separator: str) -> list[_Record]:
    """The first records: enough to get past any title, and fewer when they are long."""
    head: list[_Record] = []
    size = 0
    for record in _records(lines, separator):
        head.append(record)
        size += sum(map(len, record.cells))
        if len(head) >= (_LEAST_HEAD_ROWS if size > _HEAD_CHARACTERS else HEAD_ROWS):
            break
    return head


def _separator(lines: list[str]) -> str:
    merit, separator = max(
        ((weight * _merit(lines, candidate), candidate) for candidate, weight in _SEPARATORS),
        key=lambda pair: pair[0],
    )
    return separator if merit else ","


def _merit(lines: list[str], separator: str) -> float:
    """The share of the cells that `separator` turns into numbers, summed over the first rows."""
    starts = (line[:2000].rstrip("\n") for line in lines if not line.startswith("# "))
    # A line that is cut inside quotes must not swallow the next.
    closed = (start + '"' * (start.count('"') % 2) for start in starts)
    merit = 0.0
    for record in _head(closed, separator):
        filled = [cell for cell in record.cells if cell.strip()]
        if len(record.cells) > 1:
            merit += sum(map(is_number, filled)) / len(filled)
    return merit


def _blank_comments(lines: list[str], separator: str) -> dict[int, str]:
    """Empties the comment lines, which keeps the others' numbers, and returns their text."""
    comments = {}
    for number, line in enumerate(lines):
        # A row may also start with a cell such as "#N/A" or "#17".
        if line[0] == "#" and (line[1:2] in " #" or separator == " " or separator not in line):
            comments[number] = line.lstrip("# ")
            lines[number] = "\n"
    return comments


def _commented_header(comments: dict[int, str], first: _Record, separator: str) -> list[str] | None:
    """The names in a comment just above the data, which is how `numpy.savetxt` writes them."""
    for _, cells in _records([comments.get(first.line - 1, "")], separator):
        if len(cells) == len(first.cells) and all(map(is_word, cells)):
            del comments[first.line - 1]
            return cells
    return None


def _aligned_header(header: list[str] | None, rows: list[_Record], name: str) -> list[str] | None:
    """Checks the rows' widths against the header's, and names R's column of row names."""
    usual = statistics.mode(len(row.cells) for row in rows)
    if header is not None and len(header) == usual - 1 and _has_row_names(rows, usual):
        return ["", *header]
    if header is not None and filled_width(header) > max(len(row.cells) for row in rows):
        raise _width_error(rows[0].line + 1, usual, filled_width(header), name)
    width = usual if header is None else len(header)
    for row in rows:
        if filled_width(row.cells) > width:
            raise _width_error(row.line + 1, filled_width(row.cells), width, name)
    return header


def _has_row_names(rows: list[_Record], width: int) -> bool:
    firsts = [row.cells[0].strip() for row in rows]
    numbered = any(firsts == [str(i + start) for i in range(len(rows))] for start in (0, 1))
    named = all(map(is_word, firsts)) and len(set(firsts)) == len(rows)
    return filled_width(rows[0].cells) == width and (numbered or named)


def _may_have_decimal_commas(body: str, separator: str) -> bool:
    if separator == ",":
        return _QUOTED_COMMA.search(body) is not None
    return "," in body or (separator == ";" and "." in body)


def _width_error(line: int, found: int, expected: int, name: str) -> ValueError:
    return ValueError(
        f"Line {line} of {name} has {counted(found, 'cell')}, and the table has "
        f"{counted(expected, 'column')}. Make the rows and the header equally long, and quote any "
        "cell that holds the separator."
    )


def _parser_error(message: str, lines_above: int, name: str) -> ValueError:
    if ragged := re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", message):
        expected, line, found = map(int, ragged.groups())
        return _width_error(lines_above + line, found, expected, name)
    if unclosed := re.search(r"EOF inside string starting at row (\d+)", message):
        line = lines_above + int(unclosed[1]) + 1
        return ValueError(f"Line {line} of {name} opens a quote that is never closed. Close it.")
    return ValueError(f"{name} is not a table: {' '.join(message.split())}")
