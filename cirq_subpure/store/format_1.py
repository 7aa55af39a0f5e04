"""A store of format 1, seen as one of today's format or turned into one."""

import functools
import json
import sqlite3

from cirq_subpure.store import schema

_NEW_TABLES = ("tags", "pieces")
_DONE_JOBS = "FROM {jobs} AS job WHERE job.run_id = run.run_id AND job.status = 'done'"
# Each table that changed, with today's columns in today's order, from the tables of format 1.
_CHANGED_TABLES = {
    "runs": f"""
        SELECT rowid AS rowid, run_id, status, error, started, finished, seconds, data_fingerprint,
            versions, text_in(versions, 'cirq-subpure') AS release, NULL AS parent_run_id,
            NULL AS chosen, settings,
            with_totals(metrics, (SELECT count(*) {_DONE_JOBS}), (SELECT sum(points) {_DONE_JOBS}))
                AS metrics
        FROM {{runs}} AS run""",
    "steps": "SELECT rowid AS rowid, run_id, stage, 1 AS attempt, step, value FROM {steps}",
    "jobs": """
        SELECT rowid AS rowid, run_id, job_id, sequence, purpose, status,
            coalesce(
                (SELECT text_in(settings, 'backend') FROM {runs} WHERE run_id = job.run_id), ''
            ) AS backend,
            '' AS stage, 1 AS attempt, circuit_id, points, repetitions, n_bits,
            0.0 AS processor_seconds, started, seconds, error, detail, sweep
        FROM {jobs} AS job""",
}


def view_as_current(connection: sqlite3.Connection) -> None:
    """Lets one connection query the store as if it were migrated, and leaves the file alone."""
    _add_functions(connection)
    # SQLite looks for a name among a connection's temporary tables and views first.
    for name in _NEW_TABLES:
        connection.execute(f"CREATE TEMP TABLE {name} ({schema.TABLES[name]})")
    old = {name: f"main.{name}" for name in _CHANGED_TABLES}
    for name, select in _CHANGED_TABLES.items():
        connection.execute(f"CREATE TEMP VIEW {name} AS {select.format(**old)}")


def migrate(connection: sqlite3.Connection) -> None:
    """Rebuilds the tables that changed, inside the caller's transaction. No count is moved."""
    _add_functions(connection)
    old = {name: f"old_{name}" for name in _CHANGED_TABLES}
    for name in _CHANGED_TABLES:
        connection.execute(f"ALTER TABLE {name} RENAME TO {old[name]}")
    for name in (*_CHANGED_TABLES, *_NEW_TABLES):
        connection.execute(schema.create_table(name))
    for name, select in _CHANGED_TABLES.items():
        columns = ", ".join(schema.column_names(name))
        connection.execute(f"INSERT INTO {name} (rowid, {columns}) {select.format(**old)}")
    for name in old.values():
        connection.execute(f"DROP TABLE {name}")
    for statement in schema.FINISHING:
        connection.execute(statement)


def _add_functions(connection: sqlite3.Connection) -> None:
    # SQLite's own JSON functions refuse the NaN and Infinity that Python writes.
    connection.create_function("text_in", 2, _text_in, deterministic=True)
    connection.create_function("with_totals", 3, _with_totals, deterministic=True)


@functools.lru_cache(maxsize=16)
def _text_in(document: str, key: str) -> str | None:
    value = json.loads(document).get(key)
    return value if isinstance(value, str) else None


def _with_totals(document: str, n_jobs: int, n_points: int | None) -> str:
    metrics = json.loads(document)
    metrics.setdefault("n_jobs", n_jobs)
    metrics.setdefault("n_points", n_points or 0)
    return json.dumps(metrics, separators=(",", ":"))
