"""`subpure apply`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from cirq_subpure.cli.options import JsonOption, StoreOption


def apply(
    run_id: Annotated[str, typer.Argument(help="A stored run, or the start of its id.")],
    data: Annotated[str, typer.Argument(help="A path or a name, as for `run`.")],
    store: StoreOption = Path("runs.db"),
    label: Annotated[str | None, typer.Option(help="The label column, if not the run's.")] = None,
    output: Annotated[
        Path | None, typer.Option(help="A CSV file for each sample's results.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Use a stored model on new data, by exact simulation."""
    from cirq_subpure.cli import tables
    from cirq_subpure.estimates.summary import summarize
    from cirq_subpure.store import export
    from cirq_subpure.studies import stored

    samples = stored.apply(store, run_id, data, label=label)
    metrics = summarize(samples)
    if output is not None:
        export.writer("csv")(samples.reset_index(), output)
    predicted = samples.get("predicted")
    if as_json:
        labels = None if predicted is None else predicted.tolist()
        print(
            json.dumps(
                {"run_id": run_id, "n_samples": len(samples), **metrics, "predicted": labels}
            )
        )
        return
    out = tables.console()
    out.print(
        f"Run {run_id} on {len(samples):,} samples of {data}, simulated exactly.", soft_wrap=True
    )
    out.print(tables.metrics_table(metrics))
    if predicted is not None:
        tally = ", ".join(f"{name}: {count:,}" for name, count in predicted.value_counts().items())
        out.print(f"Predicted {tally}.", soft_wrap=True)
    if "accuracy" in metrics:
        out.print(
            "The accuracy is a held-out figure only if the run never trained on these samples."
        )
    out.print(
        f"Each sample's results are in {output}."
        if output
        else "--output saves each sample's results."
    )
