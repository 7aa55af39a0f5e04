"""The classifier's three circuits. Each gives a distribution over an index bit and a half."""

import functools
from collections.abc import Iterator

import cirq
import sympy

from cirq_subpure.circuits.ansatz import ladder_ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.folding import indexed_swap

# A larger half has too many outcomes to give each a weight, so only a few of its qubits are read.
_MOST_READ, _FEW = 10, 4


def default_width(cut: Cut) -> int:
    """How many qubits of each half a classifier reads, unless it is told."""
    return cut.width if cut.width <= _MOST_READ else _FEW


class Readout:
    """The trainable circuit V of a classifier, placed on an encoded register.

    Args:
        kind: "joint" acts on the postselected compact state (the paper's §3). "indexed" applies V₀
            or V₁ as the index qubit says and keeps every shot (Appendix A). "split" applies V₀ to
            A and V₁ to B with no CSWAP (§5), and has the distribution of "indexed".
        cut: Where the register is divided.
        depth: The ladder layers in V.
        complex_gates: Whether V has Rz gates as well.
        width: How many qubits of each half V acts on and the shots read: the last ones. By default
            all. The outcomes number 2 ** (width + 1), so a wide register can have only a few read.

    Attributes:
        ansatz: V for "joint"; otherwise the shape that V₀ and V₁ share.
        names: The symbols: those of V, or those of V₀ and then V₁.
    """

    def __init__(
        self,
        kind: str,
        cut: Cut,
        depth: int,
        *,
        complex_gates: bool = False,
        width: int | None = None,
    ) -> None:
        self.kind, self.cut, self.depth, self.complex_gates = kind, cut, depth, complex_gates
        self.postselects = kind == "joint"
        self.width = min(width or cut.width, cut.width)
        self._a, self._b = cut.a[-self.width :], cut.b[-self.width :]
        n_qubits = self.width + 1 if self.postselects else self.width
        self.ansatz = ladder_ansatz(n_qubits, depth, complex_gates=complex_gates)
        prefixes = ["v"] if self.postselects else ["v0", "v1"]
        self.names = tuple(f"{prefix}_{name}" for prefix in prefixes for name in self.ansatz.names)

    def __repr__(self) -> str:
        return f"<Readout {self.kind!r} of depth {self.depth} with {len(self.names)} symbols>"

    @property
    def n_outcomes(self) -> int:
        return 2 << self.width

    @property
    def z_bit(self) -> int:
        """The bit of an outcome whose Z the paper reads: the first in Eq. 3, the last in Eq. 4."""
        return self.width if self.postselects else 0

    @property
    def qubits(self) -> list[cirq.LineQubit]:
        """The order of measurement."""
        if self.kind == "split":
            return [*self._a, *self._b]
        return [self.cut.index, *self._a, *(self.cut.b if self.postselects else self._b)]

    @property
    def blocks(self) -> list[range]:
        """The qubits of each half that are read, without padding."""
        return [half[-self.width :] for half in self.cut.halves]

    @functools.cached_property
    def circuit(self) -> cirq.FrozenCircuit:
        """What follows the encoder, or for "joint" what follows the fold."""
        cut = self.cut
        if self.kind == "joint":
            return cirq.FrozenCircuit(self._placed("v", [cut.index, *self._a]))
        halves = [*self._placed("v0", self._a), *self._placed("v1", self._b)]
        if self.kind == "split":
            return cirq.FrozenCircuit(halves)
        # Before the swap V₀ and V₁ need no control, and leave the same state as they would after.
        return cirq.FrozenCircuit(halves, cirq.H(cut.index), indexed_swap(cut)[-self.width :])

    def for_training(self) -> "Readout":
        """The shortest read-out with the same symbols and the same distribution."""
        if self.kind != "indexed":
            return self
        return Readout(
            "split", self.cut, self.depth, complex_gates=self.complex_gates, width=self.width
        )

    def _placed(self, prefix: str, qubits: list[cirq.LineQubit]) -> Iterator[cirq.Operation]:
        renamed = {name: sympy.Symbol(f"{prefix}_{name}") for name in self.ansatz.names}
        place: dict[cirq.Qid, cirq.Qid] = {cirq.LineQubit(x): q for x, q in enumerate(qubits)}
        circuit = cirq.resolve_parameters_once(self.ansatz.circuit, renamed)
        return circuit.transform_qubits(place).all_operations()
