"""How a register is divided: its halves and blocks, the qubits of A, and a cut's light cone."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import cast

import cirq
import networkx as nx
import numpy as np

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.checks import listed
from cirq_subpure.circuits.written import is_channel, split_dependents

Subsystem = Iterable[int | cirq.Qid] | str
# The pairs of qubits that may have gates between them, by their numbers.
Couplers = Sequence[tuple[int, int]]

# A register of up to this many qubits is run and measured whole. That costs little, and gives
# purity_whole and the purity at other cuts.
ALWAYS_WHOLE = 8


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
        if sum(sizes) != self.n_qubits or self.n_a not in itertools.accumulate(sizes):
            raise ValueError(
                f"Blocks of sizes {list(sizes)} must add up to {self.n_qubits} qubits, with one "
                f"of them ending at n_a = {self.n_a}."
            )
        return runs_of(sizes)

    def _padded(self, half: range) -> list[cirq.LineQubit]:
        padding = range(self.n_qubits, self.n_qubits + self.width - len(half))
        return [cirq.LineQubit(x) for x in (*padding, *half)]


def runs_of(sizes: Iterable[int]) -> tuple[range, ...]:
    """Runs of qubits that follow each other from the first."""
    return tuple(
        itertools.starmap(range, itertools.pairwise(itertools.accumulate(sizes, initial=0)))
    )


def subdivide(blocks: Sequence[range], size: int) -> tuple[range, ...]:
    """Divides each block into runs of at most `size` qubits."""
    return tuple(block[i : i + size] for block in blocks for i in range(0, len(block), size))


def on_a_line(n_qubits: int) -> Couplers:
    """Each qubit with the next."""
    return list(itertools.pairwise(range(n_qubits)))


def couplers_of(qubits: Sequence[cirq.Qid]) -> Couplers | None:
    """The neighbours in a connected patch of grid qubits. None for any others, or for a line."""
    place = {(q.row, q.col): x for x, q in enumerate(qubits) if isinstance(q, cirq.GridQubit)}
    # Parallel couplers come together, so that they fill few layers.
    pairs = [
        (min(x, other), max(x, other))
        for down, right in ((0, 1), (1, 0))
        for (row, col), x in sorted(place.items())
        if (other := place.get((row + down, col + right))) is not None
    ]
    graph = nx.Graph(pairs)
    is_patch = len(graph) == len(qubits) and nx.is_connected(graph)
    return pairs if is_patch and sorted(pairs) != on_a_line(len(qubits)) else None


def couplers_in(couplers: Couplers | None, block: range) -> Couplers:
    """Those of a run of qubits, counted from its first."""
    if couplers is None:
        return on_a_line(len(block))
    return [(a - block.start, b - block.start) for a, b in couplers if a in block and b in block]


@dataclasses.dataclass(frozen=True)
class Order:
    """A new numbering of a register: place i holds the qubit whose number was `qubits[i]`."""

    qubits: tuple[int, ...]

    @classmethod
    def of(cls, first: Iterable[int], n_qubits: int) -> "Order":
        """Some qubits and then the rest, each in rising order."""
        chosen = set(first)
        return cls(tuple(sorted(range(n_qubits), key=lambda qubit: qubit not in chosen)))

    @property
    def is_unchanged(self) -> bool:
        return self.qubits == tuple(range(len(self.qubits)))

    @property
    def inverse(self) -> "Order":
        return Order(tuple(np.argsort(self.qubits).tolist()))

    def circuit(self, circuit: cirq.Circuit) -> cirq.Circuit:
        """A circuit on line qubits, in the new numbering."""
        if self.is_unchanged:
            return circuit
        places: dict[cirq.Qid, cirq.Qid] = {
            cirq.q(qubit): cirq.q(place) for place, qubit in enumerate(self.qubits)
        }
        return circuit.transform_qubits(places)

    def vectors(self, vectors: Amplitudes) -> Amplitudes:
        """The same for state vectors, a row a sample."""
        tensor = vectors.reshape(len(vectors), *[2] * len(self.qubits))
        return tensor.transpose(0, *np.add(self.qubits, 1)).reshape(vectors.shape)

    def swaps(self) -> cirq.Circuit:
        """Swaps of neighbours that do the same, for matrix product states."""
        line = list(range(len(self.qubits)))
        swaps: list[cirq.Operation] = []
        for place, qubit in enumerate(self.qubits):
            now = line.index(qubit)
            swaps += [cirq.SWAP(cirq.q(x - 1), cirq.q(x)) for x in range(now, place, -1)]
            line.insert(place, line.pop(now))
        return cirq.Circuit(swaps)


def numbers_of(
    subsystem: Subsystem, qubits: Iterable[cirq.Qid], name: str = "subsystem"
) -> tuple[int, ...]:
    """The numbers of A's qubits, or of the trash, in rising order.

    Args:
        subsystem: Numbers, some of `qubits`, or text such as "0,1,4,5".
        qubits: The data's own, in the order of their numbers.
        name: What errors call them.

    Raises:
        ValueError: Unless they are some of the qubits, but not all, and each is named once.
    """
    register = list(qubits)
    if isinstance(subsystem, str):
        words = re.findall(r"[^,\s\[\]]+", subsystem)
        for word in itertools.filterfalse(str.isdecimal, words):
            raise ValueError(f"{name} must be qubits' numbers, such as 0,1,4,5, and has {word!r}.")
        subsystem = map(int, words)
    if not isinstance(subsystem, Iterable):
        raise ValueError(
            f"{name} must list qubits, got {subsystem!r}. For that many, use "
            f"{'n_a' if name == 'subsystem' else 'n_trash'}."
        )
    found = [_number_of(qubit, register, name) for qubit in subsystem]
    if len(set(found)) < len(found):
        raise ValueError(f"{name} has qubit {max(found, key=found.count)} more than once.")
    if not 0 < len(found) < len(register):
        raise ValueError(
            f"{name} must have from 1 to {len(register) - 1} of the {len(register)} qubits, "
            f"so that neither part is empty, and has {len(found)}."
        )
    return tuple(sorted(found))


def _number_of(qubit: int | cirq.Qid, register: list[cirq.Qid], name: str) -> int:
    if isinstance(qubit, cirq.Qid):
        if qubit not in register:
            raise ValueError(
                f"{name} has {qubit!r}, and the data's qubits are {listed(register, 6)}."
            )
        return register.index(qubit)
    is_whole = isinstance(qubit, int | np.integer) and not isinstance(qubit, bool)
    if not (is_whole and 0 <= int(qubit) < len(register)):
        raise ValueError(
            f"{name} has {qubit!r}, and the data's qubits are numbered from 0 to "
            f"{len(register) - 1}."
        )
    return int(qubit)


@dataclasses.dataclass(frozen=True)
class LightCone:
    """A circuit on line qubits as two that follow each other. The second changes no purity.

    A gate inside one block cannot change the blocks' purity, unless a gate across blocks comes
    after it and depends on it. A channel can, wherever it acts. The state need not be pure.
    """

    kept: tuple[cirq.Operation, ...]
    dropped: tuple[cirq.Operation, ...]

    @classmethod
    def of(
        cls, operations: cirq.OP_TREE, blocks: Sequence[Iterable[int]], reached: Iterable[int] = ()
    ) -> "LightCone":
        """Divides the operations.

        Args:
            operations: The circuit.
            blocks: The qubits of each block. Any others are one more.
            reached: Qubits whose state matters too, since they are used or read afterwards.
        """
        block_of = {qubit: i for i, block in enumerate(blocks) for qubit in block}

        def changes_purity(operation: cirq.Operation) -> bool:
            is_across = len(set(map(block_of.get, _numbers(operation)))) > 1
            return is_across or is_channel(operation)

        backwards = reversed(list(cirq.flatten_to_ops(operations)))
        dropped, kept = split_dependents(backwards, _numbers, changes_purity, reached)
        return cls(tuple(reversed(kept)), tuple(reversed(dropped)))

    @classmethod
    def past(cls, operations: cirq.OP_TREE, qubits: Iterable[int]) -> "LightCone":
        """Leaves out the gates that cannot change the state of some qubits."""
        return cls.of(operations, (), qubits)

    @property
    def qubits(self) -> set[int]:
        """The numbers of those that the kept gates act on."""
        return {qubit for operation in self.kept for qubit in _numbers(operation)}

    def unmeasured_cuts(self) -> list[int]:
        """The values of n_a at which the kept gates alone may give another purity."""
        spans = [_numbers(operation) for operation in self.dropped if operation.qubits]
        return sorted({cut for span in spans for cut in range(min(span) + 1, max(span) + 1)})


def _numbers(operation: cirq.Operation) -> list[int]:
    return [cast(cirq.LineQubit, qubit).x for qubit in operation.qubits]
