"""Every run in one SQLite file, read back as DataFrames. Imports neither Cirq nor Numba."""

from cirq_subpure.store.jobs import StoredJob
from cirq_subpure.store.protocol import Record, Recorder, run_id_of
from cirq_subpure.store.record import SqliteRecord
from cirq_subpure.store.store import Store

__all__ = ["Record", "Recorder", "SqliteRecord", "Store", "StoredJob", "run_id_of"]
