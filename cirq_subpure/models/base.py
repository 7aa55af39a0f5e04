"""What the estimators share: their options, the form of their input, and their JSON files."""

import abc
import copy
import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Set, Sized
from pathlib import Path
from typing import Any, ClassVar

import cirq
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

import cirq_subpure
from cirq_subpure import tracking
from cirq_subpure.backends.exact import Exact, as_backend
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import Data, InputForm, States
from cirq_subpure.checks import counted
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.table import symbol_names
from cirq_subpure.digests import short_digest
from cirq_subpure.options.option import FUNCTION, function_name
from cirq_subpure.options.settings import OPTIONS, Settings
from cirq_subpure.seeds import RandomState
from cirq_subpure.tracking import StoreLike, circuit_name
from cirq_subpure.training.hooks import Angles, Callback, Hooks, OwnOptimizer, by_name

FilePath = str | os.PathLike[str]
_FORMAT, _VERSION = "cirq_subpure model", 2


def write_model(parts: Mapping[str, object], path: FilePath | None) -> str:
    """The JSON of a model's parts, which is also written to `path` if there is one."""
    header = {"format": _FORMAT, "version": _VERSION, "release": cirq_subpure.__version__}
    text = json.dumps({**header, "model": parts}, default=_as_json, allow_nan=False)
    if path is not None:
        Path(path).expanduser().write_text(text + "\n", encoding="utf-8")
    return text


def read_model(content: bytes, name: str) -> Any:
    """The parts that `write_model` was given. Errors call the content `name`."""
    try:
        document = json.loads(content, object_hook=_with_arrays)
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{name} is not JSON that to_json wrote: {error}. For a model in a store, use "
            "load_model."
        ) from error
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError(
            f'{name} is JSON, but not a model: it lacks "format": "{_FORMAT}". For a circuit, use '
            "cirq.read_json."
        )
    if document.get("version") not in range(1, _VERSION + 1):
        raise ValueError(
            f"{name} is in version {document.get('version')!r} of the format, and this release "
            f"reads up to version {_VERSION}. Install the release that wrote it, "
            f"{document.get('release')!r}."
        )
    return document.get("model")


