"""The points of a sweep over a user's own function."""

import functools
import inspect
import numbers
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cirq_subpure.checks import did_you_mean, listed
from cirq_subpure.options.settings import BACKEND_OPTIONS, BUDGETS, OPTIONS, Settings
from cirq_subpure.recording.fingerprints import Fingerprinter
from cirq_subpure.recording.naming import RunSpec, refuse_hiding
from cirq_subpure.recording.open_run import OpenRun
from cirq_subpure.runs.experiment import Run
from cirq_subpure.runs.inputs import make_backend, settings_of
from cirq_subpure.store import packing
from cirq_subpure.sweeps.grid import Grid
from cirq_subpure.sweeps.runs import refuse_copies, swept_budgets
from cirq_subpure.sweeps.task import Fetch, InputFile, Point

_FOR_A_BACKEND = frozenset(["seed", *BACKEND_OPTIONS])


def function_points(
    function: Callable[..., object], grid: Grid, fingerprint: Fingerprinter, is_parallel: bool
) -> list[Point]:
    """A point for each set of arguments, once all are known to fit the function."""
    if not callable(function):
        raise ValueError(f"function={function!r} cannot be called. Pass the function itself.")
    name = getattr(function, "__qualname__", type(function).__qualname__)
    signature = inspect.signature(function)
    code = fingerprint(function)
    run = signature.parameters.get("run")
    takes_run = run is not None and (run.default is run.empty or run.default is None)
    backends: Sequence[Settings | None] = [None] * len(grid)
    swept = [key for key in BUDGETS if any(each.get(key) != grid[0].get(key) for each in grid)]
    if takes_run and "run" not in grid[0]:
        backends = made = _backends(grid, signature.parameters, is_parallel)
        swept += swept_budgets(made)
    defaults = {
        key: each.default
        for key, each in signature.parameters.items()
        if isinstance(each.default, int | float | str)
    }
    points: list[Point] = []
    for settings, backend in zip(grid, backends, strict=True):
        arguments = _arguments(signature, name, settings, takes_run=backend is not None)
        hashed = {**settings, **arguments}
        # A backend counts by what it says of itself, which leaves out what it has spent.
        given: Any = (
            hashed.pop("backend") if backend and _is_object(hashed.get("backend")) else None
        )
        # Unlike Path.is_file, this is simply False for text too long to be a path.
        paths = sorted(filter(os.path.isfile, _texts_in(hashed)), key=Path)
        files = {path: InputFile.at(path) for path in paths}
        hashes = [fingerprint([code, sorted(hashed.items())])]
        hashes += [files[path].fingerprint for path in paths]
        shown = {"function": name} | {k: _as_setting(v, fingerprint) for k, v in hashed.items()}
        described = given.describe() if given else {}
        refuse_hiding(shown, described)
        spec = RunSpec(
            kind="function",
            settings=shown | described,
            fingerprint=packing.digest(" ".join(hashes).encode()),
            is_paid=bool(given and given.is_paid),
            defaults=defaults | (given.defaults() if given else {}),
            code=[key for key, value in hashed.items() if callable(value)],
            also=[*(shown.keys() - set(BUDGETS)), *swept],
        )
        points.append((spec, functools.partial(_call, function, arguments, backend, files)))
    return points


def _call(
    function: Callable[..., object],
    given: dict[str, object],
    backend: Settings | None,
    files: dict[str | Path, InputFile],
    opened: OpenRun,
    fetch: Fetch,
) -> None:
    """Calls the function, with the path of a copy for each file that this machine lacks.

    Args:
        function: What is called.
        given: Its keywords.
        backend: What the backend of its `run` is made from, if it takes one.
        files: Those that the keywords name, by their paths as given.
        opened: Its run.
        fetch: Gives the files.
    """
    moved = {}
    for path, file in files.items():
        if isinstance(path, str) and Path(path).stem == path:
            # A bare word may name a file by chance, and a path for it would change the result.
            if file.path.exists():
                file.checked()
        elif (here := fetch(file)) != file:
            moved[path] = type(path)(here.path)
    arguments = {name: _replaced(value, moved) for name, value in given.items()}
    if backend is None:
        opened.record.finish(_metrics(function(**arguments)))
        return
    # The exact backend is made only if it is used, since it loads Cirq.
    run = Run(opened, None if backend.backend == "exact" else make_backend(backend))
    if _is_object(arguments.get("backend")):
        arguments["backend"] = run.backend
    if (result := function(**arguments, run=run)) is not None:
        run.record(**_metrics(result))
    run.finish()


