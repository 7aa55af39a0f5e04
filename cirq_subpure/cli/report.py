"""`subpure report`."""

from pathlib import Path
from typing import Annotated

import typer

from cirq_subpure.cli.options import StoreOption


def report(
    store: StoreOption = Path("runs.db"),
    output: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    figures: Annotated[int, typer.Option(help="How many of the latest runs get figures.")] = 4,
) -> None:
    """Write one self-contained HTML page that compares a store's runs."""
    from cirq_subpure.report import write

    typer.echo(write(store, output, figures=figures))
