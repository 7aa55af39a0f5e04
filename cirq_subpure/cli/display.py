"""Figures as tables for a terminal."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from cirq_subpure.checks import printable
from cirq_subpure.figures import FIGURES, FigureSpec, cost_text

_OBSERVABLES = {"fitted": "logistic regression", "z": "the sign of ⟨Z⟩"}
_COSTS = {"copies": "Copies a\ndecode", "gates": "Two-qubit\ngates a\ndecode"}


def console(*, stderr: bool = False) -> Console:
    """A console that prints users' text as it is."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(texts: Iterable[str], numbers: Iterable[str]) -> Table:
    """A table with these headings. On a narrow terminal its text folds, and no number is cut."""
    columns = [Column(name, overflow="fold") for name in texts]
    columns += [Column(name, justify="right", no_wrap=True) for name in numbers]
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def say(*lines: str, stderr: bool = False) -> None:
    """Prints lines that may hold users' text."""
    print(printable("\n".join(lines)), file=sys.stderr if stderr else sys.stdout)


def show(title: str, metrics: Mapping[str, Any], notes: Iterable[str]) -> None:
    """Prints the figures that `metrics` has, with their errors, between a title and notes."""
    has_costs = any(metrics.get(name) is not None for name in FIGURES if "_per_decode" in name)
    titles = _COSTS if has_costs else {}
    rows = table(["Figure", "Mean ± standard error"], titles.values())
    shots = metrics.get("total_repetitions")
    if metrics.get("n_qubits"):
        rows.add_row("Qubits", "{n_qubits} → {n_qubits_out}".format_map(metrics))
    for name, spec in sorted(FIGURES.items(), key=lambda item: item[1].line):
        if spec.label and (text := _figure_text(name, spec, metrics)):
            costs = (metrics.get(f"{spec.costs}{each}_per_decode") for each in titles)
            cells = ("" if cost is None else cost_text(cost) for cost in costs)
            text += ", noiseless" if spec.noiseless and shots else ""
            rows.add_row(spec.label.format_map(metrics), text, *cells)
    if readout := metrics.get("fitted_readout"):
        rows.add_row("Read-out", f"{readout}, {_OBSERVABLES[metrics['observable']]}")
        rows.add_row("  of the", metrics["classifier_reads"])
    if shots:
        rows.add_row("Shots", f"{shots:,}")
    if seconds := metrics.get("processor_seconds"):
        rows.add_row("Jobs and points", "{n_jobs:,} and {n_points:,}".format_map(metrics))
        rows.add_row("Processor time, estimated", duration(seconds))
    say(title)
    console().print(rows)
    say(*notes)


def _figure_text(name: str, spec: FigureSpec, metrics: Mapping[str, Any]) -> str | None:
    """A figure with its error, or why it is missing. None if it is not worth a line."""
    value, stderr = metrics.get(name), metrics.get(f"{name}_stderr")
    if value is None:
        if metrics.get(f"raw_{name}") is not None:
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