def _backends(grid: Grid, parameters: Collection[str], is_parallel: bool) -> list[Settings]:
    """What each point's backend is made from.

    An option that the function has as a parameter may be its own, such as `qubits=4`.

    Raises:
        ValueError: If any other is bad, or can take effect at no point.
    """
    made = []
    for point in grid:
        backend = point.get("backend") or "exact"
        own = {"backend": backend}
        for key in _FOR_A_BACKEND.intersection(point if point.get("backend") else ()):
            # With an object, `refuse_hiding` checks a parameter.
            is_option = OPTIONS[key].canonical is None or _is_valid(key, point[key])
            if key not in parameters or (is_option and not _is_object(backend)):
                own[key] = point[key]
        made.append(settings_of(own))
        if made[-1].backend_kind == "engine" and not _is_object(backend):
            raise ValueError(
                f"backend={backend!r} would spend shots that no one has confirmed. Make the "
                "backend in the function, with its budget, and pass it to run.using."
            )
        if is_parallel:
            refuse_copies(made[-1], allows_paid=True)
    for key in _FOR_A_BACKEND.difference(parameters):
        given = [each for each, point in zip(made, grid, strict=True) if key in point]
        is_unused = all(key in each.without_effect(has_labels=False) for each in given)
        if given and (is_unused or (key == "seed" and _is_object(grid[0].get("backend")))):
            raise ValueError(
                f"{key}={getattr(given[0], key)!r} has no effect on the backend "
                f"{grid[0]['backend']!r}, and is no parameter of the function. Leave it out."
            )
    return made


def _is_valid(option: str, value: object) -> bool:
    try:
        OPTIONS[option].check(value)
    except ValueError:
        return False
    return True


def _is_object(backend: object) -> bool:
    return not isinstance(backend, str | None)


def _arguments(
    signature: inspect.Signature, name: str, settings: Mapping[str, object], *, takes_run: bool
) -> dict[str, object]:
    parameters = signature.parameters
    if "function" in settings:
        raise ValueError("A setting cannot be called `function`, a column of results. Rename it.")
    takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    arguments = dict(settings)
    if takes_run and "backend" in settings:
        for key in {"backend", *([] if takes_any_keyword else _FOR_A_BACKEND)} - parameters.keys():
            arguments.pop(key, None)
    for key, value in arguments.items():
        if key in parameters:
            if isinstance(value, float) and value.is_integer() and _takes_integer(parameters[key]):
                arguments[key] = int(value)
        elif not takes_any_keyword:
            hint = did_you_mean(key, parameters) or f" It takes {listed(parameters) or 'none'}."
            raise ValueError(f"{name}() has no setting {key!r}.{hint}")
    try:
        signature.bind(**arguments, **({"run": None} if takes_run else {}))
    except TypeError as error:
        raise ValueError(f"The grid does not fit {name}{signature}: {error}.") from error
    return arguments


def _takes_integer(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is parameter.empty:
        return type(parameter.default) is int
    return parameter.annotation in (int, int | None, "int", "int | None")


def _as_setting(value: object, fingerprint: Fingerprinter) -> object:
    """An argument as JSON values: itself if it is small and plain, or else a name and a hash."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple) and len(value) <= 100:
        return [_as_setting(each, fingerprint) for each in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _as_setting(each, fingerprint) for key, each in value.items()}
    name = getattr(value, "__name__", type(value).__name__)
    return f"{name}:{fingerprint.label(value)}"


def _texts_in(value: object) -> list[str | Path]:
    """The strings and paths in a nest of lists, tuples and dicts."""
    if isinstance(value, list | tuple | dict):
        members = value.values() if isinstance(value, dict) else value
        return [text for each in members for text in _texts_in(each)]
    return [value] if isinstance(value, str | Path) else []


def _replaced(value: object, moved: Mapping[str | Path, str | Path]) -> object:
    """An argument with the paths in it changed. One with none to change is not copied."""
    if isinstance(value, str | Path):
        return moved.get(value, value)
    if not isinstance(value, list | tuple | dict) or moved.keys().isdisjoint(_texts_in(value)):
        return value
    if isinstance(value, dict):
        return value | {key: _replaced(each, moved) for key, each in value.items()}
    # A named tuple is made from an iterable by its `_make`.
    make = getattr(value, "_make", type(value))
    return make(_replaced(each, moved) for each in value)


def _metrics(result: object) -> Mapping[str, object]:
    if isinstance(result, Mapping):
        return result
    if isinstance(result, numbers.Real | np.bool_) or getattr(result, "shape", None) == ():
        return {"value": result}
    raise ValueError(
        f"The function returned a {type(result).__name__}. Return a number or a dict of metrics."
    )
