"""The fields of `Settings` as command-line options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from cirq_subpure.runs.settings import KINDS, Settings

StoreOption = Annotated[Path, typer.Option(help="The file that records runs.")]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object, and nothing else.")
]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's first parameter, a `Settings`, with an option for each field."""

    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
        command(Settings(**{name: arguments.pop(name) for name in KINDS}), **arguments)

    _, *own = inspect.signature(command).parameters.values()
    parameters = [*map(_parameter, dataclasses.fields(Settings)), *own]
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped


def _parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
    kinds = [kind for kind in KINDS[field.name] if kind is not type(None)]
    # Settings reads numbers from text where a field may be either.
    kind = kinds[0] if len(kinds) == 1 else str
    default = field.default if field.default is None else kind(field.default)
    text, panel = field.metadata["help"], field.metadata["group"]
    flags = [f"--{field.name.replace('_', '-')}"] if default is False else []
    info = typer.Option(*flags, help=text, rich_help_panel=panel)
    annotation: Any = Annotated[
        kind | None, typer.Argument(help=text) if field.name == "data" else info
    ]
    how = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Parameter(field.name, how, default=default, annotation=annotation)
