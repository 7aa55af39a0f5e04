"""The base of the estimators whose fits and measurements are runs in a store."""

import abc
import copy
import inspect
from collections.abc import Callable, Mapping

import pandas as pd

from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import States
from cirq_subpure.models.base import Model, digest
from cirq_subpure.models.own_runs import begins_a_run, measured, once
from cirq_subpure.recording.journal import Journal, StoreLike
from cirq_subpure.recording.naming import Request
from cirq_subpure.recording.results import ModelState, Results
from cirq_subpure.training.trace import Trace, history

# Takes whether they are to be coarse, and gives hashes by name. That of the data is "fingerprint".
Hashes = Callable[[bool], Mapping[str, str]]


class RecordedModel(Model, abc.ABC):
    """A model that is trained on a backend."""

    store: StoreLike | None
    warm_start: bool
    run_id_: str | None

    @abc.abstractmethod
    def fingerprint(self, *, coarse: bool = False) -> str:
        """A hash of what was fitted. A `coarse` one is the same on any CPU."""

    @abc.abstractmethod
    def _model_state(self) -> ModelState: ...

    def _store(self) -> StoreLike | None:
        return self.store

    def _fit_on(
        self,
        backend: Backend,
        *,
        seed: int,
        hashes: Hashes,
        train: Callable[[Backend], Trace],
        results: Callable[[Backend], Results],
        restore: Callable[[ModelState], object],
    ) -> None:
        """Fits in the backend's run, or in one of its own, or takes the fit from the store.

        Args:
            backend: Where the fit is made.
            seed: What `random_state` stands for.
            hashes: Of the data, and of whatever else decides the fit beside the parameters.
            train: Sets the fitted attributes by training on a backend.
            results: What a run of its own then stores.
            restore: Sets them from a stored model.
        """
        traces = []

        def perform(recording: Backend, journal: Journal) -> Results:
            traces.append(train(recording))
            return results(recording)

        def load(journal: Journal) -> None:
            restore(journal.record.attachment("model"))

        if backend.is_rehearsal:
            backend.undoing.callback(setattr, self, "__dict__", dict(vars(self)))
        store, journal = self._store(), backend.journal
        if store is not None and begins_a_run(store, backend):
            journal = once(store, self._request(backend, seed, hashes), backend, perform, load)
            self.history_ = history(journal.steps.all_rows())
        else:
            traces.append(train(backend))
            if journal is not None:
                journal.latest_model = copy.copy(self)._model_state
        self.run_id_ = None if journal is None else journal.record.run_id
        for trace in traces:
            trace.warn_if_cut_short()

    def _request(self, backend: Backend, seed: int, hashes: Hashes) -> Request:
        named = dict(hashes(backend.is_paid))
        data = named.pop("fingerprint")
        parameters = inspect.signature(type(self)).parameters
        own = {"model": type(self).__name__, **self._settings()}
        return Request(
            settings={**own, **backend.describe(), "seed": seed, **named},
            fingerprint=data,
            is_paid=backend.is_paid,
            defaults={name: each.default for name, each in parameters.items()} | backend.defaults(),
            as_in_0_1=hashes(False) if backend.is_paid else {},
        )

    def _measure(
        self,
        states: States,
        backend: Backend,
        kind: str,
        measure: Callable[[Backend], pd.DataFrame],
        **asked: object,
    ) -> pd.DataFrame:
        """`measure(backend)`. If it takes shots and there is a store, it is a run of its own."""
        store = self._store()
        if store is None or not (backend.takes_shots and begins_a_run(store, backend)):
            samples = measure(backend)
            if backend.journal is not None:
                backend.journal.add_measurement(kind, samples)
            return samples
        return measured(
            store,
            backend,
            measure,
            model={"model": type(self).__name__, **self.settings_},
            asked={"measurement": kind, "fitted": self.fingerprint(coarse=True), **asked},
            fingerprint=digest(states.fingerprint(coarse=True), states.rows),
            parent_run_id=getattr(self, "run_id_", None),
        )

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
