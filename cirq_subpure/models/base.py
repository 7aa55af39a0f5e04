"""What the estimators share: their options, the form of their input, and the run of a fit."""

import contextlib
import hashlib
from collections.abc import Callable, Mapping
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
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.serialization import fingerprint
from cirq_subpure.options.settings import OPTIONS, Settings
from cirq_subpure.recording.journal import Journal, StoreLike, open_run

_NOT_SETTINGS = ("backend", "store", "random_state", "encoder", "warm_start")


class Model(BaseEstimator):  # type: ignore[misc]
    """The base of the estimators."""

    store: StoreLike | None
    warm_start: bool
    _journal: Journal | None = None
    # Put before a parameter's name, where that gives the name of an option.
    _option_prefix: ClassVar[str] = ""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "input_form_")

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
        return {name: _plain(parameters[name]) for name in parameters if name not in _NOT_SETTINGS}

    def _store(self) -> StoreLike | None:
        return self.store

    def _own_run(
        self, backend: Backend, identify: Callable[[], tuple[Mapping[str, object], str]]
    ) -> contextlib.AbstractContextManager[Journal | None]:
        """This fit's run in `store`; None if there is no store or the backend is in a run already.

        Args:
            backend: Where the fit is made.
            identify: Gives what names the run beside the parameters, and a hash of the data.
        """
        store = self._store()
        if store is None or backend.journal is not None:
            return contextlib.nullcontext()
        extra, data = identify()
        settings = {"model": type(self).__name__, **self._settings(), **backend.describe(), **extra}
        return open_run(store, settings, data)

    def _belong_to(self, journal: Journal | None) -> None:
        self._journal = journal
        self.run_id_ = None if journal is None else journal.record.run_id

    def _recording(self, backend: Backend) -> Backend:
        """`backend`, with its shots added to the fit's run for as long as there is a store."""
        if self._store() is None or backend.journal is not None:
            return backend
        return backend.recording(self._journal)

    def _check_warm_start(self, *names: str) -> bool:
        """Whether this fit carries on from the last, whose circuit `names` must still describe."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return False
        now = self._settings()
        for name in names:
            if now[name] != self.settings_[name]:
                raise ValueError(
                    f"warm_start trains the fitted circuit further, so {name} cannot change from "
                    f"{self.settings_[name]!r} to {now[name]!r}. Set warm_start=False."
                )
        return True


def training_backend(backend: Backend, settings: Settings) -> Backend:
    """Where a model that is measured on `backend` is trained. Both are in the same run."""
    return Exact(backend.journal) if settings.train_on == "exact" else backend


def digest(*parts: object) -> str:
    """A short hash of arrays and text."""
    content = (
        part.tobytes() if isinstance(part, np.ndarray) else str(part).encode() for part in parts
    )
    return hashlib.sha256(b"\0".join(content)).hexdigest()[:16]


def _plain(value: object) -> object:
    if isinstance(value, cirq.AbstractCircuit):
        value = Ansatz(value)
    if isinstance(value, Ansatz):
        return f"circuit:{fingerprint(value.circuit)}"
    return np.asarray(value).tolist()
