"""Stored rows as tidy DataFrames, whose fixed columns keep their types even when empty."""

import json
import sqlite3
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from types import NoneType
from typing import NamedTuple

import numpy as np
import pandas as pd

from cirq_subpure import limits
from cirq_subpure.checks import valid_unicode
from cirq_subpure.estimates.counts import NARROW_BITS
from cirq_subpure.figures import HEADLINES, TRAILING
from cirq_subpure.store import database, packing
from cirq_subpure.store.database import Rows

RUN_COLUMNS = {
    "run_id": "str",
    "status": "str",
    "error": "str",
    "started": "float64",
    "finished": "float64",
    "seconds": "float64",
    "data_fingerprint": "str",
    "versions": "str",
    "release": "str",
    "parent_run_id": "str",
    "tags": "str",
}
STEP_COLUMNS = {
    "run_id": "str",
    "stage": "str",
    "attempt": "int64",
    "step": "int64",
    "restart": "int64",
    "loss": "float64",
    "movement": "float64",
    "total_repetitions": "int64",
}
SAMPLE_COLUMNS = {
    "run_id": "str",
    "split": "str",
    "sample": "int64",
    "label": "object",
    "predicted": "object",
    **dict.fromkeys(("input_purity", "purity", "stderr", "acceptance", "fidelity"), "float64"),
}
JOB_COLUMNS = {
    "run_id": "str",
    "job_id": "str",
    "sequence": "int64",
    "purpose": "str",
    "status": "str",
    "circuit_id": "str",
    "points": "int64",
    "repetitions": "int64",
    "n_bits": "int64",
    "detail": "str",
    "error": "str",
    "seconds": "float64",
    "backend": "str",
    "stage": "str",
    "attempt": "int64",
    "processor_seconds": "float64",
    "started": "float64",
    "finished": "float64",
    "qubits": "str",
    "snapshot": "str",
}
_DERIVED = {
    "finished": "jobs.started + jobs.seconds",
    "qubits": "json_extract(jobs.detail, '$.qubits')",
    "snapshot": "json_extract(jobs.detail, '$.snapshot')",
}
CIRCUIT_COLUMNS = {"circuit_id": "str", "json": "str"}
COUNT_COLUMNS = {
    "run_id": "category",
    "job_id": "category",
    **dict.fromkeys(("point", "outcome", "count"), "int64"),
}
_NULLABLE = {"int64": "Int64", "bool": "boolean"}
_DTYPES = {bool: "bool", int: "int64", str: "str", float: "float64"}

Row = Mapping[str, object]
Columns = dict[str, list[object]]
# Two ids as codes of at most four bytes, and three numbers of eight.
_COUNT_ROW_BYTES = 32
_COUNTS_ADVICE = (
    "Read one run or one job at a time, with counts(run_id, job_id), or write them to a file with "
    "`subpure export`."
)


class StoredRuns(NamedTuple):
    """Some runs: their `RUN_COLUMNS`, and the settings and the metrics of each."""

    fixed: Columns
    settings: list[dict[str, object]]
    metrics: list[dict[str, object]]


def _from_rows(rows: Sequence[Row], fixed: Mapping[str, str]) -> pd.DataFrame:
    """The `fixed` columns with their types, then any others that the rows have."""
    columns = {name: name for name in _names_in([fixed, *rows])}
    return _typed_frame(_spread(rows, columns), fixed)


def shared_dtypes(
    parts: Sequence[pd.DataFrame], fixed: Mapping[str, str], *, pools_numbers: bool = False
) -> dict[str, str]:
    """The type of each column that holds all of `parts` with no whole number or label changed.

    Args:
        parts: Frames, of which only the columns and their types matter.
        fixed: The columns that come first, with their types if no part has them.
        pools_numbers: Whether whole numbers become floats beside another part's floats.
    """
    if not parts:
        return dict(fixed)
    dtypes = {}
    for name in _names_in([fixed, *parts]):
        found = {str(part[name].dtype) for part in parts if name in part} or {fixed[name]}
        if pools_numbers and "float64" in found:
            found -= {"int64", "Int64"}
        if len(found) > 1 or not all(name in part for part in parts):
            found = set(map(_with_gaps, found))
        dtypes[name] = found.pop() if len(found) == 1 else "object"
    return dtypes


