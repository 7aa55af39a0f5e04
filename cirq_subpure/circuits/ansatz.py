"""Stage 1's circuits: the paper's ladder, walls of CZs, a cone, and a user's own."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import cirq
import networkx as nx
import numpy as np
import sympy
from numpy.typing import ArrayLike

from cirq_subpure.arrays import Reals
from cirq_subpure.checks import whole_number
from cirq_subpure.circuits.cut import Couplers, Cut, LightCone, Order, on_a_line
from cirq_subpure.circuits.lowering import RotationForm
from cirq_subpure.circuits.table import natural_order, symbol_names
from cirq_subpure.circuits.written import is_channel

_Pair = tuple[cirq.LineQubit, cirq.LineQubit]


class Ansatz:
    """A symbolic unitary circuit on `cirq.LineQubit.range(n_qubits)`.

    Args:
        circuit: Any unitary circuit. Symbols may be shared and may stand in expressions. Line
            qubits keep their numbers; other qubits are numbered in sorted order.
        channels: Allow channels with no symbols, as only a preparation of states may.

    Attributes:
        circuit: The circuit, on line qubits.
        symbols: Its symbols, sorted by name with numbers read as numbers. Angles and gradients
            are flat arrays in this order.
        names: The symbols' names.
        n_qubits: One more than the highest qubit number.
        is_sized: Whether data must have exactly that many: true of the built-in ansätze, and of a
            circuit whose qubits were renumbered. Otherwise further qubits stay idle.

    Raises:
        ValueError: If an operation is not unitary or acts on anything but qubits.
    """

    def __init__(self, circuit: cirq.AbstractCircuit, *, channels: bool = False) -> None:
        self.circuit, self.n_qubits = _on_line_qubits(circuit, channels)
        self.names = tuple(natural_order(symbol_names(circuit)))
        self.symbols = tuple(sympy.Symbol(name) for name in self.names)
        self.is_sized = self.circuit.all_qubits() != circuit.all_qubits()

    @functools.cached_property
    def has_plain_angles(self) -> bool:
        """Whether each symbol is, with an offset at most, the angle of exactly one rotation."""
        return RotationForm(self.circuit, self.names, "x").angles.is_relabelling

    def check_angles(self, angles: ArrayLike) -> Reals:
        """Returns `angles` as a flat array, one finite real value a symbol.

        Raises:
            ValueError: If the count is wrong or a value is not finite and real.
        """
        if np.iscomplexobj(angles):
            raise ValueError("Angles must be real numbers, and these are complex.")
        flat = np.asarray(angles, dtype=np.float64).ravel()
        if len(flat) != len(self.names):
            raise ValueError(f"The ansatz has {len(self.names)} symbols, got {len(flat)} angles.")
        for i in np.flatnonzero(~np.isfinite(flat)):
            raise ValueError(f"The angle for {self.names[i]} is {flat[i]}. Angles must be finite.")
        return flat

    def resolve(self, angles: ArrayLike) -> cirq.Circuit:
        """The circuit with `angles` in place of its symbols."""
        values = dict(zip(self.names, self.check_angles(angles).tolist(), strict=True))
        return cirq.resolve_parameters(self.circuit, values)

    def __repr__(self) -> str:
        return f"<Ansatz on {self.n_qubits} qubits with {len(self.names)} symbols>"


def _on_line_qubits(circuit: cirq.AbstractCircuit, channels: bool) -> tuple[cirq.Circuit, int]:
    """Checks that `circuit` is unitary, and returns a copy on line qubits with their number."""
    qubits = sorted(circuit.all_qubits())
    for qubit in qubits:
        if qubit.dimension != 2:
            raise ValueError(f"Only qubits are supported, and the circuit acts on {qubit}.")
    # Any value will do for the check; this one is unlikely to be a pole of an expression.
    anywhere = cirq.ParamResolver(dict.fromkeys(symbol_names(circuit), 0.37))
    for operation in circuit.all_operations():
        if isinstance(operation.gate, cirq.EigenGate | cirq.GlobalPhaseGate):
            continue
        if channels and is_channel(operation):
            continue
        if not cirq.has_unitary(cirq.resolve_parameters(operation, anywhere)):
            allowed = "unitary, apart from channels with no symbols" if channels else "unitary"
            raise ValueError(f"The circuit must be {allowed}, and {operation} is not.")
    numbers = [qubit.x for qubit in qubits if isinstance(qubit, cirq.LineQubit) and qubit.x >= 0]
    if len(numbers) == len(qubits):
        return circuit.unfreeze(copy=True), max(numbers, default=-1) + 1
    line = dict(zip(qubits, cirq.LineQubit.range(len(qubits)), strict=True))
    return circuit.unfreeze().transform_qubits(line.__getitem__), len(qubits)


def with_symbols(circuit: cirq.AbstractCircuit, prefix: str) -> tuple[Ansatz, Reals]:
    """An ansatz with a symbol on each rx, ry and rz of a circuit, and the angles that they had."""
    angles: list[float] = []
    operations = []
    for operation in circuit.all_operations():
        if isinstance(operation.gate, cirq.Rx | cirq.Ry | cirq.Rz):
            symbol = sympy.Symbol(f"{prefix}_{len(angles)}")
            angles.append(float(operation.gate.exponent) * np.pi)
            operation = type(operation.gate)(rads=symbol).on(*operation.qubits)
        operations.append(operation)
    return Ansatz(cirq.Circuit(operations)), np.array(angles)


def trimmed(ansatz: Ansatz, blocks: Sequence[range]) -> Ansatz:
    """The ansatz without the gates, and so the symbols, that cannot change the blocks' purity."""
    cone = LightCone.of(ansatz.circuit, blocks)
    return Ansatz(cirq.Circuit(cone.kept)) if cone.dropped else ansatz


