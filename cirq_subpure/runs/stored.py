"""Using a stored run's fitted model."""

import os
from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from cirq_subpure import tracking
from cirq_subpure.backends.exact import as_backend
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import Data, States
from cirq_subpure.checks import counted, did_you_mean, listed
from cirq_subpure.datasets import Dataset
from cirq_subpure.datasets.encoding import Labels
from cirq_subpure.datasets.scaling import Scaler
from cirq_subpure.models.autoencoder import compressor_from_dict
from cirq_subpure.models.classifier import CompressedClassifier
from cirq_subpure.models.compressor import Compressor
from cirq_subpure.options.settings import OPTIONS, READING_OPTIONS, Settings
from cirq_subpure.runs.inputs import checked_labels, features, read_dataset
from cirq_subpure.store import Store


class _Parts:
    """The fitted parts of a run, or of the run that it measured."""

    def __init__(self, store: Store, run_id: str, backend: Backend | None) -> None:
        row = store.run(run_id)
        while row.get("measurement") and row["parent_run_id"]:
            row = store.run(row["parent_run_id"])
        run_id = row["run_id"]
        self.settings, state = store.settings(run_id), store.attachment(run_id, "model")
        self.scaler = Scaler.from_dict(state["scaler"]) if "scaler" in state else None
        self.encoder, self.classifier = compressor_from_dict(state["encoder"]), None
        # A store that may only be read still gives its models.
        self.encoder.set_params(backend=backend, store=store if os.access(store, os.W_OK) else None)
        if "classifier" in state:
            self.classifier = CompressedClassifier.from_dict(state["classifier"], self.encoder)
        self.model = self.classifier or self.encoder
        self.model.run_id_ = self.encoder.run_id_ = run_id

    def states(self, X: Data, name: str | None = None) -> States:
        if self.scaler is not None:
            if isinstance(X, States):
                raise ValueError("The run scaled its features, so it cannot take prepared states.")
            X = self.scaler.transform(X)
        states = States.of(X, name)
        self.encoder.input_form_.check(states.form, self.encoder)
        return states


def load_model(
    store: str | os.PathLike[str], run_id: str, *, backend: Backend | None = None
) -> CompressedClassifier | Compressor | Pipeline:
    """A run's fitted `CompressedClassifier`, or its encoder if it had no labels.

    If the run scaled its data, the result is a `Pipeline` that starts with the fitted scaler.
    Shots that it takes are recorded in the store, as children of the run.

    Args:
        store: A `Store` or its path.
        run_id: The run, or a unique prefix.
        backend: Where the model is to run; exact by default, wherever it was fitted.
    """
    parts = _Parts(Store(store), run_id, backend)
    if parts.scaler is None:
        return parts.model
    return Pipeline([("scaler", parts.scaler), ("model", parts.model)])


