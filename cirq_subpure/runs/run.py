"""One run from its settings: begun, resumed or found done in a store."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from cirq_subpure import datasets
from cirq_subpure.cost import limit_of
from cirq_subpure.digests import short_digest
from cirq_subpure.options.option import NamedObject
from cirq_subpure.options.settings import Settings
from cirq_subpure.recording.naming import RunSpec, name_runs, warn_if_not_as_asked
from cirq_subpure.recording.open_run import OnStep, OpenRun, open_run
from cirq_subpure.runs.inputs import (
    Split,
    backend_object,
    columns,
    is_paid,
    is_prepared,
    load_split,
    make_backend,
    settings_of,
)
from cirq_subpure.store import Store, packing

if TYPE_CHECKING:
    from cirq_subpure.runs.plan import Plan

Confirm = Callable[["Plan"], bool]


def spec_of(
    settings: Settings, *, also: Collection[str] = (), fingerprint: str | None = None
) -> RunSpec:
    """What names a run.

    Args:
        settings: The run.
        also: Budgets that are to name it, because a sweep varies them.
        fingerprint: That of its data's file or folder, if the caller has read it already.
    """
    paid, backend = is_paid(settings), backend_object(settings)
    # Baselines add columns, which is no reason to pay for the others again.
    ignored, shown = ["baselines"] if paid else [], columns(settings)
    fingerprint = fingerprint or _data_fingerprint(settings, is_paid=paid)
    if isinstance(settings.ansatz, NamedObject) and settings.ansatz.content:
        fingerprint = packing.digest(f"{fingerprint} {settings.ansatz.content}".encode())
        ignored.append("ansatz")
    dataset = settings.data.value if isinstance(settings.data, NamedObject) else None
    if paid and dataset and dataset.feature_names:
        shown["column_names"] = short_digest(dataset.feature_names)
    if dataset and is_prepared(dataset.X):
        shown |= dataset.X.place
    has_prepared = is_prepared(dataset.X) if dataset else settings.data.lower().endswith(".json")
    return RunSpec(
        kind="run",
        settings=shown,
        fingerprint=fingerprint,
        is_paid=paid,
        defaults=backend.defaults() if backend else {},
        also=also,
        ignored=ignored,
        has_own_circuits=has_prepared or isinstance(settings.ansatz, NamedObject),
    )


def _data_fingerprint(settings: Settings, *, is_paid: bool) -> str:
    if not isinstance(settings.data, NamedObject):
        return datasets.source_fingerprint(settings.data)
    # Data that a script computes differs in its last digits on another CPU.
    return load_split(settings).rounded_fingerprint() if is_paid else settings.data.content


def run(
    settings: Settings | Mapping[str, object],
    store: str | os.PathLike[str] = "runs.db",
    *,
    on_progress: OnStep | None = None,
    confirm: Confirm | None = None,
    split: Split | None = None,
) -> dict[str, Any]:
    """Does what `subpure run` does, and returns the run's row of `Store.runs` as a dict.

    A run that the store has finished is not done again, and an interrupted one carries on.

    An object's column holds a hash of its content, such as `circuit:HASH`. A setting that
    contradicts a backend object is an error. A paid object needs no `yes`, but the run is planned
    before it sends anything.

    Args:
        settings: The options of `subpure run`. In a dict, `data` may be whatever `fit` takes, with
            `labels` beside it, and `ansatz`, `optimizer`, `initial_angles` and `backend` may be
            what the encoder takes.
        store: A `Store` or its path.
        on_progress: Called with the stage and the row of each step of training.
        confirm: Shown the plan before shots are paid for, and answers in place of `yes`.
        split: The result of `load_split(settings)`, if the caller has it already.
    """
    settings, store = settings_of(settings), Store(store)
    (name,) = name_runs([spec_of(settings)], store)
    with open_run(store, name, on_progress) as opened:
        if not opened.record.done:
            perform(settings, split or load_split(settings), opened, confirm)
    row = store.run(name.run_id)
    warn_if_not_as_asked(row, vars(settings), f"Set repeat={settings.repeat + 1} (--repeat)")
    return row


def perform(settings: Settings, split: Split, run: OpenRun, confirm: Confirm | None = None) -> None:
    """Does what is left of a run, and finishes its record.

    Args:
        settings: The run.
        split: Its data.
        run: Its record.
        confirm: As for `run`.
    """
    # Imported late, so that a sweep with nothing left to do never loads Cirq.
    from cirq_subpure.runs.plan import plan_on
    from cirq_subpure.runs.procedure import Procedure
    from cirq_subpure.runs.scoring import finish

    backend, is_given = make_backend(settings), isinstance(settings.backend, NamedObject)
    backend = backend.in_run(run).limited(limit_of(settings.max_repetitions, settings.max_seconds))
    if is_paid(settings):
        # Also finds a circuit or a budget that will not do, while that is still free.
        plan = plan_on(backend, settings, split)
        # Whoever made a backend object has set its budget in code.
        is_confirmed = (settings.yes or is_given) if confirm is None else confirm(plan)
        if not is_confirmed:
            shots, name = settings.max_repetitions, columns(settings)["backend"]
            raise ValueError(
                f"Nothing was sent: spending up to {shots or plan.repetitions:,} shots on {name} "
                "needs confirmation. Pass --yes, or set yes = true."
            )
    procedure = Procedure(settings, split, backend)
    finish(run, procedure, procedure.measure())
