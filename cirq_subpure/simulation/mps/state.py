"""One matrix product state: its gates, its outcomes, and a bound on its truncation."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import cirq
import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.circuits.table import ONE_POINT, Table, symbol_names
from cirq_subpure.circuits.written import depths, runs_to_merge
from cirq_subpure.errors import LimitError
from cirq_subpure.simulation.mps import quimb_tensor
from cirq_subpure.simulation.statevector.program import Program

if TYPE_CHECKING:
    from quimb.tensor import MatrixProductState

_MOST_QUBITS = 8
_SWAP = cirq.unitary(cirq.SWAP).real

# An array for each site, with axes (left bond, qubit, right bond).
Sites = list[Amplitudes]
# The length of the part of a state that a gate may drop, even if the bond has room for it.
_NEGLIGIBLE = 1e-12
# Gates take milliseconds at this bond, and 500 times as long at the largest. A state that loses
# this much at the one has a spectrum too flat to become negligible by the other.
_TRIAL_BOND, _TRIAL_TRUNCATION = 128, 1e-3
# Past this it pays to look for a smaller bond.
_MOST_SPLICED_BOND = 256
_ROUNDING = 1e-14
_ADVICE = (
    "Use a shallower circuit, or number the qubits so that gates join near neighbours. A "
    "subsystem numbers its own qubits first."
)

# No more than 1/p outcomes can have probability p, so the search is exact above 1/_BEAM.
_BEAM = 1024
# Scores within this share of each other may be equal but for rounding.
_SLACK = 1e-6


class SiteGate(NamedTuple):
    """A matrix on some sites, which are in rising order."""

    matrix: Amplitudes
    sites: tuple[int, ...]


def site_gates(circuit: cirq.OP_TREE, qubits: Sequence[cirq.Qid]) -> list[SiteGate]:
    """The gates of a unitary circuit without symbols. Site i is `qubits[i]`."""
    return swept_gates(circuit, qubits, ONE_POINT)[0]


def swept_gates(
    circuit: cirq.OP_TREE, qubits: Sequence[cirq.Qid], table: Table
) -> list[list[SiteGate]]:
    """`site_gates` at each point of a table.

    Args:
        circuit: A unitary circuit.
        qubits: The qubit at each site.
        table: The values of its symbols.

    Raises:
        LimitError: If a gate acts on too many qubits to be held as a matrix.
    """
    column_of = {name: column for column, name in enumerate(table.names)}
    points: list[list[SiteGate]] = [[] for _ in range(len(table))]
    for sites, operations in _groups(circuit, qubits):
        names = sorted(symbol_names(operations))
        values = table.values[:, [column_of[name] for name in names]]
        program = Program(operations, [qubits[site] for site in sites], names)
        size = 2 ** len(sites)
        images = program.apply(np.tile(np.eye(size), (len(table), 1)), values.repeat(size, axis=0))
        for gates, transposed in zip(points, images.reshape(-1, size, size), strict=True):
            gates.append(SiteGate(transposed.T, sites))
    return points


def inverse(gates: Sequence[SiteGate]) -> list[SiteGate]:
    """The gates that undo these."""
    return [SiteGate(gate.matrix.conj().T, gate.sites) for gate in reversed(gates)]


def on_neighbours(gate: SiteGate) -> list[SiteGate]:
    """The gate on adjacent sites, between the swaps that bring its qubits there and back."""
    targets = tuple(range(gate.sites[0], gate.sites[0] + len(gate.sites)))
    swaps = [
        SiteGate(_SWAP, (left, left + 1))
        for target, site in zip(targets, gate.sites, strict=True)
        for left in reversed(range(target, site))
    ]
    return [*swaps, SiteGate(gate.matrix, targets), *reversed(swaps)]


def bond_bound(bonds: Sequence[int], gates: Sequence[SiteGate]) -> int:
    """The most that any of an MPS's bonds can be after the gates, from their Schmidt ranks."""
    n_sites = len(bonds) + 1
    # The qubits' worth of bond that joins each pair of sites. A swap only moves the ends.
    links = np.diag(np.log2(bonds), 1)
    held = list(range(n_sites))
    for matrix, sites in gates:
        if len(sites) == 2 and np.allclose(matrix, _SWAP):
            held[sites[0]], held[sites[1]] = held[sites[1]], held[sites[0]]
            continue
        for i in range(1, len(sites)):
            across = matrix.reshape(2**i, len(matrix) >> i, 2**i, -1).swapaxes(1, 2)
            rank = np.linalg.matrix_rank(across.reshape(4**i, -1), rtol=1e-12)
            links[held[sites[i - 1]], held[sites[i]]] += np.log2(rank)
    links = (links + links.T)[np.ix_(held, held)]
    most = max(min(links[:cut, cut:].sum(), cut, n_sites - cut) for cut in range(1, n_sites))
    return round(math.exp2(min(most, 1000)))


