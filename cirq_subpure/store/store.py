"""The store's public face."""

import collections
import contextlib
import json
import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cirq_subpure.errors import StoreError
from cirq_subpure.store import database, export, frames, jobs, packing, upkeep
from cirq_subpure.store.frames import StoredRuns
from cirq_subpure.store.jobs import StoredJob
from cirq_subpure.store.record import Record, recording

# The attachments of a run that a paid backend has joined, and of a fit that a callback ended.
PAID, STOPPED = "is_paid", "stopped"


class RunSummary(NamedTuple):
    """A stored run, as far as is needed to tell whether it is the one being asked for."""

    settings: dict[str, Any]
    chosen: list[str] | None
    run_id: str
    is_done: bool
    release: str | None
    fingerprint: str
    parent_run_id: str | None
    is_paid: bool
    was_stopped: bool


def run_id_of(settings: object, data_fingerprint: str) -> str:
    """The name of the run with these settings on this data, wherever it is kept."""
    text = packing.to_json([settings, data_fingerprint], sort_keys=True)
    return packing.digest(text.encode())[:16]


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
        columns = {
            "data_fingerprint": data_fingerprint,
            "settings": packing.to_json(settings),
            "chosen": None if chosen is None else packing.to_json(list(chosen)),
            "parent_run_id": parent_run_id,
        }
        return recording(self.path, run_id or run_id_of(settings, data_fingerprint), columns)

    def runs_on(self, data_fingerprint: str | None) -> list[RunSummary]:
        """The runs on this data, or with None the paid runs on any, in the order that they came."""
        if not self.path.exists():
            return []
        has = "EXISTS (SELECT 1 FROM attachments WHERE run_id = runs.run_id AND name = '{}')".format
        where = (
            f"?1 IS NULL AND {has(PAID)}" if data_fingerprint is None else "data_fingerprint = ?1"
        )
        query = (
            "SELECT settings, chosen, run_id, status = 'done', release, data_fingerprint, "
            f"parent_run_id, {has(PAID)}, {has(STOPPED)} FROM runs WHERE {where} "
            "ORDER BY rowid"
        )
        with database.reading(self.path) as connection:
            return [
                RunSummary(json.loads(settings), json.loads(chosen or "null"), *others)
                for settings, chosen, *others in connection.execute(query, [data_fingerprint])
            ]

    def runs(self, run_id: str | Sequence[str] | None = None) -> pd.DataFrame:
        """A row for each run, oldest first, or for those named, in the order given.

        There is a column for each setting and each metric. A metric that shares a setting's name
        is called `metric_<name>`, and a setting that shares a fixed column's, `setting_<name>`.
        The frame's `attrs["settings"]` and `attrs["metrics"]` say which columns are which.

        The fixed columns are `run_id`, `status`, `error`, `started` and `finished` (UTC), `seconds`
        (over all attempts), `data_fingerprint`, `versions` and `release` (of the last attempt),
        `parent_run_id` and `tags`. A status is `done`, `running`, `interrupted` or `failed`.
        """
        return frames.runs_frame(self._runs([run_id] if isinstance(run_id, str) else run_id))

    def run(self, run_id: str) -> dict[str, Any]:
        """One row of `runs` as plain JSON values, with times in seconds since 1970."""
        stored = self._runs([run_id])
        settings, metrics = frames.run_columns(stored)
        return {name: values[0] for name, values in (stored.fixed | settings | metrics).items()}

    def statuses(self) -> dict[str, str]:
        """The status of each run, by id."""
        with database.reading(self.path) as connection:
            rows = database.select(connection, "run_id, status", "runs")
            return {run_id: self._live_status(run_id, status) for run_id, status in rows}

    def settings(self, run_id: str) -> dict[str, Any]:
        """The settings of a run, exactly as they were recorded."""
        return self._runs([run_id]).settings[0]

    def steps(self, run_id: str | None = None) -> pd.DataFrame:
        """A row for each step of training, keyed by `run_id`, `stage`, `attempt` and `step`.

        The columns include `restart`, `loss`, `movement` (the L1 change of the angles) and
        `total_repetitions` (the stage's shots so far).
        """
        return self._listed(frames.STEPS, run_id)

    def samples(self, run_id: str | None = None) -> pd.DataFrame:
        """A row for each sample's estimates, keyed by `run_id`, `split` and `sample`.

        The columns are those of `SubsystemEncoder.evaluate`, with `label` and `predicted`. A
        recorded column that is itself called `run_id` or `split` appears as `sample_<name>`.
        """
        return self._listed(frames.SAMPLES, run_id)

    def jobs(self, run_id: str | None = None) -> pd.DataFrame:
        """A row for each request to a sampler, keyed by `run_id` and `job_id`.

        The columns are `sequence`, `purpose`, `status`, `circuit_id`, `points`, `repetitions`,
        `n_bits`, `detail` (JSON), `error`, `seconds`, `backend`, `stage`, `attempt`,
        `processor_seconds`, `started`, `finished`, `qubits` and the Quantum Engine's `snapshot`.
        The times are as in `runs`, and on the Engine they are its own. A job that a later attempt
        no longer asks for is `outdated`, and its shots still count.
        """
        return frames.with_dates(self._listed(frames.JOBS, run_id))

    def counts(self, run_id: str | None = None, job_id: str | None = None) -> pd.DataFrame:
        """Raw counts, before postselection, keyed by `run_id`, `job_id`, `point` and `outcome`.

        The two ids are categorical. If any job read more than 63 bits, every `outcome` is a
        Python integer.

        An `outcome` is a bit string as an integer, with the first measured qubit most significant.
        A job's `detail["keys"]` lists a circuit's own measurement keys and their widths in order:
        with `[["a", 2], ["b", 3]]`, `a` is `outcome >> 3`.

        Raises:
            LimitError: If they would not fit in memory.
        """
        with database.reading(self.path) as connection:
            rows = self._jobs(connection, "run_id, job_id, n_bits", run_id, job_id)
            return frames.counts_frame(connection, rows)

    def points(self, run_id: str, job_id: str | None = None) -> pd.DataFrame:
        """A row for each point of a run's jobs, keyed by `job_id` and `point` as `counts` is.

        There is a column for each symbol, which is NaN where a job has no such symbol. One that
        shares its name with a column of `counts` is called `symbol_<name>`. A job that failed or
        is outdated is left out unless `job_id` names it, so a join drops the shots that the run did
        not use.

        Raises:
            LimitError: If they would not fit in memory.
        """
        with database.reading(self.path) as connection:
            full_id = self._resolve(connection, run_id)
            found = self._jobs(connection, "jobs.status, job_id, points, sweep", full_id, job_id)
            rows = [row for status, *row in found if job_id or status not in ("failed", "outdated")]
            return frames.points_frame(connection, rows)

    def circuits(self) -> pd.DataFrame:
        """A row for each circuit that was sampled: `circuit_id`, and its Cirq `json`."""
        return self._listed(frames.CIRCUITS, None)

    def circuit(self, circuit_id: str) -> str:
        """The circuit of a job, as Cirq JSON. `StoredJob.to_circuit` reads it safely."""
        with database.reading(self.path) as connection:
            query = "SELECT json FROM circuits WHERE circuit_id = ?"
            row = connection.execute(query, [circuit_id]).fetchone()
        if row is None:
            raise ValueError(f"{self.path} has no circuit {circuit_id!r}. See Store.jobs().")
        return str(row[0])

    def job(self, run_id: str, job_id: str) -> StoredJob:
        """One job, with its circuit, its sweep and its counts.

        Its `to_circuit()` and `to_sweep()` give what was sent, as Cirq objects.
        """
        with database.reading(self.path) as connection:
            job = jobs.read(connection, self._resolve(connection, run_id), job_id)
        if job is None:
            raise self._no_job(job_id)
        return job

    def attachments(self, run_id: str) -> list[str]:
        """The names of a run's attachments."""
        with database.reading(self.path) as connection:
            return packing.attachment_names(connection, self._resolve(connection, run_id))

    def attachment(self, run_id: str, name: str) -> Any:
        """What a run attached under `name`, such as its fitted `model`."""
        with database.reading(self.path) as connection:
            full_id = self._resolve(connection, run_id)
            names = packing.attachment_names(connection, full_id)
            if name not in names:
                raise ValueError(f"Run {run_id} has no {name!r} attached. It has {names}.")
            return packing.read_attachment(connection, full_id, name)

    def export(self, folder: str | os.PathLike[str], *, format: str = "csv") -> list[Path]:
        """Writes runs, steps, samples, jobs, counts and circuits to a file each in `folder`.

        The store is read a little at a time, so it may be larger than memory.

        Outcomes of more than 63 bits are decimal text in Parquet, and `.map(int)` gives the
        numbers. Read such a CSV file with `dtype={"outcome": str}` and do the same.

        Args:
            folder: Made if missing. Files of an earlier export are replaced.
            format: `csv`, in which text that a spreadsheet would run as a formula gains a leading
                apostrophe, or `parquet`, which keeps all text as it is.

        Returns:
            The files written.
        """
        export.check_format(format)
        runs = self.runs()
        Path(folder).mkdir(parents=True, exist_ok=True)
        paths = [export.write([runs], Path(folder, f"runs.{format}"))]
        for name, listing in frames.LISTINGS.items():
            batches = export.in_batches(self.path, listing)
            paths.append(export.write(batches, Path(folder, f"{name}.{format}")))
        return paths

    def merge(self, path: str | os.PathLike[str]) -> upkeep.Merged:
        """Copies in the runs of another store, of any format, and leaves that one as it is.

        A run that is here already only gains the other's tags, or if ours is unfinished and the
        other took it further, replaces it. One with the same id and other shots or results is
        added beside ours, under a new id, which its children then name. Each run is copied whole
        or not at all, so a merge that was stopped can be run again.

        Returns:
            The ids that were `added`, `updated` and `kept`, and the new ids of those `renamed`.
        """
        return upkeep.merge(self.path, Store(path).path)

    def delete(self, run_id: str) -> None:
        """Removes a run for good, with any circuit or array that no other run uses.

        Its children stay as they are, with its id as their `parent_run_id`.

        Raises:
            StoreError: If it is in progress.
        """
        with database.reading(self.path) as connection:
            full_id = self._resolve(connection, run_id)
        upkeep.delete(self.path, full_id)

    def tag(self, run_id: str, *tags: str) -> None:
        """Labels a run. Its cell of `runs()["tags"]` has its tags in order, joined by commas."""
        _check_tags(tags)
        with database.writing(self.path) as connection:
            full_id = self._resolve(connection, run_id)
            rows = [(full_id, tag) for tag in tags]
            connection.executemany("INSERT OR IGNORE INTO tags VALUES (?, ?)", rows)

    def untag(self, run_id: str, *tags: str) -> None:
        """Takes tags off a run, which must have them all."""
        _check_tags(tags)
        with database.writing(self.path) as connection:
            full_id = self._resolve(connection, run_id)
            had = _tags_by_run(connection)[full_id]
            for tag in tags:
                if tag not in had:
                    raise ValueError(f"Run {full_id} has no tag {tag!r}. It has {had}.")
                connection.execute("DELETE FROM tags WHERE run_id = ? AND tag = ?", [full_id, tag])

    def _listed(self, listing: frames.Listing, run_id: str | None) -> pd.DataFrame:
        with database.reading(self.path) as connection:
            full_id = None if run_id is None else self._resolve(connection, run_id)
            return frames.listed(connection, listing, full_id)

    def _jobs(
        self, connection: sqlite3.Connection, columns: str, run_id: str | None, job_id: str | None
    ) -> database.Rows:
        """`columns` of all the jobs of a run or of the store, or of those that have one id."""
        selected = self._select(connection, f"job_id, {columns}", "jobs", run_id)
        rows = [row for found, *row in selected if job_id in (None, found)]
        if job_id is not None and not rows:
            raise self._no_job(job_id)
        return rows

    def _runs(self, run_ids: Sequence[str] | None) -> StoredRuns:
        names = [name for name in frames.RUN_COLUMNS if name != "tags"]
        columns = ", ".join([*names, "settings", "metrics"])
        with database.reading(self.path) as connection:
            rows = [
                row
                for run_id in ([None] if run_ids is None else run_ids)
                for row in self._select(connection, columns, "runs", run_id)
            ]
            fixed = {name: [row[place] for row in rows] for place, name in enumerate(names)}
            fixed["status"] = list(map(self._live_status, fixed["run_id"], fixed["status"]))
            tags = _tags_by_run(connection)
        fixed["tags"] = [",".join(tags[run_id]) for run_id in fixed["run_id"]]
        settings, metrics = (_parse_all(row[place] for row in rows) for place in (-2, -1))
        return StoredRuns(fixed, settings, metrics)

    def _live_status(self, run_id: str, stored: str) -> str:
        """Call it in the transaction that read `stored`, so that the run cannot finish between."""
        has_died = stored == "running" and not database.is_held(self.path, run_id)
        return "interrupted" if has_died else stored

    def _select(
        self, connection: sqlite3.Connection, columns: str, table: str, run_id: str | None
    ) -> sqlite3.Cursor:
        full_id = None if run_id is None else self._resolve(connection, run_id)
        return database.select(connection, columns, table, full_id)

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


def _parse_all(documents: Iterable[str]) -> list[dict[str, object]]:
    # Parsed as one document, the rows share their keys, which saves time and memory.
    return list(json.loads(f"[{','.join(documents)}]"))


def _check_tags(tags: Sequence[object]) -> None:
    """Refuses anything but some tags that stay apart when they are joined by commas."""
    if not tags:
        raise ValueError("No tag was given. Name at least one, such as 'figure-3'.")
    for tag in tags:
        is_text = isinstance(tag, str) and tag != "" and tag.isprintable() and tag == tag.strip()
        if not is_text or "," in str(tag):
            raise ValueError(
                "A tag must be printable text with no comma and no space at either end, got "
                f"{tag!r}. Pass each tag as an argument of its own."
            )


def _tags_by_run(connection: sqlite3.Connection) -> dict[str, list[str]]:
    """The tags of any run, in order."""
    tags = collections.defaultdict(list)
    for run_id, tag in connection.execute("SELECT run_id, tag FROM tags ORDER BY run_id, tag"):
        tags[run_id].append(tag)
    return tags
