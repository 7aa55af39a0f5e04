"""Stored rows as tidy DataFrames, whose fixed columns keep their types even when empty."""

import itertools
import json
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from sqlite3 import Connection, Row
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cirq_subpure import limits
from cirq_subpure.checks import valid_unicode
from cirq_subpure.estimates.counts import NARROW_BITS
from cirq_subpure.figures import HEADLINES, TRAILING
from cirq_subpure.store import packing
from cirq_subpure.store.database import read_blob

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
CIRCUIT_COLUMNS = {"circuit_id": "str", "json": "str"}
COUNT_COLUMNS = {
    "run_id": "category",
    "job_id": "category",
    **dict.fromkeys(("point", "outcome", "count"), "int64"),
}
_NULLABLE = {"int64": "Int64", "bool": "boolean"}
# How the types that can hold a missing value begin.
_WITH_GAPS = "float", "str", "Int64", "boolean"
_DTYPES = {bool: "bool", int: "int64", str: "str", float: "float64"}

# The row of a killed run still says `running`.
STATUS = "CASE WHEN status = 'running' AND NOT is_held(run_id) THEN 'interrupted' ELSE status END"
# What `run_columns` needs of the table `runs`.
OF_RUNS = f"""
    run_id, {STATUS} AS status, error, started, finished, seconds, data_fingerprint, versions,
    release, parent_run_id, settings, metrics,
    (SELECT coalesce(group_concat(tag), '')
        FROM (SELECT tag FROM tags WHERE run_id = runs.run_id ORDER BY tag)) AS tags"""
# Two ids as codes of at most four bytes, and three numbers of eight.
_COUNT_ROW_BYTES = 32

Columns = dict[str, list[Any]]


def run_columns(rows: Sequence[Row]) -> tuple[Columns, Columns, Columns]:
    """The runs' fixed columns, settings and metrics, renaming any that would clash."""
    # Parsed as one document, the rows share their keys, which saves time and memory.
    settings, metrics = (
        json.loads(f"[{','.join(row[name] for row in rows)}]") for name in ("settings", "metrics")
    )
    of_settings = _unclashed(settings, {*RUN_COLUMNS, *HEADLINES, *TRAILING}, "setting_")
    taken = {*RUN_COLUMNS, *of_settings.values()}
    of_metrics = _unclashed([HEADLINES, *metrics, TRAILING], taken, "metric_")
    fixed = {name: [row[name] for row in rows] for name in RUN_COLUMNS}
    return fixed, _spread(settings, of_settings), _spread(metrics, of_metrics)


def runs_frame(rows: Sequence[Row]) -> pd.DataFrame:
    """A row for each run. Its `attrs` name the columns that are `settings` and `metrics`."""
    fixed, settings, metrics = run_columns(rows)
    frame = _typed_frame(fixed | settings | metrics, RUN_COLUMNS)
    frame.attrs = {"settings": tuple(_shown(settings)), "metrics": tuple(_shown(metrics))}
    return with_dates(frame)


def with_dates(frame: pd.DataFrame) -> pd.DataFrame:
    """Turns the Unix times in `started` and `finished` into dates, in place."""
    for name in ("started", "finished"):
        frame[name] = pd.to_datetime(frame[name], unit="s", utc=True).astype("datetime64[us, UTC]")
    return frame


def _unclashed(
    rows: Iterable[Iterable[Any]], taken: Collection[str] = (), prefix: str = ""
) -> dict[str, str]:
    """A column for each key of the rows, in order. One that is `taken` gains the prefix."""
    # Thousands of rows share a few layouts.
    columns = {name: name for layout in dict.fromkeys(map(tuple, rows)) for name in layout}
    for name in filter(taken.__contains__, columns):
        column = prefix + name
        while column in taken or column in columns or column in columns.values():
            column = prefix + column
        columns[name] = column
    return columns


