"""The commands that plan and do runs: `plan`, `run` and `sweep`."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import progress
from rich.console import Console

from cirq_subpure.checks import printable
from cirq_subpure.cli import display
from cirq_subpure.cli.display import console, duration, say
from cirq_subpure.cli.options import JsonOption, StoreOption, with_settings
from cirq_subpure.figures import HEADLINES
from cirq_subpure.options.settings import Settings, setting_name
from cirq_subpure.training import progress as line

if TYPE_CHECKING:
    import pandas as pd

    from cirq_subpure.runs.plan import Plan


@with_settings()
def plan(
    settings: Settings,
    error: Annotated[float, typer.Option(help="The standard error to count shots for.")] = 0.01,
    store: Annotated[str | None, typer.Option(hidden=True)] = None,
    as_json: JsonOption = False,
) -> None:
    """Count the qubits, gates, circuits, shots and time of a run, without running it.

    On the exact backend it counts only the encoder's gradients. From shots it counts --depth auto
    only to 4 layers.
    """
    # `store` is accepted so that any `run` command becomes a plan by changing one word.
    from cirq_subpure.runs.plan import plan as make_plan

    report(make_plan(settings, error=error), as_json=as_json)


def report(plan: "Plan", *, as_json: bool) -> None:
    """Prints a plan as a command's result."""
    if as_json:
        print(json.dumps(plan.to_dict()))
    else:
        show(plan, console())


def show(plan: "Plan", out: Console) -> None:
    """Prints a plan."""
    has_chances = bool(plan.stages["error_free"].notna().any())
    headers = ["Qubits", "Gates", "2-qubit", "Jobs", "Points", "Shots", "Time"]
    table = display.table(["Purpose"], headers + ["Error-\nfree"] * has_chances)
    # Or the purposes break in mid-word, on 80 columns.
    table.padding = 0
    for purpose, *counts, seconds, chance in plan.stages.itertuples(index=False):
        cells = [*(f"{count:,}" for count in counts), duration(seconds)]
        table.add_row(purpose, *cells, *[f"{chance:.0%}"] * has_chances)
    table.add_row("Total", *_totals(plan), style="bold")
    if plan.calibration_hours is not None:
        out.print(f"The processor was calibrated {plan.calibration_hours:,.1f} hours ago.")
    if plan.n_train is None:
        out.print(table)
        return
    out.print(
        f"{plan.n_qubits} qubits → {plan.n_qubits_out}, with up to {plan.n_angles} angles trained "
        f"on {plan.n_train:,} samples. If no start succeeds, so that all are tried:",
        soft_wrap=True,
    )
    if other := plan.other_way:
        title = "--train-on exact" if other.trains_exactly else "If from shots"
        table.add_row(title, *_totals(other))
    out.print(table)
    out.print(
        f"A purity with standard error {plan.error:g} takes up to {plan.repetitions_for_error:,} "
        f"shots a sample. One full-batch gradient from shots would take {plan.gradient_circuits:,} "
        "circuits. Only --max-repetitions and --max-seconds set firm limits.",
        soft_wrap=True,
    )


def _totals(plan: "Plan") -> list[str]:
    """The cells after a row's title. Sizes have no total."""
    counts = plan.jobs, plan.circuits, plan.repetitions
    return ["", "", "", *(f"{count:,}" for count in counts), duration(plan.seconds)]


def confirm(plan: "Plan", settings: Settings) -> bool:
    """Shows a plan, and asks whether to pay for it."""
    show(plan, console(stderr=True))
    return settings.yes or typer.confirm(f"Send this to {settings.backend}?", err=True)


