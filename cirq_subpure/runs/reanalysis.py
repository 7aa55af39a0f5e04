"""A sampled run's figures again from its stored counts, with no new shots and without Cirq."""

import bisect
import collections
import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from cirq_subpure.estimates import postselection
from cirq_subpure.estimates.counts import Counts, as_input
from cirq_subpure.estimates.details import CONTROL, JobDetail, Purpose
from cirq_subpure.estimates.mitigation import (
    PurityCalibration,
    ReadoutErrors,
    Share,
    Shots,
    purity_frame,
    shares_in,
    summed_over_bases,
    without_unmeasured,
)
from cirq_subpure.store import Store, database
from cirq_subpure.store.jobs import used_by

_FIGURES = Purpose.INPUT_PURITY, Purpose.PURITY, Purpose.FOLD
_CALIBRATIONS = Purpose.READOUT_CALIBRATION, Purpose.PURITY_CALIBRATION


class _Request(NamedTuple):
    """A job, or a whole sweep that was joined again from the jobs that it was cut into."""

    purpose: str
    detail: JobDetail
    counts: Counts


_Requests = list[_Request]


class _Measured:
    """The shots behind a figure, and what calibrates them.

    Args:
        request: The figure's.
        others: Those of its evaluation, after the calibrations of earlier ones.
        mitigate: Whether it is to be corrected.

    Raises:
        ValueError: If it is, and has no calibration.
    """

    def __init__(self, request: _Request, others: _Requests, mitigate: bool) -> None:
        self.purpose, self.detail, counts = request
        detail, self.readout = self.detail, None
        self._beside = [each for each in others if each.detail.calibration == detail.calibration]
        scatter = _of_purpose(self._beside, Purpose.FRAME_SCATTER)
        repeats = scatter[0].counts if scatter else None
        self.shots = Shots(counts, detail.frames or 1, detail.rounds or 1, repeats)
        # Details are stored for each row, and a sample has a row for each frame.
        self.samples = pd.Index(detail["sample"][:: detail.frames], name="sample")
        if mitigate:
            latest = self.calibrations(Purpose.READOUT_CALIBRATION)[-1]
            self.readout = ReadoutErrors.from_counts(latest.counts, latest.detail.prepared)

    def calibrations(self, purpose: Purpose) -> _Requests:
        """Those of one purpose, the latest last."""
        if found := _of_purpose(self._beside, purpose):
            return found
        raise ValueError(
            "These shots have no calibration to mitigate them with. Only a Google processor "
            "with mitigate=True measures one."
        )


def _of_purpose(requests: _Requests, *purposes: Purpose) -> _Requests:
    return [each for each in requests if each.purpose in purposes]


def _is_whole(evaluation: _Requests) -> bool:
    """Whether every sample was measured to the end."""
    n_samples = collections.Counter[str]()
    for purpose, detail, counts in evaluation:
        n_samples[purpose] += counts.n_points // (detail.frames or 1)
    # Releases 0.1 and 0.2 measured all three.
    most = max(1, *(n_samples[purpose] for purpose in _FIGURES))
    expected = evaluation[0].detail.expects or dict.fromkeys(_FIGURES, most)
    return all(n_samples[purpose] == count for purpose, count in expected.items())


def _evaluations(store: Store, run_id: str) -> Iterator[_Requests]:
    """Those that a run began, or if none, those of its model's latest measurement."""
    parts = collections.defaultdict(list)
    for candidate in _itself_then_its_children(store, run_id):
        for part in _jobs(store, candidate):
            if part.detail.evaluation is not None:
                parts[part.detail.evaluation].append(part)
        if parts:
            break
    return map(_joined, parts.values())


def _itself_then_its_children(store: Store, run_id: str) -> Iterator[str]:
    """The newest child first. Finding them reads every run, so it waits until they are needed."""
    yield run_id
    runs = store.runs()
    yield from runs["run_id"][runs["parent_run_id"] == run_id][::-1]


