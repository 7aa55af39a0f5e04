"""The history of one stage of training."""

from typing import Any

import pandas as pd

from cirq_subpure.backends.journal import Journal
from cirq_subpure.backends.protocol import Backend

_COLUMNS: dict[str, type] = {
    "stage": str,
    "step": int,
    "restart": int,
    "final": bool,
    "loss": float,
    "movement": float,
    "total_repetitions": int,
}


class Trace:
    """Collects a row a step, and passes each to the journal if there is one.

    Attributes:
        stage: What is being trained.
        restart: The start that steps now belong to.
        final: Whether they are those of the last phase, rather than of screening.
    """

    def __init__(self, stage: str, backend: Backend, journal: Journal | None) -> None:
        self.stage, self.restart, self.final = stage, 0, False
        self._backend, self._journal = backend, journal
        self._spent_before = backend.spent
        self._rows: list[dict[str, Any]] = []

    @property
    def spent(self) -> int:
        """The shots used since this began."""
        return self._backend.spent - self._spent_before

    @property
    def next_restart(self) -> int:
        """A number that no start has had yet."""
        return max((row["restart"] + 1 for row in self._rows), default=0)

    def add(self, loss: float, movement: float) -> None:
        """Adds a step, with the sum of the absolute changes that it made to the angles."""
        row = {"step": len(self._rows), "restart": self.restart, "final": int(self.final)}
        figures = {**row, "loss": loss, "movement": movement, "total_repetitions": self.spent}
        self._rows.append({"stage": self.stage, **figures})
        if self._journal is not None:
            self._journal.add_step(self.stage, figures)

    def to_frame(self) -> pd.DataFrame:
        """A row a step."""
        return pd.DataFrame(self._rows, columns=list(_COLUMNS)).astype(_COLUMNS)
