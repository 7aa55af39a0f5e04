"""Every run in one SQLite file, read back as DataFrames. Imports neither Cirq nor Numba."""

from cirq_subpure.store.jobs import NewJob, StoredJob, StoredTable, circuit_id_of
from cirq_subpure.store.merging import Merged
from cirq_subpure.store.protocol import (
    JobSummary,
    Progress,
    Record,
    Recorder,
    RunSummary,
    StoredStep,
    run_id_of,
)
from cirq_subpure.store.record import SqliteRecord
from cirq_subpure.store.store import Store

__all__ = [
    "JobSummary",
    "Merged",
    "NewJob",
    "Progress",
    "Record",
    "Recorder",
    "RunSummary",
    "SqliteRecord",
    "Store",
    "StoredJob",
    "StoredStep",
    "StoredTable",
    "circuit_id_of",
    "run_id_of",
]