def _spread(rows: Sequence[Mapping[str, object]], columns: Mapping[str, str]) -> Columns:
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
    """JSON values, by default in the one type that holds them all unchanged."""
    kinds = set(map(type, values))
    if dtype is None:
        kind, *others = kinds - {NoneType} or {float}
        dtype = "object" if others else _DTYPES.get(kind, "object")
        if {kind, *others} == {int, float}:
            is_exact = all(abs(value) <= 2**53 for value in values if isinstance(value, int))
            dtype = "float64" if is_exact else "object"
    if NoneType in kinds:
        dtype = _NULLABLE.get(dtype, dtype)
    if str in kinds:
        values = _shown(values)
    try:
        return pd.Series(values, dtype=dtype)
    except (OverflowError, TypeError):
        # A seed may have more than 64 bits.
        return pd.Series(values, dtype=object)


def counts_frame(connection: Connection, rows: Sequence[Row]) -> pd.DataFrame:
    """A row for each outcome at each point, of jobs given as `run_id`, `job_id` and `n_bits`."""
    # Sized first and filled in place, so that only one job's counts are ever held twice.
    jobs = [row for row in rows if row["n_bits"] is not None]
    lengths = [packing.n_entries(read_blob(connection, "counts", *key)) for *key, _ in jobs]
    n_rows, widest = sum(lengths), max((job["n_bits"] for job in jobs), default=0)
    is_wide = widest > NARROW_BITS
    row_bytes = _COUNT_ROW_BYTES + is_wide * sys.getsizeof(1 << widest)
    limits.check_memory(
        row_bytes * (n_rows + max(lengths, default=0)),
        f"{n_rows:,} rows of counts",
        "Read one run or one job at a time, with counts(run_id, job_id), or write them to a file "
        "with `subpure export`.",
    )
    dtypes = {"point": "int64", "outcome": "object" if is_wide else "int64", "count": "int64"}
    columns = {name: np.empty(n_rows, dtypes[name]) for name in dtypes}
    for (*key, n_bits), own in zip(jobs, _slices(lengths), strict=True):
        counts = packing.unpack_counts(read_blob(connection, "counts", *key), n_bits)
        for name in columns:
            columns[name][own] = getattr(counts, name)
    ids = {name: _repeated(jobs, name, lengths) for name in ("run_id", "job_id")}
    return pd.DataFrame(ids | columns, copy=False)


def points_frame(connection: Connection, jobs: Sequence[Row]) -> pd.DataFrame:
    """A row for each point, of one run's jobs given with `job_id`, `points` and `sweep`."""

    def tables(job: Row) -> list[Any]:
        sweep = packing.unpack(job["sweep"], connection)
        return [sweep["data"], sweep["settings"]]

    lengths = [job["points"] for job in jobs]
    symbols = (table["names"] for job in jobs for table in tables(job))
    columns, n_rows = _unclashed(symbols, COUNT_COLUMNS, "symbol_"), sum(lengths)
    limits.check_memory(
        8 * n_rows * (len(columns) + 2),
        f"{n_rows:,} points of {len(columns):,} symbols",
        "Read one job at a time, with points(run_id, job_id).",
    )
    position = {symbol: number for number, symbol in enumerate(columns)}
    point, values = np.empty(n_rows, np.int64), np.full((len(columns), n_rows), np.nan)
    for job, own in zip(jobs, _slices(lengths), strict=True):
        point[own], both = np.arange(job["points"]), tables(job)
        for table, rows in zip(both, divmod(point[own], len(both[1]["values"])), strict=True):
            values[[position[name] for name in table["names"]], own] = table["values"][rows].T
    frame = pd.DataFrame(values.T, columns=list(columns.values()), copy=False)
    frame.insert(0, "point", point)
    frame.insert(0, "job_id", pd.Series(_repeated(jobs, "job_id", lengths)))
    return frame


def _slices(lengths: list[int]) -> Iterable[slice]:
    """Of blocks with these lengths, end to end."""
    return map(slice, itertools.accumulate(lengths, initial=0), itertools.accumulate(lengths))


