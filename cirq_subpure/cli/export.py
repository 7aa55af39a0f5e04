"""`subpure export`."""

from pathlib import Path
from typing import Annotated

import typer

from cirq_subpure.cli.options import StoreOption


def export(
    folder: Annotated[Path, typer.Argument(help="Where the files go.")] = Path("results"),
    store: StoreOption = Path("runs.db"),
    format: Annotated[str, typer.Option(help="csv or parquet.")] = "csv",
) -> None:
    """Write a store's tables to CSV or Parquet files."""
    from cirq_subpure.store import Store

    for path in Store(store).export(folder, format=format):
        typer.echo(path)
