"""Figures as tables for a terminal."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from cirq_subpure.checks import printable

_RAW = "  without mitigation"
# A title may name other columns of the run.
_ROWS = {
    "loader_fidelity": "Loading fidelity",
    "input_purity": "Input purity",
    "raw_input_purity": _RAW,
    "purity": "Output purity",
    "raw_purity": _RAW,
    "acceptance": "Acceptance",
    "raw_acceptance": _RAW,
    "copies_per_decode": "Input copies a decoded state",
    "fidelity": "Round-trip fidelity",
    "raw_fidelity": _RAW,
    "constant_fidelity": "  one constant state",
    "no_encoder_fidelity": "  with no encoder",
    "autoencoder_fidelity": "  trash-qubit autoencoder",
    "autoencoder_ceiling": "  ceiling of such autoencoders",
    "accuracy": "Accuracy",
    "test_accuracy": "Test accuracy",
    "test_accuracy_at_repetitions": "  at {repetitions:,} shots",
    "no_circuit_accuracy": "  regression with no circuit",
    "baseline_accuracy": "  best classical model",
    "majority_accuracy": "  commonest class",
}
_GATES = {
    "fidelity": "two_qubit_gates",
    "no_encoder_fidelity": "no_encoder_gates",
    "autoencoder_fidelity": "autoencoder_gates",
    "autoencoder_ceiling": "ceiling_gates",
}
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
    table = Table("Figure", "Mean ± standard error", box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("Two-qubit\ngates", justify="right", no_wrap=True)
    if metrics.get("n_qubits") is not None:
        table.add_row("Qubits", f"{metrics['n_qubits']} → {metrics['n_qubits_out']}")
    if metrics.get("fitted_depth") is not None:
        table.add_row("Encoder's depth", str(metrics["fitted_depth"]))
    for name, title in _ROWS.items():
        gates = metrics.get(_GATES.get(name, ""))
        bound = "" if gates is None else f"≤ {gates:,}"
        if _is_worth_a_row(name, metrics):
            figure = _figure(name, metrics[name], metrics[f"{name}_stderr"])
            table.add_row(title.format_map(metrics), figure, bound)
        elif metrics.get(f"raw_{name}") is not None:
            table.add_row(title, "withheld", bound)
        elif name == "fidelity":
            table.add_row(title, "not measured (see --decode)", bound)
    if metrics.get("test_accuracy") is not None:
        observable = _OBSERVABLES[metrics["observable"]]
        table.add_row("Read-out", f"{metrics['readout']}, {observable}")
    if metrics.get("total_repetitions"):
        table.add_row("Shots", f"{metrics['total_repetitions']:,}")
    if metrics.get("processor_seconds"):
        table.add_row("Jobs and points", f"{metrics['n_jobs']:,} and {metrics['n_points']:,}")
        table.add_row("Processor time, estimated", duration(metrics["processor_seconds"]))
    return table


def _is_worth_a_row(name: str, metrics: Mapping[str, Any]) -> bool:
    if metrics.get(name) is None:
        return False
    if name == "loader_fidelity":
        return bool(metrics[name] < 1 - 1e-6)
    # From shots, the accuracy itself is the one at that many repetitions.
    return name != "test_accuracy_at_repetitions" or not metrics.get("total_repetitions")


def _figure(name: str, value: float, stderr: float | None) -> str:
    if stderr is None:
        return f"{value:.4f} (one sample)"
    if "accuracy" in name:
        return f"{value:.1%} ± {stderr:.1%}"
    if name == "copies_per_decode":
        return f"{value:.2f} ± {stderr:.2f}"
    digits = 4 if stderr > 1e-4 else min(8, 1 - math.floor(math.log10(max(stderr, 1e-12))))
    return f"{value:.{digits}f} ± {stderr:.{digits}f}"


def duration(seconds: float) -> str:
    """Seconds in the unit that reads best."""
    for unit, size in (("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
