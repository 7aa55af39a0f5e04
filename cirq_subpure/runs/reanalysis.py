"""A sampled run's figures again from its stored counts, with no new shots and without Cirq."""

import bisect
import collections
import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence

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
from cirq_subpure.store import Store, StoredJob, database
from cirq_subpure.store.jobs import used_by

_FIGURES = Purpose.INPUT_PURITY, Purpose.PURITY, Purpose.FOLD
_CALIBRATIONS = Purpose.READOUT_CALIBRATION, Purpose.PURITY_CALIBRATION


@dataclasses.dataclass(frozen=True, eq=False)
class StoredRequest:
    """A whole sweep, joined again from the jobs that it was cut into."""

    purpose: str
    detail: JobDetail
    counts: Counts

    def by_sample(self, name: str) -> list[int]:
        """A detail that is stored for each row, once for each sample however many its frames."""
        rows: list[int] = self.detail[name]
        return rows[:: self.detail.frames]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The requests of one call of `evaluate`, and the run's calibrations up to its end."""

    requests: Sequence[StoredRequest]
    so_far: Sequence[StoredRequest]

    def find(self, purpose: Purpose) -> list[StoredRequest]:
        """Those of one purpose."""
        return [request for request in self.requests if request.purpose == purpose]

    def calibrations(self, figure: StoredRequest, purpose: Purpose) -> list[StoredRequest]:
        """The requests of one purpose that calibrate another, the latest last.

        Raises:
            ValueError: If there is none.
        """
        found = _beside(figure, purpose, self.so_far)
        if not found:
            raise ValueError(
                "These shots have no calibration to mitigate them with. Only a Google processor "
                "with mitigate=True measures one."
            )
        return found

    def shots(self, figure: StoredRequest) -> Shots:
        """A figure's counts, with what shows the scatter between its frames."""
        scatter = _beside(figure, Purpose.FRAME_SCATTER, self.requests)
        repeats = scatter[0].counts if scatter else None
        return Shots(figure.counts, figure.detail.frames or 1, figure.detail.rounds or 1, repeats)

    @property
    def is_whole(self) -> bool:
        """Whether every sample was measured to the end."""
        n_samples = collections.Counter[str]()
        for each in self.requests:
            n_samples[each.purpose] += each.counts.n_points // (each.detail.frames or 1)
        # Releases 0.1 and 0.2 measured all three.
        most = max(1, *(n_samples[purpose] for purpose in _FIGURES))
        expected = self.requests[0].detail.expects or dict.fromkeys(_FIGURES, most)
        return all(n_samples[purpose] == count for purpose, count in expected.items())


def _beside(
    figure: StoredRequest, purpose: Purpose, requests: Iterable[StoredRequest]
) -> list[StoredRequest]:
    own = purpose, figure.detail.calibration
    return [each for each in requests if (each.purpose, each.detail.calibration) == own]


def evaluations(store: Store, run_id: str) -> list[Evaluation]:
    """Those that a run finished, or if it began none, those of its model's latest measurement.

    A run's own controls, and its round trip of a few samples, are left out.

    Raises:
        ValueError: If there is none from shots.
    """
    run_id, parts = store.run(run_id)["run_id"], collections.defaultdict(list)
    for candidate in _itself_then_its_children(store, run_id):
        # A job that was an earlier run's has this run's labels in the list.
        jobs = [
            dataclasses.replace(job, counts=store.job(job.run_id, job.job_id).counts)
            for job in _jobs_used(store, candidate)
            if job.purpose in list(Purpose)
            and any(job.detail.get("expects", {"all": 1}).values())
            and not job.stage.startswith((CONTROL, Purpose.ROUND_TRIP))
        ]
        for part in _labelled(jobs):
            if part.detail.evaluation is not None:
                parts[part.detail.evaluation].append(part)
        if parts:
            run_id = candidate
            break
    found, so_far = [], list[StoredRequest]()
    for own in parts.values():
        requests = list(_joined(own))
        so_far = so_far + [each for each in requests if each.purpose in _CALIBRATIONS]
        found.append(Evaluation(requests, so_far))
    if not (found := [each for each in found if each.is_whole]):
        raise ValueError(
            f"Run {run_id} has no finished evaluation from shots to analyse again. To measure a "
            "stored model anew, use load_model."
        )
    return found


