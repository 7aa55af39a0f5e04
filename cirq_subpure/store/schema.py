"""The tables of the current format, and a store of format 1 seen as those or turned into them."""

import json
import re
from sqlite3 import Connection

APPLICATION_ID = int.from_bytes(b"SubP")
FORMAT_VERSION = 2

TABLES = {
    "runs": """
    run_id TEXT NOT NULL PRIMARY KEY, status TEXT NOT NULL, error TEXT,
    started REAL NOT NULL, finished REAL, seconds REAL NOT NULL DEFAULT 0,
    data_fingerprint TEXT NOT NULL, versions TEXT NOT NULL, release TEXT, parent_run_id TEXT,
    chosen TEXT, settings TEXT NOT NULL, metrics TEXT NOT NULL DEFAULT '{}'""",
    "tags": "run_id TEXT NOT NULL, tag TEXT NOT NULL, PRIMARY KEY (run_id, tag)",
    "steps": """
    run_id TEXT NOT NULL, stage TEXT NOT NULL, attempt INTEGER NOT NULL, step INTEGER NOT NULL,
    value TEXT NOT NULL, PRIMARY KEY (run_id, stage, attempt, step)""",
    "samples": """
    run_id TEXT NOT NULL, split TEXT NOT NULL, value TEXT NOT NULL,
    PRIMARY KEY (run_id, split)""",
    "jobs": """
    run_id TEXT NOT NULL, job_id TEXT NOT NULL, sequence INTEGER NOT NULL, purpose TEXT NOT NULL,
    status TEXT NOT NULL, backend TEXT NOT NULL, stage TEXT NOT NULL, attempt INTEGER NOT NULL,
    circuit_id TEXT NOT NULL, points INTEGER NOT NULL, repetitions INTEGER NOT NULL,
    n_bits INTEGER, processor_seconds REAL NOT NULL, started REAL NOT NULL, seconds REAL,
    error TEXT, detail TEXT NOT NULL, sweep TEXT NOT NULL,
    PRIMARY KEY (run_id, job_id), UNIQUE (run_id, sequence)""",
    "counts": """
    run_id TEXT NOT NULL, job_id TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (run_id, job_id)""",
    "circuits": "circuit_id TEXT NOT NULL PRIMARY KEY, json TEXT NOT NULL",
    "attachments": """
    run_id TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (run_id, name)""",
    "arrays": "array_id TEXT NOT NULL PRIMARY KEY, data BLOB NOT NULL",
    "pieces": """
    owner TEXT NOT NULL, position INTEGER NOT NULL, data BLOB NOT NULL,
    PRIMARY KEY (owner, position)""",
    "evaluations": """
    run_id TEXT NOT NULL, key TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (run_id, key)""",
}
# Those whose rows belong to one run. Circuits and arrays are shared.
RUN_TABLES = tuple(name for name, columns in TABLES.items() if "run_id TEXT" in columns)
_DONE_JOBS = "FROM {old}jobs AS job WHERE job.run_id = run.run_id AND job.status = 'done'"
# Each table that changed, with today's columns in today's order, from the tables of format 1.
_CHANGED_TABLES = {
    "runs": f"""
        SELECT rowid AS rowid, run_id, status, error, started, finished, seconds, data_fingerprint,
            versions, text_in(versions, 'cirq-subpure') AS release, NULL AS parent_run_id,
            NULL AS chosen, settings,
            with_totals(metrics, (SELECT count(*) {_DONE_JOBS}), (SELECT sum(points) {_DONE_JOBS}))
                AS metrics
        FROM {{old}}runs AS run""",
    "steps": "SELECT rowid AS rowid, run_id, stage, 1 AS attempt, step, value FROM {old}steps",
    "jobs": """
        SELECT rowid AS rowid, run_id, job_id, sequence, purpose, status,
            coalesce(
                (SELECT text_in(settings, 'backend') FROM {old}runs WHERE run_id = job.run_id), ''
            ) AS backend,
            '' AS stage, 1 AS attempt, circuit_id, points, repetitions, n_bits,
            0.0 AS processor_seconds, started, seconds, error, detail, sweep
        FROM {old}jobs AS job""",
}


def column_names(table: str) -> list[str]:
    """The columns of one of the tables, in order."""
    return re.findall(r"(\w+) (?:TEXT|INTEGER|REAL|BLOB)", TABLES[table])


def view_as_current(connection: Connection, version: int) -> None:
    """Lets one connection query the store as if it were upgraded, and leaves the file alone."""
    # SQLite looks for a name among a connection's temporary tables and views first.
    for name in ("tags", "pieces") if version else TABLES:
        connection.execute(f"CREATE TEMP TABLE {name} ({TABLES[name]})")
    for name, select in _changed_tables(connection, version).items():
        connection.execute(f"CREATE TEMP VIEW {name} AS {select.format(old='main.')}")


def upgrade(connection: Connection, version: int) -> None:
    """Gives an empty file or a store of format 1 today's tables. No count is moved."""
    changed = _changed_tables(connection, version)
    statements = [
        *(f"ALTER TABLE {name} RENAME TO old_{name}" for name in changed),
        *(f"CREATE TABLE IF NOT EXISTS {name} ({TABLES[name]})" for name in TABLES),
        *(
            f"INSERT INTO {name} (rowid, {', '.join(column_names(name))}) "
            + select.format(old="old_")
            for name, select in changed.items()
        ),
        *(f"DROP TABLE old_{name}" for name in changed),
        "CREATE INDEX runs_by_data ON runs (data_fingerprint)",
        f"PRAGMA application_id = {APPLICATION_ID}",
        f"PRAGMA user_version = {FORMAT_VERSION}",
    ]
    for statement in statements:
        connection.execute(statement)


def _changed_tables(connection: Connection, version: int) -> dict[str, str]:
    """Those of this format, once the connection has the functions that they call."""
    # SQLite's own JSON functions refuse the NaN and Infinity that Python writes.
    connection.create_function("text_in", 2, _text_in)
    connection.create_function("with_totals", 3, _with_totals)
    return _CHANGED_TABLES if version else {}


def _text_in(document: str, key: str) -> str | None:
    value = json.loads(document).get(key)
    return value if isinstance(value, str) else None


def _with_totals(document: str, n_jobs: int, n_points: int | None) -> str:
    metrics = json.loads(document)
    metrics.setdefault("n_jobs", n_jobs)
    metrics.setdefault("n_points", n_points or 0)
    return json.dumps(metrics, separators=(",", ":"))
