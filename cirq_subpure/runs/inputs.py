"""From a run's settings to its data, circuits and backend, which may be given as objects."""

import dataclasses
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import pandas as pd

import cirq_subpure
from cirq_subpure import datasets, limits
from cirq_subpure.arrays import Amplitudes, Integers
from cirq_subpure.checks import counted
from cirq_subpure.datasets.encoding import Dataset, Labels, as_numbers, padded_shape, resize_dataset
from cirq_subpure.datasets.matrix_products import as_matrix_products
from cirq_subpure.datasets.sources import narrow
from cirq_subpure.datasets.splitting import same_mps_groups, same_state_groups, split_groups
from cirq_subpure.errors import LimitError
from cirq_subpure.options.option import NamedObject
from cirq_subpure.options.settings import (
    BACKEND_OPTIONS,
    BUDGETS,
    OPTIONS,
    READING_OPTIONS,
    Settings,
    setting_name,
)
from cirq_subpure.recording.fingerprints import optimizer_name
from cirq_subpure.store import packing

if TYPE_CHECKING:
    from cirq_subpure.backends.protocol import Backend
    from cirq_subpure.backends.sampled.backend import Sampled
    from cirq_subpure.backends.states import PreparedStates, States


def given_data(X: object, labels: object) -> NamedObject:
    """A `Dataset` under a short name, from one or from whatever `fit` takes."""
    if isinstance(X, Dataset):
        if labels is not None and X.y is not None:
            raise ValueError(f"{X.name} has its own labels, so leave out labels.")
        checked = dataset_of(X.X, X.y if labels is None else labels, X.name)
        dataset = dataclasses.replace(X, X=checked.X, y=checked.y, notes=X.notes or checked.notes)
    else:
        dataset = dataset_of(X, labels)
    content = _content(dataset)
    kind = _kind(dataset.X) if dataset.name == Dataset.name else dataset.name
    return NamedObject.of(f"{kind}:{content[:8]}", dataset, content)


def dataset_of(X: Any, labels: object, name: str = Dataset.name) -> Dataset:
    """Whatever `fit` takes, with a label for each sample or with none. Errors call it `name`."""
    image_shape = names = None
    if is_prepared(X):
        note = f"{len(X):,} prepared states of {X.n_qubits} qubits."
    elif (mps_list := as_matrix_products(X)) is not None:
        X, note = mps_list, f"{len(mps_list):,} matrix product states."
    elif hasattr(X, "all_operations"):
        raise ValueError("data is a circuit. Pass sp.PreparedStates(circuit, sweep).")
    else:
        if isinstance(X, pd.DataFrame) and all(isinstance(column, str) for column in X.columns):
            names = list(X.columns)
        X = as_numbers(X, None if name == Dataset.name else name)
        note = f"{counted(len(X), 'sample')} of {'×'.join(map(str, X.shape[1:]))} numbers."
        image_shape = X.shape[1:] if X.ndim == 3 else None
    return Dataset(X, checked_labels(labels, len(X), name), name, [note], image_shape, names)


def is_prepared(X: object) -> "TypeGuard[PreparedStates]":
    """Whether data is `PreparedStates`, without loading Cirq to find out."""
    module = sys.modules.get("cirq_subpure.backends.states")
    return module is not None and isinstance(X, module.PreparedStates)


def checked_labels(labels: object, n_samples: int, name: str) -> Labels | None:
    """One label for each of `n_samples`, all of one kind. Errors call the data `name`."""
    if labels is None:
        return None
    # As objects, so that NumPy turns neither a gap nor a number among words into a word.
    cells = np.asarray(labels, dtype=object)
    if cells.shape != (n_samples,):
        raise ValueError(
            f"There are {counted(n_samples, 'sample')} in {name}, and labels of shape "
            f"{cells.shape}. Give one label a sample."
        )
    gaps = np.flatnonzero(pd.isna(cells))
    if len(gaps):
        raise ValueError(
            f"Sample {gaps[0]} of {name} has no label. Fill it in, or drop the sample."
        )
    if pd.api.types.infer_dtype(cells) in ("mixed", "mixed-integer"):
        raise ValueError(
            f"The labels of {name} are of several kinds. Give all numbers or all text."
        )
    return np.array(cells.tolist())