def _jobs_used(store: Store, run_id: str) -> list[StoredJob]:
    with database.reading(store.path) as connection:
        return used_by(connection, run_id)


def _itself_then_its_children(store: Store, run_id: str) -> Iterator[str]:
    """The newest child first. Finding them reads every run, so it waits until they are needed."""
    yield run_id
    runs = store.runs()
    yield from runs["run_id"][runs["parent_run_id"] == run_id][::-1]


def _joined(parts: Iterable[StoredRequest]) -> Iterator[StoredRequest]:
    by_request: dict[str | None, list[StoredRequest]] = collections.defaultdict(list)
    for part in sorted(parts, key=lambda part: part.detail["part"]):
        by_request[part.detail.request].append(part)
    for own in by_request.values():
        detail = JobDetail.concatenate([part.detail for part in own])
        yield StoredRequest(
            own[0].purpose, detail, Counts.concatenate([part.counts for part in own])
        )


def _labelled(jobs: Iterable[StoredJob]) -> Iterator[StoredRequest]:
    """Each job with its detail. Release 0.1 stored no labels, so order stands for them there."""
    evaluation = fold = None
    for position, job in enumerate(jobs):
        detail = JobDetail.from_dict(job.detail)
        if detail.part is None:
            evaluation = detail.request if job.purpose == Purpose.INPUT_PURITY else evaluation
            fold = detail.request if job.purpose == Purpose.FOLD else fold
            is_of_fold = job.purpose == Purpose.FOLD or job.detail.get("figure") == "acceptance"
            calibration = fold if is_of_fold else detail.calibration
            detail = dataclasses.replace(
                detail, part=position, evaluation=evaluation, calibration=calibration
            )
        if job.counts is not None:
            yield StoredRequest(job.purpose, detail, job.counts)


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
    frames = [_again(each, n_a, outcome, mitigate) for each in evaluations(Store(store), run_id)]
    if len(frames) == 1:
        return frames[0]
    return pd.concat(frames, keys=range(len(frames)), names=["measurement"]).reset_index(0)


def _again(
    evaluation: Evaluation, n_a: int | None, outcome: int | None, mitigate: bool | None
) -> pd.DataFrame:
    if mitigate is None:
        labels = {each.detail.calibration for each in evaluation.requests}
        mitigate = any(each.detail.calibration in labels for each in evaluation.so_far)
    folds = evaluation.find(Purpose.FOLD)
    if outcome is not None and not folds:
        raise ValueError(
            "This evaluation has no shots of Stage 2 to postselect. A fold with any outcome takes "
            "none for its acceptance; fit with fold='one-outcome'."
        )
    parts = [
        rename(_purity(evaluation, purpose, n_a, mitigate))
        for purpose, rename in ((Purpose.INPUT_PURITY, as_input), (Purpose.PURITY, pd.DataFrame))
        if evaluation.find(purpose)
    ]
    others = [*evaluation.find(Purpose.ROUND_TRIP), *evaluation.find(Purpose.OBSERVABLE)]
    shares = [_shares(evaluation, each, mitigate) for each in others if each.detail.expects]
    if shares:
        parts.append(summed_over_bases(functools.reduce(pd.DataFrame.combine_first, shares)))
    if folds:
        parts.append(pd.concat(_acceptance(evaluation, each, outcome, mitigate) for each in folds))
    elif Purpose.FOLD in (evaluation.requests[0].detail.expects or ()):
        parts[-1] = parts[-1].assign(acceptance=1.0, acceptance_stderr=0.0)
    return functools.reduce(pd.DataFrame.join, parts)


