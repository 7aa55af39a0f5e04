"""The points of a sweep over a user's own function."""

import contextlib
import dataclasses
import inspect
import numbers
import os
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import cloudpickle
import numpy as np

from cirq_subpure.checks import did_you_mean
from cirq_subpure.digests import file_digest
from cirq_subpure.recording.fingerprints import Fingerprinter
from cirq_subpure.recording.journal import open_run
from cirq_subpure.recording.naming import RunName
from cirq_subpure.store import Recorder, packing, run_id_of


@dataclasses.dataclass(frozen=True)
class FunctionPoint:
    """One call of a user's function.

    Attributes:
        settings: The arguments as the store shows them, and the function's name.
        fingerprint: A hash of the function and its arguments.
        call: The function and its arguments.
    """

    settings: dict[str, object]
    fingerprint: str
    call: "_Call"

    def identify(self, store: Recorder) -> RunName:
        """The settings, and a fingerprint that covers any files that they name."""
        files = [file_digest(path) for path in _named_files(self.call.arguments.values())]
        fingerprint = packing.digest(" ".join([self.fingerprint, *files]).encode())
        return RunName(run_id_of(self.settings, fingerprint), self.settings, fingerprint)

    def run(self, store: Recorder, name: RunName) -> None:
        """Calls the function, unless that was done before."""
        with open_run(store, name) as journal:
            if not journal.record.done:
                journal.record.finish(_metrics(self.call.function(**self.call.arguments)))


@dataclasses.dataclass(frozen=True)
class _Call:
    function: Callable[..., object]
    arguments: dict[str, object]
    modules: set[types.ModuleType] = dataclasses.field(default_factory=set)

    def __reduce__(self) -> tuple[object, ...]:
        # The user's code travels whole. By name, a worker could run another version of it.
        with contextlib.ExitStack() as stack:
            for module in self.modules:
                if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return _load_call, (cloudpickle.dumps((self.function, self.arguments)),)


def _load_call(data: bytes) -> _Call:
    return _Call(*cloudpickle.loads(data))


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
    points = []
    for settings in grid:
        arguments = _arguments(signature, name, settings)
        shown = {key: _as_setting(value, fingerprint) for key, value in arguments.items()}
        points.append(
            FunctionPoint(
                {"function": name} | shown,
                fingerprint([code, sorted(arguments.items())]),
                _Call(function, arguments, fingerprint.modules),
            )
        )
    return points


def _arguments(
    signature: inspect.Signature, name: str, settings: Mapping[str, object]
) -> dict[str, object]:
    parameters = signature.parameters
    if "function" in settings:
        raise ValueError("A setting cannot be called `function`, a column of results. Rename it.")
    takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for key in settings:
        if key not in parameters and not takes_any_keyword:
            hint = did_you_mean(key, parameters) or "It takes none."
            raise ValueError(f"{name}() has no setting {key!r}. {hint}")
    try:
        signature.bind(**settings)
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


def _named_files(values: Iterable[object]) -> list[Path]:
    files = []
    for value in values:
        if isinstance(value, list | tuple | dict):
            files += _named_files(value.values() if isinstance(value, dict) else value)
        # Unlike Path.is_file, this is simply False for text too long to be a path.
        elif isinstance(value, str | Path) and os.path.isfile(value):  # noqa: PTH113
            files.append(Path(value))
    return sorted(files)


def _metrics(result: object) -> Mapping[str, object]:
    if isinstance(result, Mapping):
        return result
    if isinstance(result, numbers.Real | np.bool_) or getattr(result, "shape", None) == ():
        return {"value": result}
    raise ValueError(
        f"The function returned a {type(result).__name__}. Return a number or a dict of metrics."
    )