def stacked(parts: Sequence[pd.DataFrame], dtypes: Mapping[str, str]) -> pd.DataFrame:
    """`parts` end to end, with the columns and types of `shared_dtypes`."""
    if not parts:
        return _from_rows([], dtypes)
    alike = [part.reindex(columns=list(dtypes)).astype(dtypes) for part in parts]
    return pd.concat(alike, ignore_index=True)


def run_columns(runs: StoredRuns) -> tuple[Columns, Columns]:
    """Spreads the runs' settings and metrics over columns, renaming any that would clash."""
    reserved = {*RUN_COLUMNS, *HEADLINES, *TRAILING}
    settings = _unclashed(_names_in(runs.settings), reserved, "setting_")
    metric_names = _names_in([HEADLINES, *runs.metrics, TRAILING])
    metrics = _unclashed(metric_names, {*RUN_COLUMNS, *settings.values()}, "metric_")
    return _spread(runs.settings, settings), _spread(runs.metrics, metrics)


def runs_frame(runs: StoredRuns) -> pd.DataFrame:
    """A row for each run. Its `attrs` name the columns that are `settings` and `metrics`."""
    settings, metrics = run_columns(runs)
    frame = _typed_frame(runs.fixed | settings | metrics, RUN_COLUMNS)
    frame.attrs = {"settings": tuple(_shown(settings)), "metrics": tuple(_shown(metrics))}
    return with_dates(frame)


def with_dates(frame: pd.DataFrame) -> pd.DataFrame:
    """Turns the Unix times in `started` and `finished` into dates, in place."""
    for name in ("started", "finished"):
        frame[name] = pd.to_datetime(frame[name], unit="s", utc=True).astype("datetime64[us, UTC]")
    return frame


def _names_in(rows: Iterable[Iterable[Hashable]]) -> list[str]:
    """The keys of all the rows, in the order first met."""
    # Thousands of rows share a few layouts.
    layouts = dict.fromkeys(tuple(row) for row in rows)
    return list(dict.fromkeys(str(name) for layout in layouts for name in layout))


def _unclashed(names: Sequence[str], taken: Collection[str], prefix: str) -> dict[str, str]:
    """A column for each name. One that is `taken` gains the prefix until it is unique."""
    columns = {name: name for name in names}
    for name in names:
        if name in taken:
            column = prefix + name
            while column in taken or column in columns or column in columns.values():
                column = prefix + column
            columns[name] = column
    return columns


def _with_gaps(dtype: str) -> str:
    """A type that holds the same values, and missing ones."""
    has_gaps = dtype.startswith(("float", "str")) or dtype in _NULLABLE.values()
    return dtype if has_gaps else _NULLABLE.get(dtype, "object")


def _spread(rows: Sequence[Row], columns: Mapping[str, str]) -> Columns:
    """The rows' values of each name in `columns`, under that name's column."""
    # Row by row, since visiting every dict again for each column misses the processor's cache.
    cells = [cell for row in rows for cell in map(row.get, columns)]
    return {column: cells[place :: len(columns)] for place, column in enumerate(columns.values())}


def _typed_frame(columns: Columns, fixed: Mapping[str, str]) -> pd.DataFrame:
    # Left to itself, pandas would round whole numbers to floats wherever a row lacks one.
    return pd.DataFrame(
        {valid_unicode(name): _column(columns[name], fixed.get(name)) for name in columns}
    )


def _shown(values: Iterable[object]) -> list[object]:
    """The values as pandas can hold them. A file's name, for one, need not be valid Unicode."""
    return [valid_unicode(value) if isinstance(value, str) else value for value in values]