@with_settings()
def run(
    settings: Settings,
    store: StoreOption = Path("runs.db"),
    figures: Annotated[
        Path | None, typer.Option(help="The folder for figures; by default beside the store.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Compress and classify a data set, and compare with baselines on held-out samples."""
    from cirq_subpure.runs.inputs import encoder_arguments, load_split, settings_of
    from cirq_subpure.runs.run import run as run_study
    from cirq_subpure.store import Store

    # Bad data, a bad ansatz or a bad store is refused before anything is written.
    settings = settings_of(settings)
    opened, split = Store(store), load_split(settings)
    encoder_arguments(settings)

    from cirq_subpure import plotting, simulation

    bars = progress.Progress(
        "{task.description:<11}",
        progress.BarColumn(24),
        "{task.completed:>5} steps, loss {task.fields[loss]:<8.2g}",
        progress.TimeElapsedColumn(),
        console=display.console(stderr=True),
        refresh_per_second=4,
    )
    if not simulation.kernels_cached():
        bars.console.print("Compiling the simulator's kernels. This happens once.")

    def ask(plan: "Plan") -> bool:
        line.hide()
        return confirm(plan, settings)

    def step(stage: str, row: Mapping[str, float]) -> None:
        # A stage of training has no known end until it stops.
        title = stage.capitalize()
        if not bars.tasks or bars.tasks[-1].description != title:
            line.hide()
            _fill_last_bar(bars)
            bars.add_task(title, total=None, loss=row["loss"])
            bars.start()
        bars.update(bars.task_ids[-1], advance=1, loss=max(row["loss"], 0))

    try:
        with _resumable("Interrupted. Run the same command again to carry on."):
            row = run_study(settings, opened, on_progress=step, confirm=ask, split=split)
    finally:
        if bars.tasks:
            _fill_last_bar(bars)
            bars.stop()
    # The results come first, so that a folder that cannot be written does not hide them.
    if as_json:
        print(json.dumps(row))
    else:
        sizes = f"{row['n_train']:,} samples to train, {row['n_test']:,} held out"
        notes = [line for line in row["notes"].splitlines() if line != row.get("verdict")]
        display.show(f"{settings.data} on {settings.backend}: {sizes}.", row, notes)
    folder = figures or store.parent / "figures" / row["run_id"]
    try:
        plotting.save_run_figures(opened, row["run_id"], folder)
    except OSError as error:
        raise OSError(
            f"Cannot save the figures in {folder}: {error.strerror}. See --figures."
        ) from None
    if not as_json:
        where = f"\nRun {row['run_id']} is in {store}, and its figures in {folder}."
        say(where, *filter(None, [row.get("verdict")]))


@contextlib.contextmanager
def _resumable(message: str) -> Iterator[None]:
    """Shows the line of progress during long work, and says how to carry on after Ctrl-C."""
    try:
        with line.shown():
            yield
    except KeyboardInterrupt:
        say(message, stderr=True)
        raise typer.Exit(130) from None


def _fill_last_bar(bars: progress.Progress) -> None:
    for task in bars.tasks[-1:]:
        bars.update(task.id, total=task.completed)


_MAX_ROWS = 40
_MAX_ERRORS = 5


def sweep(
    grid: Annotated[
        Path, typer.Argument(help="A TOML file of run's options, and a grid table of lists.")
    ],
    store: StoreOption = Path("runs.db"),
    jobs: Annotated[
        int | None,
        typer.Option(
            help="Points at once; -1 for one on each core.", show_default="1, or the whole cluster"
        ),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="A Dask scheduler to run on.", metavar="ADDRESS")
    ] = None,
) -> None:
    """Do a run at each point of a grid. Running it again does only what is missing.

    The exit status is 1 if a point failed or the sweep was refused, and 130 after Ctrl-C.
    """
    advice = f"Interrupted. The work so far is in {store}; run the same command again to carry on."
    with _resumable(advice):
        line.hide()
        _sweep(grid, store, jobs, scheduler)


def _sweep(grid: Path, store: Path, jobs: int | None, scheduler: str | None) -> None:
    from cirq_subpure.sweeps.grid import read_grid
    from cirq_subpure.sweeps.sweep import FailedPointsWarning, SweepProgress
    from cirq_subpure.sweeps.sweep import sweep as run_sweep

    settings = read_grid(grid)
    stderr = console(stderr=True)
    bar = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=stderr,
        transient=True,
        disable=not stderr.is_terminal,
    )
    task = bar.add_task("Points", total=None)
    latest = SweepProgress(total=0, reused=0)

    def update(now: SweepProgress) -> None:
        nonlocal latest
        latest = now
        ended = now.reused + now.done + now.failed
        description = f"Points ({now.failed} failed)" if now.failed else "Points"
        bar.update(task, total=now.total, completed=ended, description=description)
        if bar.disable:
            # A log file gets lines in place of a bar.
            typer.echo(f"{description}: {ended}/{now.total}", err=True)

    with bar, warnings.catch_warnings(action="ignore", category=FailedPointsWarning):
        results = run_sweep(
            settings, store=store, jobs=jobs, scheduler=scheduler, on_progress=update
        )
    _print_table(results, [setting_name(key) for key in settings["grid"]])
    typer.echo(
        f"{latest.total} points: {latest.reused} done before, {latest.done} done since, "
        f"{latest.failed} failed. Results are in {store}."
    )
    failed = results[results["status"] != "done"]
    for error, count in failed["error"].value_counts().head(_MAX_ERRORS).items():
        say(f"{count} failed with {error}", stderr=True)
    if not failed.empty:
        raise typer.Exit(1)


def _print_table(results: "pd.DataFrame", swept: Sequence[str]) -> None:
    shown = results.head(_MAX_ROWS).assign(
        run=results["run_id"].str[:8],
        data=results["data"].str.removeprefix(f"{Path.cwd()}{os.sep}"),
    )
    texts = shown.filter(["run", *swept, "status"]).astype(object).map(printable)
    metrics = [name for name in HEADLINES if name != "input_purity" and results[name].notna().any()]
    figures = shown[metrics].map("{:.4f}".format).replace("nan", "-")
    table = display.table(texts.columns, metrics)
    for cells in texts.join(figures).to_numpy():
        table.add_row(*cells)
    if n_more := len(results) - len(shown):
        table.caption = f"and {n_more:,} more; see `subpure report`"
    console().print(table)
