"""One point of a sweep, and what a worker does with it."""

import dataclasses
import traceback
from typing import Protocol

from cirq_subpure import limits
from cirq_subpure.errors import StoreError
from cirq_subpure.recording.journal import Journal, open_run
from cirq_subpure.recording.naming import RunName
from cirq_subpure.store import Recorder, Store
from cirq_subpure.sweeps.inputs import Fetch, InputFile


class Point(Protocol):
    """One run of a sweep."""

    def identify(self, store: Store) -> RunName:
        """Its name in a store. Only the sweep's own process asks."""

    def run(self, journal: Journal, fetch: Fetch) -> None:
        """Does what is left of it, and finishes its record."""


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """A point, with what named it when the sweep began."""

    point: Point
    name: RunName

    @property
    def run_id(self) -> str:
        return self.name.run_id

    def attempt(
        self, recorder: Recorder, share: limits.Share, fetch: Fetch = InputFile.checked
    ) -> None:
        """Leaves the point done or failed.

        Args:
            recorder: Keeps its run.
            share: The memory that it may count on.
            fetch: Gives it its files.

        Raises:
            StoreError: Going on would spend work, and perhaps shots, that cannot be kept.
            SharedMemoryError: It should be tried again with fewer points beside it.
        """
        try:
            with limits.within(share), open_run(recorder, self.name) as journal:
                if not journal.record.done:
                    self.point.run(journal, fetch)
        except (StoreError, limits.SharedMemoryError):
            raise
        except Exception as error:
            self.note_failure(recorder, error)

    def note_failure(self, recorder: Recorder, error: BaseException) -> None:
        """Marks its run as failed, unless it is done."""
        with open_run(recorder, self.name) as journal:
            record = journal.record
            if not record.done:
                record.attach("traceback", "".join(traceback.format_exception(error)))
                record.fail(error)
