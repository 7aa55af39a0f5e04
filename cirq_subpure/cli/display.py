"""Figures as tables for a terminal."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from cirq_subpure.checks import printable

_ROWS = {
    "input_purity": "Input purity",
    "raw_input_purity": "  without mitigation",
    "purity": "Output purity",
    "raw_purity": "  without mitigation",
    "acceptance": "Acceptance",
    "raw_acceptance": "  without mitigation",
    "fidelity": "Round-trip fidelity",
    "no_encoder_fidelity": "  with no encoder",
    "autoencoder_fidelity": "  trash-qubit autoencoder",
    "autoencoder_ceiling": "  ceiling of such autoencoders",
    "accuracy": "Accuracy",
    "test_accuracy": "Test accuracy",
    "baseline_accuracy": "  classical baseline (SVM)",
    "majority_accuracy": "  commonest class",
}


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
    table = Table("Figure", "Mean ± standard error", box=box.SIMPLE_HEAD)
    if metrics.get("n_qubits") is not None:
        table.add_row("Qubits", f"{metrics['n_qubits']} → {metrics['n_qubits_out']}")
    for name, title in _ROWS.items():
        if metrics.get(name) is not None:
            table.add_row(title, _figure(name, metrics[name], metrics[f"{name}_stderr"]))
        elif name == "fidelity":
            table.add_row(title, "not measured (see --decode)")
    if metrics.get("two_qubit_gates") is not None:
        table.add_row("Two-qubit gates, with alignment", f"at most {metrics['two_qubit_gates']:,}")
    if metrics.get("total_repetitions"):
        table.add_row("Shots", f"{metrics['total_repetitions']:,}")
    return table


def _figure(name: str, value: float, stderr: float | None) -> str:
    if stderr is None:
        return f"{value:.4f} (one sample)"
    if name.endswith("accuracy"):
        return f"{value:.1%} ± {stderr:.1%}"
    digits = 4 if stderr > 1e-4 else min(8, 1 - math.floor(math.log10(max(stderr, 1e-12))))
    return f"{value:.{digits}f} ± {stderr:.{digits}f}"


def duration(seconds: float) -> str:
    """Seconds in the unit that reads best."""
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