def _groups(
    circuit: cirq.OP_TREE, qubits: Sequence[cirq.Qid]
) -> list[tuple[tuple[int, ...], list[cirq.Operation]]]:
    """The sites and the operations of few matrices, since each that joins sites costs an SVD."""
    site_of = {qubit: site for site, qubit in enumerate(qubits)}
    placed = []
    for operation in cirq.flatten_to_ops(circuit):
        if operation.gate == cirq.I:
            continue
        # A global phase may go anywhere.
        sites = tuple(sorted(site_of[qubit] for qubit in operation.qubits)) or (0,)
        if len(sites) > _MOST_QUBITS:
            raise LimitError(
                f"A gate acts on {len(sites)} qubits, and matrix product states take gates of at "
                f"most {_MOST_QUBITS}. Decompose it."
            )
        placed.append((sites, operation))
    runs = runs_to_merge(placed, lambda first, later: True)
    groups = [(run[0][0], [operation for _, operation in run]) for run in runs]
    layers = depths((sites, 1) for sites, _ in groups)
    # Layers go right and left in turn, so that the orthogonality centre never has far to move.
    order = [
        (layer, sites[0] if layer % 2 else -sites[0])
        for layer, (sites, _) in zip(layers, groups, strict=True)
    ]
    return [groups[i] for i in sorted(range(len(groups)), key=order.__getitem__)]


