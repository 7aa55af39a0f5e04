"""The results of a run: its figures beside the baselines', and what they mean."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from cirq_subpure import baselines, limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends.exact import Exact
from cirq_subpure.backends.request import Request
from cirq_subpure.backends.states import States, reordered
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
from cirq_subpure.runs.controls import Controls, as_control, whole_costs
from cirq_subpure.runs.inputs import Split, is_prepared
from cirq_subpure.runs.procedure import Procedure

_N_PICTURES = 8
# Matrix product states of more qubits are not written out for the baselines.
_MOST_QUBITS_AS_VECTORS = 20


def finish(run: OpenRun, procedure: Procedure, samples: pd.DataFrame) -> None:
    """Measures the controls of a procedure whose `measure` gave `samples`, and stores it all."""
    settings, split, controls = procedure.settings, procedure.split, Controls(procedure)
    readout = None if procedure.classifier is None else procedure.classifier.readout_
    has_vectors, is_simulated = _has_vectors(split), procedure.backend.has_state_vectors
    list(controls.measure())
    metrics = _own_figures(procedure, samples) | controls.metrics | _ceilings(procedure)
    if settings.baselines and readout is not None:
        metrics |= _classical_figures(procedure)
    if is_simulated and procedure.encoder.fitted_.stage_2.kind in (ONE_OUTCOME, ANY_OUTCOME):
        metrics |= _per_sample_figures(procedure)
    metrics["verdict"] = controls.verdict(metrics)
    notes = [
        *split.notes,
        *dict.fromkeys(procedure.warnings),
        *controls.notes,
        *remarks(settings, metrics, split, is_product=_was_a_product(samples)),
        *remarks_on_width(settings, metrics, readout),
        *remarks_on_baselines(settings, metrics, split, has_vectors=has_vectors),
        *filter(None, [metrics["verdict"]]),
    ]
    metrics["notes"] = "\n".join(notes)
    pictures = _pictures(procedure, samples) if is_simulated and has_vectors else None
    run.finish(to_columns(metrics), samples, model=_model(procedure), pictures=pictures)


def _has_vectors(split: Split) -> bool:
    is_small = not split.train.are_mps or split.train.n_qubits <= _MOST_QUBITS_AS_VECTORS
    return split.can_simulate and is_small


def _ceilings(procedure: Procedure) -> dict[str, Any]:
    """What no qubits, and any autoencoder of this size, could keep without noise."""
    split, n_kept = procedure.split, procedure.encoder.n_qubits_out_
    if not split.can_simulate:
        return {"constant_fidelity": None}
    if _has_vectors(split):
        vectors = split.train.vectors, split.test.vectors
        constant = baselines.constant_fidelity(*vectors)
        ceiling = (
            baselines.autoencoder_ceiling(*vectors, n_kept)
            if procedure.settings.baselines
            else None
        )
    else:
        constant, ceiling = wide_ceilings(split.train, split.test, n_kept)
    figures: dict[str, Any] = {"constant_fidelity": mean_with_error(constant)}
    if ceiling is not None:
        figures["autoencoder_ceiling"] = mean_with_error(ceiling)
    if ceiling is not None and _has_vectors(split):
        figures["ceiling_gates"] = shannon_count(split.train.n_qubits)
    return figures


def _own_figures(procedure: Procedure, samples: pd.DataFrame) -> dict[str, Any]:
    encoder, split = procedure.encoder, procedure.split
    figures = figures_of(samples)
    figures["test_accuracy"] = figures.pop("accuracy", Figure())
    others: dict[str, Any] = {}
    if procedure.decoded is not None:
        decoded = figures_of(procedure.decoded)
        figures |= {name: decoded[name] for name in ("fidelity", "raw_fidelity") if name in decoded}
        others["n_decoded"] = len(procedure.decoded)
    if procedure.classifier is not None:
        others |= procedure.classifier.description()
        predicted = samples["predicted"].to_numpy()
        if not procedure.backend.takes_shots:
            predicted = procedure.classifier.simulated_predictions(
                split.test, procedure.settings.seed
            )
        figures["test_accuracy_at_repetitions"] = accuracy(predicted, samples["label"])
    return {
        **figures,
        **others,
        **whole_costs(procedure, samples, encoder.fitted_),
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


def _classical_figures(procedure: Procedure) -> dict[str, Any]:
    split = procedure.split
    known, truth = split.train_labels, split.test_labels
    figures: dict[str, Any] = {"majority_accuracy": accuracy(pd.Series(known).mode()[0], truth)}
    # From the numbers themselves: these baselines are classical on every backend.
    vectors = (split.train.vectors, split.test.vectors) if _has_vectors(split) else None
    features = split.features() or vectors
    if features is not None:
        train, test = map(Samples, features, vectors or (None, None))
        name, predicted = best_classical(train, known, test, procedure.settings.seed)
        figures |= {"baseline_model": name, "baseline_accuracy": accuracy(predicted, truth)}
    return figures


def _per_sample_figures(procedure: Procedure) -> dict[str, Any]:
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
        procedure.warnings.append(f"The paper's fold for each sample was left out. {error}")
        return {}
    return as_control("per_sample", procedure, samples, fitted)


def _was_a_product(samples: pd.DataFrame) -> bool:
    noise = np.clip(2 * shot_error(samples, "input_purity"), 1e-6, 0.03)
    return bool(1 - samples["input_purity"].mean() < noise)


def _model(procedure: Procedure) -> dict[str, Any]:
    model: dict[str, Any] = {"encoder": procedure.encoder.to_dict()}
    if procedure.split.scaler is not None:
        model["scaler"] = procedure.split.scaler.to_dict()
    if procedure.classifier is not None:
        model["classifier"] = procedure.classifier.to_dict()
    return model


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

    def as_images(vectors: Amplitudes) -> Reals:
        shown = vectors.real if states.is_real else np.abs(vectors)
        return shown.reshape(-1, *padded)[:, : shape[0], : shape[1]].copy()

    return {"original": as_images(states.vectors), "decoded": as_images(decoded)}


_ROUNDING = 1e-6


def remarks(
    settings: Settings, metrics: dict[str, Any], split: Split, *, is_product: bool
) -> Iterator[str]:
    """Sentences to show beside the metrics.

    Args:
        settings: The run.
        metrics: Its figures.
        split: Its data.
        is_product: Whether that was a product across the cut to begin with.
    """
    unused = settings.without_effect(has_labels=metrics["test_accuracy"].value is not None)
    if unused:
        yield f"In this run these settings have no effect: {', '.join(unused)}."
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
    settings: Settings, metrics: dict[str, Any], readout: Readout | None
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


def remarks_on_baselines(
    settings: Settings, metrics: dict[str, Any], split: Split, *, has_vectors: bool
) -> Iterator[str]:
    """What the baselines were given, and which were left out.

    Args:
        settings: The run.
        metrics: Its figures.
        split: Its data.
        has_vectors: Whether the baselines had state vectors.
    """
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
    if has_vectors:
        return
    if not split.can_simulate:
        yield "Left out, since they need the states simulated: the constant state and the ceiling."
    elif len(split.train) > MOST_IN_GRAM:
        yield f"The constant state and the ceiling were fitted to {MOST_IN_GRAM} training samples."


def _on_fidelity(settings: Settings, metrics: dict[str, Any]) -> Iterator[str]:
    names = FIGURES["fidelity"].baselines
    losses = _losses(
        metrics["fidelity"],
        {names[each]: metrics.get(each) for each in ("constant_fidelity", "no_encoder_fidelity")},
    )
    if losses:
        advice = "A larger --depth may help, unless noise or the data is the limit."
        yield f"On round-trip fidelity we lose to {losses}. {advice}"
    trained = (
        metrics["fidelity"]
        if settings.method == "autoencoder"
        else metrics.get("autoencoder_fidelity")
    )
    if _losses(metrics.get("autoencoder_ceiling", Figure()), {"it": trained}):
        yield "The ceiling binds on the training data only, so on held-out data it can be passed."


def _on_accuracy(settings: Settings, metrics: dict[str, Any], split: Split) -> Iterator[str]:
    if "baseline_model" in metrics:
        yield f"The best classical model in cross-validation was a {metrics['baseline_model']}."
    baselines = {
        "the classical baseline": metrics.get("baseline_accuracy"),
        "no compression": metrics.get("no_circuit_accuracy"),
        "no encoder": metrics.get("no_encoder_accuracy"),
    }
    losses = _losses(metrics["test_accuracy"], baselines)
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


def _losses(ours: Figure, baselines: dict[str, Figure | None]) -> str:
    """The names of the baselines whose figures are the higher, as part of a sentence."""
    names = []
    for name, theirs in baselines.items():
        if theirs is None or ours.value is None or theirs.value is None:
            continue
        comparison = Comparison.of(ours.value, ours.stderr, theirs.value, theirs.stderr)
        if comparison.loses:
            names.append(f"{name} (within error)" if comparison.is_within_error else name)
    return " and to ".join(names)
