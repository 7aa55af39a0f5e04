"""What the estimators share: seeds, the form of their input, and recording a fit as a run."""

import contextlib
import hashlib
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cirq
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from cirq_subpure.backends.journal import Journal
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.serialization import fingerprint
from cirq_subpure.models.inputs import InputForm, read_input
from cirq_subpure.store import Store

_NOT_SETTINGS = ("backend", "store", "random_state", "encoder", "warm_start")


class Model(BaseEstimator):  # type: ignore[misc]
    """The base of the estimators."""

    store: Any
    warm_start: bool
    _journal: Journal | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "input_form_")

    def _set_input_form(self, form: InputForm) -> None:
        """Marks the model as fitted, with the settings that it now has."""
        self.settings_ = self._settings()
        self.input_form_, self.n_features_in_ = form, form.n_features
        self.__dict__.pop("feature_names_in_", None)
        if form.columns is not None:
            self.feature_names_in_ = np.array(form.columns, dtype=object)

    def _states(self, X: Any) -> States:
        check_is_fitted(self)
        states, form = read_input(X)
        self.input_form_.check(form, self)
        return states

    def _settings(self) -> dict[str, Any]:
        """The parameters that decide a fit, as JSON values."""
        parameters = self.get_params(deep=False)
        return {name: _plain(parameters[name]) for name in parameters if name not in _NOT_SETTINGS}

    def _overrides(self) -> dict[str, Any]:
        """The parameters that `schedule_for` takes."""
        names = "restarts", "max_steps", "learning_rate", "batch_size"
        return {name: getattr(self, name) for name in names}

    def _store(self) -> Any:
        return self.store

    @contextlib.contextmanager
    def _run(
        self, backend: Backend, identify: Callable[[], tuple[Mapping[str, Any], str]]
    ) -> Iterator[Journal | None]:
        """Opens this fit's run in `store`, or joins the run that `store` is the journal of."""
        store, journal = self._store(), None
        if self._owns_run:
            extra, data = identify()
            settings = {
                "model": type(self).__name__,
                **self._settings(),
                **backend.describe(),
                **extra,
            }
            with Store(store).record(settings, data) as record:
                yield Journal(record)
            journal = Journal(record, replays=False)
        else:
            yield (journal := store)
        self._journal, self.run_id_ = journal, journal and journal.record.run_id

    def _recording(self, backend: Backend) -> Backend:
        """`backend`, with its shots added to the fit's run for as long as there is a store."""
        return backend.recording(None if self._store() is None else self._journal)

    def _check_warm_start(self, *names: str) -> bool:
        """Whether this fit carries on from the last, whose circuit `names` must still describe."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return False
        now = self._settings()
        if changed := [name for name in names if now[name] != self.settings_[name]]:
            raise ValueError(
                f"warm_start trains the fitted circuit further, so {changed[0]} cannot change from "
                f"{self.settings_[changed[0]]!r} to {now[changed[0]]!r}. Set warm_start=False."
            )
        return True

    @property
    def _owns_run(self) -> bool:
        return not isinstance(self._store(), Journal | None)


def seed_of(random_state: Any) -> int:
    """The integer that a `random_state` stands for: a new one for None or a generator."""
    if isinstance(random_state, numbers.Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None or isinstance(
        random_state, np.random.Generator | np.random.RandomState
    ):
        source = np.random.default_rng() if random_state is None else random_state
        return int.from_bytes(source.bytes(6))
    raise ValueError(
        f"random_state must be None, a whole number from 0, or a generator, got {random_state!r}."
    )


def digest(*parts: Any) -> str:
    """A short hash of arrays and text."""
    content = (
        part.tobytes() if isinstance(part, np.ndarray) else str(part).encode() for part in parts
    )
    return hashlib.sha256(b"\0".join(content)).hexdigest()[:16]


def _plain(value: Any) -> Any:
    if isinstance(value, cirq.AbstractCircuit):
        value = Ansatz(value)
    if isinstance(value, Ansatz):
        return f"circuit:{fingerprint(value.circuit)}"
    return np.asarray(value).tolist()
