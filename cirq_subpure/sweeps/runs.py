"""The points of a sweep over the settings of `subpure run`, which may hold objects."""

import collections
import dataclasses
import functools
import numbers
from collections.abc import Sequence

from cirq_subpure.datasets.matrix_products import as_matrix_products
from cirq_subpure.options.option import NamedObject
from cirq_subpure.options.settings import BUDGETS, Settings, setting_name
from cirq_subpure.recording.fingerprints import Fingerprinter
from cirq_subpure.recording.naming import RunSpec
from cirq_subpure.recording.open_run import OpenRun
from cirq_subpure.runs.inputs import LABELS, all_settings_of, backend_object, load_split
from cirq_subpure.runs.run import perform, spec_of
from cirq_subpure.sweeps.grid import SEQUENCES, Grid
from cirq_subpure.sweeps.task import Fetch, InputFile, Point, is_built_in


def is_one_value(name: str, values: object) -> bool:
    """Whether a list or the like is itself a setting of a run, and so is not swept."""
    name = name.replace("-", "_")
    if name not in ("data", LABELS, "initial_angles") or not isinstance(values, SEQUENCES):
        return False
    if name == "data" and as_matrix_products(values) is not None:
        return True
    first = next(iter(values), None)
    if name == LABELS:
        return first is not None and not isinstance(first, SEQUENCES)
    if name == "data" and isinstance(first, SEQUENCES):
        # A row of numbers is a sample, and anything larger is a data set.
        first = next(iter(first), None)
    return isinstance(first, numbers.Number)


def run_points(grid: Grid, fingerprint: Fingerprinter, is_parallel: bool) -> list[Point]:
    """A point for each set of settings, once all their names and types are known to be right."""
    names = [setting_name(key) for key in grid[0] if key != LABELS]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"The setting `{name}` is given in two spellings. Keep one of them.")
    if all(len({id(point.get(key)) for point in grid}) > 1 for key in ("data", LABELS)):
        raise ValueError(
            "The grid would pair every data set with every list of labels. Sweep data over "
            "sp.datasets.Dataset(X, y) objects, each of which has its own."
        )
    runs = _sharing_budgets(all_settings_of(grid), is_parallel)
    swept, file_named = swept_budgets(runs), functools.cache(_file_named)
    points: list[Point] = []
    for settings in runs:
        for optimizer in (settings.optimizer, settings.classifier_optimizer):
            if isinstance(optimizer, NamedObject):
                # Finds the modules that must travel with it.
                fingerprint(optimizer.value)
        file = file_named(settings.data)
        if isinstance(file, OSError):
            # Data that cannot be read have an empty fingerprint.
            spec = RunSpec(
                kind="run", settings=settings.to_mapping(), fingerprint="", also=["data"]
            )
        else:
            spec = spec_of(settings, also=swept, fingerprint=file.fingerprint if file else None)
        points.append((spec, functools.partial(_run, settings, file)))
    return points


def _file_named(data: str) -> InputFile | OSError | None:
    """The file that `data` names, why it cannot be read, or None for other data."""
    try:
        return None if isinstance(data, NamedObject) or is_built_in(data) else InputFile.at(data)
    except OSError as error:
        return error


def _run(settings: Settings, file: InputFile | OSError | None, run: OpenRun, fetch: Fetch) -> None:
    if isinstance(file, OSError):
        raise file
    to_read = settings
    if file and (here := fetch(file)) != file:
        to_read = dataclasses.replace(settings, data=str(here.path))
    perform(settings, load_split(to_read), run)


def _sharing_budgets(runs: list[Settings], is_parallel: bool) -> list[Settings]:
    """The runs, each with an equal part of the budget of a backend that several have."""
    n_sharing = collections.Counter(id(backend_object(settings)) for settings in runs)

    def with_its_part(settings: Settings) -> Settings:
        if (backend := backend_object(settings)) is None:
            return settings
        if is_parallel:
            refuse_copies(settings)
        # Training fits itself into what is left, so the first points would starve the last.
        shots, seconds, n = settings.max_repetitions, settings.max_seconds, n_sharing[id(backend)]
        return dataclasses.replace(
            settings,
            max_repetitions=shots and max(shots // n, 1),
            max_seconds=seconds and seconds / n,
        )

    return list(map(with_its_part, runs))


def swept_budgets(points: Sequence[Settings]) -> list[str]:
    """A budget names a run only where it is what tells two points apart."""
    return [name for name in BUDGETS if len({getattr(each, name) for each in points}) > 1]


def refuse_copies(settings: Settings, *, allows_paid: bool = False) -> None:
    """Refuses a backend object whose copies in other processes could overspend or repeat shots."""
    backend = backend_object(settings)
    if backend is None:
        return
    if settings.max_repetitions or settings.max_seconds:
        cause = "would not see what the others spend of its budget"
    elif not (backend.target.has_streams or (allows_paid and backend.is_paid)):
        cause = "could repeat each other's shots, since its sampler is no SweepSimulator"
    else:
        return
    raise ValueError(
        f"Copies of {backend!r} in several processes {cause}. Leave out jobs and scheduler, or "
        "give the backend by its name, which makes one for each point."
    )