def _kind(X: Amplitudes) -> str:
    if is_prepared(X):
        return f"{len(X)} states of {X.n_qubits} qubits"
    if X.dtype == object:
        return f"{len(X)} states of {X[0].L} qubits"
    return f"array {'×'.join(map(str, X.shape))}"


def _content(dataset: Dataset) -> str:
    """A hash of all that a run reads of a data set."""
    X = dataset.X
    if is_prepared(X):
        samples = [X.fingerprint(), X.rows.tolist(), X.parameters.to_dict("list")]
    elif X.dtype == object:
        # Imported late, so that other data never waits for Cirq.
        from cirq_subpure.backends.states import States

        samples = [States.of(X).fingerprint()]
    else:
        samples = [datasets.fingerprint(X)]
    labels = None if dataset.y is None else list(map(repr, dataset.y.tolist()))
    form = [dataset.feature_names, dataset.image_shape, dataset.test_size, dataset.depth]
    return packing.digest(repr([samples, labels, form]).encode())


# The encoded samples, the two sides that are taken from them, and temporaries.
_COPIES = 3.5
# Matrix product states of more qubits are not written out for the baselines.
_MOST_QUBITS_AS_VECTORS = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """A data set, validated, scaled and divided.

    Attributes:
        dataset: As it was read. Its `X` may be `PreparedStates`.
        train: The samples to train on, scaled and encoded.
        test: The same of those held out.
        positions: Where the samples of `train` and of `test` are in `dataset`.
        scaler: Fitted on the training rows, if the settings ask for scaling.
        notes: What was read, and how it was divided.
        can_simulate: Whether the samples can be had as state vectors or as matrix products.
    """

    dataset: Dataset
    train: "States"
    test: "States"
    positions: tuple[Integers, Integers]
    scaler: "datasets.Scaler | None"
    notes: list[str]
    can_simulate: bool = True

    @property
    def has_vectors(self) -> bool:
        """Whether the baselines can have state vectors."""
        is_small = not self.train.are_mps or self.train.n_qubits <= _MOST_QUBITS_AS_VECTORS
        return self.can_simulate and is_small

    @property
    def has_labels(self) -> bool:
        return self.dataset.y is not None

    @property
    def train_labels(self) -> Labels:
        return np.asarray(self.dataset.y)[self.positions[0]]

    @property
    def test_labels(self) -> Labels:
        return np.asarray(self.dataset.y)[self.positions[1]]

    def features(self) -> tuple[Amplitudes, Amplitudes] | None:
        """The numbers behind `train` and `test`, if any: the rows, or the swept parameters."""
        X = self.dataset.X
        if as_matrix_products(X) is not None:
            return None
        rows = X.parameters.to_numpy() if is_prepared(X) else X
        return rows[self.positions[0]], rows[self.positions[1]]

    def rounded_fingerprint(self) -> str:
        """A hash of the states and their labels, which is the same on any CPU."""
        parts: list[object] = [side.fingerprint(rounded=True) for side in (self.train, self.test)]
        if self.has_labels:
            parts += [self.train_labels.tolist(), self.test_labels.tolist()]
        return packing.digest(repr(parts).encode())


