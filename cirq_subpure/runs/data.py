"""From a run's settings to its data."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cirq_subpure import datasets
from cirq_subpure.arrays import Amplitudes
from cirq_subpure.datasets.dataset import Labels
from cirq_subpure.datasets.matrix_products import as_matrix_products
from cirq_subpure.options.settings import Settings

if TYPE_CHECKING:
    from cirq_subpure.backends.states import States


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """A data set, validated, scaled and divided.

    Attributes:
        dataset: As it was read.
        train: The samples to train on, scaled and encoded. Their `rows` are those of `dataset`.
        test: The same of those held out.
        scaler: Fitted on the training rows, if the settings ask for scaling.
        notes: What was read, and how it was divided.
    """

    dataset: datasets.Dataset
    train: "States"
    test: "States"
    scaler: "datasets.Scaler | None"
    notes: list[str]

    @property
    def has_labels(self) -> bool:
        return self.dataset.y is not None

    def labels_of(self, states: "States") -> Labels:
        """The labels of `train` or `test`, in data that has them."""
        return np.asarray(self.dataset.y)[states.rows]


def load_split(settings: Settings) -> Split:
    """Reads the data that the settings name.

    Raises:
        FileNotFoundError: If there is no such data.
        ValueError: If it is bad, naming the row and the cause.
    """
    dataset = read_dataset(settings)
    train, test, notes = datasets.split(dataset, settings.test_size, settings.seed)
    X, scaler, standardize = features(dataset), None, settings.standardize
    if standardize is None and datasets.has_mixed_units(dataset, train):
        standardize = True
        notes.append(
            "Standardised the features, since their units differ and the largest would make every "
            "row nearly one state. --no-standardize leaves them as they are."
        )
    if standardize or settings.keep_norm:
        if as_matrix_products(X) is not None:
            raise ValueError(
                f"{dataset.name} holds quantum states, and no features to scale. Leave out "
                "standardize and keep_norm."
            )
        # Centring often puts two classes at x and −x, which are one state unless the norm is kept.
        scaler = datasets.Scaler(
            standardize=bool(standardize), keep_norm=settings.keep_norm is not False
        )
        X = scaler.fit(X.take(train, axis=0)).transform(X)
    # Imported late, so that bad or oversized data is refused before Cirq has loaded.
    from cirq_subpure.backends.states import States

    states = States.of(X, name=dataset.name)
    return Split(dataset, states[train], states[np.sort(test)], scaler, [*dataset.notes, *notes])


def read_dataset(settings: Settings) -> datasets.Dataset:
    """The data set before any scaling."""
    return datasets.resolve(
        settings.data,
        label=settings.label,
        header=settings.header,
        decimal=settings.decimal,
        drop=_items(settings.drop),
        keep=_items(settings.keep),
        n_samples=settings.n_samples,
        seed=settings.seed,
        resize=settings.resize,
        classes=None if settings.classes is None else _items(settings.classes),
    )


def features(dataset: datasets.Dataset) -> Amplitudes | pd.DataFrame:
    """The samples, with their columns' names if they have any."""
    if dataset.feature_names is None or dataset.X.ndim != 2:
        return dataset.X
    return pd.DataFrame(dataset.X, columns=dataset.feature_names, copy=False)


def _items(text: str | None) -> list[str]:
    return [] if text is None else text.split(",")
