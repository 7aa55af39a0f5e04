"""The `run` that a swept function may ask for, and its backend."""

import dataclasses
import inspect
import json
import pickle
import sysconfig
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import cloudpickle

from cirq_subpure.options.settings import BUDGETS, Settings
from cirq_subpure.recording.naming import Request, RunName, refuse_hiding
from cirq_subpure.runs.experiment import has_paid
from cirq_subpure.store import Store, packing

if TYPE_CHECKING:
    from cirq_subpure.backends.protocol import Backend

# The settings of a point that a backend given by name is made with.
_OF_A_BACKEND = ("backend", "repetitions", "seed", *BUDGETS)


def is_asked_for(signature: inspect.Signature) -> bool:
    """Whether a function has a parameter `run`, and no value of its own for it."""
    parameter = signature.parameters.get("run")
    if parameter is None:
        return False
    return parameter.default is parameter.empty or parameter.default is None


def refuse_paying_again(names: Sequence[RunName], store: Store) -> None:
    """Refuses new points that were paid for under another Python, whose bytecode named them."""
    stored = store.statuses()
    new = {_without_budgets(name.settings) for name in names if name.run_id not in stored}
    if not new:
        return
    for run_id, versions in store.runs().set_index("run_id")["versions"].items():
        python = json.loads(versions)["python"].rpartition(".")[0]
        if python == sysconfig.get_python_version() or not has_paid(store, str(run_id)):
            continue
        if _without_budgets(store.settings(str(run_id))) in new:
            raise ValueError(
                f"Run {run_id} paid for one of these points under Python {python}. This Python "
                "compiles the function differently, so there is no telling whether it has changed. "
                f"Use Python {python} to reuse the shots, or rename the function to pay again."
            )


def _without_budgets(settings: Mapping[str, object]) -> str:
    kept = {name: value for name, value in settings.items() if name not in BUDGETS}
    return packing.to_json(kept, sort_keys=True)


def holds_backend(settings: Mapping[str, object]) -> bool:
    """Whether a point's `backend` is an object, and not a name."""
    return not isinstance(settings.get("backend"), str | None)


def backend_of(settings: Mapping[str, object]) -> "Backend | None":
    """The backend of a point's run."""
    if settings.get("backend") is None:
        return None
    if not holds_backend(settings):
        # Imported late, as in `_as_backend`.
        from cirq_subpure.runs.backend_names import make_backend

        return make_backend(_named_backend(settings))
    backend = _as_backend(settings["backend"])
    if backend.is_paid or backend.left.is_limited:
        return backend
    # As a worker's is, so that a simulator's shots do not depend on the points before this one.
    fresh: Backend = pickle.loads(cloudpickle.dumps(backend))
    return fresh


class Backends:
    """The `backend` settings of a grid, which are checked before anything runs."""

    def __init__(self, grid: Sequence[Mapping[str, object]]) -> None:
        self._descriptions: dict[int, dict[str, object]] = {}
        for settings in grid:
            backend = settings.get("backend")
            if isinstance(backend, str):
                _named_backend(settings)
            elif backend is not None and id(backend) not in self._descriptions:
                self._descriptions[id(backend)] = _as_backend(backend).describe()
        # A budget names a run only where it is what tells two points apart.
        described = self._descriptions.values()
        self._swept_budgets = [
            name for name in BUDGETS if len({each[name] for each in described if name in each}) > 1
        ]

    def added_to(self, request: Request, given: object) -> Request:
        """The request, with one of the grid's backend objects among its settings."""
        backend, described = _as_backend(given), self._descriptions[id(given)]
        refuse_hiding(request.settings, described)
        return dataclasses.replace(
            request,
            settings={**request.settings, **described},
            is_paid=backend.is_paid,
            defaults=backend.defaults(),
            also=[*request.also, *self._swept_budgets],
        )


def _named_backend(settings: Mapping[str, object]) -> Settings:
    own = Settings.from_mapping({key: settings[key] for key in _OF_A_BACKEND if key in settings})
    if own.backend_kind == "engine":
        raise ValueError(
            f"backend={own.backend!r} would spend shots that no one has confirmed. Make the "
            "backend in the function, with its budget, and pass it to run.using."
        )
    return own


def _as_backend(given: object) -> "Backend":
    # Imported late, so that a function that needs no backend never loads Cirq.
    from cirq_subpure.backends.exact import as_backend

    return as_backend(given)