def load_split(settings: Settings) -> Split:
    """Reads the data that the settings name.

    Raises:
        FileNotFoundError: If there is no such data.
        ValueError: If it is bad, naming the row and the cause.
    """
    dataset = read_dataset(settings)
    if (settings.standardize or settings.keep_norm) and _holds_states(dataset):
        raise ValueError(
            f"There are quantum states in {dataset.name}, and no features to scale. Leave out "
            "standardize and keep_norm."
        )
    X: Any = dataset.X
    scaler, can_simulate = None, True
    if is_prepared(X):
        groups = _simulated_groups(X, dataset.name)
        if groups is None:
            # Without the states, only equal parameters are known to give the same one.
            groups, can_simulate = np.unique(X.parameters, axis=0, return_inverse=True)[1], False
        train, test, notes = split_groups(dataset, groups, settings.test_size, settings.seed)
    else:
        limits.check_memory(_COPIES * X.nbytes, f"Splitting and encoding {dataset.name}")
        train, test, notes = datasets.split(dataset, settings.test_size, settings.seed)
        X, scaler = _scaled(dataset, train, settings, notes)
    # Imported late, so that bad or oversized data is refused before Cirq has loaded.
    from cirq_subpure.backends.states import States

    states, test, notes = States.of(X, dataset.name), np.sort(test), dataset.notes + notes
    return Split(dataset, states[train], states[test], (train, test), scaler, notes, can_simulate)


def _scaled(
    dataset: Dataset, train: Integers, settings: Settings, notes: list[str]
) -> "tuple[object, datasets.Scaler | None]":
    """The samples to encode, and any scaler that gave them. Adds to `notes` what was assumed."""
    X, scaler, standardize = features(dataset), None, settings.standardize
    if standardize is None and datasets.has_mixed_units(dataset, train):
        standardize = True
        notes.append(
            "Standardised the features, since their units differ and the largest would make every "
            "row nearly one state. --no-standardize leaves them as they are."
        )
    if standardize or settings.keep_norm:
        # Centring often puts two classes at x and −x, which are one state unless the norm is kept.
        scaler = datasets.Scaler(
            standardize=bool(standardize), keep_norm=settings.keep_norm is not False
        )
        X = scaler.fit(X.take(train, axis=0)).transform(X)
        costs_a_qubit = padded_shape(X.shape[1:]) != padded_shape(dataset.X.shape[1:])
        if costs_a_qubit and settings.keep_norm is None:
            notes.append(
                "Appended a constant feature to keep each row's length and sign, which costs a "
                "qubit. --no-keep-norm leaves it out."
            )
    return X, scaler


def _simulated_groups(states: "PreparedStates", name: str) -> Integers | None:
    """Which samples are one state; None if they are too large to simulate, or mixed."""
    if states.is_mixed:
        return None
    try:
        if states.are_mps:
            return same_mps_groups(states.mps_list)
        # A selection, so that the user's object does not keep the vectors.
        return same_state_groups(states[:].vectors, name)
    except LimitError:
        return None


def read_dataset(settings: Settings) -> Dataset:
    """The data set before any scaling."""
    classes = None if settings.classes is None else _items(settings.classes)
    if isinstance(settings.data, NamedObject):
        dataset: Dataset = settings.data.value
    elif settings.data.lower().endswith(".json"):
        dataset = _read_prepared(settings)
    else:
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
            classes=classes,
        )
    if settings.resize is not None:
        if _holds_states(dataset):
            raise ValueError(f"There are no images in {dataset.name}, so leave out resize.")
        dataset = resize_dataset(dataset, settings.resize)
    return narrow(dataset, classes, settings.n_samples, settings.seed)


def _read_prepared(settings: Settings) -> Dataset:
    content, file = _read_bytes(settings.data, "file"), Path(settings.data).name
    for name in READING_OPTIONS:
        if getattr(settings, name) is not None:
            raise ValueError(f"{file} holds prepared states and no table. Leave out {name}.")
    # Imported late, so that other data is checked before Cirq has loaded.
    from cirq_subpure.runs.cirq_files import read_states

    return dataset_of(*read_states(content, file), file)


def _read_bytes(path: str, what: str) -> bytes:
    file = Path(path).expanduser()
    if not file.is_file():
        raise FileNotFoundError(f"There is no {what} at {path}. Check the path.")
    return file.read_bytes()