def reordered_ansatz(order: Order, ansatz: Ansatz) -> Ansatz:
    """The ansatz in a new numbering of its qubits. Its symbols stay as they are."""
    return ansatz if order.is_unchanged else Ansatz(order.circuit(ansatz.circuit))


def ladder_ansatz(
    n_qubits: int, depth: int = 3, *, complex_gates: bool = False, couplers: Couplers | None = None
) -> Ansatz:
    """The paper's Fig. 1: `depth` layers of Ry on every qubit, then CNOTs down the line.

    Args:
        n_qubits: The length of the line.
        depth: The number of layers.
        complex_gates: Put an Rz before every Ry, which complex data needs.
        couplers: Pairs of qubits' numbers to join in place of the line's, such as the `couplers` of
            `PreparedStates` on a patch of the grid.
    """
    cnots = [cirq.CNOT(*pair) for pair in _pairs(n_qubits, couplers)]
    return _layered(n_qubits, depth, complex_gates, [cnots])


def brick_ansatz(
    n_qubits: int, depth: int = 3, *, complex_gates: bool = False, couplers: Couplers | None = None
) -> Ansatz:
    """A brick wall in Google's native gates: each layer is Ry, CZ on even pairs, Ry, CZ on odd.

    It has the ladder's CZ count and twice its angles, and lasts four moments a layer at any width.
    A patch's couplers take about four such rounds of CZs. The arguments are those of
    `ladder_ansatz`.
    """
    return _layered(n_qubits, depth, complex_gates, _rounds(_pairs(n_qubits, couplers), least=2))


def wall_ansatz(
    n_qubits: int,
    depth: int = 3,
    *,
    trash: Sequence[int] = (),
    complex_gates: bool = False,
    couplers: Couplers | None = None,
) -> Ansatz:
    """A brick wall that ends in rotations, so that it can choose what each qubit then reads.

    Each layer is Ry, CZ on odd pairs, Ry, and CZ on even pairs.

    Args:
        n_qubits: The length of the line.
        depth: The number of layers.
        trash: If any qubits are given, the gates that cannot change their state are left out.
        complex_gates: Put an Rz before every Ry, which complex data needs.
        couplers: As for `ladder_ansatz`.
    """
    rounds = _rounds(_pairs(n_qubits, couplers), least=2)
    wall = _layered(n_qubits, depth, complex_gates, rounds[::-1]).circuit
    last = _rotations(len(rounds) * depth, cirq.LineQubit.range(n_qubits), complex_gates)
    gates = [*wall.all_operations(), *last]
    return _sized(LightCone.past(gates, trash or range(n_qubits)).kept, n_qubits)