@dataclasses.dataclass(frozen=True, eq=False)
class MPS:
    """A unit vector on at least two qubits. No method changes it.

    It is held as plain arrays, since on small bonds quimb's bookkeeping outweighs the arithmetic.

    Attributes:
        sites: Orthonormal on both sides of `centre`.
        centre: The site of its orthogonality centre.
        truncation: A bound on its distance, as a vector, from the state that it stands for.
    """

    sites: Sites
    centre: int
    truncation: float = 0.0

    @classmethod
    def of(cls, sites: Sites, truncation: float = 0.0) -> "MPS":
        """The state with these arrays, whose outer bonds have size 1, scaled to length 1.

        Raises:
            ValueError: If it is zero.
        """
        dtype = np.result_type(float, *{site.dtype for site in sites})
        sites = [site.astype(dtype) for site in sites]
        last = len(sites) - 1
        for at in range(len(sites)):
            # Scaled site by site, since the length of a long MPS can overflow.
            length = np.linalg.norm(sites[at])
            if not length:
                raise ValueError("The state is zero, so it cannot be scaled to length 1.")
            sites[at] = sites[at] / length
            move_centre(sites, at, min(at + 1, last))
        # The way back also cuts every bond down to what its right side can fill.
        return cls(sites, last, truncation).centred(0)

    @classmethod
    def zero(cls, n_qubits: int) -> "MPS":
        """|0…0⟩."""
        return cls(zero_sites(n_qubits), 0)

    @property
    def state(self) -> "MatrixProductState":
        """The same state, as quimb holds it."""
        arrays = [self.sites[0][0], *self.sites[1:-1], self.sites[-1][..., 0]]
        return quimb_tensor().MatrixProductState(arrays, shape="lpr")

    @property
    def n_qubits(self) -> int:
        return len(self.sites)

    @property
    def is_real(self) -> bool:
        return not any(map(np.iscomplexobj, self.sites))

    def bond_before(self, site: int) -> int:
        """The size of the bond on the left of a site, which is 1 at either end."""
        return len(self.sites[site]) if site < self.n_qubits else 1

    def centred(self, site: int) -> "MPS":
        """The same state, with orthonormal arrays on both sides of `site`."""
        sites = list(self.sites)
        move_centre(sites, self.centre, site)
        return MPS(sites, site, self.truncation)

    def window(self, qubits: range) -> Amplitudes:
        """The whole state as an array with axes (left bond, those qubits, right bond)."""
        return joined(self.centred(qubits.start).sites[qubits.start : qubits.stop])

    def after(self, gates: Iterable[SiteGate]) -> "MPS":
        """The state after some gates.

        Raises:
            LimitError: If that takes its truncation past `limits.MAX_TRUNCATION`.
        """
        mps = self._after(gates, limits.MAX_BOND, limits.MAX_TRUNCATION)
        if mps.truncation > limits.MAX_TRUNCATION:
            raise LimitError(
                f"The state is too entangled near qubit {mps.centre} for a matrix product "
                f"state: with bonds of at most {limits.MAX_BOND} its truncation is "
                f"{mps.truncation:.2g}, and the limit is {limits.MAX_TRUNCATION:g}. {_ADVICE}"
            )
        return mps

    def _after(self, gates: Iterable[SiteGate], most_bond: int, most_truncation: float) -> "MPS":
        """Stops at the gate that takes its truncation past the most."""
        sites, centre, truncation = list(self.sites), self.centre, self.truncation
        for gate in gates:
            for matrix, targets in on_neighbours(gate):
                first, last = targets[0], targets[-1]
                # A gate on one qubit leaves its array as orthonormal as it was.
                if first < last:
                    move_centre(sites, centre, min(max(centre, first), last))
                    centre = last
                span = slice(first, last + 1)
                sites[span], dropped = _split(matrix @ joined(sites[span]), most_bond)
                truncation += dropped
            if truncation > most_truncation:
                break
        return MPS(sites, centre, truncation)


def spliced(sites: Sites, gates: Iterable[SiteGate]) -> Sites | None:
    """The arrays after a few layers of gates on neighbours, or None if the gates are more.

    Nothing is decomposed, which is many times quicker, so the arrays are no longer orthonormal.
    """
    sites = list(sites)
    for matrix, targets in gates:
        span = slice(targets[0], targets[-1] + 1)
        if len(targets) == 1:
            sites[span] = [matrix @ sites[span.start]]
        elif len(sites[span]) == 2:
            sites[span] = _spliced_pair(matrix, *sites[span])
        if len(sites[span]) > 2 or len(sites[targets[-1]]) > _MOST_SPLICED_BOND:
            return None
    return sites


def _spliced_pair(matrix: Amplitudes, first: Amplitudes, second: Amplitudes) -> Sites:
    """The new bond carries the gate's own terms, or else a whole side, if that is smaller."""
    left, right = len(first), second.shape[2]
    one, weights, other = _svd(matrix.reshape(2, 2, 2, 2).swapaxes(1, 2).reshape(4, 4))
    rank = np.count_nonzero(weights > _ROUNDING)
    if rank * len(second) < 2 * min(left, right):
        first = np.einsum("pqk,lqm->lpkm", (one * weights)[:, :rank].reshape(2, 2, -1), first)
        second = other[:rank].reshape(-1, 1, 2, 2) @ second
    elif left <= right:
        first, second = np.eye(2 * left), matrix @ joined([first, second])
    else:
        first, second = matrix @ joined([first, second]), np.eye(2 * right)
    return [first.reshape(left, 2, -1), second.reshape(-1, 2, right)]


