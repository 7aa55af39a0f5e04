"""Finding the stored jobs of one call of `evaluate`, by what each says that it is."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from cirq_subpure.estimates.counts import Counts
from cirq_subpure.recording.details import JobDetail, Purpose
from cirq_subpure.store import Store, StoredJob


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    """A whole sweep, joined again from the jobs that it was cut into."""

    purpose: str
    detail: JobDetail
    counts: Counts


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """The requests of one call of `evaluate`."""

    requests: Sequence[Request]

    def find(self, purpose: Purpose) -> list[Request]:
        """Those of one purpose."""
        return [request for request in self.requests if request.purpose == purpose]

    def calibration(self, figure: Request, purpose: Purpose) -> Request:
        """The request that calibrates another.

        Raises:
            ValueError: If there is none.
        """
        for request in self.find(purpose):
            if request.detail.calibration == figure.detail.calibration:
                return request
        raise ValueError(
            "These shots have no calibration to mitigate them with. Only a Google processor with "
            "mitigate=True measures one."
        )

    @property
    def is_whole(self) -> bool:
        """Whether every sample was measured to the end."""
        n_samples, n_folded = (
            sum(len(request.detail["sample"]) for request in self.find(purpose))
            for purpose in (Purpose.INPUT_PURITY, Purpose.FOLD)
        )
        return n_samples == n_folded > 0


def latest_evaluation(store: Store, run_id: str) -> Evaluation:
    """The last evaluation that a run began.

    Raises:
        ValueError: If there is none from shots, or it was not finished.
    """
    listed = store.jobs(run_id)
    listed = listed[(listed["status"] == "done") & listed["purpose"].isin(list(Purpose))]
    jobs = [store.job(run_id, job_id) for job_id in listed["job_id"]]
    parts: dict[str | None, list[Request]] = collections.defaultdict(list)
    for part in _labelled(jobs):
        if part.detail.evaluation is not None:
            parts[part.detail.evaluation].append(part)
    evaluation = Evaluation(list(_joined(next(reversed(parts.values()), []))))
    if not evaluation.is_whole:
        raise ValueError(
            f"Run {run_id} has no finished evaluation from shots to analyse again. To measure a "
            "stored model anew, use load_model."
        )
    return evaluation


def _joined(parts: Iterable[Request]) -> Iterator[Request]:
    by_request: dict[str | None, list[Request]] = collections.defaultdict(list)
    for part in sorted(parts, key=lambda part: part.detail["part"]):
        by_request[part.detail.request].append(part)
    for own in by_request.values():
        detail = JobDetail.concatenate([part.detail for part in own])
        yield Request(own[0].purpose, detail, Counts.concatenate([part.counts for part in own]))


def _labelled(jobs: Iterable[StoredJob]) -> Iterator[Request]:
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
            yield Request(job.purpose, detail, job.counts)
