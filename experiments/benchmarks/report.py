"""What a run's figures and the report cost, in CPU seconds, as the least of three tries.

    python experiments/benchmarks/report.py

The large store holds the metrics of one real run under 10,000 different settings, one in a hundred
of them failed, and then four real runs. Writing it takes a few minutes on a slow disk.
"""

import contextlib
import itertools
import tempfile
import time
import timeit
from pathlib import Path

import cirq_subpure as sp


def least_seconds(call):
    return min(timeit.repeat(call, number=1, repeat=3, timer=time.process_time))


def fill(store, settings, metrics):
    grid = itertools.product(range(1, 11), ("ladder", "brick"), range(1, 11), range(50))
    for number, values in enumerate(grid):
        point = dict(zip(("depth", "ansatz", "restarts", "seed"), values, strict=True))
        with contextlib.suppress(RuntimeError), store.record(settings | point, "") as record:
            if number % 100 == 0:
                raise RuntimeError("A failure for the report to list.")
            record.finish(metrics)


def main(folder):
    small, large = sp.Store(folder / "small.db"), sp.Store(folder / "large.db")
    row = sp.run({"data": "bas:8"}, small)
    run_id = row["run_id"]
    figures = sp.plotting.save_run_figures(small, run_id, folder)
    seconds = least_seconds(lambda: sp.plotting.save_run_figures(small, run_id, folder))
    print(f"The {len(figures)} figures of bas:8: {seconds:.2f} s")

    names = list(row)
    metrics = {name: row[name] for name in names[names.index("input_purity") :]}
    fill(large, small.settings(run_id), metrics)
    for seed in range(4):
        sp.run({"data": "bas:8", "seed": seed}, large)
    page = folder / "report.html"
    seconds = least_seconds(lambda: sp.report.write(large, page))
    print(f"A report of 10,004 runs: {seconds:.1f} s, {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