def _repeated(jobs: Sequence[Row], name: str, lengths: list[int]) -> pd.Categorical:
    """As text, an id in every row would take more memory than all the numbers beside it."""
    return pd.Categorical(pd.array([job[name] for job in jobs], dtype="str")).repeat(lengths)


def _samples(connection: Connection, rows: Sequence[Row]) -> list[pd.DataFrame]:
    parts = []
    for run_id, split, value in rows:
        own, keys = packing.unpack(value, connection), {"run_id": run_id, "split": split}
        columns = _unclashed([own], keys, "sample_")
        for values in own.values():
            if values.dtype == object:
                values[:] = _shown(values)
        parts.append(pd.DataFrame({valid_unicode(columns[name]): own[name] for name in own} | keys))
    return parts


class Listing(NamedTuple):
    """One of the frames that a store gives.

    Attributes:
        table: The SQL table that decides its rows and their order.
        columns: What is selected from that.
        size: SQL for about how many stored bytes a selected row stands for; NULL for none.
        fixed: The columns that the frame always has, with their types.
    """

    table: str
    columns: str
    size: str
    fixed: dict[str, str]

    def parts(self, connection: Connection, rows: Sequence[Row]) -> list[pd.DataFrame]:
        """At least one frame, of rows that were selected."""
        if self is COUNTS:
            return [counts_frame(connection, rows)]
        if self is SAMPLES and rows:
            return _samples(connection, rows)
        flat = list(map(dict, rows))
        if self is STEPS:
            flat = [json.loads(row.pop("value")) | row for row in flat]
        return [_typed_frame(_spread(flat, _unclashed([self.fixed, *flat])), self.fixed)]

    def dtypes(self, parts: Sequence[pd.DataFrame]) -> dict[str, str]:
        """The type of each column that holds all of `parts` with no number or label changed."""
        dtypes = {}
        for name in _unclashed([self.fixed, *parts]):
            found = {str(part[name].dtype) for part in parts if name in part} or {self.fixed[name]}
            if self is STEPS and "float64" in found:
                # Steps have no labels, so whole numbers may become floats.
                found -= {"int64", "Int64"}
            if len(found) > 1 or not all(name in part for part in parts):
                found = {_NULLABLE.get(dtype, dtype) for dtype in found}
                found = {dtype if dtype.startswith(_WITH_GAPS) else "object" for dtype in found}
            dtypes[name] = found.pop() if len(found) == 1 else "object"
        return dtypes


def stacked(parts: Sequence[pd.DataFrame], dtypes: dict[str, str]) -> pd.DataFrame:
    """`parts` end to end, with these columns and types."""
    alike = [part.reindex(columns=list(dtypes)).astype(dtypes) for part in parts]
    return pd.concat(alike, ignore_index=True)


STEPS = Listing("steps", "run_id, stage, attempt, step, value", "length(value) + 32", STEP_COLUMNS)
# The arrays of a split are elsewhere, so it counts as a few thousand samples.
SAMPLES = Listing("samples", "run_id, split, value", "100000", SAMPLE_COLUMNS)
JOBS = Listing(
    "jobs",
    """run_id, job_id, sequence, purpose, status, circuit_id, points, repetitions, n_bits, detail,
    error, seconds, backend, stage, attempt, processor_seconds, started,
    started + seconds AS finished, json_extract(detail, '$.qubits') AS qubits,
    json_extract(detail, '$.snapshot') AS snapshot""",
    "length(detail) + 200",
    JOB_COLUMNS,
)
COUNTS = Listing(
    "jobs",
    "run_id, job_id, n_bits",
    "(SELECT length(data) FROM counts WHERE run_id = jobs.run_id AND job_id = jobs.job_id)",
    COUNT_COLUMNS,
)
CIRCUITS = Listing("circuits", "circuit_id, json", "length(json)", CIRCUIT_COLUMNS)
LISTINGS = {
    "steps": STEPS,
    "samples": SAMPLES,
    "jobs": JOBS,
    "counts": COUNTS,
    "circuits": CIRCUITS,
}
