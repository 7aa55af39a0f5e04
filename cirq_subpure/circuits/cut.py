"""How a register is divided: two halves for Stage 2, and any number of blocks for Stage 1."""

import dataclasses
import itertools
from collections.abc import Sequence

import cirq
import numpy as np


@dataclasses.dataclass(frozen=True)
class Cut:
    """A is the first `n_a` of `n_qubits` line qubits, and B is the rest.

    Stage 2 pads the smaller half, at its most significant end, with the line qubits that follow
    the register. The index qubit comes after those.
    """

    n_qubits: int
    n_a: int

    @classmethod
    def of(cls, n_qubits: int, n_a: int | None = None) -> "Cut":
        """The cut at `n_a`, or the middle one.

        Raises:
            ValueError: If a half would be empty.
        """
        n_a = n_qubits // 2 if n_a is None else n_a
        if not isinstance(n_a, int | np.integer) or not 0 < n_a < n_qubits:
            raise ValueError(
                f"n_a must be a whole number from 1 to {n_qubits - 1} for {n_qubits} qubits, "
                f"got {n_a!r}."
            )
        return cls(n_qubits, int(n_a))

    @property
    def n_b(self) -> int:
        return self.n_qubits - self.n_a

    @property
    def width(self) -> int:
        """The qubits in each half after padding."""
        return max(self.n_a, self.n_b)

    @property
    def halves(self) -> tuple[range, range]:
        return range(self.n_a), range(self.n_a, self.n_qubits)

    @property
    def a(self) -> list[cirq.LineQubit]:
        return self._padded(self.halves[0])

    @property
    def b(self) -> list[cirq.LineQubit]:
        return self._padded(self.halves[1])

    @property
    def index(self) -> cirq.LineQubit:
        return cirq.LineQubit(2 * self.width)

    def blocks(self, sizes: int | Sequence[int] | None = None) -> tuple[range, ...]:
        """The runs of qubits that Stage 1 makes pure.

        Args:
            sizes: None for the two halves; a number to divide each half into blocks of at most
                that many qubits; or the size of every block.

        Raises:
            ValueError: If the blocks do not fill the register, or one straddles the cut.
        """
        if sizes is None:
            return self.halves
        if np.asarray(sizes).dtype.kind not in "iu" or np.min(sizes) < 1:
            raise ValueError(f"Block sizes must be positive whole numbers, got {sizes!r}.")
        if isinstance(sizes, int | np.integer):
            return subdivide(self.halves, sizes)
        edges = list(itertools.accumulate(sizes, initial=0))
        if edges[-1] != self.n_qubits or self.n_a not in edges:
            raise ValueError(
                f"Blocks of sizes {list(sizes)} must add up to {self.n_qubits} qubits, with one "
                f"of them ending at n_a = {self.n_a}."
            )
        return tuple(itertools.starmap(range, itertools.pairwise(edges)))

    def _padded(self, half: range) -> list[cirq.LineQubit]:
        padding = range(self.n_qubits, self.n_qubits + self.width - len(half))
        return [cirq.LineQubit(x) for x in (*padding, *half)]


def subdivide(blocks: Sequence[range], size: int) -> tuple[range, ...]:
    """Divides each block into runs of at most `size` qubits."""
    return tuple(block[i : i + size] for block in blocks for i in range(0, len(block), size))
