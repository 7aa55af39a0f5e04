"""Figures as tables for a terminal."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from cirq_subpure.checks import printable
from cirq_subpure.figures import FIGURES, RAW, FigureSpec

_OBSERVABLES = {"fitted": "logistic regression", "z": "the sign of ⟨Z⟩"}


def console(*, stderr: bool = False) -> Console:
    """A console that prints users' text as it is."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def show(title: str, metrics: Mapping[str, Any], notes: Iterable[str]) -> None:
    """Prints figures between a title and notes."""
    out = console()
    out.print(printable(title), soft_wrap=True)
    out.print(_metrics_table(metrics))
    out.print(printable("\n".join(notes)), soft_wrap=True)


def _metrics_table(metrics: Mapping[str, Any]) -> Table:
    """The figures that `metrics` has, each with its standard error."""
    table = Table(
        "Figure",
        "Mean ± standard error",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
    )
    titles = {"copies": "Copies a\ndecode", "gates": "Two-qubit\ngates a\ndecode"}
    if all(metrics.get(name) is None for name in FIGURES if name.endswith("_per_decode")):
        titles.clear()
    for title in titles.values():
        table.add_column(title, justify="right", no_wrap=True)
    is_sampled = bool(metrics.get("total_repetitions"))
    if metrics.get("n_qubits") is not None:
        table.add_row("Qubits", f"{metrics['n_qubits']} → {metrics['n_qubits_out']}")
    for name, spec in sorted(FIGURES.items(), key=lambda item: item[1].line):
        if spec.label and (text := _figure_text(name, spec, metrics)):
            costs = (metrics.get(f"{spec.costs}{each}_per_decode") for each in titles)
            text += ", noiseless" if spec.noiseless and is_sampled else ""
            table.add_row(spec.label.format_map(metrics), text, *map(_cost_text, costs))
    if metrics.get("fitted_readout") is not None:
        table.add_row(
            "Read-out", f"{metrics['fitted_readout']}, {_OBSERVABLES[metrics['observable']]}"
        )
        table.add_row("  of the", metrics["classifier_reads"])
    if metrics.get("total_repetitions"):
        table.add_row("Shots", f"{metrics['total_repetitions']:,}")
    if metrics.get("processor_seconds"):
        table.add_row("Jobs and points", f"{metrics['n_jobs']:,} and {metrics['n_points']:,}")
        table.add_row("Processor time, estimated", duration(metrics["processor_seconds"]))
    return table


def _cost_text(cost: float | None) -> str:
    return (
        ""
        if cost is None
        else format(cost, ".3g" if cost < 20 else ",.0f" if cost < 1e6 else ".1e")
    )


def _figure_text(name: str, spec: FigureSpec, metrics: Mapping[str, Any]) -> str | None:
    """A figure with its error, or why it is missing. None if it is not worth a line."""
    value, stderr = metrics.get(name), metrics.get(f"{name}_stderr")
    if value is None:
        if name in RAW and metrics.get(RAW[name]) is not None:
            return "withheld"
        return "not measured" if name == "fidelity" else None
    if name == "loader_fidelity" and value >= 1 - 1e-6:
        return None
    # From shots, the accuracy itself is the one at that many repetitions.
    if name == "test_accuracy_at_repetitions" and metrics.get("total_repetitions"):
        return None
    if not spec.has_error:
        return format(value, spec.format)
    if stderr is None:
        return f"{value:.4f} (one sample)"
    digits = min(8, 1 - math.floor(math.log10(stderr))) if 0 < stderr <= 1e-4 else 4
    style = spec.format or f".{digits}f"
    return f"{value:{style}} ± {stderr:{style}}"


def duration(seconds: float) -> str:
    """Seconds in the unit that reads best."""
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
