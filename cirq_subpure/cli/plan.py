"""`subpure plan`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from cirq_subpure.cli.display import console, duration
from cirq_subpure.cli.options import JsonOption, with_settings
from cirq_subpure.options.settings import Settings

if TYPE_CHECKING:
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
    headers = "Qubits", "Gates", "2-qubit", "Jobs", "Points", "Shots", "Time"
    columns = (Column(header, justify="right") for header in headers)
    table = Table("Purpose", *columns, box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for purpose, *counts, seconds in plan.stages.itertuples(index=False):
        table.add_row(purpose, *(f"{count:,}" for count in counts), duration(seconds))
    table.add_row("Total", *_totals(plan), style="bold")
    if plan.n_train is None:
        out.print(table)
        return
    out.print(
        f"{plan.n_qubits} qubits → {plan.n_qubits_out}, with up to {plan.n_angles} angles trained "
        f"on {plan.n_train:,} samples. If no start succeeds, so that all are tried:",
        soft_wrap=True,
    )
    if plan.other_way is not None:
        other = plan.other_way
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
