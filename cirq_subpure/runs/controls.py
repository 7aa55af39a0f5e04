"""What could beat a run, on its own backend: the other method, no encoder and no compression."""

import contextlib
import dataclasses
import functools
import math
import shlex
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from cirq_subpure.backends.exact import Exact
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.baselines import classical
from cirq_subpure.circuits.codec import FittedEncoder
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.lowering import most_two_qubit_gates
from cirq_subpure.circuits.stage_2 import PER_SAMPLE, symbolic_fold
from cirq_subpure.datasets.encoding import Labels
from cirq_subpure.errors import BudgetError, LimitError
from cirq_subpure.estimates.details import CONTROL
from cirq_subpure.estimates.summary import Comparison, accuracy, figures_of, mean_with_error
from cirq_subpure.figures import Figure
from cirq_subpure.options.option import NamedObject
from cirq_subpure.options.settings import OPTIONS, Settings
from cirq_subpure.runs.procedure import NO_ENCODER, Procedure
from cirq_subpure.tracking import checkpointed

_NO_COMPRESSION = "no compression"
# A control gets the run's effort, and none of its circuit.
_EFFORT = ("optimizer", "restarts", "max_steps", "learning_rate", "batch_size", "train_on")
_SIZE = ("n_a", "subsystem", "n_trash", "trash")


def whole_costs(
    procedure: Procedure, samples: pd.DataFrame, encoder: FittedEncoder
) -> dict[str, Any]:
    """Every copy and every two-qubit gate behind a decoded state, but those that prepare a copy."""
    backend, stage_2 = procedure.backend, encoder.stage_2
    if not np.isfinite(samples["copies"]).all():
        return {"copies_per_decode": Figure(), "gates_per_decode": Figure()}
    copies, error = mean_with_error(samples["copies"], samples["copies_stderr"])
    pilots, gates = 0, stage_2.gates
    if stage_2.kind == PER_SAMPLE:
        pilots = procedure.settings.repetitions
        gates = symbolic_fold(encoder.cut, remedy=bool(samples["flip"].any()))
    assert copies is not None
    costs = {"copies_per_decode": Figure(copies + pilots, error), "gates_per_decode": Figure()}
    with contextlib.suppress(LimitError):
        each, once = (backend.two_qubit_gates([encoder.circuit, then]) for then in (gates, []))
        costs["gates_per_decode"] = Figure(
            copies * each + (pilots + 1) * once, error and error * each
        )
    return costs


def as_control(
    prefix: str, procedure: Procedure, samples: pd.DataFrame, encoder: FittedEncoder
) -> dict[str, Any]:
    """The fidelity of another encoder than the run's own, and what it costs."""
    figures = whole_costs(procedure, samples, encoder) | {
        "fidelity": figures_of(
            samples if procedure.decoded is None else samples.loc[procedure.decoded.index]
        )["fidelity"],
        "gates": most_two_qubit_gates(encoder.circuit),
    }
    return {f"{prefix}_{name}": value for name, value in figures.items()}


