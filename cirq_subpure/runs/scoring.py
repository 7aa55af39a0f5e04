"""The results of a run: its figures beside the baselines', and what they mean."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from cirq_subpure import limits
from cirq_subpure.arrays import Reals
from cirq_subpure.backends.exact import Exact
from cirq_subpure.backends.request import Request
from cirq_subpure.backends.states import States, reordered
from cirq_subpure.baselines import autoencoder_ceiling, constant_fidelity
from cirq_subpure.baselines.classical import Samples, best_classical
from cirq_subpure.baselines.quantum import MOST_IN_GRAM, wide_ceilings
from cirq_subpure.circuits.lowering import most_two_qubit_gates, shannon_count
from cirq_subpure.circuits.readout import MOST_READ, Readout
from cirq_subpure.circuits.stage_2 import ANY_OUTCOME, ONE_OUTCOME, PER_SAMPLE, Fold
from cirq_subpure.datasets.encoding import padded_shape
from cirq_subpure.errors import LimitError
from cirq_subpure.estimates.summary import (
    Comparison,
    accuracy,
    figures_of,
    mean_with_error,
    shot_error,
)
from cirq_subpure.figures import FIGURES, Figure, to_columns
from cirq_subpure.options.settings import Settings
from cirq_subpure.recording.open_run import OpenRun
from cirq_subpure.runs.controls import Metrics, as_control, measure_controls, verdict, whole_costs
from cirq_subpure.runs.inputs import Split, is_prepared
from cirq_subpure.runs.procedure import NO_ENCODER, Procedure

_N_PICTURES = 8
_ROUNDING = 1e-6


def finish(run: OpenRun, procedure: Procedure, samples: pd.DataFrame) -> None:
    """Measures the controls of a procedure whose `measure` gave `samples`, and stores it all."""
    settings, split, encoder = procedure.settings, procedure.split, procedure.encoder
    classifier, is_simulated = procedure.classifier, procedure.backend.has_state_vectors
    metrics: Metrics = {}
    list(measure_controls(procedure, metrics))
    metrics |= _own_figures(procedure, samples) | _ceilings(procedure)
    if settings.baselines and classifier:
        metrics |= _classical_figures(split, settings.seed)
    if is_simulated and metrics["fitted_fold"] in (ONE_OUTCOME, ANY_OUTCOME):
        metrics |= _per_sample_figures(procedure)
    notes = [
        *split.notes,
        *dict.fromkeys(procedure.notes),
        *_remarks(settings, metrics, split, samples),
        *remarks_on_width(settings, metrics, classifier and classifier.readout_),
        *_remarks_on_baselines(settings, metrics, split),
    ]
    if settings.baselines:
        metrics["verdict"] = verdict(procedure, metrics)
        notes.append(metrics["verdict"])
    metrics["notes"] = "\n".join(notes)
    model = (classifier or encoder).parts()
    if split.scaler:
        model["scaler"] = split.scaler.to_dict()
    pictures = _pictures(procedure, samples) if is_simulated and split.has_vectors else None
    run.finish(to_columns(metrics), samples, model=model, pictures=pictures)


def _ceilings(procedure: Procedure) -> Metrics:
    """What no qubits, and any autoencoder of this size, could keep without noise."""
    split, n_kept = procedure.split, procedure.encoder.n_qubits_out_
    if not split.can_simulate:
        return {}
    if not split.has_vectors:
        constant, ceiling = map(mean_with_error, wide_ceilings(split.train, split.test, n_kept))
        return {"constant_fidelity": constant, "autoencoder_ceiling": ceiling}
    vectors = split.train.vectors, split.test.vectors
    figures: Metrics = {"constant_fidelity": mean_with_error(constant_fidelity(*vectors))}
    if procedure.settings.baselines:
        figures["autoencoder_ceiling"] = mean_with_error(autoencoder_ceiling(*vectors, n_kept))
        figures["ceiling_gates"] = shannon_count(split.train.n_qubits)
    return figures


def _own_figures(procedure: Procedure, samples: pd.DataFrame) -> Metrics:
    encoder, classifier, split = procedure.encoder, procedure.classifier, procedure.split
    figures = figures_of(samples) | whole_costs(procedure, samples, encoder.fitted_)
    figures["test_accuracy"] = figures.pop("accuracy", Figure())
    if procedure.decoded is not None:
        decoded = figures_of(procedure.decoded)
        figures |= {name: decoded.get(name) for name in ("fidelity", "raw_fidelity")}
        figures["n_decoded"] = len(procedure.decoded)
    if classifier:
        figures |= classifier.description()
        figures["test_accuracy_at_repetitions"] = figures["test_accuracy"]
        if not procedure.backend.takes_shots:
            draws = classifier.simulated_predictions(split.test, procedure.settings.seed)
            figures["test_accuracy_at_repetitions"] = accuracy(draws, split.test_labels)
    return figures | {
        "fitted_fold": getattr(encoder, "fold_", None),
        "evaluated_on": "test",
        "n_qubits": encoder.n_qubits_,
        "n_qubits_out": encoder.n_qubits_out_,
        "n_qubits_run": encoder.n_qubits_run_,
        "truncation": float(samples["truncation"].max()) if "truncation" in samples else None,
        "fitted_depth": encoder.depth_,
        "two_qubit_gates": most_two_qubit_gates(encoder.circuit_),
        "n_train": len(split.train),
        "n_test": len(split.test),
    }


def _classical_figures(split: Split, seed: int) -> Metrics:
    known, truth = split.train_labels, split.test_labels
    figures: Metrics = {"majority_accuracy": accuracy(pd.Series(known).mode()[0], truth)}
    # From the numbers themselves: these baselines are classical on every backend.
    vectors = (split.train.vectors, split.test.vectors) if split.has_vectors else None
    features = split.features() or vectors
    if features is not None:
        train, test = map(Samples, features, vectors or (None, None))
        name, predicted = best_classical(train, known, test, seed)
        figures |= {"baseline_model": name, "baseline_accuracy": accuracy(predicted, truth)}
    return figures


def _per_sample_figures(procedure: Procedure) -> Metrics:
    """The same Stage 1, with the paper's fold."""
    fitted, split, settings = procedure.encoder.fitted_, procedure.split, procedure.settings
    train, test = (reordered(states, fitted.order) for states in (split.train, split.test))
    try:
        if fitted.stage_2.kind == ANY_OUTCOME and settings.align:
            rng = np.random.default_rng(settings.seed)
            more = Exact().alignment(train, fitted.circuit, fitted.blocks, rng)
            fitted = dataclasses.replace(fitted, alignment=fitted.alignment + more)
        fitted = dataclasses.replace(fitted, stage_2=Fold(fitted.cut, PER_SAMPLE))
        samples = Exact().evaluate(test, fitted, Request(frozenset(["acceptance", "fidelity"])))
    except LimitError as error:
        procedure.notes.append(f"The paper's fold for each sample was left out. {error}")
        return {}
    return as_control("per_sample", procedure, samples, fitted)


