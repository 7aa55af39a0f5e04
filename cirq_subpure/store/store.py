"""The store's public face."""

import contextlib
import json
import os
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cirq_subpure.errors import StoreError
from cirq_subpure.store import attachments, database, export, frames, jobs, locks, packing
from cirq_subpure.store.frames import StoredRun
from cirq_subpure.store.jobs import StoredJob
from cirq_subpure.store.protocol import Record, RunSummary, run_id_of
from cirq_subpure.store.recording import NewRun, recording


class Store:
    """Runs, with their steps, samples, circuits and raw counts, in one SQLite file.

    The file is made by the first run recorded in it. Any number of threads and processes may read
    and write it at once. Wherever a method takes a `run_id`, a unique prefix will do.

    Args:
        path: The file, or another `Store`.

    Raises:
        StoreError: If the file exists and is not a store that this version can read.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        if self.path.is_dir():
            raise StoreError(f"{self.path} is a folder. A store is one file, such as runs.db.")
        if self.path.exists():
            # Opening it refuses any file but a store.
            with database.reading(self.path):
                pass

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and other.path == self.path

    def __hash__(self) -> int:
        return hash(self.path)

    def record(
        self,
        settings: Mapping[str, object],
        data_fingerprint: str,
        *,
        run_id: str | None = None,
        chosen: Sequence[str] | None = None,
        parent_run_id: str | None = None,
    ) -> contextlib.AbstractContextManager[Record]:
        """Begins or takes up a run, waiting while another live process holds it.

        An exception in the `with` block marks the run `failed`; Ctrl-C, or leaving without
        `Record.finish`, marks it `interrupted`. Either way all that was written is kept.

        Args:
            settings: JSON values. They replace those of an unfinished run that is taken up.
            data_fingerprint: A hash of the data's content.
            run_id: 16 hexadecimal digits. By default, a hash of the two arguments above.
            chosen: The names of the settings that the user changed from their defaults.
            parent_run_id: The run that this one builds on, such as the fit of its model.
        """
        if run_id is None:
            run_id = run_id_of(settings, data_fingerprint)
        run = NewRun(run_id, settings, data_fingerprint, chosen, parent_run_id)
        return recording(self.path, run)

    def runs_on(self, data_fingerprint: str) -> list[RunSummary]:
        """The runs on this data, oldest first; none if there is no store yet."""
        if not self.path.exists():
            return []
        query = (
            "SELECT run_id, status, release, settings, chosen FROM runs "
            "WHERE data_fingerprint = ? ORDER BY started, rowid"
        )
        with database.reading(self.path) as connection:
            rows = connection.execute(query, [data_fingerprint])
            return [
                RunSummary(
                    run_id,
                    self._live_status(run_id, status),
                    release,
                    json.loads(settings),
                    None if chosen is None else json.loads(chosen),
                )
                for run_id, status, release, settings, chosen in rows
            ]

    def runs(self, run_id: str | Sequence[str] | None = None) -> pd.DataFrame:
        """A row for each run, oldest first, or for those named, in the order given.

        There is a column for each setting and each metric. A metric that shares a setting's name
        is called `metric_<name>`, and a setting that shares a fixed column's, `setting_<name>`.
        The frame's `attrs["settings"]` and `attrs["metrics"]` say which columns are which.
        """
        return frames.runs_frame(self._runs([run_id] if isinstance(run_id, str) else run_id))

    def run(self, run_id: str) -> dict[str, Any]:
        """One row of `runs` as plain JSON values, with times in seconds since 1970."""
        columns = frames.run_columns(self._runs([run_id])).together()
        return {name: values[0] for name, values in columns.items()}

    def statuses(self) -> dict[str, str]:
        """The status of each run, by id."""
        return {run.fixed["run_id"]: run.fixed["status"] for run in self._runs(None)}

    def settings(self, run_id: str) -> dict[str, Any]:
        """The settings of a run, exactly as they were recorded."""
        return dict(self._runs([run_id])[0].settings)

    def steps(self, run_id: str | None = None) -> pd.DataFrame:
        """A row for each step of training, keyed by `run_id`, `stage`, `attempt` and `step`."""
        with database.reading(self.path) as connection:
            rows = self._select(connection, "stage, attempt, step, value", "steps", run_id)
        steps = [
            json.loads(value) | {"run_id": run, "stage": stage, "attempt": attempt, "step": step}
            for run, stage, attempt, step, value in rows
        ]
        return frames.from_rows(steps, frames.STEP_COLUMNS)

    def samples(self, run_id: str | None = None) -> pd.DataFrame:
        """A row for each sample's estimates, keyed by `run_id`, `split` and `sample`."""
        with database.reading(self.path) as connection:
            splits = [
                packing.unpack(value, connection) | {"run_id": run, "split": split}
                for run, split, value in self._select(connection, "split, value", "samples", run_id)
            ]
        return frames.from_parts([pd.DataFrame(split) for split in splits], frames.SAMPLE_COLUMNS)

    def jobs(self, run_id: str | None = None) -> pd.DataFrame:
        """A row for each request to a sampler, keyed by `run_id` and `job_id`."""
        names = list(frames.JOB_COLUMNS)
        columns = ", ".join(f"jobs.{name}" for name in names if name != "run_id")
        with database.reading(self.path) as connection:
            rows = self._select(connection, columns, "jobs", run_id)
        return frames.from_rows(
            [dict(zip(names, row, strict=True)) for row in rows], frames.JOB_COLUMNS
        )

    def counts(self, run_id: str | None = None, job_id: str | None = None) -> pd.DataFrame:
        """Raw counts, before postselection, keyed by `run_id`, `job_id`, `point` and `outcome`."""
        query = "SELECT data FROM counts WHERE run_id = ? AND job_id = ?"
        with database.reading(self.path) as connection:
            rows = self._select(connection, "job_id, n_bits", "jobs", run_id)
            if job_id is not None:
                rows = [(run, job, n_bits) for run, job, n_bits in rows if job == job_id]
                if not rows:
                    raise self._no_job(job_id)
            packed = {
                (run, job): (data, n_bits)
                for run, job, n_bits in rows
                for (data,) in connection.execute(query, [run, job])
            }
        return frames.counts_frame({key: packing.unpack_counts(*packed[key]) for key in packed})

    def circuits(self) -> pd.DataFrame:
        """A row for each circuit that was sampled: `circuit_id`, and its Cirq `json`."""
        with database.reading(self.path) as connection:
            rows = connection.execute("SELECT circuit_id, json FROM circuits").fetchall()
        return pd.DataFrame(rows, columns=["circuit_id", "json"], dtype="str")

    def circuit(self, circuit_id: str) -> str:
        """The circuit of a job, as text for `cirq.read_json(json_text=...)`."""
        with database.reading(self.path) as connection:
            query = "SELECT json FROM circuits WHERE circuit_id = ?"
            row = connection.execute(query, [circuit_id]).fetchone()
        if row is None:
            raise ValueError(f"{self.path} has no circuit {circuit_id!r}. See Store.jobs().")
        return str(row[0])

    def job(self, run_id: str, job_id: str) -> StoredJob:
        """One job, with its sweep and its counts."""
        with database.reading(self.path) as connection:
            job = jobs.read(connection, self._resolve(connection, run_id), job_id)
        if job is None:
            raise self._no_job(job_id)
        return job

    def attachments(self, run_id: str) -> list[str]:
        """The names of a run's attachments."""
        with database.reading(self.path) as connection:
            return attachments.names(connection, self._resolve(connection, run_id))

    def attachment(self, run_id: str, name: str) -> Any:
        """What a run attached under `name`, such as its fitted `model`."""
        with database.reading(self.path) as connection:
            full_id = self._resolve(connection, run_id)
            names = attachments.names(connection, full_id)
            if name not in names:
                raise ValueError(f"Run {run_id} has no {name!r} attached. It has {names}.")
            return attachments.read(connection, full_id, name)

    def export(self, folder: str | os.PathLike[str], *, format: str = "csv") -> list[Path]:
        """Writes runs, steps, samples, jobs, counts and circuits to a file each in `folder`.

        Args:
            folder: Made if missing. Files of an earlier export are replaced.
            format: `csv`, in which text that a spreadsheet would run as a formula gains a leading
                apostrophe, or `parquet`, which keeps all text as it is.

        Returns:
            The files written.
        """
        write = export.writer(format)
        paths = []
        for table in (self.runs, self.steps, self.samples, self.jobs, self.counts, self.circuits):
            frame = table()
            Path(folder).mkdir(parents=True, exist_ok=True)
            paths.append(Path(folder, f"{table.__name__}.{format}"))
            write(frame, paths[-1])
        return paths

    def _runs(self, run_ids: Sequence[str] | None) -> list[StoredRun]:
        names = [name for name in frames.RUN_COLUMNS if name != "tags"]
        columns = ", ".join([*names[1:], "settings", "metrics"])
        fixed, settings, metrics = [], [], []
        with database.reading(self.path) as connection:
            for run_id in [None] if run_ids is None else run_ids:
                for *values, settings_json, metrics_json in self._select(
                    connection, columns, "runs", run_id
                ):
                    fixed.append(dict(zip(names, values, strict=True)))
                    settings.append(settings_json)
                    metrics.append(metrics_json)
            for run in fixed:
                run["status"] = self._live_status(run["run_id"], run["status"])
                run["tags"] = ""
        return list(map(StoredRun, fixed, _parse_all(settings), _parse_all(metrics)))

    def _live_status(self, run_id: str, stored: str) -> str:
        """Call it in the transaction that read `stored`, so that the run cannot finish between."""
        has_died = stored == "running" and not locks.is_held(self.path, run_id)
        return "interrupted" if has_died else stored

    def _select(
        self, connection: sqlite3.Connection, columns: str, table: str, run_id: str | None
    ) -> list[Any]:
        """`run_id` and `columns`, by run and then in the order written."""
        join = "" if table == "runs" else "JOIN runs USING (run_id)"
        query = f"SELECT run_id, {columns} FROM {table} {join}"
        order = f"ORDER BY runs.started, runs.rowid, {table}.rowid"
        if run_id is None:
            return connection.execute(f"{query} {order}").fetchall()
        run_id = self._resolve(connection, run_id)
        return connection.execute(f"{query} WHERE run_id = ? {order}", [run_id]).fetchall()

    def _resolve(self, connection: sqlite3.Connection, prefix: str) -> str:
        # A range can use the index, and "~" sorts after every digit of an id.
        query = "SELECT run_id FROM runs WHERE run_id >= ?1 AND run_id < ?1 || '~' LIMIT 3"
        matches = [run_id for (run_id,) in connection.execute(query, [prefix])]
        if not prefix or not matches:
            raise ValueError(
                f"{self.path} has no run {prefix!r}. `subpure runs` and Store.runs() list them."
            )
        if len(matches) > 1:
            raise ValueError(
                f"Several runs begin with {prefix!r}, such as {' and '.join(matches[:2])}. "
                "Give more of the id."
            )
        return str(matches[0])

    def _no_job(self, job_id: str) -> ValueError:
        return ValueError(f"{self.path} has no job {job_id!r} there. Store.jobs() lists its jobs.")


def _parse_all(documents: Sequence[str]) -> list[frames.Row]:
    # Parsed as one document, the rows share their keys, which saves time and memory.
    return list(json.loads(f"[{','.join(documents)}]"))
