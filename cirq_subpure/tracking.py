"""The one hook between the estimators and the store.

A fit or a measurement is part of the run that its backend is in. If there is none and the model
has a store, it is a run of its own, which is answered from the store once it is done.
"""

import contextlib
import copy
import dataclasses
import functools
import inspect
import os
import secrets
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import cirq
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

import cirq_subpure
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.sampled.backend import Sampled
from cirq_subpure.backends.states import States
from cirq_subpure.circuits import serialization
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.datasets.encoding import Labels
from cirq_subpure.digests import short_digest, to_hash
from cirq_subpure.estimates.summary import figures_of
from cirq_subpure.figures import to_columns
from cirq_subpure.options.settings import BUDGETS
from cirq_subpure.recording.fingerprints import optimizer_name
from cirq_subpure.recording.naming import RunSpec, name_runs, warn_if_not_as_asked
from cirq_subpure.recording.open_run import OpenRun, open_run
from cirq_subpure.seeds import RandomState, seed_of
from cirq_subpure.store import Store
from cirq_subpure.store.store import STOPPED, run_id_of
from cirq_subpure.training import progress
from cirq_subpure.training.hooks import Trace, history

StoreLike = str | os.PathLike[str]


class Tracked(Protocol):
    """What the hook needs of an estimator."""

    stage_name: str
    optimizer: Any
    callback: Any
    random_state: RandomState
    settings_: dict[str, object]
    history_: pd.DataFrame
    run_id_: str | None

    def own_store(self) -> StoreLike | None: ...

    def settings(self) -> dict[str, object]: ...

    def parts(self) -> dict[str, Any]: ...

    def fingerprint(self, *, rounded: bool = False) -> str: ...

    def figures_of_fit(
        self, states: States, labels: Labels | None, backend: Backend
    ) -> tuple[dict[str, Any], pd.DataFrame | None]: ...


@dataclasses.dataclass
class Fit:
    """A fit in progress.

    Attributes:
        backend: Where it is to be done.
        stored: The `parts` of its result, if it has been done before.
        trace: Otherwise, set by the estimator to the history of its training.
        warning: What its stored training warned of.
    """

    backend: Backend
    stored: dict[str, Any] | None = None
    trace: Trace | None = None
    warning: str | None = None

    def has_paid_for(self, name: str, *values: object) -> bool:
        """Whether its own run was interrupted in this fit, after a job with such a detail."""
        run = self.backend.open_run
        if run is None or run.is_scripted or not self.backend.is_paid:
            return False
        stage = run.stage.path if run.name.spec.kind == "run" else ""
        own = (job for job in run.record.jobs if job.stage.startswith(stage))
        return any(job.detail.get(name) in values for job in own)


def seed_for(model: Tracked, backend: Backend) -> int:
    """What `random_state` stands for. With None, a paid fit could never be found again."""
    is_recorded = model.own_store() is not None or backend.open_run is not None
    if model.random_state is None and is_recorded and backend.is_paid:
        return 0
    return seed_of(model.random_state)


@contextlib.contextmanager
def fitting(
    model: Tracked,
    backend: Backend,
    seed: int,
    states: States,
    inputs: Mapping[str, Any],
    labels: Labels | None = None,
) -> Iterator[Fit]:
    """Records the fit that the block makes, or hands it the stored one.

    Args:
        model: The estimator.
        backend: Where it is fitted.
        seed: What its `random_state` stands for.
        states: The training data.
        inputs: The arrays, circuits and models that decide the fit beside its parameters. Those
            that are None are left out.
        labels: The data's, if the fit uses them.
    """
    spec = functools.partial(_spec_of_fit, model, backend, seed, states, inputs, labels)
    store, run, fit = model.own_store(), backend.open_run, Fit(backend)
    if isinstance(backend, Sampled) and backend.is_dry_run:
        backend.undo.callback(setattr, model, "__dict__", dict(vars(model)))
    with progress.shown():
        if run is not None:
            yield from _fit_in(run, model, fit, spec)
        elif store is None or backend.is_dry_run:
            yield fit
        else:
            with _own_run(Store(store), spec(), backend) as (run, fit.backend):
                yield from _fit_as(run, model, fit, states, labels)
    model.run_id_ = run.record.run_id if run else None
    if warning := fit.trace.warning if fit.trace else fit.warning:
        warnings.warn(warning, ConvergenceWarning, stacklevel=4)


@contextlib.contextmanager
def checkpointed(backend: Backend, name: str, *, is_used: bool = True) -> Iterator[dict[str, Any]]:
    """A stage of the backend's run. What the block puts in the dict is there when it is resumed.

    A stage that has finished from shots is then not done again, even if another budget, release or
    CPU would send other jobs for it.

    Args:
        backend: Where the stage is done.
        name: The `stage` of its jobs.
        is_used: If False, the dict is empty whatever was kept.
    """
    run = backend.open_run
    if run is None:
        yield {}
        return
    with run.in_stage(name) as stage:
        saved = run.checkpoint() if is_used else {}
        if saved and isinstance(backend, Sampled):
            backend.target.take_on(saved.get("findings", {}))
            backend.executor.skip(run.jobs.skip(map(tuple, saved["jobs"])))
        yield saved
        if saved and isinstance(backend, Sampled):
            jobs = [key for key, job in run.jobs.used.items() if job.stage.startswith(stage.path)]
            run.save_checkpoint(**{"jobs": jobs, "findings": backend.target.findings(), **saved})