def _purity(
    evaluation: Evaluation, purpose: Purpose, n_a: int | None, mitigate: bool
) -> pd.DataFrame:
    (swap_test,) = evaluation.find(purpose)
    edges = list(itertools.accumulate(swap_test.detail["blocks"], initial=0))
    if n_a is not None:
        if n_a not in range(1, edges[-1]):
            raise ValueError(f"n_a must be from 1 to {edges[-1] - 1}, got {n_a!r}.")
        edges = [0, int(n_a), edges[-1]]
    shots, samples = evaluation.shots(swap_test), _samples(swap_test)
    # The shots have a pair of bits for each qubit that was run, or for each of those in A.
    run, n_pairs = swap_test.detail.qubits_run or range(edges[-1]), shots.counts.n_bits // 2
    places = [bisect.bisect_left(run, edge) for edge in edges]
    blocks = list(itertools.starmap(range, itertools.pairwise(places)))
    has_b = n_pairs == len(run)
    blocks = blocks if has_b else blocks[:1]
    if n_a in (swap_test.detail.spoilt_cuts or ()) or not all(blocks) or blocks[0].stop > n_pairs:
        warnings.warn(
            f"The {purpose} at n_a={n_a} is NaN: its swap test left out gates or qubits that "
            "decide it, and that could not change the purity at the run's own cut. Measure with "
            "light_cone=False (--no-light-cone), or with that n_a.",
            stacklevel=3,
        )
        columns = purity_frame(shots, [range(n_pairs), range(0)]).columns
        return pd.DataFrame(np.nan, samples, columns)
    calibration = _calibration(evaluation, swap_test) if mitigate else None
    frame = purity_frame(shots, blocks, calibration).set_axis(samples)
    return without_unmeasured(frame, has_b=has_b, has_whole=n_pairs == edges[-1])


def _calibration(evaluation: Evaluation, swap_test: StoredRequest) -> PurityCalibration:
    visits = evaluation.calibrations(swap_test, Purpose.PURITY_CALIBRATION)[-2:]
    return PurityCalibration(
        _readout_errors(evaluation, swap_test),
        [visit.counts for visit in visits],
        np.array(visits[0].detail.stabilizers),
        bool(swap_test.detail.is_mixed),
        swap_test.detail.infidelity or 0.0,
    )


def _acceptance(
    evaluation: Evaluation, fold: StoredRequest, outcome: int | None, mitigate: bool
) -> pd.DataFrame:
    shots, width = evaluation.shots(fold), fold.detail["width"]
    counts = shots.counts
    asked = fold.by_sample("outcome") if outcome is None else outcome
    kept = np.rint(postselection.acceptance(counts, asked, width).value * counts.total())
    wanted = np.full(counts.n_points, asked)
    readout = _readout_errors(evaluation, fold) if mitigate else None
    columns = Share("acceptance", wanted, width).columns(shots, readout)
    return pd.DataFrame({"outcome": wanted, "kept": kept.astype(int), **columns}, _samples(fold))


def _shares(evaluation: Evaluation, request: StoredRequest, mitigate: bool) -> pd.DataFrame:
    shots = evaluation.shots(request)
    readout = _readout_errors(evaluation, request) if mitigate else None
    columns = (
        each.columns(shots, readout) for each in shares_in(request.detail, shots.by_frame.n_bits)
    )
    return pd.DataFrame(dict(collections.ChainMap(*columns)), _samples(request))


def _readout_errors(evaluation: Evaluation, figure: StoredRequest) -> ReadoutErrors:
    calibration = evaluation.calibrations(figure, Purpose.READOUT_CALIBRATION)[-1]
    return ReadoutErrors.from_counts(calibration.counts, calibration.detail.prepared)


def _samples(request: StoredRequest) -> "pd.Index[int]":
    return pd.Index(request.by_sample("sample"), name="sample")
