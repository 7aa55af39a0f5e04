"""What the estimators share: their options, and the form of their input."""

import abc
import copy
import dataclasses
import hashlib
from collections.abc import Mapping, Set, Sized
from typing import ClassVar

import cirq
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from cirq_subpure.backends.exact import Exact
from cirq_subpure.backends.form import InputForm
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import Data, States
from cirq_subpure.checks import counted
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.expressions import symbol_names
from cirq_subpure.circuits.serialization import fingerprint
from cirq_subpure.models import json_files
from cirq_subpure.options.settings import OPTIONS, Settings
from cirq_subpure.recording.fingerprints import function_name
from cirq_subpure.training.hooks import by_name

_NOT_SETTINGS = ("backend", "store", "random_state", "encoder", "warm_start", "callback")
_MOST_ANGLES_SHOWN = 8


class Model(BaseEstimator, abc.ABC):  # type: ignore[misc]
    """The base of the estimators."""

    # Put before a parameter's name, where that gives the name of an option.
    _option_prefix: ClassVar[str] = ""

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

    def to_json(self, path: json_files.FilePath | None = None) -> str:
        """The fitted model as plain JSON, which `read_json` reads. It is also written to `path`."""
        return json_files.write(self.parts(), path)

    @abc.abstractmethod
    def parts(self) -> Mapping[str, object]:
        """The `to_dict` of each fitted part, by its name in a store or a file."""

    def _checked_settings(self, *unchecked: str) -> Settings:
        """The parameters that are options, less those named, which hold objects."""
        values = {}
        for name, value in self.get_params(deep=False).items():
            option = OPTIONS.get(self._option_prefix + name) or OPTIONS.get(name)
            if option is not None and name not in (*_NOT_SETTINGS, *unchecked):
                values[option.name] = option.check(value, name)
        return Settings.from_mapping(values)

    def _set_input_form(self, form: InputForm) -> None:
        """Marks the model as fitted, with the settings that it now has."""
        self.settings_ = self._settings()
        self.input_form_, self.n_features_in_ = form, form.n_features
        self.__dict__.pop("feature_names_in_", None)
        if form.columns is not None:
            self.feature_names_in_ = np.array(form.columns, dtype=object)

    def _states(self, X: Data) -> States:
        check_is_fitted(self)
        states = States.of(X)
        self.input_form_.check(states.form, self)
        return states

    def _settings(self) -> dict[str, object]:
        """The parameters that decide a fit, as JSON values."""
        parameters = self.get_params(deep=False)
        plain = {name: _plain(parameters[name]) for name in parameters if name not in _NOT_SETTINGS}
        if plain.get("initial_angles") is not None:
            # Settings become a store's columns.
            plain["initial_angles"] = f"angles:{digest(plain['initial_angles'])}"
        return plain


def training_backend(backend: Backend, settings: Settings) -> Backend:
    """Where a model that is measured on `backend` is trained. Both are in the same run."""
    return Exact(backend.journal) if settings.train_on == "exact" else backend


def digest(*parts: object) -> str:
    """A short hash of arrays and text."""
    content = (
        part.tobytes() if isinstance(part, np.ndarray) else str(part).encode() for part in parts
    )
    return hashlib.sha256(b"\0".join(content)).hexdigest()[:16]


def circuit_name(ansatz: Ansatz | cirq.AbstractCircuit, *, coarse: bool = False) -> str:
    """What stands for a user's circuit among a run's settings."""
    circuit = (ansatz if isinstance(ansatz, Ansatz) else Ansatz(ansatz)).circuit
    return f"circuit:{fingerprint(circuit, coarse=coarse)}"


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