def cone_ansatz(
    n_qubits: int,
    depth: int = 3,
    *,
    n_a: int | None = None,
    complex_gates: bool = False,
    couplers: Couplers | None = None,
) -> Ansatz:
    """Layers of two-qubit gates that narrow on the cut, so that all are in its light cone.

    The last layer has a gate on each coupler across the cut, and each earlier layer reaches one
    qubit further from it. So on a line the cone touches 2 * depth qubits at any width. A gate is Ry
    on both qubits and a CZ, twice.

    Args:
        n_qubits: The length of the line. Gates that would pass its ends are left out.
        depth: The number of layers.
        n_a: The qubits before the cut; half by default, rounded down.
        complex_gates: Put an Rz before every Ry and a third CZ in each gate, which can then be any
            two-qubit gate. Without them its determinant is +1, so it cannot undo a CNOT or a CZ.
        couplers: As for `ladder_ansatz`.
    """
    cut = Cut.of(whole_number("n_qubits", n_qubits, least=2), n_a)
    pairs = _pairs(n_qubits, couplers)
    seam = {(a, b) for a, b in pairs if (a.x < cut.n_a) != (b.x < cut.n_a)}
    if not seam:
        raise ValueError(f"No coupler joins the first {cut.n_a} qubits to the others.")
    hops = nx.multi_source_dijkstra_path_length(nx.Graph(pairs), set(itertools.chain(*seam)))
    # The fewest layers, less one, that reach each coupler.
    level = {(a, b): min(hops[a], hops[b]) + ((a, b) not in seam) for a, b in pairs if a in hops}
    rounds = [
        czs
        for reach in reversed(range(whole_number("depth", depth, least=0)))
        for czs in _rounds([pair for pair in level if level[pair] in range(reach, -1, -2)], least=1)
        for _ in range(3 if complex_gates else 2)
    ]
    gates = [
        (_rotations(layer, cz.qubits, complex_gates), cz)
        for layer, czs in enumerate(rounds)
        for cz in czs
    ]
    return _sized(gates, cut.n_qubits)


def named_ansatzes(
    name: str, cut: Cut, depth: int, *, is_real: bool, couplers: Couplers | None = None
) -> list[Ansatz]:
    """The circuits that an option names, from the shortest to the most general.

    Args:
        name: One of `NAMED_ANSATZES`, "wall", "cone", or "auto" for a ladder.
        cut: Where the register is divided.
        depth: The number of layers.
        is_real: Whether the data is, which the last three follow.
        couplers: Those of the data, unless it is on a line.
    """
    if name == "cone":
        # Real data may need complex gates too: no real angle leads from the identity to a CNOT.
        cone = functools.partial(cone_ansatz, cut.n_qubits, depth, n_a=cut.n_a, couplers=couplers)
        return [cone(complex_gates=each) for each in ([False, True] if is_real else [True])]
    if name in ("auto", "wall"):
        build = ladder_ansatz if name == "auto" else wall_ansatz
        return [build(cut.n_qubits, depth, complex_gates=not is_real, couplers=couplers)]
    return [NAMED_ANSATZES[name](cut.n_qubits, depth, couplers=couplers)]


NAMED_ANSATZES: dict[str, Callable[..., Ansatz]] = {
    "ladder": ladder_ansatz,
    "brick": brick_ansatz,
    "complex-ladder": functools.partial(ladder_ansatz, complex_gates=True),
    "complex-brick": functools.partial(brick_ansatz, complex_gates=True),
}


def _pairs(n_qubits: int, couplers: Couplers | None) -> list[_Pair]:
    line = dict(enumerate(cirq.LineQubit.range(whole_number("n_qubits", n_qubits))))
    couplers = on_a_line(n_qubits) if couplers is None else couplers
    for pair in couplers:
        if len(pair) != 2 or len(line.keys() & pair) != 2:
            raise ValueError(f"A coupler is two numbers from 0 to {n_qubits - 1}, got {pair!r}.")
    return [(line[a], line[b]) for a, b in couplers]


def _rounds(pairs: Iterable[_Pair], least: int) -> list[list[cirq.Operation]]:
    """A CZ on each pair, in the first round that has both qubits free. A line's alternate."""
    rounds: list[list[cirq.Operation]] = [[] for _ in range(least)]
    for pair in pairs:
        free = [czs for czs in rounds if all(set(pair).isdisjoint(cz.qubits) for cz in czs)]
        if not free:
            rounds += (free := [[]])
        free[0].append(cirq.CZ(*pair))
    return rounds


def _layered(
    n_qubits: int, depth: int, complex_gates: bool, entanglers: list[list[cirq.Operation]]
) -> Ansatz:
    """Rotations on every qubit before each of the `entanglers`, `depth` times over."""
    line = cirq.LineQubit.range(n_qubits)
    layers = enumerate(entanglers * whole_number("depth", depth, least=0))
    return _sized([(_rotations(i, line, complex_gates), gates) for i, gates in layers], n_qubits)


def _rotations(
    layer: int, qubits: Sequence[cirq.Qid], complex_gates: bool
) -> Iterable[cirq.Operation]:
    for qubit in qubits:
        name = f"theta_{layer}_{cast(cirq.LineQubit, qubit).x}"
        if complex_gates:
            yield cirq.rz(sympy.Symbol(f"{name}_z")).on(qubit)
        yield cirq.ry(sympy.Symbol(name)).on(qubit)


def _sized(operations: cirq.OP_TREE, n_qubits: int) -> Ansatz:
    ansatz = Ansatz(cirq.Circuit(operations))
    ansatz.n_qubits, ansatz.is_sized = n_qubits, True
    return ansatz
