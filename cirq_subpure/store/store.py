"""The store's public face."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any, NamedTuple

import pandas as pd

from cirq_subpure.errors import StoreError
from cirq_subpure.store import database, export, frames, jobs, packing, upkeep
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
        return recording(
            self.path,
            run_id or run_id_of(settings, data_fingerprint),
            data_fingerprint=data_fingerprint,
            settings=packing.to_json(settings),
            chosen=None if chosen is None else packing.to_json(chosen),
            parent_run_id=parent_run_id,
        )

    def runs_on(self, data_fingerprint: str | None) -> list[RunSummary]:
        """The runs on this data, or with None the paid runs on any, in the order that they came."""
        if not self.path.exists():
            return []
        attached = "SELECT name FROM attachments WHERE run_id = runs.run_id"
        where = "?1 IS NULL AND is_paid" if data_fingerprint is None else "data_fingerprint = ?1"
        query = f"""
            SELECT settings, chosen, run_id, status = 'done', release, data_fingerprint,
                parent_run_id, '{PAID}' IN ({attached}) AS is_paid, '{STOPPED}' IN ({attached})
            FROM runs WHERE {where} ORDER BY rowid"""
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
        run_ids = [run_id] if isinstance(run_id, str | None) else run_id
        return frames.runs_frame(self._rows(frames.OF_RUNS, "runs", *run_ids))

    def run(self, run_id: str) -> dict[str, Any]:
        """One row of `runs` as plain JSON values, with times in seconds since 1970."""
        groups = frames.run_columns(self._rows(frames.OF_RUNS, "runs", run_id))
        return {name: columns[name][0] for columns in groups for name in columns}

    def statuses(self) -> dict[str, str]:
        """The status of each run, by id."""
        return dict(self._rows(f"run_id, {frames.STATUS}", "runs", None))

    def settings(self, run_id: str) -> dict[str, Any]:
        """The settings of a run, exactly as they were recorded."""
        return dict(json.loads(self._rows("settings", "runs", run_id)[0][0]))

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
            rows = self._jobs(connection, frames.COUNTS.columns, run_id, job_id)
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
            found = self._jobs(connection, "status, job_id, points, sweep", run_id, job_id)
            rows = [row for row in found if job_id or row["status"] not in ("failed", "outdated")]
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
        rows = self._rows("name", "attachments", run_id)
        # The parts of a list have one name.
        return list(dict.fromkeys(name.partition("/")[0] for (name,) in rows))

    def attachment(self, run_id: str, name: str) -> Any:
        """What a run attached under `name`, such as its fitted `model`."""
        if name not in (names := self.attachments(run_id)):
            raise ValueError(f"Run {run_id} has no {name!r} attached. It has {names}.")
        with database.reading(self.path) as connection:
            return packing.read_attachment(connection, self._resolve(connection, run_id), name)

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
        upkeep.delete(self.path, self.run(run_id)["run_id"])

    def tag(self, run_id: str, *tags: str) -> None:
        """Labels a run. Its cell of `runs()["tags"]` has its tags in order, joined by commas."""
        _check_tags(tags)
        with database.writing(self.path) as connection:
            full_id = self._resolve(connection, run_id)
            for tag in tags:
                connection.execute("INSERT OR IGNORE INTO tags VALUES (?, ?)", [full_id, tag])

    def untag(self, run_id: str, *tags: str) -> None:
        """Takes tags off a run, which must have them all."""
        _check_tags(tags)
        with database.writing(self.path) as connection:
            full_id = self._resolve(connection, run_id)
            had = sorted(tag for (tag,) in database.select(connection, "tag", "tags", full_id))
            for tag in tags:
                if tag not in had:
                    raise ValueError(f"Run {full_id} has no tag {tag!r}. It has {had}.")
                connection.execute("DELETE FROM tags WHERE run_id = ? AND tag = ?", [full_id, tag])

    def _listed(self, listing: frames.Listing, run_id: str | None) -> pd.DataFrame:
        with database.reading(self.path) as connection:
            rows = self._select(connection, listing.columns, listing.table, run_id)
            parts = listing.parts(connection, rows)
        return frames.stacked(parts, listing.dtypes(parts))

    def _jobs(
        self, connection: Connection, columns: str, run_id: str | None, job_id: str | None
    ) -> list[Row]:
        """`columns` of all the jobs of a run or of the store, or of those that have one id."""
        selected = self._select(connection, columns, "jobs", run_id)
        rows = [row for row in selected if job_id in (None, row["job_id"])]
        if job_id is not None and not rows:
            raise self._no_job(job_id)
        return rows

    def _rows(self, columns: str, table: str, *run_ids: str | None) -> list[Any]:
        with database.reading(self.path) as connection:
            return [r for each in run_ids for r in self._select(connection, columns, table, each)]

    def _select(
        self, connection: Connection, columns: str, table: str, run_id: str | None
    ) -> list[Row]:
        full_id = None if run_id is None else self._resolve(connection, run_id)
        return database.select(connection, columns, table, full_id).fetchall()

    def _resolve(self, connection: Connection, prefix: str) -> str:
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