def features(dataset: Dataset) -> Amplitudes | pd.DataFrame:
    """The samples, with their columns' names if they have any."""
    if dataset.feature_names is None or dataset.X.ndim != 2:
        return dataset.X
    return pd.DataFrame(dataset.X, columns=dataset.feature_names, copy=False)


def _holds_states(dataset: Dataset) -> bool:
    return is_prepared(dataset.X) or as_matrix_products(dataset.X) is not None


def _items(text: str | None) -> list[str]:
    return [] if text is None else text.split(",")


# An object among the settings becomes a `NamedObject`, whose name is what a store shows. Cirq is
# imported only for one that has loaded it already, so that a finished sweep does without it.

LABELS = "labels"
_Naming = Callable[..., NamedObject]


def settings_of(settings: Settings | Mapping[str, object]) -> Settings:
    """`Settings.from_mapping`, which also takes objects and `labels`, and reads an ansatz's file.

    Raises:
        ValueError: If a setting is bad, or contradicts an object.
    """
    return all_settings_of([settings])[0]


def all_settings_of(grid: Iterable[Settings | Mapping[str, object]]) -> list[Settings]:
    """`settings_of` for each point of a grid. An object that several share is hashed once."""
    # Holding the arguments keeps their ids from being used again.
    named: dict[object, tuple[NamedObject, object]] = {}

    def once(name: _Naming, *arguments: object) -> NamedObject:
        key = name, *map(id, arguments)
        if key not in named:
            named[key] = name(*arguments), arguments
        return named[key][0]

    points = []
    for each in grid:
        values = _with_objects_named(each, once) if isinstance(each, Mapping) else each
        settings = Settings.from_mapping(values)
        ansatz = settings.ansatz
        if OPTIONS["ansatz"].names_a_file(ansatz) and not isinstance(ansatz, NamedObject):
            settings = dataclasses.replace(settings, ansatz=once(_ansatz_file, ansatz))
        points.append(settings)
    return points


def backend_object(settings: Settings) -> "Sampled | None":
    """The sampled backend that was given as an object, if one was."""
    return settings.backend.value if isinstance(settings.backend, NamedObject) else None


def is_paid(settings: Settings) -> bool:
    """Whether the run's shots cost more than this machine's time."""
    backend = backend_object(settings)
    return settings.backend_kind == "engine" if backend is None else backend.is_paid


def make_backend(settings: Settings) -> "Backend":
    """The backend that `settings.backend` is, or a new one that it names."""
    # Imported late, as is the rest of Cirq. Most runs never wait for cirq_google.
    from cirq_subpure.backends.exact import Exact
    from cirq_subpure.backends.sampled.backend import Sampled
    from cirq_subpure.simulation.sampler.simulator import SweepSimulator

    backend, (kind, _, name) = backend_object(settings), settings.backend.partition(":")
    if backend is not None or kind == "exact":
        return backend or Exact()
    options = {
        name: getattr(settings, name)
        for name in BACKEND_OPTIONS
        if getattr(settings, name) is not None and OPTIONS[name].has_effect(settings)
    }
    if kind == "shots":
        backend = Sampled(SweepSimulator(settings.seed), **options)
    elif kind == "qvm":
        backend = cirq_subpure.google.virtual(name, seed=settings.seed, **options)
    else:
        project, _, processor = name.partition("/")
        engine, config = cirq_subpure.google.connect(project), options.pop("device_config", None)
        backend = cirq_subpure.google.processor(
            engine, processor, device_config_name=config, **options
        )
    # A budget among the settings is one run's, whatever else the store holds.
    backend.executor.budget.made = math.inf
    return backend


def columns(settings: Settings) -> dict[str, object]:
    """What a store keeps of the settings."""
    kept: dict[str, object] = dict(settings.to_mapping())
    del kept["yes"]
    backend = backend_object(settings)
    # In a sweep, the settings have this run's part of the backend's budget.
    return kept if backend is None else kept | backend.describe() | {n: kept[n] for n in BUDGETS}


