"""The tables of the current format."""

import re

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

# What follows the tables, in a new store and in a migrated one.
FINISHING = (
    "CREATE INDEX runs_by_data ON runs (data_fingerprint)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def create_table(name: str) -> str:
    """The statement that makes one of the tables."""
    return f"CREATE TABLE {name} ({TABLES[name]})"


def column_names(table: str) -> list[str]:
    """The columns of one of the tables, in order."""
    return re.findall(r"(\w+) (?:TEXT|INTEGER|REAL|BLOB)", TABLES[table])


CREATION = (*map(create_table, TABLES), *FINISHING)
