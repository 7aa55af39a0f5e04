"""The points of a sweep over a user's own function."""

import dataclasses
import inspect
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from cirq_subpure.checks import did_you_mean, listed
from cirq_subpure.recording.fingerprints import Fingerprinter
from cirq_subpure.recording.journal import Journal
from cirq_subpure.recording.naming import Request, RunName
from cirq_subpure.runs.experiment import Run, or_as_paid
from cirq_subpure.store import Store, packing
from cirq_subpure.sweeps import own_run
from cirq_subpure.sweeps.inputs import Fetch, InputFile


@dataclasses.dataclass(frozen=True)
class FunctionPoint:
    """One call of a user's function.

    Attributes:
        request: What names it: the function, its arguments, their files and its backend.
        function: What is called.
        arguments: Its keywords.
        takes_run: Whether it is also given its `run`.
        files: Those that the arguments name, by their paths as given.
        modules: The user's modules that the sweep's calls reach.
    """

    request: Request
    function: Callable[..., object]
    arguments: dict[str, object]
    takes_run: bool
    files: dict[str | Path, InputFile]
    modules: set[str]

    def identify(self, store: Store) -> RunName:
        """Its name, which holds the release unless its shots are paid for."""
        name = self.request.name_in(store)
        return or_as_paid(name, store) if self.takes_run else name

    def own_modules(self) -> set[str]:
        return self.modules

    def run(self, journal: Journal, fetch: Fetch) -> None:
        """Calls the function."""
        function, arguments = self.function, self._arguments_here(fetch)
        if not self.takes_run:
            journal.record.finish(_metrics(function(**arguments)))
            return
        run = Run(journal, own_run.backend_of(arguments))
        if "backend" not in inspect.signature(function).parameters:
            arguments.pop("backend", None)
        elif own_run.holds_backend(arguments):
            arguments["backend"] = run.backend
        result = function(**arguments, run=run)
        if result is not None:
            run.record(**_metrics(result))
        run.finish()

    def _arguments_here(self, fetch: Fetch) -> dict[str, object]:
        """The arguments, with the path of a copy for each file that this machine lacks."""
        moved: dict[str | Path, str | Path] = {}
        for given, file in self.files.items():
            if _is_bare_word(given):
                # It may name a file by chance, and a path in its place would change the result.
                if file.path.exists():
                    file.checked()
                continue
            here = fetch(file)
            if here != file:
                moved[given] = type(given)(here.path)
        return {name: _replaced(value, moved) for name, value in self.arguments.items()}


def function_points(
    function: Callable[..., object], grid: Sequence[Mapping[str, object]]
) -> list[FunctionPoint]:
    """A point for each set of arguments, once all are known to fit the function."""
    if not callable(function):
        raise ValueError(f"function={function!r} cannot be called. Pass the function itself.")
    name = getattr(function, "__qualname__", type(function).__qualname__)
    signature = inspect.signature(function)
    fingerprint = Fingerprinter()
    code = fingerprint(function)
    takes_run = own_run.is_asked_for(signature) and "run" not in grid[0]
    backends = own_run.Backends(grid if takes_run else [])
    points = []
    for settings in grid:
        arguments = _arguments(signature, name, settings, takes_run=takes_run)
        # A backend counts by what it says of itself, which leaves out what it has spent.
        hashed = dict(arguments)
        backend = hashed.pop("backend") if takes_run and own_run.holds_backend(hashed) else None
        # Unlike Path.is_file, this is simply False for text too long to be a path.
        paths = sorted(filter(os.path.isfile, _texts_in(hashed)), key=Path)
        files = {path: InputFile.at(path) for path in paths}
        hashes = [fingerprint([code, sorted(hashed.items())])]
        hashes += [files[path].fingerprint for path in paths]
        shown = {key: _as_setting(value, fingerprint) for key, value in hashed.items()}
        request = Request(
            settings={"function": name} | shown,
            fingerprint=packing.digest(" ".join(hashes).encode()),
            also=["function", *shown],
        )
        if backend is not None:
            request = backends.added_to(request, backend)
        point = FunctionPoint(request, function, arguments, takes_run, files, fingerprint.modules)
        points.append(point)
    return points


def _arguments(
    signature: inspect.Signature, name: str, settings: Mapping[str, object], *, takes_run: bool
) -> dict[str, object]:
    parameters = signature.parameters
    if "function" in settings:
        raise ValueError("A setting cannot be called `function`, a column of results. Rename it.")
    takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    passed = dict(settings, run=None) if takes_run else dict(settings)
    if takes_run and "backend" not in parameters:
        passed.pop("backend", None)
    for key in passed:
        if key not in parameters and not takes_any_keyword:
            hint = did_you_mean(key, parameters) or f" It takes {listed(parameters) or 'none'}."
            raise ValueError(f"{name}() has no setting {key!r}.{hint}")
    try:
        signature.bind(**passed)
    except TypeError as error:
        raise ValueError(f"The grid does not fit {name}{signature}: {error}.") from error
    arguments = dict(settings)
    for key, value in settings.items():
        wants_integer = key in parameters and _takes_integer(parameters[key])
        if wants_integer and isinstance(value, float) and value.is_integer():
            arguments[key] = int(value)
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
    return f"{name}:{fingerprint(value)[:8]}"


def _texts_in(value: object) -> list[str | Path]:
    """The strings and paths in a nest of lists, tuples and dicts."""
    if isinstance(value, list | tuple | dict):
        members = value.values() if isinstance(value, dict) else value
        return [text for each in members for text in _texts_in(each)]
    return [value] if isinstance(value, str | Path) else []


def _is_bare_word(path: str | Path) -> bool:
    return isinstance(path, str) and Path(path).stem == path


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