def _as_json(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{value!r} has no JSON form.")
    imaginary = value.imag.tolist() if np.iscomplexobj(value) else None
    return {"real": value.real.tolist(), "imag": imaginary}


def _with_arrays(members: dict[str, Any]) -> object:
    if members.keys() != {"real", "imag"} or not isinstance(members["real"], list):
        return members
    array = np.array(members["real"], dtype=np.float64)
    if members["imag"] is not None:
        array = array + 1j * np.array(members["imag"], dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError("an array has an entry that is not a finite number")
    return array


_NOT_SETTINGS = ("backend", "store", "random_state", "encoder", "warm_start", "callback")
_MOST_ANGLES_SHOWN = 8


class Model(BaseEstimator, abc.ABC):  # type: ignore[misc]
    """The base of the estimators."""

    # Put before a parameter's name, where that gives the name of an option.
    _option_prefix: ClassVar[str] = ""
    run_id_: str | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "input_form_")

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        shown = copy.copy(self)
        for name, value in self.get_params(deep=False).items():
            setattr(shown, name, _abridged(name, value))
        return str(BaseEstimator.__repr__(shown, N_CHAR_MAX))

    def to_json(self, path: FilePath | None = None) -> str:
        """The fitted model as plain JSON, which `read_json` reads. It is also written to `path`."""
        return write_model(self.parts(), path)

    @abc.abstractmethod
    def parts(self) -> dict[str, Any]:
        """The `to_dict` of each fitted part, by its name in a store or a file."""

    def _set_input_form(self, form: InputForm) -> None:
        """Marks the model as fitted, with the settings that it now has."""
        self.settings_ = self.settings()
        self.input_form_, self.n_features_in_ = form, form.n_features
        self.__dict__.pop("feature_names_in_", None)
        if form.columns is not None:
            self.feature_names_in_ = np.array(form.columns, dtype=object)

    def _states(self, X: Data) -> States:
        check_is_fitted(self)
        states = States.of(X)
        self.input_form_.check(states.form, self)
        return states

    def settings(self) -> dict[str, object]:
        """The parameters that decide a fit, as JSON values."""
        parameters = self.get_params(deep=False)
        plain = {name: _plain(parameters[name]) for name in parameters if name not in _NOT_SETTINGS}
        if plain.get("initial_angles") is not None:
            # Settings become a store's columns.
            plain["initial_angles"] = f"angles:{short_digest(plain['initial_angles'])}"
        return plain


@dataclasses.dataclass(repr=False, eq=False, kw_only=True)
class TrainedModel(Model):
    """A model that is trained on a backend, and whose work a store can keep.

    Its fields are the parameters that all such models have. `SubsystemEncoder` describes them.
    """

    optimizer: str | OwnOptimizer = Settings.optimizer
    initial_angles: Angles | None = None
    callback: Callback | None = None
    restarts: int | None = None
    max_steps: int | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    train_on: str | None = None
    warm_start: bool = False
    backend: Backend | None = None
    store: StoreLike | None = None
    random_state: RandomState = None

    def own_store(self) -> StoreLike | None:
        """Where its fits and measurements are kept."""
        return self.store

    def _hooks(self, backend: Backend) -> Hooks:
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function of a step, got {self.callback!r}.")
        optimizer = self.optimizer if callable(self.optimizer) else None
        # A plan's steps are made up.
        return Hooks(self.initial_angles, optimizer, None if backend.is_dry_run else self.callback)

    def _checked_settings(self, *unchecked: str) -> Settings:
        """The parameters that are options, less those that are named or hold objects."""
        hooks, values = self._hooks(Exact()), {}
        unchecked += (*_NOT_SETTINGS, "initial_angles", *["optimizer"] * callable(self.optimizer))
        for name, value in self.get_params(deep=False).items():
            option = OPTIONS.get(self._option_prefix + name) or OPTIONS.get(name)
            if option is not None and name not in unchecked:
                values[option.name] = option.check(value, name)
        settings = Settings.from_mapping(values)
        if hooks.steers_search and settings.restarts is None:
            return dataclasses.replace(settings, restarts=1)
        return settings

    def _backend(self, given: Backend | None) -> Backend:
        return as_backend(given or self.backend)

    def _measured(
        self,
        kind: str,
        measure: Callable[[Backend, States], pd.DataFrame],
        X: Data,
        backend: Backend | None,
    ) -> pd.DataFrame:
        """A row a sample, which a store keeps as a measurement of this `kind`."""
        states = self._states(X)
        rows = pd.Index(states.rows, name="sample")
        return tracking.measured(
            self,
            self._backend(backend),
            states,
            lambda on: measure(on, states).set_axis(rows),
            {"measurement": kind},
        )

    def _check_warm_start(self, *names: str) -> bool:
        """Whether this fit carries on from the last, whose circuit `names` must still describe."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return False
        now = self.settings()
        for name in names:
            if now[name] != self.settings_[name]:
                raise ValueError(
                    f"warm_start trains the fitted circuit further, so {name} cannot change from "
                    f"{self.settings_[name]!r} to {now[name]!r}. Set warm_start=False."
                )
        return True


def training_backend(backend: Backend, settings: Settings) -> Backend:
    """Where a model that is measured on `backend` is trained. Both are in the same run."""
    return Exact(backend.open_run) if settings.train_on == "exact" else backend


def parameters_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters of a stored model. A user's optimiser and initial angles are not stored."""
    is_function = str(settings["optimizer"]).startswith(FUNCTION)
    optimizer = "auto" if is_function else settings["optimizer"]
    return {**settings, "optimizer": optimizer, "initial_angles": None}


@dataclasses.dataclass(frozen=True, repr=False)
class _Shown:
    text: str

    def __repr__(self) -> str:
        return self.text


def _abridged(name: str, value: object) -> object:
    """A parameter as `repr` is to show it."""
    if isinstance(value, cirq.AbstractCircuit):
        qubits = counted(len(value.all_qubits()), "qubit")
        return _Shown(f"<Circuit on {qubits} with {counted(len(symbol_names(value)), 'symbol')}>")
    if name == "initial_angles" and isinstance(value, Sized) and len(value) > _MOST_ANGLES_SHOWN:
        return _Shown(f"<{len(value):,} angles>")
    return _Shown(repr(value)) if isinstance(value, Model) else value


def _plain(value: object) -> object:
    if isinstance(value, Mapping | cirq.ParamResolver):
        return {name: float(angle) for name, angle in by_name(value).items()}
    if callable(value):
        return function_name(value)
    if isinstance(value, Ansatz | cirq.AbstractCircuit):
        return circuit_name(value)
    array = np.asarray(sorted(value, key=str) if isinstance(value, Set) else value)
    # Qubits, which are a subsystem's, stand as their names.
    return list(map(str, array)) if array.ndim == 1 and array.dtype == object else array.tolist()
