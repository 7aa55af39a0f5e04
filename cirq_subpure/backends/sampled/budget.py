"""Counting shots against a budget, for a backend and for each run on it."""

import dataclasses
import math
import threading
import uuid
import weakref
from typing import Any

from cirq_subpure.backends.journal import Journal
from cirq_subpure.backends.sampled.jobs import Job
from cirq_subpure.estimates.counts import Counts

_ATTACHMENT = "spent_before"


@dataclasses.dataclass(eq=False)
class Tally:
    """The shots spent as one run sees them: those before it first began, and its own so far.

    Training shares out the shots that are left, so a run replays only if it finds as many left as
    it did the first time, whatever its backend has done since.
    """

    spent: int
    is_stored: bool

    @classmethod
    def of(cls, journal: Journal, spent_now: int) -> "Tally":
        """The tally at the start of the journal's run."""
        stored = journal.record.attachment(_ATTACHMENT)
        return cls(spent_now, False) if stored is None else cls(stored, True)

    def add(self, journal: Journal, shots: int) -> None:
        """Counts a job. The first binds the run to the balance that it began with."""
        if not self.is_stored:
            journal.record.attach(_ATTACHMENT, self.spent)
            self.is_stored = True
        self.spent += shots


@dataclasses.dataclass(eq=False)
class Account:
    """What every view of one backend shares.

    Attributes:
        budget: The most shots.
        token: Stands for a sampler whose settings cannot be seen, so that its stored shots are
            never taken for another's.
        spent: The shots sent, and those of stored jobs that were replayed.
        paid: The ids of the stored jobs among them, which cost nothing when replayed again.
        jobs: The finished jobs that no store has.
        tallies: The tally of each run.
    """

    budget: float
    token: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        self.spent = 0
        self.paid: set[str] = set()
        self.jobs: list[tuple[Job, Counts]] = []
        self.tallies: weakref.WeakKeyDictionary[Journal, Tally] = weakref.WeakKeyDictionary()
        self.lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy in another process cannot see what this one spends, so it gets no budget.
        return Account, (self.budget if math.isinf(self.budget) else 0, self.token)