def each_after(mps_list: Sequence[MPS], circuits: Sequence[Sequence[SiteGate]]) -> list[MPS]:
    """Each state after its own gates, once a trial with small bonds has shown hope for them all.

    Counting gates would not do alone, since weak ones need far smaller bonds than their ranks
    allow. Nor would the trial, which cannot tell how far past its own bond a flat spectrum ends.

    Raises:
        LimitError: If a state loses much in the trial and its gates allow bonds past the limit, or
            as `MPS.after` does.
    """
    trial_bond, done = min(_TRIAL_BOND, limits.MAX_BOND), {}
    # The last point of a sweep tends to be the most entangled.
    for i, (mps, gates) in reversed(list(enumerate(zip(mps_list, circuits, strict=True)))):
        trial = mps._after(gates, trial_bond, _TRIAL_TRUNCATION)
        if trial.truncation <= mps.truncation + _NEGLIGIBLE * len(gates):
            done[i] = trial
        elif trial.truncation > _TRIAL_TRUNCATION:
            bond = bond_bound([len(site) for site in mps.sites[1:]], gates)
            if bond > limits.MAX_BOND:
                raise LimitError(
                    f"The state is too entangled near qubit {trial.centre} for a matrix product "
                    f"state: bonds of {trial_bond} are far too small, and its gates could take "
                    f"them to {bond:,}. The limit is {limits.MAX_BOND:,}. {_ADVICE}"
                )
    return [done.get(i) or mps.after(circuits[i]) for i, mps in enumerate(mps_list)]


def move_centre(sites: Sites, start: int, end: int) -> None:
    """Moves the orthogonality centre of a list from `start` to `end`, by replacing its arrays."""
    for at in range(start, end):
        basis, rest = np.linalg.qr(sites[at].reshape(-1, sites[at].shape[2]))
        sites[at] = basis.reshape(-1, 2, len(rest))
        sites[at + 1] = np.tensordot(rest, sites[at + 1], 1)
    for at in range(start, end, -1):
        basis, rest = np.linalg.qr(sites[at].reshape(len(sites[at]), -1).T)
        sites[at] = basis.T.reshape(len(rest), 2, -1)
        sites[at - 1] = np.tensordot(sites[at - 1], rest.T, 1)


def _split(block: Amplitudes, most_bond: int) -> tuple[Sites, float]:
    """Undoes `joined`, with the centre last, and returns the length of what that dropped too."""
    sites, dropped = [], 0.0
    while block.shape[1] > 2:
        basis, values, rest = _svd(block.reshape(2 * len(block), -1))
        # The length of the part that goes, for each size of the bond.
        tails = np.hypot.accumulate(values[::-1])[::-1]
        bond = min(int(np.count_nonzero(tails > _NEGLIGIBLE)), most_bond)
        dropped += float(np.linalg.norm(values[bond:]))
        sites.append(basis[:, :bond].reshape(-1, 2, bond))
        block = (values[:bond, None] * rest[:bond]).reshape(bond, -1, block.shape[2])
    return [*sites, block], dropped


def _svd(matrix: Amplitudes) -> tuple[Amplitudes, Reals, Amplitudes]:
    try:
        basis, values, rest = np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        # The quick algorithm now and then fails on the repeated values that circuits give.
        basis, values, rest = linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
    return basis, values, rest


def sites_of(state: "MatrixProductState") -> Sites:
    """The arrays of an open state of quimb's, whatever the order and the names of its indices."""
    tensors = [state[site] for site in range(state.L)]
    bonds = [(), *(one.bonds(other) for one, other in itertools.pairwise(tensors)), ()]
    sites = []
    for site, tensor in enumerate(tensors):
        left, right = bonds[site], bonds[site + 1]
        (qubit,) = set(tensor.inds) - {*left, *right}
        axes = [tensor.inds.index(index) for index in (*left, qubit, *right)]
        sites.append(np.asarray(tensor.data).transpose(axes).reshape(tensor.inds_size(left), 2, -1))
    return sites


