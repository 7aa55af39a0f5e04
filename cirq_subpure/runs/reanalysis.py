"""A sampled run's figures again from its stored counts, with no new shots and without Cirq."""

import itertools
import os

import numpy as np
import pandas as pd

from cirq_subpure.estimates import postselection
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.mitigation import purity
from cirq_subpure.estimates.mitigation.readout import ReadoutErrors, corrected_share
from cirq_subpure.estimates.purity import as_input
from cirq_subpure.store import Store, StoredJob

_PURPOSES = (
    "input purity",
    "purity",
    "fold",
    purity.READOUT_PURPOSE,
    purity.REFERENCE_PURPOSE,
)


def reanalyse(
    store: str | os.PathLike[str],
    run_id: str,
    *,
    n_a: int | None = None,
    outcome: int | None = None,
    mitigate: bool | None = None,
) -> pd.DataFrame:
    """Recomputes the last `evaluate` of a sampled run. By default it gives the same figures.

    Args:
        store: A `Store` or its path.
        run_id: The run, or a unique prefix.
        n_a: Another cut for the purities. They are those after the ansatz, before alignment.
        outcome: Another g for every sample. The ancilla stays as it was set for the pilot's g.
        mitigate: Whether to mitigate; by default, if the run measured a calibration.

    Returns:
        A row a sample: the purities and `acceptance` with their errors, the `outcome`, and the
        number of shots `kept` by postselecting on it.

    Raises:
        ValueError: If the run has no such shots, or no calibration to mitigate with.
    """
    jobs = _last_evaluation(Store(store), run_id)
    if mitigate is None:
        mitigate = any(job.purpose == purity.REFERENCE_PURPOSE for job in jobs)
    before = _purity(jobs, "input purity", n_a, mitigate).pipe(as_input)
    after = _purity(jobs, "purity", n_a, mitigate)
    folds = [_acceptance(jobs, request, outcome, mitigate) for request in _requests(jobs, "fold")]
    return before.join([after, pd.concat(folds)])


def _last_evaluation(store: Store, run_id: str) -> list[StoredJob]:
    listed = store.jobs(run_id)
    listed = listed[(listed["status"] == "done") & listed["purpose"].isin(_PURPOSES)]
    jobs = [store.job(run_id, job_id) for job_id in listed["job_id"]]
    if starts := _requests(jobs, "input purity"):
        jobs = jobs[jobs.index(starts[-1][0]) :]
        folded = sum(job.points for job in jobs if job.purpose == "fold")
        if folded == sum(job.points for job in starts[-1]):
            return jobs
    raise ValueError(
        f"Run {run_id} has no finished evaluation from shots to analyse again. To measure a stored "
        "model anew, use load_model."
    )


def _requests(jobs: list[StoredJob], purpose: str) -> list[list[StoredJob]]:
    """The jobs of one purpose, grouped by the sweep that they are chunks of."""
    chosen = (job for job in jobs if job.purpose == purpose)
    return [
        list(group) for _, group in itertools.groupby(chosen, lambda job: job.detail["request"])
    ]


def _counts(request: list[StoredJob]) -> Counts:
    return Counts.concatenate([job.counts for job in request if job.counts is not None])


def _by_row(request: list[StoredJob], name: str) -> "pd.Index[int]":
    values: list[int] = [value for job in request for value in job.detail[name]]
    return pd.Index(values, name=name)


def _purity(jobs: list[StoredJob], purpose: str, n_a: int | None, mitigate: bool) -> pd.DataFrame:
    request = _requests(jobs, purpose)[0]
    detail = request[0].detail
    edges = list(itertools.accumulate(detail["blocks"], initial=0))
    if n_a is not None:
        if n_a not in range(1, edges[-1]):
            raise ValueError(f"n_a must be from 1 to {edges[-1] - 1}, got {n_a!r}.")
        edges = [0, int(n_a), edges[-1]]
    calibration = [
        job
        for job in jobs
        if job.purpose.endswith("calibration")
        and job.detail.get("calibration", "") == detail.get("calibration")
    ]
    blocks = list(itertools.starmap(range, itertools.pairwise(edges)))
    frame = purity.purity_from_jobs([*request, *calibration], blocks, mitigate=mitigate)
    return frame.set_axis(_by_row(request, "sample"))


def _acceptance(
    jobs: list[StoredJob], request: list[StoredJob], outcome: int | None, mitigate: bool
) -> pd.DataFrame:
    counts, width = _counts(request), request[0].detail["width"]
    wanted = (
        _by_row(request, "outcome").to_numpy()
        if outcome is None
        else np.full(counts.n_points, outcome)
    )
    estimate = postselection.acceptance(counts, wanted if outcome is None else outcome, width)
    columns = {"outcome": wanted, "kept": np.rint(estimate.value * counts.total()).astype(int)}
    if mitigate:
        # Each fold is followed by the calibration of the qubits that it was placed on.
        later = jobs[jobs.index(request[-1]) :]
        readout = ReadoutErrors.from_counts(_counts(_requests(later, purity.READOUT_PURPOSE)[0]))
        columns |= {"raw_acceptance": estimate.value, "raw_acceptance_stderr": estimate.stderr}
        estimate, columns["acceptance_common_stderr"] = corrected_share(
            counts, wanted, width, 0, readout
        )
    columns |= {"acceptance": estimate.value, "acceptance_stderr": estimate.stderr}
    return pd.DataFrame(columns, index=_by_row(request, "sample"))
