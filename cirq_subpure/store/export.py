"""Tables as files for other programs."""

import importlib.util
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from cirq_subpure.store import packing

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def writer(format: str) -> Callable[[pd.DataFrame, Path], None]:
    """The function that writes a table in `format`."""
    if format == "csv":
        return _write_csv
    if format != "parquet":
        raise ValueError(f"There is no export format {format!r}. Use 'csv' or 'parquet'.")
    if importlib.util.find_spec("pyarrow") is None:
        raise ValueError("Parquet needs pyarrow. Run: pip install pyarrow")
    return _write_parquet


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    text = frame.select_dtypes(include=["object", "str"])
    frame = frame.assign(**{name: _mapped(text[name], _spreadsheet_cell) for name in text.columns})
    # With this line ending, a carriage return inside a cell is quoted and cannot start a row.
    frame.rename(columns=_spreadsheet_cell).to_csv(path, index=False, lineterminator="\r\n")


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    # A Parquet column has one type, so one that mixes types becomes text.
    mixed = [name for name in frame.columns if frame[name].dtype == object]
    as_text = {name: _mapped(frame[name], _text) for name in mixed}
    frame.assign(**as_text).to_parquet(path, index=False)


def _mapped(column: pd.Series, cell: Callable[[object], str]) -> pd.Series:
    # A column of millions of rows holds few distinct texts, and a category maps each only once.
    distinct = column if column.dtype == object else column.astype("category")
    return distinct.map(cell, na_action="ignore").astype("str")


def _text(value: object) -> str:
    text = packing.to_json(value) if isinstance(value, list | dict) else str(value)
    return text.encode(errors="backslashreplace").decode()


def _spreadsheet_cell(value: object) -> str:
    text = _text(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
