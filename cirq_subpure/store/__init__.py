"""Every run in one SQLite file, read back as DataFrames. Imports neither Cirq nor Numba."""

from cirq_subpure.store.jobs import StoredJob
from cirq_subpure.store.record import Record, run_id_of
from cirq_subpure.store.store import Store

__all__ = ["Record", "Store", "StoredJob", "run_id_of"]
