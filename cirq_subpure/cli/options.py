"""The fields of `Settings` as command-line options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from cirq_subpure.options.option import Option
from cirq_subpure.options.settings import OPTIONS, Settings

Command = Callable[..., None]
StoreOption = Annotated[Path, typer.Option(help="The file that records runs.")]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object, and nothing else.")
]


def with_settings(*names: str, **own_help: str) -> Callable[[Command], Command]:
    """Replaces a command's first parameter, a `Settings`, with these options; by default all.

    `own_help` names further options, with what they mean to this command.
    """
    options = [OPTIONS[name] for name in names or OPTIONS]
    options += [dataclasses.replace(OPTIONS[name], help=text) for name, text in own_help.items()]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapped(**arguments: object) -> None:
            chosen = {option.name: arguments.pop(option.name) for option in options}
            command(Settings.from_mapping(chosen), **arguments)

        _, *own = inspect.signature(command).parameters.values()
        keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own]
        parameters = [*map(_parameter, options), *keywords]
        wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapped

    return decorate


def _parameter(option: Option) -> inspect.Parameter:
    kinds = [kind for kind in option.kinds if kind is not type(None)]
    # Settings reads numbers from text where a field may be either.
    kind = kinds[0] if len(kinds) == 1 else str
    default = None if option.default is None else kind(option.default)
    # A switch that is off by default needs no --no- form.
    flags = [f"--{option.name.replace('_', '-')}"] if default is False else []
    info = typer.Option(*flags, help=option.description, rich_help_panel=option.group)
    if option.name == "data":
        info = typer.Argument(help=option.description)
    annotation: object = Annotated[kind | None, info]
    how = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(option.name, how, default=default, annotation=annotation)
