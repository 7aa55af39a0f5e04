"""A run's steps of training. Those of a new attempt go after the old ones, never over them."""

import collections
import math
from collections.abc import Callable, Iterable, Mapping

from cirq_subpure.store import Record

Row = Mapping[str, float]
OnStep = Callable[[str, Row], None]


class Steps:
    """Numbers each stage's steps, and writes those that the record lacks.

    Attributes:
        next_number: For each stage, the number of its next step in this play of the run.
    """

    def __init__(
        self, record: Record, earlier: Iterable[tuple[str, Row]], on_step: OnStep | None
    ) -> None:
        self._record, self._on_step = record, on_step
        self._rows: dict[str, list[Row]] = collections.defaultdict(list)
        for stage, row in earlier:
            self._rows[stage].append(row)
        self.next_number: dict[str, int] = {}

    @property
    def has_any(self) -> bool:
        return any(self._rows.values())

    @property
    def is_at_end(self) -> bool:
        """Whether no stored step is still to be replayed."""
        return all(
            self.next_number.get(stage, 0) == len(rows) for stage, rows in self._rows.items()
        )

    def move_to_end(self) -> None:
        """Gives up replaying the stored steps."""
        self.next_number = {stage: len(rows) for stage, rows in self._rows.items()}

    def all_rows(self) -> list[dict[str, object]]:
        """Every step, with its `stage`."""
        return [{"stage": stage, **row} for stage, rows in self._rows.items() for row in rows]

    def add(self, stage: str, row: Row, attempt: int) -> None:
        """Records a step, unless it is the stored one again, and shows it to `on_step`."""
        rows, number = self._rows[stage], self.next_number.get(stage, 0)
        is_stored = number < len(rows)
        if not (is_stored and math.isclose(rows[number]["loss"], row["loss"], abs_tol=1e-6)):
            latest = int(rows[-1].get("attempt", 1)) if rows else 1
            number = len(rows)
            rows.append({**row, "step": number, "attempt": max(attempt, latest + is_stored)})
            self._record.add_step(stage, rows[-1])
        self.next_number[stage] = number + 1
        if self._on_step is not None:
            self._on_step(stage, rows[number])
