"""What a job says about itself, so that analysis can find it and read its counts."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cirq_subpure.arrays import Integers

# What the stage of each of a run's controls begins with.
CONTROL = "control"


class Purpose(enum.StrEnum):
    """The purposes of the jobs that `reanalyse` reads."""

    INPUT_PURITY = "input purity"
    PURITY = "purity"
    FOLD = "fold"
    ROUND_TRIP = "round trip"
    OBSERVABLE = "observable"
    READOUT_CALIBRATION = "readout calibration"
    PURITY_CALIBRATION = "purity calibration"
    FRAME_SCATTER = "frame scatter"


@dataclasses.dataclass(frozen=True)
class JobDetail:
    """The `detail` of a job. What does not apply is None. `detail["outcome"]` works too.

    Attributes:
        request: Shared by the jobs that one sweep was cut into.
        part: Which of those this is, from 0.
        evaluation: Shared by the jobs of one call of `evaluate`.
        expects: The samples that this call measures, for each purpose that `reanalyse` reads.
        calibration: Shared by a figure's jobs and by those that calibrate it.
        calibrates: A number that tells those jobs from the ones for other samples.
        blocks: The sizes of the blocks that a swap test is meant for.
        qubits_run: The qubits of the register that it ran, if it left any out.
        spoilt_cuts: The values of n_a that its shots say nothing of, because gates across them
            were left out.
        is_mixed: Whether its measured qubits may be mixed: by channels, or because only A's are.
        width: The qubits in each half of a fold or a read-out.
        n_decoded: In a round trip, the first bits, which are the decoded register's.
        terms: For observables, each one's weights and the places of the bits that they multiply.
        keys: In a user's own circuit, each measurement's key and number of bits, in order.
        readout: The kind of read-out.
        frames: How many consecutive rows of the request each sample has, one a twirling frame.
        rounds: How many independent rounds those make.
        sample: For each row of the job's data, its row in the data set.
        outcome: For each row, the g that it is postselected on.
        prepared: For each row of a readout calibration, its bits.
        flip: For each row, the bits that the remedy for disjoint supports flips.
        stabilizers: For each row of a purity calibration, the stabilizers of its reference state.
        infidelity: In a mitigated swap test, the mean share of a sample that its loader lost.
        frame_seed: What the twirling frames of its request were drawn from.
    """

    request: str | None = None
    part: int | None = None
    evaluation: str | None = None
    expects: Mapping[str, int] | None = None
    calibration: str | None = None
    calibrates: float | None = None
    blocks: Sequence[int] | None = None
    qubits_run: Sequence[int] | None = None
    spoilt_cuts: Sequence[int] | None = None
    is_mixed: bool | None = None
    width: int | None = None
    n_decoded: int | None = None
    terms: Mapping[str, Sequence[tuple[float, Sequence[int]]]] | None = None
    keys: Sequence[tuple[str, int]] | None = None
    readout: str | None = None
    frames: int | None = None
    rounds: int | None = None
    frame_seed: int | None = None
    infidelity: float | None = None
    sample: Sequence[int] | None = None
    outcome: Sequence[int] | None = None
    flip: Sequence[int] | None = None
    prepared: Sequence[Sequence[int]] | None = None
    stabilizers: Sequence[Sequence[Sequence[int]]] | None = None

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def of_rows(self, rows: slice | Integers) -> "JobDetail":
        """The detail of a job that has only these rows of the data."""
        # As objects, since NumPy makes floats of a list that has integers of 64 bits.
        return self._by_row(lambda name: np.array(self[name], object)[rows].tolist())

    @classmethod
    def concatenate(cls, parts: Sequence["JobDetail"]) -> "JobDetail":
        """The reverse of `of_rows`."""
        return parts[0]._by_row(lambda name: [value for part in parts for value in part[name]])

    def _by_row(self, rows_of: Callable[[str], Any]) -> "JobDetail":
        names = self.to_dict().keys() & _BY_ROW
        return dataclasses.replace(self, **{name: rows_of(name) for name in names})

    def to_dict(self) -> dict[str, Any]:
        """The fields that apply, as JSON values."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "JobDetail":
        """The detail of a stored job."""
        return cls(**{field.name: stored.get(field.name) for field in dataclasses.fields(cls)})


_BY_ROW = ("sample", "outcome", "flip", "prepared", "stabilizers")