def _fit_in(run: OpenRun, model: Tracked, fit: Fit, spec: Callable[[], RunSpec]) -> Iterator[Fit]:
    """As one stage of a run, which is skipped if it has finished from shots."""
    backend, name = fit.backend, model.stage_name
    if run.is_scripted:
        name = f"{name} {_name_in_script(spec, backend)}"
    first_steps = dict(run.steps.next_number)
    # A callback must see every step.
    with checkpointed(backend, name, is_used=model.callback is None) as saved:
        fit.stored, fit.warning = saved.get("model"), saved.get("warning")
        yield fit
        if fit.trace is None:
            for trained, row in saved["steps"]:
                run.steps.add(trained, row, row["attempt"])
            model.history_ = history(saved["steps"])
        elif backend.takes_shots and not fit.trace.is_stopped:
            steps = run.steps.between(first_steps, run.steps.next_number)
            saved.update(model=model.parts(), steps=steps, warning=fit.trace.warning)
    run.latest_model = copy.copy(model).parts


def _fit_as(
    run: OpenRun, model: Tracked, fit: Fit, states: States, labels: Labels | None
) -> Iterator[Fit]:
    """As a run of its own."""
    record = run.record
    fit.stored = record.attachment("model") if record.done else None
    yield fit
    model.history_ = history(run.steps.between({}, run.steps.lengths()))
    if fit.trace is not None:
        figures, samples = model.figures_of_fit(states, labels, fit.backend)
        if fit.trace.is_stopped:
            record.attach(STOPPED, True)
            figures["notes"] = "A callback stopped its training."
        run.finish(to_columns(figures), samples, model=model.parts())
    elif model.callback is not None:
        ending = "been stopped by one" if record.attachment(STOPPED) else "finished"
        warnings.warn(
            f"The callback was not called, since run {record.run_id} had already {ending}. Its "
            "steps are in history_. Delete it, or change the seed, to train again.",
            stacklevel=5,
        )
    elif model.random_state is None:
        warnings.warn(
            f"This is the stored fit of run {record.run_id}, since a paid fit with no random_state "
            "has the seed 0. To pay for another, give a random_state.",
            stacklevel=5,
        )


def measured(
    model: Tracked,
    backend: Backend,
    states: States,
    measure: Callable[[Backend], pd.DataFrame],
    asked: Mapping[str, Any],
    *,
    shown: Mapping[str, object] | None = None,
    also_hashed: Sequence[object] = (),
    notes: Sequence[str] = (),
) -> pd.DataFrame:
    """`measure(backend)`. If it takes shots and there is a store, it is a child of the model's run.

    A script that is run again gets its stored shots. Asking one backend twice takes new ones.

    Args:
        model: The fitted estimator.
        backend: Where it is measured.
        states: The data.
        measure: Returns a row a sample.
        asked: The kind of `measurement`, and its options.
        shown: Columns that do not name the run; by default the model's settings.
        also_hashed: What belongs to the data, such as its labels.
        notes: What to store beside its figures.
    """
    store, run, kind = model.own_store(), backend.open_run, asked["measurement"]

    def identity() -> tuple[dict[str, Any], str]:
        own = {**backend.describe(), **asked, **states.place}
        own["fitted"] = model.fingerprint(rounded=True)
        return own, short_digest(states.fingerprint(rounded=True), states.rows, *also_hashed)

    if run and run.is_scripted:
        if backend.is_paid:
            own, fingerprint = identity()
            name = run_id_of(own | dict.fromkeys(BUDGETS), fingerprint)
            with checkpointed(backend, f"{kind} {name}") as saved:
                saved["samples"] = saved.get("samples") or as_stored(measure(backend))
            samples = from_stored(saved["samples"])
        else:
            samples = measure(backend)
        run.add_samples(kind, samples)
        return samples
    if run or store is None or not isinstance(backend, Sampled) or backend.is_dry_run:
        return measure(backend)
    own, fingerprint = identity()
    shown = shown or {"model": type(model).__name__, **model.settings_}
    turns, key = backend.executor.turns, repr([own, fingerprint])
    spec = RunSpec(
        kind="measurement",
        settings={**shown, **own, "turn": turns[key]},
        fingerprint=fingerprint,
        is_paid=backend.is_paid,
        defaults={**backend.defaults(), "turn": 0},
        ignored=shown.keys() - own.keys(),
        parent_run_id=getattr(model, "run_id_", None),
        has_own_circuits=_has_own_circuits(states, model.settings_),
    )
    turns[key] += 1
    try:
        with _own_run(Store(store), spec, backend) as (run, within):
            if run.record.done:
                samples = from_stored(run.record.attachment("result"))
                if spec.is_paid:
                    warnings.warn(
                        f"These are the stored shots of run {run.record.run_id}. To pay for new "
                        "ones, ask the same backend again, or give apply a higher repeat "
                        "(--repeat).",
                        stacklevel=4,
                    )
            else:
                samples = measure(within)
                figures = {"notes": "\n".join(notes) or None, "evaluated_on": "given"}
                columns = to_columns(figures | figures_of(samples))
                run.finish(columns, samples, result=as_stored(samples))
    except BaseException:
        # One that is interrupted is taken up when it is asked for again.
        turns[key] -= 1
        raise
    samples.attrs["run_id"] = run.record.run_id
    return samples


