"""The figures of a run: their columns in a store, and how the command line and report show them.

To add one, give it a row in `FIGURES` and set it in `runs/scoring.py`. The command line imports
this module before it knows the command, so it must import neither NumPy nor Cirq.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple


class Figure(NamedTuple):
    """A value, or None if not measured, and its standard error, which one sample does not give."""

    value: float | None = None
    stderr: float | None = None


class FigureSpec(NamedTuple):
    """A row of `FIGURES`.

    Attributes:
        label: Its line's title in the terminal, if it has a line. It may name other columns.
        line: Its position among those lines, with ties in the order of the table. By default last.
        format: Of its value and error there. By default, as many places as the error supports.
        has_error: Whether it is a `Figure`, and so two columns. If not, it is a plain value.
        per_sample: Whether it is the mean of a column of `evaluate`.
        costs: What comes before `copies_per_decode` and `gates_per_decode` in the names of the
            columns with its costs, if it has any.
        noiseless: If it is computed without noise on every backend, what a note calls it.
        companions: The columns that it would mislead without, and so is never reported without.
        baselines: The columns that the report compares it with, and what it calls each.
        axis: Its title on the axis of a plot, if that is not its name.
        plot_rank: The report plots only a few figures, those of the lowest rank.
    """

    label: str | None = None
    line: float = math.inf
    format: str = ""
    has_error: bool = True
    per_sample: bool = False
    costs: str | None = None
    noiseless: str | None = None
    companions: tuple[str, ...] = ()
    baselines: Mapping[str, str] = {}
    axis: str | None = None
    plot_rank: int = 0


_PLAIN = FigureSpec(has_error=False)


def _costs(prefix: str) -> dict[str, FigureSpec]:
    return {
        f"{prefix}copies_per_decode": FigureSpec(axis="input copies per decoded state"),
        f"{prefix}gates_per_decode": FigureSpec(axis="two-qubit gates per decoded state"),
    }


def _control(name: str, label: str) -> dict[str, FigureSpec]:
    """The fidelity of another compressor, its costs, and the two-qubit gates of its encoder."""
    costs = _costs(f"{name}_")
    fidelity = FigureSpec(label, 7, costs=f"{name}_", companions=tuple(costs)[::-1])
    return {f"{name}_fidelity": fidelity, **costs, f"{name}_gates": _PLAIN}


# In the order of a run's columns. `raw_x` is the figure `x` before mitigation.
FIGURES = {
    # The input's purity and the loader's fidelity say nothing of the encoder, so they rank last.
    "input_purity": FigureSpec(
        "Input purity", 3, per_sample=True, axis="input purity", plot_rank=2
    ),
    "purity": FigureSpec("Output purity", 4, per_sample=True),
    "acceptance": FigureSpec("Acceptance", 5, per_sample=True, plot_rank=1),
    "fidelity": FigureSpec(
        "Round-trip fidelity",
        7,
        per_sample=True,
        costs="",
        companions=("two_qubit_gates", "gates_per_decode", "copies_per_decode"),
        baselines={
            "autoencoder_fidelity": "trash-qubit autoencoder",
            "fold_fidelity": "fold",
            "no_encoder_fidelity": "no encoder",
            "constant_fidelity": "one constant state",
            "autoencoder_ceiling": "autoencoder ceiling",
        },
        axis="round-trip fidelity",
    ),
    "raw_input_purity": FigureSpec("  without mitigation", 3),
    "raw_purity": FigureSpec("  without mitigation", 4),
    "raw_acceptance": FigureSpec("  without mitigation", 5),
    "raw_fidelity": FigureSpec("  without mitigation", 7),
    "loader_fidelity": FigureSpec("Loading fidelity", 2, per_sample=True, plot_rank=3),
    "amplified": FigureSpec(per_sample=True),
    "raw_amplified": FigureSpec(),
    "accuracy": FigureSpec("Accuracy", 8, ".1%"),
    "test_accuracy": FigureSpec(
        "Test accuracy",
        9,
        ".1%",
        companions=("test_accuracy_at_repetitions",),
        baselines={
            "baseline_accuracy": "classical baseline",
            "no_circuit_accuracy": "no compression",
            "no_encoder_accuracy": "no encoder",
            "majority_accuracy": "commonest class",
        },
        axis="test accuracy",
    ),
    "test_accuracy_at_repetitions": FigureSpec(
        "  at {repetitions:,} shots", 9, ".1%", axis="test accuracy from shots"
    ),
    **_costs(""),
    **_control("autoencoder", "  the autoencoder"),
    **_control("fold", "  the fold"),
    **_control("per_sample", "  the paper's fold"),
    **_control("no_encoder", "  with no encoder"),
    "autoencoder_ceiling": FigureSpec("  ceiling of autoencoders", 7, noiseless="the ceiling"),
    "constant_fidelity": FigureSpec("  one constant state", 7, noiseless="the constant state"),
    "no_encoder_accuracy": FigureSpec("  with no encoder", 9, ".1%"),
    "no_circuit_accuracy": FigureSpec("  with no compression", 9, ".1%"),
    "baseline_accuracy": FigureSpec(
        "  best classical model",
        9,
        ".1%",
        companions=("baseline_model",),
        noiseless="the classical model",
    ),
    "majority_accuracy": FigureSpec("  commonest class", 9, ".1%"),
    "no_circuit_basis": _PLAIN,
    "fitted_fold": FigureSpec("Fold", 1, has_error=False),
    "fitted_readout": _PLAIN,
    "classifier_reads": _PLAIN,
    "n_decoded": _PLAIN,
    "evaluated_on": _PLAIN,
    "n_qubits": _PLAIN,
    "n_qubits_out": _PLAIN,
    "n_qubits_run": _PLAIN,
    "truncation": _PLAIN,
    "fitted_depth": FigureSpec("Encoder's depth", 1, has_error=False),
    "two_qubit_gates": FigureSpec(has_error=False, axis="two-qubit gates"),
    "ceiling_gates": _PLAIN,
    "baseline_model": _PLAIN,
    "n_train": _PLAIN,
    "n_test": _PLAIN,
    "encoder_run_id": _PLAIN,
    # The part of a mitigated purity's error that no mean over seeds removes.
    "input_purity_shared_stderr": _PLAIN,
    "purity_shared_stderr": _PLAIN,
    "verdict": _PLAIN,
    "notes": _PLAIN,
}
# For each figure that a processor's backend mitigates, the column that keeps it as measured.
RAW = {name: f"raw_{name}" for name in FIGURES if f"raw_{name}" in FIGURES}
# No use of a state would tell fidelities apart that differ by this.
NEGLIGIBLE_FIDELITY = 1e-3
# Columns of `Store.runs` even if no run has them. The first lead its figures, and the rest trail.
HEADLINES = ("input_purity", "purity", "fidelity", "acceptance", "test_accuracy")
TRAILING = (
    *("raw_purity", "constant_fidelity", "no_circuit_accuracy", "test_accuracy_at_repetitions"),
    *("no_encoder_accuracy", "per_sample_fidelity", "fitted_fold", "gates_per_decode"),
    *("copies_per_decode", "n_jobs", "n_points", "processor_seconds"),
)


def cost_text(cost: float) -> str:
    """The copies or the gates behind a decoded state, with the digits that matter."""
    return format(cost, ".3g" if cost < 20 else ",.0f" if cost < 1e6 else ".1e")


def to_columns(metrics: Mapping[str, Any]) -> dict[str, object]:
    """A run's JSON values by column, in the order of `FIGURES`.

    A `Figure` is two columns, or none if it is missing or None. A plain value is always one.

    Raises:
        KeyError: For a name with no row in `FIGURES`, whose value would be lost.
    """
    if unknown := metrics.keys() - FIGURES.keys():
        raise KeyError(f"{sorted(unknown)} must have a row in FIGURES to be stored.")
    columns: dict[str, object] = {}
    for name, spec in FIGURES.items():
        value = metrics.get(name)
        if not spec.has_error:
            columns[name] = value
        elif value is not None:
            columns[name], columns[f"{name}_stderr"] = value
    return columns