def _pictures(procedure: Procedure, samples: pd.DataFrame) -> dict[str, Reals] | None:
    """A few held-out samples beside their round trips, or the heaviest state in each of those."""
    encoder, split = procedure.encoder, procedure.split
    rows = np.flatnonzero(np.isfinite(samples["copies"]))
    if not len(rows):
        return None
    states = split.test[rows[np.unique(np.linspace(0, len(rows) - 1, _N_PICTURES).astype(int))]]
    decoded = States.of(encoder.inverse_transform(encoder.transform(states))).vectors
    decoded = decoded * np.exp(1j * np.angle(np.vecdot(decoded, states.vectors)))[:, None]

    shape, image = states.form.shape or states.shape[1:], split.dataset.image_shape
    padded = padded_shape(shape)
    if len(shape) == 1 and image is not None and image[0] * image[1] == padded[0]:
        shape = padded = image
    elif len(shape) == 1:
        shape, padded = (1, *shape), (1, *padded)

    both = np.stack([states.vectors, decoded])
    images = (both.real if states.is_real else np.abs(both)).reshape(2, -1, *padded)
    original, decoded = images[..., : shape[0], : shape[1]].copy()
    return {"original": original, "decoded": decoded}


def _remarks(
    settings: Settings, metrics: Metrics, split: Split, samples: pd.DataFrame
) -> Iterator[str]:
    """Sentences to show beside the metrics."""
    if unused := settings.without_effect(has_labels=split.has_labels):
        yield f"In this run these settings have no effect: {', '.join(unused)}."
    noise = np.clip(2 * shot_error(samples, "input_purity"), _ROUNDING, 0.03)
    is_product = 1 - samples["input_purity"].mean() < noise
    needs_complex = settings.ansatz in ("ladder", "brick") and not split.train.is_real
    if is_product and settings.method == "fold":
        yield (
            "The input was already a product state, so this run cannot tell a working encoder "
            "from none. Try scrambled:6 or digits, which start entangled."
        )
    elif needs_complex and (metrics["fidelity"].value or 0) < 1 - _ROUNDING:
        yield f"The data is complex and the ansatz real. Try --ansatz complex-{settings.ansatz}."
    if metrics["fitted_fold"] == PER_SAMPLE:
        yield (
            "Stage 2's outcome and index qubit are chosen for each sample, from "
            f"{settings.repetitions:,} pilot copies of it, which its costs include."
        )
    if metrics.get("classifier_reads") == "halves":
        yield "The classifier reads the halves, and not the compact states whose fidelity is given."
    if 0 < metrics.get("n_decoded", 0) < metrics["n_test"]:
        yield f"Round trips were measured on {metrics['n_decoded']} held-out samples (--decode)."
    if metrics["n_qubits_out"] >= metrics["n_qubits"]:
        yield "No qubit is saved: a fold takes at least 2 qubits in each half."
    elif settings.baselines:
        yield from _on_fidelity(settings, metrics)
    yield from _on_accuracy(settings, metrics, split)


