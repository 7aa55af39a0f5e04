"""The commands that work on stored runs."""

import functools
import json
import shutil
from pathlib import Path
from typing import Annotated

import typer

from cirq_subpure.checks import clipped, counted, printable
from cirq_subpure.cli import display, running
from cirq_subpure.cli.display import say
from cirq_subpure.cli.options import JsonOption, StoreOption, with_settings
from cirq_subpure.options.settings import OPTIONS, READING_OPTIONS, Settings

_COLUMNS = (
    *("run_id", "status", "data", "backend", "method", "ansatz", "fitted_depth", "seed"),
    *("purity", "fidelity", "test_accuracy"),
)
_HEADINGS = {"fitted_depth": "depth", "test_accuracy": "accuracy"}
# A list that is too wide leaves these out, as many as it must.
_SPARE = ("ansatz", "purity", "depth", "seed", "fidelity", "accuracy")
_LEAST_WIDTH = 100


def runs(store: StoreOption = Path("runs.db")) -> None:
    """List a store's runs, oldest first. A terminal wider than 100 columns may show more."""
    from cirq_subpure.store import Store

    every = Store(store).runs()
    every["parent"] = every["parent_run_id"].str[:8]
    in_use = [name for name in ("parent", "tags") if every[name].str.len().any()]
    table = every.filter([*_COLUMNS, *in_use]).rename(columns=_HEADINGS)
    width = max(shutil.get_terminal_size().columns, _LEAST_WIDTH)
    for name in table.select_dtypes(exclude="float"):
        # pandas would print a missing whole number as <NA>.
        table[name] = table[name].astype(object).map(printable).mask(table[name].isna(), "")
        if name in ("data", "backend"):
            table[name] = table[name].map(functools.partial(clipped, width=width // 5))
    for n_left_out in range(len(_SPARE) + 1):
        kept = table.drop(columns=list(_SPARE[:n_left_out]), errors="ignore")
        text = kept.to_string(index=False, na_rep="", float_format="{:.4f}".format)
        if text.find("\n") <= width:
            break
    print(text)


def report(
    store: StoreOption = Path("runs.db"),
    output: Annotated[Path, typer.Option(help="The page to write.")] = Path("report.html"),
    figures: Annotated[int, typer.Option(help="How many of the latest runs get figures.")] = 4,
) -> None:
    """Write one self-contained HTML page that compares a store's runs."""
    from cirq_subpure.report import write

    typer.echo(write(store, output, figures=figures))


_BACKEND_OPTIONS = [
    name for name, option in OPTIONS.items() if option.group == "Backend" and name != "repetitions"
]
_OF_SHOTS = {
    "repetitions": "The shots a point.",
    "repeat": "Raise it to take new shots where the store has this measurement.",
    "seed": "Seeds the shots.",
}


@with_settings(*READING_OPTIONS, *_BACKEND_OPTIONS, **_OF_SHOTS)
def apply(
    settings: Settings,
    run_id: Annotated[str, typer.Argument(help="A stored run, or the start of its id.")],
    data: Annotated[str, typer.Argument(help="A path or a name, as for `run`.")],
    store: StoreOption = Path("runs.db"),
    output: Annotated[
        Path | None, typer.Option(help="A .csv or .parquet file for each sample's results.")
    ] = None,
    only_plan: Annotated[
        bool, typer.Option("--plan", help="Count the shots and the time, and send nothing.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Use a stored model on new data."""
    from cirq_subpure.estimates.summary import summarize
    from cirq_subpure.runs import stored
    from cirq_subpure.runs.inputs import make_backend
    from cirq_subpure.runs.plan import plan as make_plan
    from cirq_subpure.store import Store, export

    _refuse_unused(settings)
    if output is not None:
        export.check_format(output.suffix.lower().removeprefix("."))
        for source in (store, Path(data)):
            if output.exists() and source.exists() and output.samefile(source):
                raise ValueError(f"--output would overwrite {source}. Name another file.")
    run_id = Store(store).run(run_id)["run_id"]
    where = make_backend(settings)
    reading = {name: getattr(settings, name) for name in READING_OPTIONS}
    options = {"decode": bool(settings.decode), "repeat": settings.repeat, **reading}
    measure = functools.partial(stored.apply, store, run_id, data, **options)
    if only_plan or where.is_paid:
        made = make_plan(lambda dry: measure(backend=dry), backend=where)
        if only_plan:
            running.report(made, as_json=as_json)
            return
        if not running.confirm(made, settings):
            raise ValueError(f"Nothing was sent to {settings.backend}.")
    samples = measure(backend=where)
    child = samples.attrs.get("run_id")
    metrics, notes, predicted = summarize(samples), samples.attrs["notes"], samples.get("predicted")
    if output is not None:
        export.write([samples.reset_index()], output)
    if as_json:
        labels = None if predicted is None else predicted.tolist()
        row = {"run_id": run_id, "n_samples": len(samples), **metrics, "notes": "\n".join(notes)}
        print(json.dumps({**row, "predicted": labels, "measurement_run_id": child}))
        return
    if predicted is not None:
        tally = ", ".join(f"{name}: {count:,}" for name, count in predicted.value_counts().items())
        notes.append(f"Predicted {tally}.")
    if "accuracy" in metrics:
        notes.append(
            "The accuracy is a held-out one only if the run never trained on these samples."
        )
    if child is not None:
        notes.append(f"Its shots are in run {child}.")
    notes.append(
        f"Each sample's results are in {output}." if output else "--output saves each sample's."
    )
    display.show(f"Run {run_id} on {data}, with the {settings.backend} backend.", metrics, notes)


def _refuse_unused(settings: Settings) -> None:
    unused = settings.without_effect(has_labels=True)
    if settings.backend_kind == "exact":
        unused += [name for name in _OF_SHOTS if getattr(settings, name) != OPTIONS[name].default]
    if unused:
        raise ValueError(
            f"--{unused[0].replace('_', '-')} has no effect on the {settings.backend} backend. "
            "Leave it out, or choose another --backend."
        )


def export(
    folder: Annotated[Path, typer.Argument(help="Where the files go.")] = Path("results"),
    store: StoreOption = Path("runs.db"),
    format: Annotated[str, typer.Option(help="csv or parquet.")] = "csv",
) -> None:
    """Write a store's tables to CSV or Parquet files."""
    from cirq_subpure.store import Store

    for path in Store(store).export(folder, format=format):
        typer.echo(path)


def merge(
    others: Annotated[list[Path], typer.Argument(help="The stores to copy from.")],
    store: StoreOption = Path("runs.db"),
) -> None:
    """Copy the runs of other stores into this one."""
    from cirq_subpure.store import Store

    for other in others:
        merged = Store(store).merge(other)
        say(
            f"{other}: {counted(len(merged.added), 'run')} added, "
            f"{len(merged.updated):,} updated, {len(merged.kept):,} here already."
        )
        for theirs, new in merged.renamed.items():
            say(f"Its run {theirs} differs from ours, and was added as {new}.")


def delete(
    run_ids: Annotated[list[str], typer.Argument(help="The runs, or the starts of their ids.")],
    store: StoreOption = Path("runs.db"),
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Delete runs, with their shots and their models."""
    from cirq_subpure.store import Store

    opened = Store(store)
    chosen = opened.runs(run_ids).drop_duplicates("run_id")
    if not yes:
        parents = opened.runs()["parent_run_id"]
        for run_id, status in chosen[["run_id", "status"]].to_numpy():
            n_jobs, n_children = len(opened.jobs(run_id)), int((parents == run_id).sum())
            children = f", the parent of {counted(n_children, 'run')}" if n_children else ""
            say(f"{run_id}: {status}, {counted(n_jobs, 'job')}{children}")
        typer.confirm(f"Delete {counted(len(chosen), 'run')} for good?", abort=True)
    for run_id in chosen["run_id"]:
        opened.delete(run_id)
        say(f"Deleted {run_id}.")


def tag(
    run_id: Annotated[str, typer.Argument(help="The run, or the start of its id.")],
    tags: Annotated[list[str], typer.Argument(help="Such as figure-3.")],
    store: StoreOption = Path("runs.db"),
    remove: Annotated[bool, typer.Option("--remove", help="Take the tags off.")] = False,
) -> None:
    """Label a run, to find it by in `subpure runs` and in pandas."""
    from cirq_subpure.store import Store

    opened = Store(store)
    change = opened.untag if remove else opened.tag
    change(run_id, *tags)
    run = opened.run(run_id)
    say(f"{run['run_id']}: {run['tags'] or 'no tags'}")
