"""Tables as files for other programs."""

import importlib.util
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Integers
from cirq_subpure.checks import valid_unicode
from cirq_subpure.store import database, frames, packing
from cirq_subpure.store.frames import Listing

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# What pandas 3 means by "str", with which pandas 2 would spell a missing value "nan".
_TEXT = pd.StringDtype(na_value=np.nan)
# As text, a row takes many times the memory that it does in a frame.
_ROWS_AT_ONCE = 200_000
BATCH_BYTES = 2**20


def check_format(format: str) -> None:
    """Refuses a format that `write` could not write."""
    if format not in ("csv", "parquet"):
        raise ValueError(f"There is no export format {format!r}. Use 'csv' or 'parquet'.")
    if format == "parquet" and importlib.util.find_spec("pyarrow") is None:
        raise ValueError("Parquet needs pyarrow. Run: pip install pyarrow")


def write(parts: Iterable[pd.DataFrame], path: Path) -> Path:
    """Writes frames with the same types as one file, in the format of its suffix."""
    write_slices = _write_csv if path.suffix.lower() == ".csv" else _write_parquet
    # An empty frame still has its columns to give.
    slices = (
        frame.iloc[start : start + _ROWS_AT_ONCE]
        for frame in parts
        for start in range(0, len(frame) or 1, _ROWS_AT_ONCE)
    )
    # A file that was cut short must not pass for the whole table.
    partial = Path(f"{path}.partial")
    try:
        write_slices(slices, partial)
        return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def in_batches(path: Path, listing: Listing) -> Iterator[pd.DataFrame]:
    """The frame for all runs, as at least one frame, all with the same columns and types."""
    table = listing.table
    with database.reading(path) as connection:
        sized = database.select(connection, f"{table}.rowid, {listing.size}", table)
        rowids, sizes = np.fromiter((row[:] for row in sized if row[1] is not None), (int, 2)).T
    batches = np.split(rowids, np.flatnonzero(np.diff(sizes.cumsum() // BATCH_BYTES)) + 1)
    query = f"SELECT {listing.columns} FROM {table} WHERE rowid = ?"

    def read(batch: Integers) -> list[pd.DataFrame]:
        # One transaction for a whole export would keep runs from storing their shots.
        with database.reading(path) as connection:
            rows = [row for rowid in batch.tolist() for row in connection.execute(query, [rowid])]
            return listing.parts(connection, rows)

    # A first pass finds the columns and their types, which a file must know before its first row.
    layouts = {
        tuple(part.dtypes.astype(str).items()): part.iloc[:0].copy()
        for batch in batches
        for part in read(batch)
    }
    dtypes = listing.dtypes(list(layouts.values()))
    return (frames.stacked(read(batch), dtypes) for batch in batches)


def _write_csv(parts: Iterator[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(parts):
            cells = _as_text(frame, ["object", "str", "category"], _spreadsheet_cell)
            named = cells.rename(columns=_spreadsheet_cell)
            # With this line ending, a carriage return in a cell is quoted and cannot start a row.
            named.to_csv(file, header=number == 0, index=False, lineterminator="\r\n")


def _write_parquet(parts: Iterator[pd.DataFrame], path: Path) -> None:
    # An extra, which the other formats do without.
    import pyarrow
    import pyarrow.parquet

    # A Parquet column has one type, so one that mixes types or passes 64 bits becomes text.
    typed = (_as_text(frame, ["object", "category"], _text) for frame in parts)
    tables = (pyarrow.Table.from_pandas(frame, preserve_index=False) for frame in typed)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first.schema) as file:
        for table in itertools.chain([first], tables):
            file.write_table(table)


def _as_text(frame: pd.DataFrame, dtypes: list[str], cell: Callable[[object], str]) -> pd.DataFrame:
    """The frame with `cell` applied to each value in the columns of these types."""
    texts = frame.copy(deep=False)
    for name, column in frame.items():
        if column.dtype.name in dtypes:
            # Millions of rows hold few distinct texts, and a category maps each only once.
            distinct = column if column.dtype == object else column.astype("category")
            texts[name] = distinct.map(cell, na_action="ignore").astype(_TEXT)
    return texts


def _text(value: object) -> str:
    return valid_unicode(packing.to_json(value) if isinstance(value, list | dict) else str(value))


def _spreadsheet_cell(value: object) -> str:
    text = _text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