def zero_sites(n_qubits: int, bond: int = 1) -> Sites:
    """Qubits in |0⟩, which a bond of this size passes by."""
    return [np.eye(bond)[:, None, :] * np.array([[1.0], [0.0]])] * n_qubits


def joined(sites: Sites) -> Amplitudes:
    """Neighbouring sites as one."""

    def join(left: Amplitudes, right: Amplitudes) -> Amplitudes:
        return np.tensordot(left, right, 1).reshape(len(left), -1, right.shape[2])

    return functools.reduce(join, sites)


def overlap(bra: Sites, ket: Sites) -> complex:
    """⟨bra|ket⟩."""
    return complex(open_overlap(bra, ket).item())


def open_overlap(bra: Sites, ket: Sites) -> Amplitudes:
    """⟨bra|ket⟩ with axes (ket's right bond, bra's left, ket's left). The bra ends closed."""
    bonds: Amplitudes = np.eye(ket[-1].shape[2])[:, None]
    for left, right in zip(reversed(bra), reversed(ket), strict=True):
        half_done = (left.reshape(-1, left.shape[2]).conj() @ bonds).reshape(
            len(bonds), len(left), -1
        )
        bonds = half_done @ right.reshape(len(right), -1).T
    return bonds


def superposed(first: Sites, second: Sites) -> Sites:
    """The sum of two states."""
    sites = []
    for one, other in zip(first, second, strict=True):
        upper = np.pad(one, ((0, len(other)), (0, 0), (0, other.shape[2])))
        sites.append(upper + np.pad(other, ((len(one), 0), (0, 0), (one.shape[2], 0))))
    sites[0] = sites[0].sum(axis=0, keepdims=True)
    sites[-1] = sites[-1].sum(axis=2, keepdims=True)
    return sites


def exchanged(sites: Sites, start: int, size: int) -> Sites:
    """The state with two neighbouring runs of `size` sites in each other's places.

    Gate by gate, the two would pass through each other, and their bonds would multiply.
    """
    middle, stop = start + size, start + 2 * size
    first, second = sites[start:middle], sites[middle:stop]
    left, cut, right = len(first[0]), len(second[0]), second[-1].shape[2]
    bond = max(map(len, sites[start : stop + 1])) * (1 + cut * max(left, right))
    if bond > limits.MAX_BOND:
        raise LimitError(
            f"The state is too entangled to fold as a matrix product state: that needs bonds of "
            f"up to {bond:,}, and the limit is {limits.MAX_BOND:,}. Use a shallower circuit, or "
            "purify the halves further."
        )
    # Each run is passed by the bond at the old cut, and by the outer bond that the other one has.
    second, first = _passed_by(second, cut * left), _passed_by(first, cut * right)
    opening = np.einsum("lm,cd->lcmd", np.eye(left), np.eye(cut)).reshape(left, -1)
    closing = np.einsum("rs,cd->crds", np.eye(right), np.eye(cut)).reshape(-1, right)
    second[0] = np.tensordot(opening, second[0], 1)
    crossed = second[-1].reshape(-1, 2, right, left, cut).swapaxes(2, 3)
    second[-1] = crossed.reshape(len(crossed), 2, -1)
    first[-1] = first[-1] @ closing
    return [*sites[:start], *second, *first, *sites[stop:]]


def _passed_by(sites: Sites, bond: int) -> Sites:
    return [np.kron(site, np.eye(bond)[:, None]) for site in sites]


# The outcomes of measuring an MPS: shots, one outcome's amplitude, and the likeliest. An outcome is
# a Python integer, with the first qubit most significant.


