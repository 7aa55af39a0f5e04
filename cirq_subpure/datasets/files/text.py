"""Delimited text: finding its separator, and splitting it into cells."""

import contextlib
import csv
import functools
import gzip
import itertools
import re
import statistics
import string
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.checks import counted
from cirq_subpure.datasets.encoding import Dataset
from cirq_subpure.datasets.files.cells import (
    UNIT,
    Cells,
    ReadRequest,
    is_number,
    is_word,
    parse_features,
    with_points,
)
from cirq_subpure.datasets.files.columns import Table, to_dataset
from cirq_subpure.datasets.files.layout import HEAD_ROWS, column_names, filled_width, find_layout

# Spaces also occur inside cells, so they must split the rows clearly better to win.
_SEPARATORS = {"\t": 1.0, ";": 1.0, ",": 1.0, "|": 1.0, " ": 0.75}
_CHUNK_CHARACTERS = 2**24
_BLOCK_CELLS = 2**14
# Measured on long rows of one-digit cells between semicolons, read under both decimal marks.
_BYTES_PER_CHARACTER = 20
_IMAGINARY_PART = rf"-?[\d.,]+(?:[eE][-+]?\d+)?{UNIT}\b"
# "1 -2i" alone may be two numbers, but not in a file that also has "1 +2i" or "1 - 2i".
_SPACED_COMPLEX_SIGN = re.compile(rf" (?:\+ *|- +){_IMAGINARY_PART}")
_SPACED_IMAGINARY = re.compile(rf"(?<=[\d.]) +[-+] *{_IMAGINARY_PART}")
_UNSPLIT = re.compile(r"\S*[,;]\S*")
# No file holds a NUL, so it can join a row's cells into one string, which saves most of the memory.
_NUL = "\0"
_BLANK = _NUL + string.whitespace + "\N{NO-BREAK SPACE}"

# How text files that are not tables begin, and what to do with each.
_OTHER_FORMATS = {
    r"(?i)(?:\s|%.*+)*+@relation": "ARFF. Read it with scipy.io.arff.loadarff, and save it as CSV.",
    r"(?m)(?:\s|#.*+)*+[-+.,\d]++(?:[ \t]++(?:qid|\d++):[-+.\deE]++){2,}+\s*?(?:#|$)": (
        "in libsvm's format. Read it with sklearn.datasets.load_svmlight_file, and save it as CSV."
    ),
    r"(?:\s|//.*+)*+OPENQASM": (
        "QASM, a circuit and no table. Read it with cirq.contrib.qasm_import.circuit_from_qasm, "
        "and save its state vector as .npy, or give PreparedStates a circuit with symbols."
    ),
}

# The rows that are not empty, each as one string, by the number of their first line.
_Rows = dict[int, str]


class _TextTable(Table):
    """A table whose `rows` have one column, in which a row's cells are joined by NULs."""

    def cells(self, columns: Sequence[int]) -> Cells:
        return _load_columns(self.rows[0], columns, object)

    def row(self, at: int) -> list[str]:
        return str(self.rows.iat[at, 0]).split(_NUL)

    def numbers(self, columns: list[int], mark: str) -> Amplitudes:
        def parse(rows: list[str]) -> Amplitudes:
            dotted = rows if mark == "." else (with_points(row, mark) for row in rows)
            try:
                return _load_columns(dotted, columns, float)
            except ValueError:
                # NumPy gives up at the first cell that is no plain number.
                return parse_features(_load_columns(rows, columns, object), mark)

        rows, step = self.rows[0].tolist(), 1 + _BLOCK_CELLS // len(self.names)
        return np.concatenate([parse(rows[at : at + step]) for at in range(0, len(rows), step)])

    def may_have_commas(self, columns: list[int]) -> bool:
        return self.separator == ";" or any("," in row for row in self.rows[0].tolist())


