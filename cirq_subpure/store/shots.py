"""The frames with a row for each point or outcome, which may be hundreds of millions."""

import sqlite3
import sys
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cirq_subpure import limits
from cirq_subpure.estimates.counts import NARROW_BITS
from cirq_subpure.store import blobs, frames, packing
from cirq_subpure.store.database import Rows

# Two ids as codes of at most four bytes, and three numbers of eight.
_COUNT_ROW_BYTES = 32
_COUNTS_ADVICE = (
    "Read one run or one job at a time, with counts(run_id, job_id), or write them to a file with "
    "`subpure export`."
)


def counts_frame(connection: sqlite3.Connection, jobs: Rows) -> pd.DataFrame:
    """A row for each outcome at each point, of jobs given as `run_id`, `job_id` and `n_bits`."""
    # Sized first and filled in place, so that only one job's counts are ever held twice.
    stored = (blobs.read(connection, "counts", (run_id, job_id)) for run_id, job_id, _ in jobs)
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
        data = blobs.read(connection, "counts", (run_id, job_id))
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
    symbols = frames.names_in(
        [*each["data"]["names"], *each["settings"]["names"]] for each in sweeps
    )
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
    names = frames.unclashed(symbols, frames.COUNT_COLUMNS, "symbol_")
    keys = {"job_id": _repeated([job_id for job_id, _, _ in jobs], lengths), "point": point}
    by_symbol = pd.DataFrame(values.T, columns=list(names.values()), copy=False)
    return pd.concat([pd.DataFrame(keys, copy=False), by_symbol], axis=1)


def _repeated(ids: Sequence[str], lengths: Sequence[int]) -> pd.Categorical:
    """As text, an id in every row would take more memory than all the numbers beside it."""
    return pd.Categorical(pd.array(list(ids), dtype="str")).repeat(np.array(lengths, np.int64))
