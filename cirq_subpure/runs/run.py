"""One run from its settings: begun, resumed or found done in a store."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cirq_subpure import datasets
from cirq_subpure.runs.choices import check_values
from cirq_subpure.runs.data import Split, load_split
from cirq_subpure.runs.settings import Settings
from cirq_subpure.store import Record, Store

if TYPE_CHECKING:
    from cirq_subpure.backends.journal import OnStep
    from cirq_subpure.runs.plan import Plan


def identify(settings: Settings) -> tuple[dict[str, Any], str]:
    """What names a run: its settings, and the content of its data."""
    mapping = settings.to_mapping()
    del mapping["yes"]
    path = Path(settings.data).expanduser()
    if not path.is_file():
        return mapping, datasets.source_fingerprint(settings.data)
    status = path.stat()
    stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return mapping, _file_fingerprint(settings.data, stamp)


@functools.lru_cache(maxsize=256)
def _file_fingerprint(data: str, stamp: tuple[int, ...]) -> str:
    return datasets.source_fingerprint(data)


def run(
    settings: Settings | Mapping[str, Any],
    store: str | os.PathLike[str] = "runs.db",
    *,
    on_progress: "OnStep | None" = None,
    confirm: "Callable[[Plan], bool] | None" = None,
    split: Split | None = None,
) -> dict[str, Any]:
    """Does what `subpure run` does, and returns the run's row of `Store.runs` as a dict.

    A run that the store has finished is not done again, and an interrupted one carries on.

    Args:
        settings: The options of `subpure run`.
        store: A `Store` or its path.
        on_progress: Called with the stage and the row of each step of training.
        confirm: Shown the plan before shots are spent on an Engine, unless `settings.yes`.
        split: The result of `load_split(settings)`, if the caller has it already.
    """
    settings, store = Settings.from_mapping(settings), Store(store)
    check_values(settings)
    with store.record(*identify(settings)) as record:
        if not record.done:
            _perform(settings, record, on_progress, confirm, split)
    return store.run(record.run_id)


def _perform(
    settings: Settings,
    record: Record,
    on_progress: "OnStep | None",
    confirm: "Callable[[Plan], bool] | None",
    split: Split | None,
) -> None:
    # Imported late, so that a sweep with nothing left to do never loads Cirq.
    from cirq_subpure.backends.journal import Journal
    from cirq_subpure.runs.backend_names import make_backend
    from cirq_subpure.runs.plan import rehearse
    from cirq_subpure.runs.procedure import Experiment

    split, backend = split or load_split(settings), make_backend(settings)
    if settings.backend.startswith("engine:"):
        # Also finds a circuit or a budget that will not do, while that is still free.
        plan = rehearse(settings, split, backend)
        if not (confirm(plan) if confirm else settings.yes):
            raise ValueError(
                f"Nothing was sent: spending up to {settings.max_repetitions:,} shots on "
                f"{settings.backend} needs confirmation. Pass --yes, or set yes = true."
            )
    experiment = Experiment(settings, split, backend, Journal(record, on_progress))
    samples = experiment.measure()
    record.add_samples("test", samples)
    record.attach("model", experiment.model())
    if (pictures := experiment.pictures()) is not None:
        record.attach("pictures", pictures)
    record.finish(experiment.metrics(samples))
