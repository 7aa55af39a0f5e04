"""What could beat a run, on its own backend: the other method, no encoder and no compression."""

import contextlib
import dataclasses
import math
import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cirq_subpure.backends.exact import Exact
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.baselines.classical import uncompressed_predictions
from cirq_subpure.circuits.codec import FittedEncoder
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.lowering import most_two_qubit_gates
from cirq_subpure.circuits.stage_2 import PER_SAMPLE, symbolic_fold
from cirq_subpure.errors import BudgetError, LimitError
from cirq_subpure.estimates.details import CONTROL
from cirq_subpure.estimates.summary import Comparison, accuracy, figures_of, mean_with_error
from cirq_subpure.figures import NEGLIGIBLE_FIDELITY, Figure
from cirq_subpure.options.option import NamedObject
from cirq_subpure.options.settings import OPTIONS, Settings
from cirq_subpure.runs.procedure import NO_ENCODER, Procedure
from cirq_subpure.tracking import checkpointed

# Some rows of `FIGURES`, by name.
Metrics = dict[str, Any]

_NO_COMPRESSION = "no compression"
# A control gets the run's effort, and none of its circuit.
_EFFORT = ("optimizer", "restarts", "max_steps", "learning_rate", "batch_size", "train_on")
_STAGE_2 = ("n_a", "subsystem", "n_trash", "trash", "fold", "align")


def whole_costs(procedure: Procedure, samples: pd.DataFrame, encoder: FittedEncoder) -> Metrics:
    """Every copy and every two-qubit gate behind a decoded state, but those that prepare a copy."""
    copies = gates = Figure()
    if np.isfinite(samples["copies"]).all():
        mean, error = mean_with_error(samples["copies"], samples["copies_stderr"])
        assert mean is not None
        pilots, stage_2 = 0, encoder.stage_2.gates
        if encoder.stage_2.kind == PER_SAMPLE:
            pilots = procedure.settings.repetitions
            stage_2 = symbolic_fold(encoder.cut, remedy=any(samples["flip"]))
        copies = Figure(mean + pilots, error)
        with contextlib.suppress(LimitError):
            each = procedure.backend.two_qubit_gates([encoder.circuit, stage_2])
            # Each pilot passes through the encoder, and the decoder undoes it once.
            others = (pilots + 1) * procedure.backend.two_qubit_gates(encoder.circuit)
            gates = Figure(mean * each + others, error and error * each)
    return {"copies_per_decode": copies, "gates_per_decode": gates}


def as_control(
    prefix: str, procedure: Procedure, samples: pd.DataFrame, encoder: FittedEncoder
) -> Metrics:
    """The fidelity of another encoder than the run's own, and what it costs."""
    decoded = samples if procedure.decoded is None else samples.loc[procedure.decoded.index]
    figures = whole_costs(procedure, samples, encoder) | {
        "fidelity": figures_of(decoded)["fidelity"],
        "gates": most_two_qubit_gates(encoder.circuit),
    }
    return {f"{prefix}_{name}": value for name, value in figures.items()}


def other_method(procedure: Procedure) -> Settings:
    """The settings of the other method, at the run's output size or the nearest that a fold has."""
    settings, train = procedure.settings, procedure.split.train
    kept = ("train_on", "ansatz") if settings.ansatz == "dense" else _EFFORT
    n_qubits, n_out = train.n_qubits, len(procedure.encoder.planned_stage_2(train).compact)
    fewest = _fewest_in_fold(n_qubits)
    if settings.method == "fold":
        n_trash = None if n_out == fewest else n_qubits - n_out
        # It has no halves to read.
        return _with_only(settings, kept, method="autoencoder", n_trash=n_trash, readout="auto")
    n_a = None if n_out == fewest else max(n_out, fewest) - 1
    return _with_only(settings, kept, method="fold", n_a=n_a)


def _fewest_in_fold(n_qubits: int) -> int:
    return Cut.of(n_qubits).width + 1


def _with_only(settings: Settings, kept: tuple[str, ...], **changes: Any) -> Settings:
    """The settings, with the encoder's objects and its other options at their defaults."""
    defaults: dict[str, Any] = {
        name: OPTIONS[name].default
        for name in settings.arguments("Encoder")
        if name not in kept or isinstance(getattr(settings, name), NamedObject)
    }
    return dataclasses.replace(settings, **defaults | changes)