def _joined(parts: _Requests) -> _Requests:
    by_request = collections.defaultdict(list)
    for part in sorted(parts, key=lambda part: part.detail["part"]):
        by_request[part.detail.request].append(part)
    requests = []
    for own in by_request.values():
        purposes, details, counts = zip(*own, strict=True)
        requests.append(
            _Request(purposes[0], JobDetail.concatenate(details), Counts.concatenate(counts))
        )
    return requests


def _jobs(store: Store, run_id: str) -> Iterator[_Request]:
    """Those behind a run's figures, but not its controls or its round trip of a few samples."""
    with database.reading(store.path) as connection:
        # A job that was an earlier run's has this run's labels in the list.
        used = used_by(connection, run_id)
    evaluation = fold = None
    for position, job in enumerate(used):
        detail = JobDetail.from_dict(job.detail)
        is_empty = detail.expects is not None and not any(detail.expects.values())
        is_aside = job.stage.startswith((CONTROL, Purpose.ROUND_TRIP))
        if is_empty or is_aside or job.purpose not in list(Purpose):
            continue
        if detail.part is None:
            # Release 0.1 stored no labels, so order stands for them.
            evaluation = detail.request if job.purpose == Purpose.INPUT_PURITY else evaluation
            fold = detail.request if job.purpose == Purpose.FOLD else fold
            is_of_fold = job.purpose == Purpose.FOLD or job.detail.get("figure") == "acceptance"
            calibration = fold if is_of_fold else detail.calibration
            detail = dataclasses.replace(
                detail, part=position, evaluation=evaluation, calibration=calibration
            )
        if (counts := store.job(job.run_id, job.job_id).counts) is not None:
            yield _Request(job.purpose, detail, counts)


def reanalyse(
    store: str | os.PathLike[str],
    run_id: str,
    *,
    n_a: int | None = None,
    outcome: int | None = None,
    mitigate: bool | None = None,
) -> pd.DataFrame:
    """Recomputes each `evaluate` of a sampled run. By default it gives the same figures.

    Args:
        store: A `Store` or its path.
        run_id: The run, or a unique prefix.
        n_a: Another cut for the purities. They are those after the ansatz, before alignment.
        outcome: Another g for every sample's acceptance. The index qubit stays as it was set.
        mitigate: Whether to mitigate; by default, if the run measured a calibration.

    Returns:
        A row a sample: its figures and observables with their errors, the `outcome`, and the
        number of shots `kept` by postselecting on it. What was not asked for is left out, and a
        fold with any outcome has neither of the last two. If the run measured several times, the
        column `measurement` counts them from 0.

    Raises:
        ValueError: If the run has no such shots, or no calibration to mitigate with.
    """
    store = Store(store)
    run_id, frames = store.run(run_id)["run_id"], []
    calibrations: _Requests = []
    for evaluation in _evaluations(store, run_id):
        calibrations += _of_purpose(evaluation, *_CALIBRATIONS)
        if _is_whole(evaluation):
            frames.append(_again(evaluation, calibrations, n_a, outcome, mitigate))
    if not frames:
        raise ValueError(
            f"Run {run_id} has no finished evaluation from shots to analyse again. To measure a "
            "stored model anew, use load_model."
        )
    if len(frames) == 1:
        return frames[0]
    return pd.concat(frames, keys=range(len(frames)), names=["measurement"]).reset_index(0)


