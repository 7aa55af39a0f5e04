"""The `Recorder` of a worker, which passes everything on to the sweep's process."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

from cirq_subpure.arrays import Reals
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.store import Record
from cirq_subpure.store.jobs import NewJob, StoredJob
from cirq_subpure.store.protocol import RunSummary
from cirq_subpure.sweeps.cluster.clerk import Opened
from cirq_subpure.sweeps.cluster.line import Line


class RemoteRecorder:
    """The store at the other end of a line."""

    def __init__(self, line: Line) -> None:
        self._line = line

    @contextlib.contextmanager
    def record(self, *args: object, **kwargs: object) -> Iterator[Record]:
        record = RemoteRecord(self._line, self._line.ask("take_up", args, kwargs))
        try:
            yield cast(Record, record)
        except BaseException as error:
            self._line.ask("let_go", _stand_in(error))
            raise
        self._line.ask("let_go", None)

    def runs_on(self, data_fingerprint: str) -> list[RunSummary]:
        return list(self._line.ask("runs_on", data_fingerprint))


class RemoteRecord:
    """A `Record` whose calls return once the store's own have, so durable ones stay durable.

    The methods written out here are those that come by the thousand, and that need not wait.
    """

    def __init__(self, line: Line, opened: Opened) -> None:
        self.run_id, self.done = opened.run_id, opened.done
        self._line = line
        self._job_ids = set(opened.job_ids)
        self._repeatable_ids: set[str] = set()
        self._is_replaying = True

    def __getattr__(self, method: str) -> Callable[..., object]:
        if method.startswith("_"):
            raise AttributeError(method)
        return functools.partial(self._ask, method)

    def add_step(self, *args: object, **kwargs: object) -> None:
        self._tell("add_step", *args, **kwargs)

    def attach(self, name: str, value: object, *, durable: bool = False) -> None:
        send = self._ask if durable else self._tell
        send("attach", name, value, durable=durable)

    def evaluation(self, key: str) -> Reals | None:
        stored: Reals | None = self._ask("evaluation", key) if self._is_replaying else None
        # Evaluations are stored in order, so none is found after the first that is missing.
        self._is_replaying = stored is not None
        return stored

    def add_evaluation(self, key: str, value: Reals) -> None:
        self._tell("add_evaluation", key, value)

    def find_job(self, job_id: str) -> StoredJob | None:
        if job_id not in self._job_ids:
            return None
        job: StoredJob | None = self._ask("find_job", job_id)
        return job

    def begin_job(self, job: NewJob) -> None:
        self._job_ids.add(job.job_id)
        if job.repeatable:
            self._repeatable_ids.add(job.job_id)
        send = self._tell if job.repeatable else self._ask
        send("begin_job", job)

    def finish_job(self, job_id: str, counts: Counts) -> None:
        send = self._tell if job_id in self._repeatable_ids else self._ask
        send("finish_job", job_id, counts)

    def finish(self, metrics: Mapping[str, object]) -> None:
        self._ask("finish", metrics)
        self.done = True

    def fail(self, error: BaseException) -> None:
        self._ask("fail", _stand_in(error))

    def _ask(self, method: str, /, *args: object, **kwargs: object) -> Any:
        return self._line.ask("on_record", method, args, kwargs)

    def _tell(self, method: str, /, *args: object, **kwargs: object) -> None:
        self._line.tell("on_record", method, args, kwargs)


def _stand_in(error: BaseException) -> BaseException:
    """An error with the same name and message. Many a real one does not survive pickling."""
    base = Exception if isinstance(error, Exception) else BaseException
    stand_in: BaseException = type(type(error).__name__, (base,), {})(str(error))
    return stand_in