def _column(values: list[object], dtype: str | None) -> pd.Series:
    kinds = set(map(type, values))
    dtype = dtype or _inferred_dtype(values, kinds - {NoneType})
    if NoneType in kinds:
        dtype = _NULLABLE.get(dtype, dtype)
    if str in kinds:
        values = _shown(values)
    try:
        return pd.Series(values, dtype=dtype)
    except (OverflowError, TypeError):
        # A seed may have more than 64 bits.
        return pd.Series(values, dtype=object)


def _inferred_dtype(values: Sequence[object], kinds: set[type]) -> str:
    """The type of a column of JSON values, which have these types or are None."""
    if kinds == {int, float}:
        fits_float = all(abs(value) <= 2**53 for value in values if isinstance(value, int))
        return "float64" if fits_float else "object"
    if len(kinds) > 1:
        return "object"
    return _DTYPES.get(next(iter(kinds), float), "object")


def counts_frame(connection: sqlite3.Connection, jobs: Rows) -> pd.DataFrame:
    """A row for each outcome at each point, of jobs given as `run_id`, `job_id` and `n_bits`."""
    # Sized first and filled in place, so that only one job's counts are ever held twice.
    stored = (
        database.read_blob(connection, "counts", (run_id, job_id)) for run_id, job_id, _ in jobs
    )
    lengths = [0 if data is None else packing.n_entries(data) for data in stored]
    n_rows, widest = sum(lengths), max((n_bits or 0 for _, _, n_bits in jobs), default=0)
    is_wide = widest > NARROW_BITS
    row_bytes = _COUNT_ROW_BYTES + is_wide * sys.getsizeof(1 << widest)
    n_bytes = row_bytes * (n_rows + max(lengths, default=0))
    limits.check_memory(n_bytes, f"{n_rows:,} rows of counts", _COUNTS_ADVICE)

    point, count = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    outcome = np.empty(n_rows, object if is_wide else np.int64)
    start = 0
    for run_id, job_id, n_bits in jobs:
        data = database.read_blob(connection, "counts", (run_id, job_id))
        if data is not None:
            counts = packing.unpack_counts(data, n_bits)
            rows = slice(start, start + len(counts.count))
            point[rows], outcome[rows], count[rows] = counts.point, counts.outcome, counts.count
            start = rows.stop
    columns = {
        "run_id": _repeated([run_id for run_id, _, _ in jobs], lengths),
        "job_id": _repeated([job_id for _, job_id, _ in jobs], lengths),
        "point": point,
        "outcome": pd.Series(outcome, dtype=outcome.dtype, copy=False),
        "count": count,
    }
    return pd.DataFrame(columns, copy=False)


def points_frame(connection: sqlite3.Connection, jobs: Rows) -> pd.DataFrame:
    """A row for each point, of one run's jobs given as `job_id`, `points` and `sweep`."""
    lengths = [n_points for _, n_points, _ in jobs]
    sweeps = (packing.unpack(text, connection) for _, _, text in jobs)
    symbols = _names_in([*each["data"]["names"], *each["settings"]["names"]] for each in sweeps)
    n_rows = sum(lengths)
    limits.check_memory(
        8 * n_rows * (len(symbols) + 2),
        f"{n_rows:,} points of {len(symbols):,} symbols",
        "Read one job at a time, with points(run_id, job_id).",
    )

    position = {symbol: number for number, symbol in enumerate(symbols)}
    point, values = np.empty(n_rows, np.int64), np.full((len(symbols), n_rows), np.nan)
    start = 0
    for _, n_points, text in jobs:
        sweep = packing.unpack(text, connection)
        own = slice(start, start + n_points)
        point[own] = np.arange(n_points)
        data_rows, settings_rows = np.divmod(point[own], len(sweep["settings"]["values"]))
        for table, rows in (sweep["data"], data_rows), (sweep["settings"], settings_rows):
            values[[position[name] for name in table["names"]], own] = table["values"][rows].T
        start = own.stop
    names = _unclashed(symbols, COUNT_COLUMNS, "symbol_")
    keys = {"job_id": _repeated([job_id for job_id, _, _ in jobs], lengths), "point": point}
    by_symbol = pd.DataFrame(values.T, columns=list(names.values()), copy=False)
    return pd.concat([pd.DataFrame(keys, copy=False), by_symbol], axis=1)


