"""`subpure apply`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from cirq_subpure.cli.options import JsonOption, StoreOption, with_settings
from cirq_subpure.options.settings import READING_OPTIONS, Settings


@with_settings(*READING_OPTIONS, "backend", "repetitions", "loader_infidelity", "seed")
def apply(
    settings: Settings,
    run_id: Annotated[str, typer.Argument(help="A stored run, or the start of its id.")],
    data: Annotated[str, typer.Argument(help="A path or a name, as for `run`.")],
    store: StoreOption = Path("runs.db"),
    output: Annotated[
        Path | None, typer.Option(help="A .csv or .parquet file for each sample's results.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Use a stored model on new data."""
    from cirq_subpure.cli import display
    from cirq_subpure.estimates.summary import summarize
    from cirq_subpure.runs import stored
    from cirq_subpure.runs.backend_names import make_backend
    from cirq_subpure.store import Store, export

    if settings.backend_kind == "engine":
        raise ValueError(
            "apply spends no paid shots. Give sp.apply a budgeted sp.google.processor."
        )
    write = None if output is None else export.writer(output.suffix.lower().removeprefix("."))
    for source in (store, Path(data)):
        if output is not None and output.exists() and source.exists() and output.samefile(source):
            raise ValueError(f"--output would overwrite {source}. Name another file.")
    run_id = Store(store).run(run_id)["run_id"]
    where = make_backend(settings)
    reading = {name: getattr(settings, name) for name in READING_OPTIONS}
    samples = stored.apply(store, run_id, data, backend=where, **reading)
    metrics, notes, predicted = summarize(samples), samples.attrs["notes"], samples.get("predicted")
    if write is not None and output is not None:
        write(samples.reset_index(), output)
    if as_json:
        labels = None if predicted is None else predicted.tolist()
        row = {"run_id": run_id, "n_samples": len(samples), **metrics, "notes": "\n".join(notes)}
        print(json.dumps({**row, "predicted": labels}))
        return
    if predicted is not None:
        tally = ", ".join(f"{name}: {count:,}" for name, count in predicted.value_counts().items())
        notes.append(f"Predicted {tally}.")
    if "accuracy" in metrics:
        notes.append(
            "The accuracy is a held-out one only if the run never trained on these samples."
        )
    notes.append(
        f"Each sample's results are in {output}." if output else "--output saves each sample's."
    )
    display.show(f"Run {run_id} on {data}, with the {settings.backend} backend.", metrics, notes)