def _load_columns(rows: Iterable[str], columns: Sequence[int], dtype: type) -> Amplitudes:
    """Some columns of the rows. NumPy reads a float to the last digit, as Python does."""
    return np.loadtxt(rows, dtype, comments=None, delimiter=_NUL, usecols=columns, ndmin=2)


def read_text(path: Path, request: ReadRequest) -> Dataset:
    """Reads a table from CSV, TSV or whitespace-separated text, gzipped or not."""
    # Two steps, so that the first one's copies of the text are freed before the second.
    return to_dataset(_table(path, request))


def _table(path: Path, request: ReadRequest) -> Table:
    lines = _text(path, request).split("\n")
    separator = max(_SEPARATORS, key=functools.partial(_score, lines))
    rows = _without_comments(lines, separator, request)
    del lines
    if separator == "\t" and _is_aligned_by_tabs(rows):
        request.notes.append("Took each run of tabs for one, which makes the rows equally long.")
        rows = {line: _NUL.join(_filled(row.split(_NUL))) for line, row in rows.items()}
    head = [row.split(_NUL) for row in itertools.islice(rows.values(), HEAD_ROWS)]
    header_at, start = find_layout(head, request)
    for line in list(rows)[:start]:
        del rows[line]
    if header_at is None:
        names = [""] * statistics.mode(map(_length, rows.values()))
    else:
        names = _names(head[header_at], head[start:], request.name)
    _pad_rows(rows, names, request.name)
    return _TextTable(pd.Series(rows, dtype=object).to_frame(), names, request, separator)


