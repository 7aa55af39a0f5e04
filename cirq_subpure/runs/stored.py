"""Using a stored run's fitted model."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import Data, States
from cirq_subpure.datasets import Dataset
from cirq_subpure.datasets.scaling import Scaler
from cirq_subpure.models.classifier import CompressedClassifier
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.options.settings import READING_OPTIONS, Settings
from cirq_subpure.recording.results import ModelState
from cirq_subpure.runs.data import features, read_dataset
from cirq_subpure.store import Store


@dataclasses.dataclass(frozen=True)
class _Parts:
    scaler: Scaler | None
    encoder: SubsystemEncoder
    classifier: CompressedClassifier | None

    @classmethod
    def load(cls, store: Store, run_id: str, backend: Backend | None) -> "_Parts":
        state: ModelState = store.attachment(run_id, "model")
        encoder = SubsystemEncoder.from_dict(state["encoder"]).set_params(backend=backend)
        scaler, classifier = state.get("scaler"), state.get("classifier")
        return cls(
            None if scaler is None else Scaler.from_dict(scaler),
            encoder,
            None if classifier is None else CompressedClassifier.from_dict(classifier, encoder),
        )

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
) -> Any:
    """A run's fitted `CompressedClassifier`, or its `SubsystemEncoder` if it had no labels.

    If the run scaled its data, the result is a `Pipeline` that starts with the fitted scaler.

    Args:
        store: A `Store` or its path.
        run_id: The run, or a unique prefix.
        backend: Where the model is to run; exact by default, wherever it was fitted.
    """
    parts = _Parts.load(Store(store), run_id, backend)
    model = parts.classifier or parts.encoder
    return model if parts.scaler is None else Pipeline([("scaler", parts.scaler), ("model", model)])


def apply(
    store: str | os.PathLike[str],
    run_id: str,
    data: Data | os.PathLike[str],
    *,
    label: int | str | None = None,
    backend: Backend | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """Evaluates a stored model on new data.

    Args:
        store: A `Store` or its path.
        run_id: The run, or a unique prefix.
        data: An array or a DataFrame, or a path or a name as for `subpure run`. A file is resized
            as the run's was, and cut down to its `classes`.
        label: A file's label column. By default the run's, if the file has it.
        backend: Where to run; exact by default.
        **reading: A file's `header`, `decimal`, `drop` and `keep`. By default as for `label`.

    Returns:
        The rows of `SubsystemEncoder.evaluate`, with `predicted` if the run has a classifier and
        `label` if the data has labels. The index counts the data's rows from 0, and
        `attrs["notes"]` says what was read.
    """
    store, labels, notes = Store(store), None, []
    parts = _Parts.load(store, run_id, backend)
    if isinstance(data, str | os.PathLike):
        settings = store.settings(run_id)
        states, dataset = _read(parts, settings, os.fspath(data), label, reading)
        labels, notes = dataset.y, list(dataset.notes)
        if settings.get("classes") and labels is not None and parts.classifier is not None:
            known = np.isin(labels, parts.classifier.classes_)
            if not known.any():
                raise ValueError(f"{data} has none of the run's classes, {settings['classes']}.")
            states, labels = states[known], labels[known]
            notes.append(f"Kept the {len(labels):,} samples of the run's classes.")
    else:
        states = parts.states(data)
    samples = parts.encoder.evaluate(states)
    if labels is not None:
        samples.insert(0, "label", labels)
    if parts.classifier is not None:
        samples.insert(0, "predicted", parts.classifier.predict(states))
    samples.attrs["notes"] = notes
    return samples


def _read(
    parts: _Parts,
    stored: dict[str, Any],
    data: str,
    label: int | str | None,
    reading: Mapping[str, Any],
) -> tuple[States, Dataset]:
    given = {
        name: value for name, value in {"label": label, **reading}.items() if value is not None
    }
    plain = Settings(data=data, resize=stored.get("resize"), seed=stored.get("seed", 0))
    as_read = {name: stored[name] for name in READING_OPTIONS if name in stored}
    as_run = dataclasses.replace(plain, **as_read)
    # New data often comes without the run's label column, or in a cleaner file.
    attempts = [as_run, dataclasses.replace(as_run, label=None)]
    attempts += [dataclasses.replace(plain, label=as_run.label), plain]
    unreadable, unfit = [], []
    for attempt in dict.fromkeys(dataclasses.replace(each, **given) for each in attempts):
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