def remarks_on_width(
    settings: Settings, metrics: Metrics, readout: Readout | None
) -> Iterator[str]:
    """What a run left unsimulated or unread, to keep its cost down.

    Args:
        settings: The run.
        metrics: Its figures.
        readout: Its classifier's, if it has one.
    """
    n_run, n_qubits = metrics["n_qubits_run"], metrics["n_qubits"]
    if settings.method == "fold" and settings.trains_from_shots and n_run < 2 * n_qubits:
        yield (
            f"Stage 1's swap tests ran {n_run} qubits in place of {2 * n_qubits}: two copies of "
            "its light cone."
        )
    elif n_run < n_qubits:
        yield (
            f"Stage 1 ran {n_run} qubits in place of {n_qubits}: its light cone, and what holds "
            "the cone's entanglement with the rest."
        )
    if truncation := metrics.get("truncation"):
        yield (
            f"The states were matrix products, truncated by at most {truncation:.1e} "
            f"(the limit is {limits.MAX_TRUNCATION:g})."
        )
    if readout is not None and readout.width + 1 < metrics["n_qubits_out"]:
        own = (
            f"{readout.width} qubits of each half"
            if settings.method == "fold"
            else f"{readout.width + 1} compact qubits"
        )
        yield f"The classifier read the last {own} (--read-qubits)."
    if "no_circuit_accuracy" in metrics and n_qubits > MOST_READ:
        yield f"The control with no compression read the middle {MOST_READ} qubits."


def _remarks_on_baselines(settings: Settings, metrics: Metrics, split: Split) -> Iterator[str]:
    """What the baselines were given, and which were left out."""
    if settings.subsystem and "autoencoder_fidelity" in metrics:
        yield (
            "The autoencoder has no halves, so it was not told --subsystem, and chose its own "
            "trash qubits. To try others, run it with --trash."
        )
    if "baseline_model" in metrics and is_prepared(split.dataset.X):
        yield (
            "The classical models had the swept parameters as their features, which a classifier "
            "of states never sees."
        )
    noiseless = [
        spec.noiseless for name, spec in FIGURES.items() if spec.noiseless and metrics.get(name)
    ]
    if noiseless and settings.backend_kind != "exact":
        yield f"These are noiseless, and were not run on the backend: {', '.join(noiseless)}."
    if not split.can_simulate:
        yield "Left out, since they need the states simulated: the constant state and the ceiling."
    elif not split.has_vectors and len(split.train) > MOST_IN_GRAM:
        yield f"The constant state and the ceiling were fitted to {MOST_IN_GRAM} training samples."


def _on_fidelity(settings: Settings, metrics: Metrics) -> Iterator[str]:
    if losses := _losses(
        metrics, "fidelity", constant_fidelity="one constant state", no_encoder_fidelity=NO_ENCODER
    ):
        advice = "A larger --depth may help, unless noise or the data is the limit."
        yield f"On round-trip fidelity we lose to {losses}. {advice}"
    trained = "fidelity" if settings.method == "autoencoder" else "autoencoder_fidelity"
    if _losses(metrics, "autoencoder_ceiling", **{trained: "the autoencoder"}):
        yield "The ceiling binds on the training data only, so on held-out data it can be passed."


def _on_accuracy(settings: Settings, metrics: Metrics, split: Split) -> Iterator[str]:
    if "baseline_model" in metrics:
        yield f"The best classical model in cross-validation was a {metrics['baseline_model']}."
    losses = _losses(
        metrics,
        "test_accuracy",
        baseline_accuracy="the classical baseline",
        no_circuit_accuracy="no compression",
        no_encoder_accuracy=NO_ENCODER,
    )
    if not losses:
        return
    is_wide = limits.is_wide(metrics["n_qubits"])
    keeps_norm = split.scaler is not None and split.scaler.keep_norm
    can_be_dense = settings.backend == "exact" and not is_wide
    options = {
        "a larger --classifier-depth": True,
        "a larger --read-qubits": is_wide,
        "--ansatz dense": can_be_dense and settings.ansatz != "dense",
        "--keep-norm, if a row's length or sign tells its class": not keeps_norm and not is_wide,
    }
    advice = ", or ".join(option for option, applies in options.items() if applies)
    yield f"On accuracy we lose to {losses}. Try {advice}."


def _losses(metrics: Metrics, figure: str, **rivals: str) -> str:
    """Part of a sentence, which lists the rivals that beat a figure. Each is given as its name."""
    names = []
    for rival, name in rivals.items():
        ours, theirs = metrics.get(figure, Figure()), metrics.get(rival, Figure())
        if None in (ours.value, theirs.value):
            continue
        comparison = Comparison.of(*ours, *theirs)
        if comparison.loses:
            names.append(f"{name} (within error)" if comparison.is_within_error else name)
    return " and to ".join(names)
