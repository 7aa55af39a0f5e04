"""What releases 0.1 and 0.2 stored of a paid run, in today's terms."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from cirq_subpure.cost import Cost
from cirq_subpure.options.settings import OPTIONS
from cirq_subpure.store import Record
from cirq_subpure.store.jobs import StoredJob
from cirq_subpure.store.store import RunSummary

_RELEASES = (None, "0.1.0", "0.2.0")


def stored_settings(run: RunSummary) -> Mapping[str, Any]:
    """Its settings. An estimator's had qubits as lists, and None for the closed-form loader."""
    if run.release not in _RELEASES or "mitigate" not in run.settings:
        return run.settings
    settings = dict(run.settings)
    for name in ("qubits", "exclude"):
        if isinstance(settings.get(name), list):
            settings[name] = OPTIONS[name].check(settings[name])
    if "loader_infidelity" in (run.chosen or ()) and settings["loader_infidelity"] is None:
        settings["loader_infidelity"] = 0.0
    return settings


def unstored(run: RunSummary) -> set[str]:
    """The settings that name a run today, and that its release did not know."""
    return {"data_qubits"} if run.release in _RELEASES else set()


def defaults_of_0_1(settings: Mapping[str, object]) -> dict[str, object]:
    """Format 1 does not say which settings were chosen, so they are told from these."""
    # A classifier's depth is another setting, whose default has stayed.
    depth = None if settings.get("model") == "CompressedClassifier" else 3
    return {"standardize": False, "ansatz": "ladder", "depth": depth, "readout": "split"}


def may_have_lost_gates(run: RunSummary) -> bool:
    """Whether it was compiled by a release that dropped waits and cancelled a user's gates."""
    return run.release in _RELEASES and str(run.settings.get("backend")).startswith("engine:")


def jobs(record: Record, run_id: str) -> list[StoredJob]:
    """A run's jobs, with today's name for a search and with the details that they lack."""
    stored = record.jobs if run_id == record.run_id else record.jobs_of(run_id)
    used_before = (stored and record.attachment("used_before", run_id)) or {}

    def current(position: int, job: StoredJob) -> StoredJob:
        before = Cost(**used_before.get(job.backend, {}))
        lacking = {
            "frame_seed": int(before.jobs) + position,
            "spent_apart": [before.shots, before.seconds],
        }
        return dataclasses.replace(job, stage=_stage(job.stage), detail=lacking | job.detail)

    return list(itertools.starmap(current, enumerate(stored)))


def progress(record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checkpoints of a run that 0.2 left unfinished, and the best angles of its searches."""
    checkpoints = {}
    best = {_stage(path): each for path, each in (record.attachment("latest_angles") or {}).items()}
    for path, saved in (record.attachment("checkpoints") or {}).items():
        if path.endswith("/attempts"):
            checkpoints[_stage(path)] = saved
        elif path in ("encoder", "evaluation", "classifier"):
            result, notes = saved["result"]
            own = [(job.run_id, job.job_id) for job in record.jobs if job.stage.startswith(path)]
            steps = [
                s for s in record.steps if s[0].startswith("classifier") == (path == "classifier")
            ]
            of_fit = {"model": {path: result}, "warning": " ".join(notes), "steps": steps}
            kept = _evaluation(result, notes) if path == "evaluation" else of_fit
            checkpoints[path] = {"jobs": own, **kept}
    return checkpoints, best


def _evaluation(columns: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """With the copies that a decode takes, for a fold whose branches are balanced."""
    acceptance = np.maximum(columns["acceptance"], 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        copies, stderr = 3 / acceptance, 3 * columns["acceptance_stderr"] / acceptance**2
    return {"samples": {**columns, "copies": copies, "copies_stderr": stderr}, "notes": notes}


def _stage(path: str) -> str:
    return path.removesuffix("/attempts")