def _again(
    evaluation: _Requests,
    calibrations: _Requests,
    n_a: int | None,
    outcome: int | None,
    mitigate: bool | None,
) -> pd.DataFrame:
    if mitigate is None:
        labels = {each.detail.calibration for each in evaluation}
        mitigate = any(each.detail.calibration in labels for each in calibrations)
    others = calibrations + _of_purpose(evaluation, Purpose.FRAME_SCATTER)

    def measured(*purposes: Purpose) -> list[_Measured]:
        return [_Measured(each, others, mitigate) for each in _of_purpose(evaluation, *purposes)]

    folds, expects = measured(Purpose.FOLD), evaluation[0].detail.expects or {}
    if outcome is not None and not folds:
        raise ValueError(
            "This evaluation has no shots of Stage 2 to postselect. A fold with any outcome takes "
            "none for its acceptance; fit with fold='one-outcome'."
        )
    parts = [as_input(_purity(each, n_a)) for each in measured(Purpose.INPUT_PURITY)]
    parts += [_purity(each, n_a) for each in measured(Purpose.PURITY)]
    # Releases 0.1 and 0.2 did not say how to read a round trip.
    if expects and (shares := measured(Purpose.ROUND_TRIP, Purpose.OBSERVABLE)):
        every = functools.reduce(pd.DataFrame.combine_first, map(_shares, shares))
        parts.append(summed_over_bases(every))
    if folds:
        parts.append(pd.concat(_acceptance(each, outcome) for each in folds))
    elif Purpose.FOLD in expects:
        parts[-1] = parts[-1].assign(acceptance=1.0, acceptance_stderr=0.0)
    return functools.reduce(pd.DataFrame.join, parts)


def _purity(swap_test: _Measured, n_a: int | None) -> pd.DataFrame:
    detail, shots = swap_test.detail, swap_test.shots
    edges = list(itertools.accumulate(detail["blocks"], initial=0))
    n_qubits = edges[-1]
    if n_a is not None:
        if n_a not in range(1, n_qubits):
            raise ValueError(f"n_a must be from 1 to {n_qubits - 1}, got {n_a!r}.")
        edges = [0, int(n_a), n_qubits]
    # The shots have a pair of bits for each qubit that was run, or for each of those in A.
    run, n_pairs = detail.qubits_run or range(n_qubits), shots.counts.n_bits // 2
    places = [bisect.bisect_left(run, edge) for edge in edges]
    blocks = list(itertools.starmap(range, itertools.pairwise(places)))
    has_b = n_pairs == len(run)
    blocks = blocks if has_b else blocks[:1]
    if n_a in (detail.spoilt_cuts or ()) or not all(blocks) or blocks[0].stop > n_pairs:
        warnings.warn(
            f"The {swap_test.purpose} at n_a={n_a} is NaN: its swap test left out gates or qubits "
            "that decide it, and that could not change the purity at the run's own cut. Measure "
            "with light_cone=False (--no-light-cone), or with that n_a.",
            stacklevel=3,
        )
        columns = purity_frame(shots, [range(n_pairs), range(0)]).columns
        return pd.DataFrame(np.nan, swap_test.samples, columns)
    calibration = None
    if swap_test.readout is not None:
        visits = swap_test.calibrations(Purpose.PURITY_CALIBRATION)[-2:]
        calibration = PurityCalibration(
            swap_test.readout,
            [visit.counts for visit in visits],
            np.array(visits[0].detail.stabilizers),
            bool(detail.is_mixed),
            detail.infidelity or 0.0,
        )
    frame = purity_frame(shots, blocks, calibration).set_axis(swap_test.samples)
    return without_unmeasured(frame, has_b=has_b, has_whole=n_pairs == n_qubits)


def _acceptance(fold: _Measured, outcome: int | None) -> pd.DataFrame:
    detail, counts = fold.detail, fold.shots.counts
    asked = detail["outcome"][:: detail.frames] if outcome is None else outcome
    kept = np.rint(postselection.acceptance(counts, asked, detail["width"]).value * counts.total())
    wanted = np.full(counts.n_points, asked)
    columns = Share("acceptance", wanted, detail["width"]).columns(fold.shots, fold.readout)
    return pd.DataFrame({"outcome": wanted, "kept": kept.astype(int), **columns}, fold.samples)


def _shares(figures: _Measured) -> pd.DataFrame:
    shares = shares_in(figures.detail, figures.shots.by_frame.n_bits)
    columns = (each.columns(figures.shots, figures.readout) for each in shares)
    return pd.DataFrame(dict(collections.ChainMap(*columns)), figures.samples)