def _text(path: Path, request: ReadRequest) -> str:
    """The file's text, with no spaces inside complex numbers."""
    name, text = request.name, ""
    request.check_memory(_BYTES_PER_CHARACTER * path.stat().st_size)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as stream:
            # A gzipped file shows its size only as it is read.
            while chunk := stream.read(_CHUNK_CHARACTERS):
                text += chunk
                request.check_memory(_BYTES_PER_CHARACTER * len(text))
    except UnicodeDecodeError:
        raise ValueError(
            f"{name} is not UTF-8 text. Save it as CSV UTF-8, or as .npy, .npz, .parquet or .xlsx."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{name} is not a whole gzip file ({error}). Copy it again.") from None
    if _NUL in text:
        line = 1 + text.count("\n", 0, text.index(_NUL))
        raise ValueError(f"Line {line} of {name} has a NUL character. Save it as CSV UTF-8.")
    for start, advice in _OTHER_FORMATS.items():
        if re.match(start, text):
            raise ValueError(f"{name} is {advice}")
    if _SPACED_COMPLEX_SIGN.search(text):
        return _SPACED_IMAGINARY.sub(lambda part: part[0].replace(" ", ""), text)
    return text


def _filled(cells: list[str]) -> list[str]:
    return list(filter(str.strip, cells))


def _score(lines: list[str], separator: str) -> float:
    """The share of the cells that `separator` turns into numbers, summed over the first rows."""
    score = 0.0
    rows = (line for line in lines if line.strip() and not line.startswith("# "))
    for line in itertools.islice(rows, HEAD_ROWS):
        start = " ".join(line[:2000].split()) if separator == " " else line[:2000]
        cells = next(csv.reader([start], delimiter=separator, skipinitialspace=True))
        filled = _filled(cells)
        # Spaces that leave a piece such as "kg,6" lie inside the cells of another separator.
        is_inside = separator == " " and any(map(is_word, filter(_UNSPLIT.fullmatch, filled)))
        if len(cells) > 1 and filled and not is_inside:
            score += statistics.fmean(map(is_number, filled))
    return score * _SEPARATORS[separator]


def _without_comments(lines: list[str], separator: str, request: ReadRequest) -> _Rows:
    # A row may also start with a cell such as "#N/A" or "#17".
    comments = {
        at: line.lstrip("# ")
        for at, line in enumerate(lines, 1)
        if line[:1] == "#" and (line[1:2] in " #" or separator == " " or separator not in line)
    }
    # Emptied, so that the other lines keep their numbers.
    for at in comments:
        lines[at - 1] = ""
    rows = _rows(lines, separator, request.name)
    # numpy.savetxt writes the names in a comment just above the data.
    above = next(iter(rows), 0) - 1
    if above in comments and request.header is not False:
        names = comments[above].replace('"', "").split(None if separator == " " else separator)
        below = rows[above + 1].split(_NUL)
        if len(names) == len(below) and all(map(is_word, names)) and any(map(is_number, below)):
            rows = {above: _NUL.join(names)} | rows
            del comments[above]
    if comments:
        request.notes.append(f"Left out {counted(len(comments), 'comment line')}.")
    return rows


def _rows(lines: list[str], separator: str, name: str) -> _Rows:
    if separator == " ":
        lines = [re.sub("  +", " ", line.replace("\t", " ")).strip() for line in lines]
    # Without quotes every separator splits, which is four times as quick.
    rows = (
        _quoted_rows(lines, separator, name).items()
        if any('"' in line for line in lines)
        else enumerate((line.replace(separator, _NUL) for line in lines), 1)
    )
    return {line: row for line, row in rows if row.strip(_BLANK)}


def _quoted_rows(lines: list[str], separator: str, name: str) -> _Rows:
    # An empty line at the end comes back as an empty row, unless an open quote has swallowed it.
    ended = (f"{line}\n" for line in [*lines, ""])
    reader = csv.reader(ended, delimiter=separator, skipinitialspace=True)
    rows, start = {}, 1
    with contextlib.suppress(csv.Error):
        for cells in reader:
            rows[start] = _NUL.join(cells).replace("\n", " ")
            if start > len(lines):
                return rows
            start = reader.line_num + 1
        start = max(rows)
    raise ValueError(
        f"Line {start} of {name} opens a quote that is never closed, or has a cell of over "
        f"{csv.field_size_limit():,} characters. Check its quotes and separators."
    )


def _length(row: str) -> int:
    return 1 + row.count(_NUL)


def _is_aligned_by_tabs(rows: _Rows) -> bool:
    """Whether the rows differ in length, but only by empty cells between full ones."""
    lengths = {_length(row.rstrip(_BLANK)) for row in rows.values()}
    is_ragged = len(lengths) > 1 and len(set(map(_length, rows.values()))) > 1
    return is_ragged and len({len(_filled(row.split(_NUL))) for row in rows.values()}) == 1


def _names(header: list[str], rows: list[list[str]], name: str) -> list[str]:
    """The columns' names, given the first rows below the header."""
    if statistics.mode(map(filled_width, rows)) == len(header) + 1:
        # R saves its row names, which are words or 1, 2, 3, with no place in the header.
        firsts = [cells[0].strip() for cells in rows]
        numbered = any(firsts == [str(i + start) for i in range(len(firsts))] for start in (0, 1))
        named = all(map(is_word, firsts)) and len(set(firsts)) == len(firsts)
        if not (numbered or named):
            raise ValueError(
                f"The header of {name} has {counted(len(header), 'name')}, and its rows have a "
                "cell more. Name every column, or pass header=False (--no-header) and give any "
                "label by its position, as in label=-1 (--label -1)."
            )
        header = ["", *header]
    return column_names(header)


def _pad_rows(rows: _Rows, names: list[str], name: str) -> None:
    """Pads or trims the rows' empty ends, in place, to a cell for each name."""
    width, lengths = len(names), list(map(_length, rows.values()))
    are_all_short = filled_width(names) > max(lengths)
    for line, length in zip(rows, lengths, strict=True):
        if length != width:
            cells = rows[line].split(_NUL)
            if are_all_short or filled_width(cells) > width:
                raise ValueError(
                    f"Line {line} of {name} has {counted(filled_width(cells), 'cell')}, and the "
                    f"table has {counted(width, 'column')}. Make the rows and the header equally "
                    "long, and quote any cell that holds the separator."
                )
            rows[line] = _NUL.join(cells[:width] + [""] * (width - length))