def encoder_arguments(settings: Settings) -> dict[str, Any]:
    """The encoder's options, with the circuit that an ansatz's file holds."""
    arguments = settings.arguments("Encoder")
    if isinstance(arguments["ansatz"], bytes):
        from cirq_subpure.runs.cirq_files import read_ansatz

        arguments["ansatz"] = read_ansatz(arguments["ansatz"], settings.ansatz)
    return arguments


def _with_objects_named(mapping: Mapping[str, object], once: _Naming) -> dict[str, object]:
    values = {setting_name(key): mapping[key] for key in mapping if key != LABELS}
    data, labels = values.get("data", Settings.data), mapping.get(LABELS)
    if not _is_text(data):
        for name in READING_OPTIONS:
            if values.get(name) is not None:
                raise ValueError(
                    f"{name}={values[name]!r} says how to read a file, and data is an object. Give "
                    "only its features as data, and its labels as labels."
                )
        values["data"] = once(given_data, data, labels)
    elif labels is not None:
        raise ValueError(
            f"labels go with data that is an object, and data is {data!r}. A file's label "
            "column is named by label."
        )
    if not _is_text(values.get("backend")):
        values |= _backend_settings(values)
    if not _is_text(values.get("ansatz")):
        backend = values.get("backend", Settings.backend)
        rounded = is_paid(Settings.from_mapping({"backend": backend}))
        values["ansatz"] = once(_given_ansatz, values["ansatz"], rounded)
    for name in ("optimizer", "classifier_optimizer"):
        if callable(values.get(name)):
            values[name] = once(_given_function, values[name])
    return values


def _is_text(value: object) -> bool:
    """Whether a value is no object, so that its option checks it."""
    return isinstance(value, str | os.PathLike | int | float | None)


def _ansatz_file(path: str) -> NamedObject:
    # The content travels with the settings, so every worker of a sweep has the same.
    content = _read_bytes(path, "ansatz file")
    return NamedObject.of(path, content, packing.digest(content))


def _given_ansatz(ansatz: object, rounded: bool) -> NamedObject:
    import cirq

    from cirq_subpure.circuits.ansatz import Ansatz
    from cirq_subpure.tracking import circuit_name

    if not isinstance(ansatz, Ansatz | cirq.AbstractCircuit):
        raise ValueError(f"ansatz must be a name, a .json file or a circuit, got {ansatz!r}.")
    return NamedObject.of(circuit_name(ansatz, rounded=rounded), ansatz)


def _given_function(function: object) -> NamedObject:
    return NamedObject.of(optimizer_name(function), function)


def _backend_settings(values: Mapping[str, object]) -> dict[str, object]:
    """The settings that a backend object stands for, which `values` may only repeat."""
    from cirq_subpure.backends.protocol import Backend
    from cirq_subpure.backends.sampled.backend import Sampled

    backend = values["backend"]
    if not isinstance(backend, Backend):
        raise ValueError(
            f"backend must be a name or a backend, got {backend!r}. Wrap a sampler in sp.Sampled."
        )
    if backend.is_dry_run:
        raise ValueError("A run cannot be done inside a plan. Pass its settings to sp.plan.")
    if not isinstance(backend, Sampled):
        return {"backend": "exact"}
    own = backend.options | {"device_config": backend.describe().get("device_config")}
    for name in values.keys() & BACKEND_OPTIONS:
        if OPTIONS[name].check(values[name]) != own.get(name, OPTIONS[name].default):
            has = f"has {name}={own[name]!r}" if name in own else "cannot be changed by a run"
            raise ValueError(
                f"{name}={values[name]!r} contradicts the backend {backend!r}, which {has}. "
                f"Leave {name} out of the settings, and give it where the backend is made."
            )
    # Only the kind, which decides the options that have an effect. `columns` has the name.
    return {**own, "backend": NamedObject.of(backend.target.kind, backend)}