def sample(mps: MPS, repetitions: int, rng: np.random.Generator) -> NDArray[np.int8]:
    """Measures every qubit, and returns bits of shape (repetitions, qubits).

    Args:
        mps: The state.
        repetitions: The number of shots.
        rng: Draws them.
    """
    bits = np.empty((repetitions, mps.n_qubits), np.int8)
    bond, shots = np.ones((repetitions, 1)), np.arange(repetitions)
    for qubit, site in enumerate(mps.centred(0).sites):
        branches = np.tensordot(bond, site, 1)
        lengths = np.linalg.norm(branches, axis=2)
        drawn = rng.random(repetitions) * (lengths**2).sum(axis=1)
        bit = (drawn < lengths[:, 1] ** 2).astype(np.int8)
        bits[:, qubit] = bit
        bond = branches[shots, bit] / lengths[shots, bit, None]
    return bits


def projected(sites: Sites, outcome: int) -> Amplitudes:
    """The matrix that joins the outer bonds of some sites, where they read `outcome`."""
    bits = map(int, f"{outcome:0{len(sites)}b}")
    return functools.reduce(
        np.matmul, [site[:, bit] for site, bit in zip(sites, bits, strict=True)]
    )


def probability(sites: Sites, outcome: int) -> float:
    """That of an outcome of sites, the first of which is the orthogonality centre."""
    return float(np.linalg.norm(projected(sites, outcome)) ** 2)


def likeliest(
    registers: Sequence[Sites], score: Callable[..., Reals] = np.asarray, floor: float = 0.0
) -> int:
    """The outcome with the best score, by branch and bound. Of equal ones, the lowest.

    Args:
        registers: Equally many sites each, the first of which is the orthogonality centre.
        score: Takes the probabilities in each register, and does not fall when one rises.
        floor: If no score reaches this, any outcome will do.
    """
    first, reached = greedy(registers, score)
    return _beam_search(registers, score, max(floor, reached), _BEAM, first)[0]


def greedy(
    registers: Sequence[Sites], score: Callable[..., Reals] = np.asarray
) -> tuple[int, float]:
    """The outcome that takes the better bit at each qubit in turn, and its score."""
    return _beam_search(registers, score, 0.0, 1, 0)


def _beam_search(
    registers: Sequence[Sites], score: Callable[..., Reals], floor: float, beam: int, default: int
) -> tuple[int, float]:
    prefixes, scores = [0], np.ones(1)
    bonds = [np.eye(len(sites[0]))[None] for sites in registers]
    for sites in zip(*registers, strict=True):
        bonds = [_branched(bond, site) for bond, site in zip(bonds, sites, strict=True)]
        scores = score(*(np.linalg.norm(bond, axis=(1, 2)) ** 2 for bond in bonds))
        hopeful = np.flatnonzero(scores > floor * (1 - _SLACK))
        if not len(hopeful):
            return default, 0.0
        ranks = np.argsort(-_comparable(scores[hopeful]), kind="stable")
        kept = np.sort(hopeful[ranks[:beam]])
        prefixes = [2 * prefixes[place // 2] + place % 2 for place in kept.tolist()]
        bonds, scores = [bond[kept] for bond in bonds], scores[kept]
    best = _comparable(scores).argmax()
    return prefixes[best], float(scores[best])


def _branched(bonds: Amplitudes, site: Amplitudes) -> Amplitudes:
    """Each prefix's matrix with a 0 added, and with a 1."""
    longer = np.tensordot(bonds, site, 1).swapaxes(1, 2)
    return longer.reshape(-1, *longer.shape[2:])


def _comparable(scores: Reals) -> Reals:
    return (scores / rounding_scale(scores.max())).round(12)


def rounding_scale(largest: float) -> float:
    """What to divide probabilities by, so that rounding to break ties leaves some digits."""
    return min(1.0, largest / _SLACK)
