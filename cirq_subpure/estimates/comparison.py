"""The one rule for whether two figures differ, for the terminal and the report alike."""

import dataclasses
import math

from cirq_subpure.estimates.means import ERRORS_IN_INTERVAL

_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True)
class Comparison:
    """How far our figure is above a rival's.

    Attributes:
        lead: Ours minus theirs.
        stderr: Its standard error, with the two figures taken as independent.
    """

    lead: float
    stderr: float

    @classmethod
    def of(
        cls, ours: float, our_stderr: float | None, theirs: float, their_stderr: float | None
    ) -> "Comparison":
        """Compares two figures. An error that is not known, None or NaN, counts as 0."""
        known = [error for error in (our_stderr, their_stderr) if error and math.isfinite(error)]
        return cls(ours - theirs, math.hypot(*known))

    @property
    def wins(self) -> bool:
        return self.lead > _ROUNDING

    @property
    def loses(self) -> bool:
        return self.lead < -_ROUNDING

    @property
    def is_within_error(self) -> bool:
        """Whether the 95% interval of the lead includes 0."""
        return abs(self.lead) < ERRORS_IN_INTERVAL * self.stderr