class Controls:
    """Those of a procedure that has measured. Each has an equal part of what its budget left.

    Attributes:
        other: The settings of the other method.
        metrics: The figures of those that have been measured.
        notes: Why any was left out, and what each met.
    """

    def __init__(self, procedure: Procedure) -> None:
        self._own, settings = procedure, procedure.settings
        self.metrics: dict[str, Any] = {}
        self.notes: list[str] = []
        is_fold = settings.method == "fold"
        kept = [name for name in _EFFORT if not isinstance(getattr(settings, name), NamedObject)]
        self.other = self._with_only(kept, method="autoencoder" if is_fold else "fold")
        if settings.ansatz == "dense":
            self.other = self._with_only(["train_on"], method=self.other.method, ansatz="dense")
        n_qubits = procedure.split.train.n_qubits
        n_out = len(procedure.encoder.planned_stage_2(procedure.split.train).compact)
        if n_out != Cut.of(n_qubits).width + 1:
            # The same output size, or the nearest that a fold has.
            n_a = min(max(n_out - 1, (n_qubits + 1) // 2), n_qubits - 1)
            size: dict[str, Any] = {"n_trash": n_qubits - n_out} if is_fold else {"n_a": n_a}
            self.other = dataclasses.replace(self.other, **size)
        self._unencoded = self._with_only([*kept, *_SIZE, "fold", "align"], depth=0)

    def _with_only(self, kept: list[str], **changes: Any) -> Settings:
        """The run's settings, with the encoder's other options at their defaults."""
        defaults: dict[str, Any] = {
            name: option.default
            for name, option in OPTIONS.items()
            if option.group == "Encoder" and name not in kept
        }
        return dataclasses.replace(self._own.settings, **defaults | changes)

    def measure(self) -> Iterator[str]:
        """Measures each in turn, and gives its name once it has."""
        own = self._own
        if not own.settings.baselines:
            return
        controls: dict[str, Callable[[Backend], dict[str, Any]]] = {
            self.other.method: functools.partial(self._compressor, self.other.method, self.other),
            NO_ENCODER: functools.partial(self._compressor, NO_ENCODER, self._unencoded),
        }
        if own.split.has_labels:
            controls[_NO_COMPRESSION] = self._uncompressed
        for done, (name, control) in enumerate(controls.items()):
            try:
                with checkpointed(own.backend, f"{CONTROL} {name}"):
                    self.metrics |= control(own.backend.share(1 / (len(controls) - done)))
            except (LimitError, BudgetError) as error:
                self.notes.append(f'The control "{name}" was left out. {error}')
            yield name

    def _compressor(self, name: str, settings: Settings, backend: Backend) -> dict[str, Any]:
        # The classical baselines have been checked for.
        settings = dataclasses.replace(settings, baselines=False)
        control = Procedure(settings, self._own.split, backend, name)
        samples = control.measure()
        self.notes += [
            f'In the control "{name}": {note}'
            for note in dict.fromkeys(control.warnings)
            if note not in self._own.warnings
        ]
        metrics = as_control(name.replace(" ", "_"), control, samples, control.encoder.fitted_)
        if control.predicted is not None:
            metrics["no_encoder_accuracy"] = accuracy(control.predicted, control.split.test_labels)
        return metrics

    def _uncompressed(self, backend: Backend) -> dict[str, Any]:
        split, settings = self._own.split, self._own.settings
        # Choosing the basis by simulation favours the control, and saves its shots.
        judge = Exact() if split.can_simulate else None

        def predict(backend: Backend) -> tuple[str, Labels]:
            arguments = split.train, split.train_labels, split.test, settings, backend, judge
            return classical.uncompressed_predictions(*arguments)

        if backend.left.is_limited:
            # Sends nothing unless all will fit.
            predict(backend.dry_run())
        basis, predicted = predict(backend)
        return {
            "no_circuit_accuracy": accuracy(predicted, split.test_labels),
            "no_circuit_basis": basis,
        }

    def verdict(self, metrics: dict[str, Any]) -> str | None:
        """Which method suits the data, by fidelity and then by cost, and how to run it."""
        own, other = self._own.settings, self.other
        if not own.baselines:
            return None
        prefixes = {own.method: "", other.method: f"{other.method}_"}
        ours, theirs = (metrics.get(f"{each}fidelity", Figure()) for each in prefixes.values())
        if ours.value is None or theirs.value is None:
            return (
                "Without both fidelities, this run cannot say which method suits the data. To "
                f"compare them without noise: {_command(Settings(**_of_data(own)))}"
            )
        gates = {
            method: math.inf
            if (cost := metrics[f"{prefix}gates_per_decode"].value) is None
            else cost
            for method, prefix in prefixes.items()
        }
        comparison = Comparison.of(ours.value, ours.stderr, theirs.value, theirs.stderr)
        is_tie = comparison.is_within_error or abs(comparison.lead) < _NO_MATTER
        is_ours = gates[own.method] <= gates[other.method] if is_tie else comparison.wins
        (winner, best), (loser, worse) = [(own, ours), (other, theirs)][:: 1 if is_ours else -1]
        why = f"a fidelity of {best.value:.3f}, against the {loser.method}'s {worse.value:.3f}"
        if is_tie:
            why += (
                f", and {gates[winner.method]:,.0f} two-qubit gates a decode"
                f" against {gates[loser.method]:,.0f}"
            )
        constant = metrics["constant_fidelity"]
        if constant is not None and constant.value >= max(ours.value, theirs.value):
            why += f", though one constant state scores {constant.value:.3f} without noise"
        return f"The {winner.method} suits this data, with {why}. To run it: {_command(winner)}"


# No use of a state would tell fidelities apart that differ by this.
_NO_MATTER = 1e-3


def _of_data(settings: Settings) -> dict[str, Any]:
    names = [name for name, option in OPTIONS.items() if option.group == "Data"]
    return {name: getattr(settings, name) for name in (*names, "seed")}


def _command(settings: Settings) -> str:
    """What does a run, or if it has objects among its settings, how to change their call."""
    values = {name: getattr(settings, name) for name in settings.changed()}
    values = {**values, "method": settings.method}
    if any(
        isinstance(value, NamedObject) and not value.content for value in values.values()
    ) or isinstance(settings.data, NamedObject):
        return f"sp.run(settings | {{'method': {settings.method!r}}})"
    words = ["subpure", "run", str(values.pop("data", settings.data))]
    for name, value in values.items():
        flag = name.replace("_", "-")
        if name != "yes":
            words += (
                [f"--{'no-' * (not value)}{flag}"]
                if isinstance(value, bool)
                else [f"--{flag}", str(value)]
            )
    return shlex.join(words)