def _repeated(ids: Sequence[str], lengths: Sequence[int]) -> pd.Categorical:
    """As text, an id in every row would take more memory than all the numbers beside it."""
    return pd.Categorical(pd.array(list(ids), dtype="str")).repeat(np.array(lengths, np.int64))


class Listing(NamedTuple):
    """One of the frames that a store gives.

    Attributes:
        source: The SQL table that decides its rows and their order.
        columns: What is selected from that.
        size: SQL for about how many stored bytes a selected row stands for; NULL for none.
        fixed: The columns that the frame always has, with their types.
        to_parts: Makes frames of selected rows.
        pools_numbers: Whether a column of whole numbers in some parts and of floats in others is
            one of floats. If not, each value keeps its type.
    """

    source: str
    columns: str
    size: str
    fixed: Mapping[str, str]
    to_parts: Callable[[sqlite3.Connection, Rows], list[pd.DataFrame]]
    pools_numbers: bool = False


def listed(connection: sqlite3.Connection, listing: Listing, run_id: str | None) -> pd.DataFrame:
    """The frame for one run, or for all."""
    rows = database.select(connection, listing.columns, listing.source, run_id).fetchall()
    parts = listing.to_parts(connection, rows)
    return stacked(parts, shared_dtypes(parts, listing.fixed))


def _steps(connection: sqlite3.Connection, rows: Rows) -> list[pd.DataFrame]:
    steps = [
        json.loads(value) | {"run_id": run_id, "stage": stage, "attempt": attempt, "step": step}
        for run_id, stage, attempt, step, value in rows
    ]
    return [_from_rows(steps, STEP_COLUMNS)]


def _samples(connection: sqlite3.Connection, rows: Rows) -> list[pd.DataFrame]:
    parts = []
    for run_id, split, value in rows:
        own, keys = packing.unpack(value, connection), {"run_id": run_id, "split": split}
        columns = _unclashed(list(own), keys, "sample_")
        for values in own.values():
            if values.dtype == object:
                values[:] = _shown(values)
        parts.append(pd.DataFrame({valid_unicode(columns[name]): own[name] for name in own} | keys))
    return parts


def _as_stored(source: str, size: str, fixed: Mapping[str, str]) -> Listing:
    def to_parts(connection: sqlite3.Connection, rows: Rows) -> list[pd.DataFrame]:
        return [_from_rows([dict(zip(fixed, row, strict=True)) for row in rows], fixed)]

    columns = ", ".join(_DERIVED.get(name, f"{source}.{name}") for name in fixed)
    return Listing(source, columns, size, fixed, to_parts)


STEPS = Listing(
    "steps",
    "run_id, stage, attempt, step, value",
    "length(value) + 32",
    STEP_COLUMNS,
    _steps,
    pools_numbers=True,
)
# Each split is a frame of its own, which takes some room however few its rows.
SAMPLES = Listing(
    "samples", "run_id, split, value", "stored_bytes(value) + 5000", SAMPLE_COLUMNS, _samples
)
JOBS = _as_stored("jobs", "length(detail) + 200", JOB_COLUMNS)
COUNTS = Listing(
    "jobs",
    "run_id, job_id, n_bits",
    "(SELECT length(data) FROM counts WHERE run_id = jobs.run_id AND job_id = jobs.job_id)",
    COUNT_COLUMNS,
    lambda connection, rows: [counts_frame(connection, rows)],
)
CIRCUITS = _as_stored("circuits", "length(json)", CIRCUIT_COLUMNS)
LISTINGS = {
    "steps": STEPS,
    "samples": SAMPLES,
    "jobs": JOBS,
    "counts": COUNTS,
    "circuits": CIRCUITS,
}