def as_stored(samples: pd.DataFrame) -> dict[str, object]:
    """A row a sample, as JSON values and arrays."""
    columns = samples.reset_index().items()
    return {
        str(name): column.to_numpy() if column.dtype.kind in "biuf" else column.tolist()
        for name, column in columns
    }


def from_stored(columns: Mapping[str, Any]) -> pd.DataFrame:
    """Undoes `as_stored`."""
    return pd.DataFrame(columns).set_index("sample")


def circuit_name(ansatz: Ansatz | cirq.AbstractCircuit, *, rounded: bool = False) -> str:
    """What stands for a user's circuit among a run's settings."""
    circuit = (ansatz if isinstance(ansatz, Ansatz) else Ansatz(ansatz)).circuit
    return f"circuit:{serialization.fingerprint(circuit, rounded=rounded)}"


@contextlib.contextmanager
def _own_run(store: Store, spec: RunSpec, backend: Backend) -> Iterator[tuple[OpenRun, Backend]]:
    """The run and its backend, whose budget and seed allow for the run's stored jobs."""
    (name,) = name_runs([spec], store)
    with open_run(store, name) as run:
        backend = backend.in_run(run)
        if run.record.done:
            if isinstance(backend, Sampled):
                backend.executor.skip(len(run.record.jobs))
            stored = store.run(name.run_id)
            warn_if_not_as_asked(stored, spec.settings, "Delete it, or change the seed,")
        yield run, backend


def _spec_of_fit(
    model: Tracked,
    backend: Backend,
    seed: int,
    states: States,
    inputs: Mapping[str, Any],
    labels: Labels | None,
) -> RunSpec:
    def hashes(rounded: bool) -> dict[str, str]:
        data = states.fingerprint(rounded=rounded)
        if labels is not None:
            classes, codes = np.unique(labels, return_inverse=True)
            data = short_digest(data, codes, classes.tolist())
        given = {name: value for name, value in inputs.items() if value is not None}
        return {"fingerprint": data} | {name: _hash(name, given[name], rounded) for name in given}

    is_paid = backend.is_paid
    # CPUs disagree on the last digits, which must not cost a paid run.
    named = hashes(is_paid)
    fingerprint = named.pop("fingerprint")
    if callable(model.optimizer):
        named["optimizer"] = optimizer_name(model.optimizer)
    if states.form.columns is not None:
        named["column_names"] = short_digest(states.form.columns)
    parameters = inspect.signature(type(model)).parameters
    own = {"model": type(model).__name__, **model.settings()}
    return RunSpec(
        kind="fit",
        settings={**own, **backend.describe(), "seed": seed, **named, **states.place},
        fingerprint=fingerprint,
        is_paid=is_paid,
        defaults={name: each.default for name, each in parameters.items()} | backend.defaults(),
        has_callback=model.callback is not None,
        has_own_circuits=_has_own_circuits(states, own),
        unrounded=hashes(False) if is_paid else {},
    )


def _hash(name: str, value: Any, rounded: bool) -> str:
    if isinstance(value, np.ndarray):
        prefix = "angles:" if name == "initial_angles" else ""
        return prefix + short_digest(to_hash(value, rounded=rounded))
    if isinstance(value, Ansatz | cirq.AbstractCircuit):
        return circuit_name(value, rounded=rounded)
    return value if isinstance(value, str) else str(value.fingerprint(rounded=rounded))


def _name_in_script(spec_of: Callable[[], RunSpec], backend: Backend) -> str:
    """A hash of all that decides a fit, since the script around it may have been edited."""
    try:
        spec = spec_of()
    except ValueError:
        # Its optimiser cannot be compared with an earlier one.
        return secrets.token_hex(8)
    when = [] if spec.is_paid else [cirq_subpure.__version__, repr((backend.used, backend.left))]
    return run_id_of([spec.chosen(spec.settings), *when], spec.fingerprint)


def _has_own_circuits(states: States, settings: Mapping[str, object]) -> bool:
    # Only amplitudes have a shape.
    return states.form.shape is None or str(settings.get("ansatz")).startswith("circuit:")
