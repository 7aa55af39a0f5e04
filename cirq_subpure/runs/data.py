"""From a run's settings to its data."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cirq_subpure import datasets
from cirq_subpure.arrays import Integers
from cirq_subpure.runs.settings import Settings

if TYPE_CHECKING:
    from cirq_subpure.backends.states import States


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """A data set, validated, scaled and divided.

    Attributes:
        dataset: As it was read.
        X: Its samples after scaling, with their columns' names if they have any.
        states: Their amplitude encoding.
        train: The rows to train on.
        test: The rows held out.
        scaler: Fitted on the training rows, if the settings ask for scaling.
        notes: What was read, and how it was divided.
    """

    dataset: datasets.Dataset
    X: Any
    states: "States"
    train: Integers
    test: Integers
    scaler: "datasets.Scaler | None"
    notes: list[str]

    @property
    def X_train(self) -> Any:
        return _rows(self.X, self.train)


def load_split(settings: Settings) -> Split:
    """Reads the data that the settings name.

    Raises:
        FileNotFoundError: If there is no such data.
        ValueError: If it is bad, naming the row and the cause.
    """
    dataset = read_dataset(settings)
    train, test, notes = datasets.split(dataset, settings.test_size, settings.seed)
    X, scaler = features(dataset), None
    if settings.standardize or settings.keep_norm:
        # Centring often puts two classes at x and −x, which are one state unless the norm is kept.
        scaler = datasets.Scaler(
            standardize=settings.standardize, keep_norm=settings.keep_norm is not False
        )
        X = scaler.fit(_rows(X, train)).transform(X)
    # Imported late, so that bad or oversized data is refused before Cirq has loaded.
    from cirq_subpure.backends.states import States

    states = States.of(X, name=dataset.name)
    return Split(dataset, X, states, train, np.sort(test), scaler, [*dataset.notes, *notes])


def read_dataset(settings: Settings) -> datasets.Dataset:
    """The data set before any scaling."""
    return datasets.resolve(
        settings.data,
        label=settings.label,
        n_samples=settings.n_samples,
        seed=settings.seed,
        resize=settings.resize,
        classes=None if settings.classes is None else settings.classes.split(","),
    )


def features(dataset: datasets.Dataset) -> Any:
    """The samples, with their columns' names if they have any."""
    if dataset.feature_names is None or dataset.X.ndim != 2:
        return dataset.X
    return pd.DataFrame(dataset.X, columns=dataset.feature_names, copy=False)


def _rows(X: Any, rows: Integers) -> Any:
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else X[rows]
