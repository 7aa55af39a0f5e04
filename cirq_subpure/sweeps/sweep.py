"""Many runs from one grid, each done once however often the sweep is stopped and started."""

import contextlib
import dataclasses
import functools
import importlib.util
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from cirq_subpure.checks import listed
from cirq_subpure.recording.fingerprints import Fingerprinter
from cirq_subpure.recording.naming import UNNAMED_SETTINGS, name_runs, warn_if_not_as_asked
from cirq_subpure.store import Store, database
from cirq_subpure.sweeps.function import function_points
from cirq_subpure.sweeps.grid import expand, read_grid
from cirq_subpure.sweeps.runs import is_one_value, run_points
from cirq_subpure.sweeps.task import Task
from cirq_subpure.sweeps.workers import Processes, Workers, dispatch

if TYPE_CHECKING:
    import cirq


@dataclasses.dataclass(frozen=True)
class SweepProgress:
    """How far a sweep has come, in distinct points.

    Attributes:
        total: All of them.
        reused: Those that the store already held.
        done: Those finished since, by this sweep or by another on the same store.
        failed: Those that failed since.
    """

    total: int
    reused: int
    done: int = 0
    failed: int = 0


class FailedPointsWarning(RuntimeWarning):
    """Some rows of a sweep's results have no metrics, because their runs failed."""


def sweep(
    grid: "Mapping[str, object] | cirq.Sweep | str | os.PathLike[str]",
    *,
    function: Callable[..., object] | None = None,
    store: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_progress: Callable[[SweepProgress], None] | None = None,
    **fixed: object,
) -> pd.DataFrame:
    """Does a run at each point of a grid, except where the store already has it.

    A point that fails is recorded, does not stop the others, and is tried again next time.

    A function's result is reused while none of these changes: its name, bytecode and defaults; the
    values and your own code that it refers to, with the whole of any module of yours that it
    reaches; its arguments, and any file that one names; and the release of this package, unless the
    point paid for shots. Installed libraries, environment variables, folders and files that it
    names itself are not looked at. If it uses `eval`, `exec`, `import_module` or `sys.modules`, it
    is always called again. A call gets back the paid jobs that its point has sent before. A whole
    float becomes an integer for a parameter that is annotated `int` or has an integer default.

    A function with a parameter `run` is given its point's `Run`. Its backend is the point's
    `backend` setting, and one that is a name is made with the point's `seed` and backend options.
    Each point draws its own stream from the seed of a `SweepSimulator`. To pay for shots in
    parallel, make the backend inside the function and pass it to `run.using`.

    Args:
        grid: A dict, whose lists are swept as a product and whose other values are fixed; a dict of
            fixed settings with such a dict under `"grid"`; a TOML file of that shape; or a
            `cirq.Sweep` whose keys are settings. It may have 1,000,000 points. A list of rows, of
            matrix product states, of labels or of angles is one value, so list `Dataset` objects to
            sweep data.
        function: Called with each point's settings as keywords, in place of `subpure run`. It
            returns a dict of metrics, or a number for the column `value`. Changing its code or
            anything that it refers to makes its points new ones.
        store: A `Store` or its path. Without one, nothing is kept but the returned table.
        jobs: How many points run at once. By default one does, in this process, or one for each
            thread of the cluster. -1 is one for each core.
        scheduler: The address of a Dask scheduler. Its workers need not see the store or the data.
        on_progress: Called at the start and after each point.
        **fixed: Settings that are the same at every point, lists included.

    Returns:
        The rows of `Store.runs`, one for each point, in the grid's order.

    Raises:
        ValueError: If a setting is unknown or its value is bad, before anything runs.
        StoreError: If results cannot be kept.
    """
    if jobs is not None and (not isinstance(jobs, int) or (jobs < 1 and jobs != -1)):
        raise ValueError(f"jobs is {jobs!r}. Give a whole number from 1, or -1 for every core.")
    if isinstance(grid, str | os.PathLike):
        grid = read_grid(grid)
    is_parallel, fingerprint = scheduler is not None or jobs not in (None, 1), Fingerprinter()
    if function is None:
        points = run_points(expand(grid, fixed, is_one_value), fingerprint, is_parallel)
    else:
        points = function_points(function, expand(grid, fixed), fingerprint, is_parallel)
    specs, works = zip(*points, strict=True)
    with _opened(store) as opened:
        names = name_runs(specs, opened)
        tasks = {
            name.run_id: Task(name, work, fingerprint.modules)
            for name, work in zip(names, works, strict=True)
        }
        _run_missing(tasks, opened, jobs, scheduler, on_progress or (lambda progress: None))
        if deleted := sorted(tasks.keys() - opened.statuses()):
            message = f"Runs that were deleted during the sweep have no rows: {listed(deleted)}."
            warnings.warn(message, stacklevel=2)
        results = opened.runs([name.run_id for name in names if name.run_id not in deleted])
    remedy = "Raise `repeat`" if function is None else "Rename the function"
    _warn_of_other_terms(tasks, results, f"{remedy}, or delete the run,")
    failed = results[results["status"] != "done"]
    if len(failed):
        warnings.warn(
            f"{len(failed)} of {len(results)} points failed; see the `error` column. The first: "
            f"{failed['error'].iloc[0]}",
            FailedPointsWarning,
            stacklevel=2,
        )
    return results


def _warn_of_other_terms(tasks: dict[str, Task], results: pd.DataFrame, remedy: str) -> None:
    """Warns of the first row that was finished under another budget or release."""
    columns = results.filter(["run_id", "release", *UNNAMED_SETTINGS])
    for row in columns.astype(object).where(columns.notna(), None).to_dict("records"):
        if warn_if_not_as_asked(row, tasks[row["run_id"]].name.spec.settings, remedy):
            break


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str] | None) -> Iterator[Store]:
    if path is None:
        with tempfile.TemporaryDirectory() as folder:
            yield Store(Path(folder, "runs.db"))
        return
    store = Store(path)
    try:
        yield store
    finally:
        database.remove_leftover_locks(store.path)


def _open_workers(jobs: int | None, scheduler: str | None) -> Workers:
    """The workers that `sweep`'s options ask for."""
    if scheduler is not None:
        if importlib.util.find_spec("distributed") is None:
            raise ValueError("A scheduler needs Dask. Run: pip install 'dask[distributed]'")
        # Imported here because Dask is optional.
        from cirq_subpure.sweeps.cluster import Cluster

        return Cluster(scheduler, None if jobs == -1 else jobs)
    return Workers() if jobs is None or jobs == 1 else Processes(jobs)


def _run_missing(
    tasks: dict[str, Task],
    store: Store,
    jobs: int | None,
    scheduler: str | None,
    report: Callable[[SweepProgress], None],
) -> None:
    statuses = store.statuses() if store.path.exists() else {}
    missing = [task for run_id, task in tasks.items() if statuses.get(run_id) != "done"]
    # New points go first, so that one which kills the process cannot block the rest for ever.
    missing.sort(key=lambda task: task.name.run_id in statuses)
    progress = functools.partial(SweepProgress, len(tasks), len(tasks) - len(missing))
    report(progress())
    if missing:
        n_done = 0
        with contextlib.closing(_open_workers(jobs, scheduler)) as workers:
            for n_ended, is_done in enumerate(dispatch(missing, workers, store), 1):
                n_done += is_done
                report(progress(n_done, n_ended - n_done))
