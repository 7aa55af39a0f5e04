"""The memory that exporting a large store takes. Run: python large_store.py [GIGABYTES]

The store's bytes are about 40% counts, 20% each circuits and job details, and 10% each steps and
samples. It is made in a temporary folder, which needs five times its size.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import NewJob, Store

ENTRIES = 22_000
NO_SYMBOLS = {"names": [], "values": np.zeros((1, 0))}


def add_run(store: Store, seed: int) -> None:
    """Adds 10 MB."""
    rng = np.random.default_rng(seed)
    with store.record({"seed": seed}, "") as record:
        for step in range(7_000):
            row = {"restart": 0, "loss": rng.random(), "movement": rng.random()}
            record.add_step("encoder", {"step": step, **row})
        samples = pd.DataFrame(rng.random((40_000, 3)), columns=["purity", "stderr", "fidelity"])
        record.add_samples("test", samples.assign(sample=samples.index))
        for number in range(20):
            job = NewJob(
                rng.bytes(12).hex(),
                purpose="purity",
                backend="shots",
                stage="encoder",
                attempt=1,
                circuit_json=rng.bytes(50_000).hex(),
                sweep={"data": NO_SYMBOLS, "settings": NO_SYMBOLS},
                points=1,
                repetitions=ENTRIES,
                processor_seconds=0,
                detail={"part": number, "sample": list(range(18_000))},
                repeatable=True,
            )
            record.begin_job(job)
            zeros, outcomes = (
                np.zeros(ENTRIES, np.int64),
                np.sort(rng.integers(2**60, size=ENTRIES)),
            )
            record.finish_job(job.job_id, Counts(1, 60, zeros, outcomes, zeros + 1))
        record.finish({})


def measure(path: Path, call: str) -> None:
    """Prints the processor time and peak memory of a whole process that makes one call."""
    code = f"import cirq_subpure as sp; sp.Store({path.name!r}).{call}"
    process = subprocess.Popen([sys.executable, "-c", code], cwd=path.parent)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{call} failed.")
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{call}: {seconds:.0f} s, {usage.ru_maxrss * 1024 / 1e6:,.0f} MB", flush=True)


def main() -> None:
    n_bytes = 1e9 * float(sys.argv[1] if sys.argv[1:] else 1)
    with tempfile.TemporaryDirectory() as folder:
        store, seed = Store(Path(folder, "runs.db")), 0
        while seed == 0 or store.path.stat().st_size < n_bytes:
            add_run(store, seed)
            seed += 1
        print(f"{store.path.stat().st_size / 1e6:,.0f} MB, {seed * 20 * ENTRIES:,} rows of counts")
        for call in ("export('out', format='parquet')", "export('out')", "counts()"):
            measure(store.path, call)


if __name__ == "__main__":
    main()
