"""The results of a run: its figures beside the baselines', its model and its pictures."""

import dataclasses

import numpy as np
import pandas as pd

from cirq_subpure import baselines
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.circuits.synthesis import most_two_qubit_gates
from cirq_subpure.datasets.encoding import padded_shape
from cirq_subpure.estimates.summary import (
    Figure,
    accuracy,
    figures_of,
    mean_with_error,
    shot_error,
)
from cirq_subpure.recording.results import Metrics, ModelState, Pictures, Results
from cirq_subpure.runs.procedure import Procedure
from cirq_subpure.runs.remarks import remarks

_N_PICTURES = 8


def results_of(procedure: Procedure, samples: pd.DataFrame) -> Results:
    """What to store of a procedure, whose `measure` gave `samples`."""
    metrics = _own_metrics(procedure, samples)
    is_simulated = procedure.backend.has_state_vectors
    if procedure.settings.baselines and procedure.classifier is not None:
        metrics = _with_classical_baselines(metrics, procedure)
    if procedure.settings.baselines and is_simulated:
        metrics = _with_quantum_baselines(metrics, procedure)
    found = remarks(
        procedure.settings,
        metrics,
        is_complex=not procedure.split.train.is_real,
        is_product=_was_a_product(samples),
    )
    notes = "\n".join([*procedure.split.notes, *procedure.warnings, *found])
    pictures = _pictures(procedure) if is_simulated else None
    return Results(dataclasses.replace(metrics, notes=notes), _model(procedure), samples, pictures)


def _own_metrics(procedure: Procedure, samples: pd.DataFrame) -> Metrics:
    encoder, split = procedure.encoder, procedure.split
    is_labelled = "label" in samples
    metrics = Metrics(
        test_accuracy=accuracy(samples["predicted"], samples["label"]) if is_labelled else Figure(),
        evaluated_on="test",
        n_qubits=encoder.n_qubits_,
        n_qubits_out=encoder.n_qubits_out_,
        fitted_depth=encoder.depth_,
        two_qubit_gates=most_two_qubit_gates(encoder.circuit_),
        n_train=len(split.train),
        n_test=len(split.test),
    )
    return metrics.with_figures(figures_of(samples))


def _with_classical_baselines(metrics: Metrics, procedure: Procedure) -> Metrics:
    split = procedure.split
    known, truth = split.labels_of(split.train), split.labels_of(split.test)
    # From the numbers themselves: this baseline is classical on every backend.
    predicted = baselines.classical_predictions(
        split.train.vectors, known, split.test.vectors, procedure.settings.seed
    )
    return dataclasses.replace(
        metrics,
        baseline_accuracy=accuracy(predicted, truth),
        majority_accuracy=accuracy(pd.Series(known).mode()[0], truth),
    )


def _with_quantum_baselines(metrics: Metrics, procedure: Procedure) -> Metrics:
    encoder = procedure.encoder
    train, test = procedure.split.train.vectors, procedure.split.test.vectors
    unencoded = baselines.no_encoder_fidelity(train, test, encoder.fitted_.cut)
    trained = baselines.autoencoder_fidelity(
        train, test, encoder, seed=procedure.settings.seed, backend=procedure.backend
    )
    ceiling = baselines.autoencoder_ceiling(train, test, encoder.n_qubits_out_)
    return dataclasses.replace(
        metrics,
        no_encoder_fidelity=mean_with_error(unencoded),
        autoencoder_fidelity=mean_with_error(trained),
        autoencoder_ceiling=mean_with_error(ceiling),
    )


def _was_a_product(samples: pd.DataFrame) -> bool:
    noise = np.clip(2 * shot_error(samples, "input_purity"), 1e-6, 0.03)
    return bool(1 - samples["input_purity"].mean() < noise)


def _model(procedure: Procedure) -> ModelState:
    model = ModelState(encoder=procedure.encoder.to_dict())
    if procedure.split.scaler is not None:
        model["scaler"] = procedure.split.scaler.to_dict()
    if procedure.classifier is not None:
        model["classifier"] = procedure.classifier.to_dict()
    return model


def _pictures(procedure: Procedure) -> Pictures:
    """A few held-out samples beside their round trips."""
    encoder, split = procedure.encoder, procedure.split
    states = split.test[np.unique(np.linspace(0, len(split.test) - 1, _N_PICTURES).astype(int))]
    decoded = encoder.inverse_transform(encoder.transform(states))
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

    return Pictures(original=as_images(states.vectors), decoded=as_images(decoded))