def measure_controls(own: Procedure, metrics: Metrics) -> Iterator[str]:
    """Measures each in turn, with an equal part of the budget that is left, and gives its name.

    Args:
        own: The run, which has measured. Its `notes` get what each met, or why it was left out.
        metrics: Gets their figures.
    """
    if not own.settings.baselines:
        return
    other = other_method(own)
    controls = {
        other.method: other,
        NO_ENCODER: _with_only(own.settings, _EFFORT + _STAGE_2, depth=0),
    }
    names = [*controls, _NO_COMPRESSION] if own.split.has_labels else list(controls)
    for done, name in enumerate(names):
        try:
            with checkpointed(own.backend, f"{CONTROL} {name}"):
                backend = own.backend.share(1 / (len(names) - done))
                if name in controls:
                    metrics |= _compressor(own, name, controls[name], backend)
                else:
                    metrics |= _uncompressed(own, backend)
        except (LimitError, BudgetError) as error:
            own.notes.append(f'The control "{name}" was left out. {error}')
        yield name


def _compressor(own: Procedure, name: str, settings: Settings, backend: Backend) -> Metrics:
    control = Procedure(settings, own.split, backend, name)
    samples = control.measure()
    own.notes += [
        f'In the control "{name}": {note}' for note in control.notes if note not in own.notes
    ]
    metrics = as_control(name.replace(" ", "_"), control, samples, control.encoder.fitted_)
    if control.predicted is not None:
        metrics["no_encoder_accuracy"] = accuracy(control.predicted, own.split.test_labels)
    return metrics


def _uncompressed(own: Procedure, backend: Backend) -> Metrics:
    split = own.split
    arguments = split.train, split.train_labels, split.test, own.settings
    # Choosing the basis by simulation favours the control, and saves its shots.
    judge = Exact() if split.can_simulate else None
    if backend.left.is_limited:
        # Sends nothing unless all will fit.
        uncompressed_predictions(*arguments, backend.dry_run(), judge)
    basis, labels = uncompressed_predictions(*arguments, backend, judge)
    return {"no_circuit_accuracy": accuracy(labels, split.test_labels), "no_circuit_basis": basis}


def verdict(procedure: Procedure, metrics: Metrics) -> str:
    """Which method suits the data, by fidelity and then by cost, and how to run it."""
    own, other = procedure.settings, other_method(procedure)
    ours, theirs = metrics["fidelity"], metrics.get(f"{other.method}_fidelity", Figure())
    if None in (ours.value, theirs.value):
        plain = Settings(seed=own.seed, **{name: getattr(own, name) for name in _DATA_OPTIONS})
        return (
            "Without both fidelities, this run cannot say which method suits the data. To "
            f"compare them without noise: {_command(plain)}"
        )
    costs = (metrics[f"{prefix}gates_per_decode"].value for prefix in ("", f"{other.method}_"))
    our_gates, their_gates = (math.inf if cost is None else cost for cost in costs)
    comparison = Comparison.of(*ours, *theirs)
    is_tie = comparison.is_within_error or abs(comparison.lead) < NEGLIGIBLE_FIDELITY
    if not (our_gates <= their_gates if is_tie else comparison.wins):
        own, other, ours, theirs = other, own, theirs, ours
    why = f"a fidelity of {ours.value:.3f}, against the {other.method}'s {theirs.value:.3f}"
    if is_tie:
        fewer, more = sorted([our_gates, their_gates])
        why += f": no clear gap, for {fewer:,.0f} two-qubit gates a decode against {more:,.0f}"
    n_out, n_folded = metrics["n_qubits_out"], _fewest_in_fold(metrics["n_qubits"])
    if n_out < n_folded:
        why += f", where the fold keeps {n_folded} qubits and the autoencoder only {n_out}"
    constant = metrics.get("constant_fidelity")
    if constant and constant.value >= max(ours.value, theirs.value):
        why += f", though one constant state scores {constant.value:.3f} without noise"
    return f"The {own.method} suits this data, with {why}. To run it: {_command(own)}"


_DATA_OPTIONS = [name for name, option in OPTIONS.items() if option.group == "Data"]


def _command(settings: Settings) -> str:
    """What does a run, or if it has objects among its settings, how to change their call."""
    words = ["subpure", "run", settings.data]
    for name in dict.fromkeys([*settings.changed(), "method"]):
        value, flag = getattr(settings, name), name.replace("_", "-")
        # Of the objects, only an ansatz's file has a name that the command takes.
        if isinstance(value, NamedObject) and not (name == "ansatz" and value.content):
            return f"sp.run(settings | {{'method': {settings.method!r}}})"
        if name in ("data", "yes"):
            continue
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", str(value)]
    return shlex.join(words)
