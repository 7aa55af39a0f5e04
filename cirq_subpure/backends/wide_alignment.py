"""The alignment of a wide half: a few brick layers that take its commonest state near |0⟩."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterator, Sequence

import cirq
import numpy as np

from cirq_subpure.arrays import Amplitudes
from cirq_subpure.backends.encoded import heaviest_halves
from cirq_subpure.circuits.cut import Couplers, couplers_in
from cirq_subpure.circuits.measuring import shifted
from cirq_subpure.loading.alignment import shallow_alignment
from cirq_subpure.simulation.mps.state import MPS, SiteGate, Sites, greedy, inverse, overlap

# Each layer doubles the bonds that simulating it may need.
_MOST_LAYERS = 4
# The share of the weight on |0⟩ that each gate must add.
_GATE_COST = 0.002

_MOST_SWEEPS = 200
# A sweep must raise the weight by this share for each qubit.
_LEAST_GAIN = 1e-6
# A symmetry of the state can make the identity a saddle point, so gates start a little off it.
_NUDGE = 0.1
# A layer, counted back from the last, and the first of two sites.
_Place = tuple[int, int]


def brick_alignment(
    encoded: Sequence[MPS], half: range, couplers: Couplers | None
) -> list[cirq.Operation]:
    """Gates on a half of at least two qubits. There are none if no state is common.

    The sample that most resembles the others stands for the commonest state. Each wall is fitted
    to that one, and judged on them all. Of a patch's `couplers`, it uses those along the line.
    """
    states = [heaviest_halves(mps, half.start or half.stop)[half.start > 0] for mps in encoded]
    likeness = np.zeros(len(states))
    for i, j in itertools.combinations(range(len(states)), 2):
        likeness[[i, j]] += abs(overlap(states[i], states[j])) ** 2
    commonest = states[likeness.argmax()]

    # With no gates, each sample is postselected on its own likeliest outcome.
    best_score = np.mean([greedy([state])[1] for state in states])
    best: list[list[SiteGate]] = [[]]
    gaps = set(range(len(half) - 1)) - {a for a, b in couplers_in(couplers, half) if b == a + 1}
    for offset in (0, 1):
        for layers in itertools.islice(deepening_walls(commonest, offset, gaps), _MOST_LAYERS):
            gates = list(itertools.chain(*layers))
            to_zero = MPS.zero(len(half)).after(inverse(gates)).sites
            weight = np.mean([abs(overlap(to_zero, state)) ** 2 for state in states])
            score = weight * (1 - _GATE_COST) ** len(gates)
            if score > best_score:
                best_score, best = score, layers
    operations = [*map(_as_matrix, itertools.chain(*best[:-1])), *map(_as_last, best[-1])]
    return shifted(operations, half.start)


def _as_matrix(gate: SiteGate) -> cirq.OP_TREE:
    return cirq.MatrixGate(gate.matrix, name="Align").on(*map(cirq.LineQubit, gate.sites))


def _as_last(gate: SiteGate) -> cirq.OP_TREE:
    """In the last layer only the state that goes to |00⟩ matters, and that takes one CZ at most."""
    row = gate.matrix[0]
    return shifted(shallow_alignment(np.outer(row.conj(), row)), gate.sites[0])


# Layers of two-qubit gates that take a matrix product state near |0…0⟩. The amplitude of |0…0⟩ is
# found along the diagonals of the wall, so only a few qubits and one bond are ever open. It is
# linear in each gate, whose best value therefore has a closed form.


@dataclasses.dataclass(eq=False)
class _Contraction:
    """A matrix on one axis of what is open: it takes in a site, is a gate, or closes two qubits."""

    n_before: int
    matrix: Amplitudes
    place: _Place | None = None

    def split(self, tensor: Amplitudes, axis: int) -> Amplitudes:
        return tensor.reshape(self.n_before, self.matrix.shape[axis], -1)


def deepening_walls(
    state: Sites, offset: int, gaps: Collection[int] = ()
) -> Iterator[list[list[SiteGate]]]:
    """The layers of the best wall found with one, two, and so on. They are real if the state is.

    Args:
        state: A unit vector.
        offset: 0 if the last layer starts with a pair, and 1 if with a single qubit.
        gaps: The sites that have no coupler to the next.
    """
    rng = np.random.default_rng(0)
    gates: dict[_Place, Amplitudes] = {}
    for n_layers in itertools.count(1):
        steps = list(_steps(state, offset, n_layers, gaps))
        bricks = [(step.place, step) for step in steps if step.place is not None]
        for place, step in bricks:
            start = gates.get(place, step.matrix)
            step.matrix = _nearest_unitary(start + _NUDGE * rng.standard_normal(start.shape))
        log_weight = -math.inf
        for _ in range(_MOST_SWEEPS):
            previous, log_weight = log_weight, _improve(steps)
            if log_weight - previous < _LEAST_GAIN * len(state):
                break
        gates = {place: step.matrix for place, step in bricks}
        layers: list[list[SiteGate]] = [[] for _ in range(n_layers)]
        for (layer, site), matrix in gates.items():
            layers[layer].append(SiteGate(matrix, tuple(_inside(state, site, site + 2))))
        yield layers[::-1]


def _inside(state: Sites, start: int, stop: int) -> range:
    return range(max(start, 0), min(stop, len(state)))


def _steps(
    state: Sites, offset: int, n_layers: int, gaps: Collection[int]
) -> Iterator[_Contraction]:
    def size(start: int, stop: int) -> int:
        return 1 << len(_inside(state, start, stop))

    for first in range(offset - 2 * n_layers, len(state), 2):
        for site in _inside(state, first + n_layers - 1, first + n_layers + 1):
            yield _Contraction(size(first, site), state[site].reshape(len(state[site]), -1).T)
        for layer in reversed(range(n_layers)):
            site = first + layer
            if size(site, site + 2) > 1 and site not in gaps:
                yield _Contraction(size(first, site), np.eye(size(site, site + 2)), (layer, site))
        yield _Contraction(1, np.eye(size(first, first + 2))[:1])


def _improve(steps: list[_Contraction]) -> float:
    """Gives each gate in turn its best value, and returns the logarithm of the weight."""
    # Both sides are kept at length 1, since the weight of a long MPS can underflow.
    rest = [np.ones(1)]
    for step in reversed(steps[1:]):
        covector = step.matrix.T @ step.split(rest[-1], 0)
        rest.append(covector / np.linalg.norm(covector))
    vector, log_weight = np.ones(1), 0.0
    for step, covector in zip(steps, reversed(rest), strict=True):
        vector = step.split(vector, 1)
        if step.place is not None:
            slope = (step.split(covector, 0) @ vector.swapaxes(1, 2)).sum(axis=0)
            step.matrix = _nearest_unitary(slope.conj())
        vector = step.matrix @ vector
        length = np.linalg.norm(vector)
        vector, log_weight = vector / length, log_weight + 2 * math.log(length)
    return log_weight


def _nearest_unitary(matrix: Amplitudes) -> Amplitudes:
    left, _, right = np.linalg.svd(matrix)
    unitary: Amplitudes = left @ right
    return unitary