def apply(
    store: str | os.PathLike[str],
    run_id: str,
    data: Data | os.PathLike[str],
    *,
    label: int | str | None = None,
    labels: ArrayLike | None = None,
    backend: Backend | None = None,
    decode: bool = False,
    repeat: int = 0,
    **reading: object,
) -> pd.DataFrame:
    """Evaluates a stored model on new data. If that takes shots, it is a child of the model's run.

    Args:
        store: A `Store` or its path.
        run_id: The run, or a unique prefix.
        data: Whatever `fit` takes, or a path or a name as for `subpure run`. A file is resized
            as the run's was, and cut down to its `classes`.
        label: A file's label column. By default the run's, if the file has it.
        labels: For data that is an object, a label for each sample.
        backend: Where to run; exact by default.
        decode: As for `SubsystemEncoder.evaluate`.
        repeat: Raise it to take new shots where the store has this measurement already.
        **reading: A file's `header`, `decimal`, `drop` and `keep`. By default as for `label`.

    Returns:
        The rows of `SubsystemEncoder.evaluate`, with `predicted` if the run has a classifier and
        `label` if the data has labels, unless none is among the classifier's. The index counts the
        data's rows from 0, `attrs["notes"]` says what was read and which labels are unknown, and
        `attrs["run_id"]` is the child run, if any.
    """
    for option in reading:
        if option not in READING_OPTIONS:
            hint = did_you_mean(option, READING_OPTIONS)
            raise ValueError(f"apply has no option {option!r}.{hint}")
    given = {key: value for key, value in {"label": label, **reading}.items() if value is not None}
    parts = _Parts(Store(store), run_id, backend)
    if isinstance(data, str | os.PathLike):
        if labels is not None:
            raise ValueError(f"labels go with data that is an object. For {data}, give label.")
        name = os.fspath(data)
        states, labels, notes = _read_classes(parts, name, given)
    else:
        if given:
            raise ValueError(
                f"{next(iter(given))} says how to read a file. For an object, give labels."
            )
        name, notes = None, []
        states = parts.states(data)
        labels = checked_labels(labels, len(states), Dataset.name)
    labels, on_labels = _scorable(labels, parts.classifier)

    def measure(backend: Backend) -> pd.DataFrame:
        samples = parts.encoder.evaluate(states, backend=backend, decode=decode)
        if labels is not None:
            samples.insert(0, "label", labels)
        if parts.classifier is not None:
            samples.insert(0, "predicted", parts.classifier.predict(states, backend=backend))
        return samples

    samples = tracking.measured(
        parts.model,
        as_backend(backend),
        states,
        lambda backend: backend.atomic(measure),
        {"measurement": "apply", "decode": decode, "repeat": OPTIONS["repeat"].check(repeat)},
        shown={"data": name, **parts.encoder.settings_},
        also_hashed=[None if labels is None else labels.tolist()],
        notes=on_labels,
    )
    samples.attrs["notes"] = [*notes, *on_labels]
    return samples


def _scorable(
    labels: Labels | None, classifier: CompressedClassifier | None
) -> tuple[Labels | None, list[str]]:
    """The labels, unless the classifier knows none of them, and a note on any that it does not."""
    if labels is None or classifier is None:
        return labels, []
    classes = classifier.classes_.tolist()
    unknown = [label for label in labels.tolist() if label not in classes]
    if not unknown:
        return labels, []
    mismatch = (
        f"The model's classes are {listed(classes)}, and the data has "
        f"{counted(len(unknown), 'sample')} labelled {listed(dict.fromkeys(unknown))}."
    )
    if len(unknown) < len(labels):
        return labels, [f"{mismatch} The accuracy counts those as wrong."]
    return None, [f"{mismatch} No label matches, so there is no accuracy. Rename the labels."]


def _read_classes(
    parts: _Parts, data: str, given: Mapping[str, object]
) -> tuple[States, Labels | None, list[str]]:
    """The samples of the run's classes, their labels, and notes on what was read."""
    states, dataset = _read(parts, data, given)
    classes = parts.settings.get("classes")
    if not classes or dataset.y is None or parts.classifier is None:
        return states, dataset.y, dataset.notes
    known = np.isin(dataset.y, parts.classifier.classes_)
    if not known.any():
        raise ValueError(f"{data} has none of the run's classes, {classes}.")
    note = f"Kept the {known.sum():,} samples of the run's classes."
    return states[known], dataset.y[known], [*dataset.notes, note]


def _read(parts: _Parts, data: str, given: Mapping[str, object]) -> tuple[States, Dataset]:
    """Data as the run read its own, but for the reading options that are `given`."""
    stored = parts.settings
    plain = {"data": data, "resize": stored.get("resize"), "seed": stored.get("seed", 0)}
    as_run = {name: stored.get(name) for name in READING_OPTIONS}
    # New data often comes without the run's label column, or in a cleaner file.
    ways = [as_run, {**as_run, "label": None}, {"label": as_run["label"]}, {}]
    attempts = [Settings.from_mapping({**plain, **way, **given}) for way in ways]
    unreadable, unfit = [], []
    for attempt in dict.fromkeys(attempts):
        try:
            dataset = read_dataset(attempt)
        except ValueError as error:
            unreadable.append(error)
            continue
        try:
            return parts.states(features(dataset), dataset.name), dataset
        except ValueError as error:
            unfit.append(error)
    raise (unfit or unreadable)[0]
