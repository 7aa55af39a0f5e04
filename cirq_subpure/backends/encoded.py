"""Encoded samples, and Stage 2 on them in closed form, as vectors or matrix product states."""

import abc
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import cirq
import numpy as np
import pandas as pd
import scipy.linalg
from numpy.typing import ArrayLike, NDArray

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Integers, Reals
from cirq_subpure.backends.request import Request
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.codec import FittedEncoder
from cirq_subpure.circuits.cut import Cut, LightCone
from cirq_subpure.circuits.stage_2 import ANY_OUTCOME, ONE_OUTCOME, PER_SAMPLE, Fold, Stage2
from cirq_subpure.circuits.written import without_waits
from cirq_subpure.errors import LimitError, PostselectionError
from cirq_subpure.estimates.counts import as_outcomes
from cirq_subpure.estimates.postselection import (
    REMEDY_GAIN,
    Marginals,
    balanced_acceptance,
    choose_fold,
    copies_per_decode,
)
from cirq_subpure.simulation.mps.state import (
    MPS,
    SiteGate,
    Sites,
    exchanged,
    greedy,
    inverse,
    joined,
    likeliest,
    open_overlap,
    overlap,
    probability,
    projected,
    rounding_scale,
    site_gates,
    spliced,
    superposed,
    zero_sites,
)
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.simulation.statevector.halves import squared
from cirq_subpure.simulation.threads import single_threaded_blas

if TYPE_CHECKING:
    from quimb.tensor import MatrixProductState

# Below this the two branches are orthogonal, and their overlap has no phase to remove.
_ORTHOGONAL = 1e-7

_ROUNDING = float(np.finfo(float).eps)
# A probability that is only the rounding of amplitudes.
_NEVER = 1e-28
_SAMPLES_FOR_A_FOLD = 32
_NEVER_KEPT = (
    "Row {} never gives the outcome {}, so it has no compact state. Fit on data like it, or use a "
    "fold with any outcome."
)
_EMPTY_BRANCH = (
    "Row {} has no amplitude where the index qubit is {}, so that half cannot be decoded."
)

# Finding the rank of a factor this narrow would take longer than it saves.
_FEW_COLUMNS = 16
_NEGLIGIBLE_PROBABILITY = 1e-15


class Encoded(abc.ABC):
    """Samples after a circuit without symbols."""

    _truncation: ArrayLike = 0.0

    @staticmethod
    def of(states: States, circuit: cirq.Circuit) -> "Encoded":
        if states.are_mps:
            return EncodedMPS(states, circuit)
        return EncodedVectors(halves.evolve(circuit, states.vectors))

    @abc.abstractmethod
    def factors(self, block: range) -> Amplitudes:
        """For each sample a matrix F, where F F† is the reduced state of a few qubits."""

    @abc.abstractmethod
    def schmidt_coefficients(self, cut: Cut) -> Reals:
        """A falling row a sample."""

    @abc.abstractmethod
    def marginals(self, cut: Cut) -> Marginals:
        """What a fold for every sample is fitted to."""

    def figures(self, stage_2: Stage2, request: Request) -> pd.DataFrame:
        """A row a sample: Stage 2's choices, its figures, and the request's observables."""
        if isinstance(stage_2, Fold) and stage_2.kind == ANY_OUTCOME:
            fidelity = (self.schmidt_coefficients(stage_2.cut) ** 6).sum(axis=1)
            frame = _frame(np.nan, 0, np.full((len(fidelity), 2), 0.5), fidelity, self._truncation)
        else:
            frame = self._postselected(stage_2)
        if request.acts_on_compact_state:
            frame = frame.assign(**self._after(stage_2, request))
        return frame.assign(fidelity=np.minimum(frame["fidelity"], 1))

    @abc.abstractmethod
    def _postselected(self, stage_2: Stage2) -> pd.DataFrame:
        """The columns of `_frame`."""

    @abc.abstractmethod
    def _after(self, stage_2: Stage2, request: Request) -> pd.DataFrame:
        """The fidelity and the observables, after the request's circuit."""

    @abc.abstractmethod
    def compact(self, stage_2: Stage2) -> "Amplitudes | list[MatrixProductState]":
        """The compact states. For a mixed one, each branch is that branch's heaviest state.

        Raises:
            PostselectionError: If a sample is never kept.
        """

    @abc.abstractmethod
    def compact_factors(self, stage_2: Stage2, width: int) -> Amplitudes:
        """`factors` of the compact qubits that a classifier reads."""


def _frame(
    outcome: ArrayLike, flip: ArrayLike, weights: Reals, fidelity: ArrayLike, truncation: Any
) -> pd.DataFrame:
    """`weights` has each sample's chance of giving each branch."""
    weights = np.where(weights > _NEVER, weights, 0)
    columns = {"outcome": outcome, "flip": flip, "acceptance": np.minimum(weights.sum(axis=1), 1)}
    # If a half is never kept, nothing comes back.
    columns["fidelity"] = np.where(weights.all(axis=1), fidelity, 0)
    return pd.DataFrame(columns).assign(copies=copies_per_decode(weights), truncation=truncation)


def _turn_of(overlap: Amplitudes) -> Amplitudes:
    """The phase factor that makes each overlap of two branches real and positive."""
    return np.where(np.abs(overlap) > _ORTHOGONAL, np.sign(overlap), 1)


class EncodedVectors(Encoded):
    """Unit vectors, a row a sample."""

    def __init__(self, vectors: Amplitudes) -> None:
        self._vectors = vectors

    def factors(self, block: range) -> Amplitudes:
        return halves.as_matrices(self._vectors, block)

    def schmidt_coefficients(self, cut: Cut) -> Reals:
        return np.linalg.svdvals(self.factors(cut.halves[0]))

    def marginals(self, cut: Cut) -> Marginals:
        weights = squared(self.factors(cut.halves[0]))
        in_a, in_b = (_padded(weights.sum(axis=axis), cut) for axis in (2, 1))
        return Marginals(np.arange(2**cut.width), in_a, in_b)

    def choice(self, fold: Fold) -> tuple[Integers, Integers, Reals]:
        """Each sample's outcome, flip and angle."""
        if fold.kind == PER_SAMPLE:
            marginals = self.marginals(fold.cut)
            choice = choose_fold(marginals.in_a, marginals.in_b)
            return choice.outcome, choice.flip, choice.angle
        each = np.ones(len(self._vectors), np.int64)
        return each * (fold.outcome or 0), each * fold.flip, np.full(len(each), fold.angle)

    def _postselected(self, stage_2: Stage2) -> pd.DataFrame:
        kept = self._kept(stage_2)
        weights = squared(kept).reshape(len(kept), stage_2.n_branches, -1).sum(axis=2)
        outcome, flip, *_ = self.choice(stage_2) if isinstance(stage_2, Fold) else (0, 0)
        return _frame(outcome, flip, weights, self._fidelity(stage_2, kept), 0.0)

    def _after(self, stage_2: Stage2, request: Request) -> pd.DataFrame:
        kept = self._kept(stage_2)

        def after(gates: cirq.OP_TREE, factors: Amplitudes) -> Amplitudes:
            rows = halves.evolve(cirq.Circuit(gates), halves.side_by_side(factors).T)
            return rows.reshape(len(factors), -1, factors.shape[1]).swapaxes(1, 2)

        acted = after(without_waits(request.between), kept)
        columns = {"fidelity": self._fidelity(stage_2, acted)}
        weights = squared(kept).sum(axis=(1, 2))
        for name, observable in request.observables.items():
            image = sum(
                term.coefficient * after([pauli.on(q) for q, pauli in term.items()], acted)
                for term in observable
            )
            total = (acted.conj() * image).real.sum(axis=(1, 2))
            columns[name] = total / np.where(weights > _NEVER, weights, np.nan)
        return pd.DataFrame(columns)

    def compact(self, stage_2: Stage2) -> Amplitudes:
        if isinstance(stage_2, Fold) and stage_2.kind == ANY_OUTCOME:
            left, _, right = np.linalg.svd(self.factors(stage_2.cut.halves[0]), False)
            column = _largest_positive(left[:, :, 0])
            return _unit(_side_by_side(column, right[:, 0], stage_2.cut, is_turned=True))
        kept = self._kept(stage_2)[:, :, 0]
        lost = np.flatnonzero(squared(kept).sum(axis=1) <= _NEVER)
        if len(lost):
            raise PostselectionError(_NEVER_KEPT.format(lost[0], stage_2.outcome))
        return _unit(kept)

    def compact_factors(self, stage_2: Stage2, width: int) -> Amplitudes:
        kept, n_branches = self._kept(stage_2), stage_2.n_branches
        # Any index qubit, those that are not read, the last ones, and the columns.
        split = kept.reshape(len(kept), n_branches, -1, (2 << width) // n_branches, kept.shape[2])
        return _unit(split.swapaxes(2, 3).reshape(len(kept), 2 << width, -1))

    def _kept(self, stage_2: Stage2) -> Amplitudes:
        """For each sample F, where F F† is the compact state times its acceptance."""
        n_samples = len(self._vectors)
        if not isinstance(stage_2, Fold):
            return self._vectors[:, kept_amplitudes(stage_2), None]
        cut = stage_2.cut
        matrices = self.factors(cut.halves[0])
        if stage_2.kind == ANY_OUTCOME:
            limits.check_states(n_samples, 2 * cut.width + 1, 4 * matrices.itemsize)
            square = stacked(list(matrices), (2**cut.width,) * 2)
            return np.asarray(np.hstack([square, square.swapaxes(1, 2)]) / np.sqrt(2))
        (outcome, flip, angle), every = self.choice(stage_2), np.arange(n_samples)
        column = np.cos(angle / 2)[:, None] * matrices[every, :, outcome]
        row = np.sin(angle / 2)[:, None] * matrices[every, outcome ^ flip]
        return _side_by_side(column, row, cut, is_turned=stage_2.kind == PER_SAMPLE)[:, :, None]

    def _fidelity(self, stage_2: Stage2, kept: Amplitudes) -> Reals:
        """That of decoding these compact states."""
        if not isinstance(stage_2, Fold):
            return squared(np.vecdot(_unit(kept)[:, :, 0], self._kept(stage_2)[:, :, 0]))
        factors = []
        for branch, half in zip(np.split(kept, 2, axis=1), stage_2.cut.halves, strict=True):
            # The decoder drops a half's padding, whatever state that is in.
            apart = branch.reshape(len(kept), -1, 2 ** len(half), kept.shape[2]).swapaxes(1, 2)
            factors.append(_unit(thinned(apart.reshape(len(kept), 2 ** len(half), -1))))
        a, b = factors
        overlaps = halves.dagger(a) @ self.factors(stage_2.cut.halves[0]) @ b.conj()
        fidelity: Reals = squared(overlaps).sum(axis=(1, 2))
        return fidelity


def kept_amplitudes(trash: Stage2) -> NDArray[np.bool_]:
    """Which amplitudes of a register have every trash qubit at 0."""
    n_qubits = len(trash.compact) + len(trash.discarded)
    mask = sum(1 << (n_qubits - 1 - qubit.x) for qubit in trash.discarded)
    is_kept: NDArray[np.bool_] = np.arange(2**n_qubits) & mask == 0
    return is_kept


def _side_by_side(column: Amplitudes, row: Amplitudes, cut: Cut, *, is_turned: bool) -> Amplitudes:
    """Two branches as one state. Turning fixes it, whichever outcome was kept."""
    column, row = _padded(column, cut), _padded(row, cut)
    turn = _turn_of(np.vecdot(_unit(row), _unit(column)))[:, None] if is_turned else 1
    return np.hstack([column, turn * row])


def _padded(halves: Amplitudes, cut: Cut) -> Amplitudes:
    return np.pad(halves, ((0, 0), (0, 2**cut.width - halves.shape[1])))


def _unit(arrays: Amplitudes) -> Amplitudes:
    """Each at length 1, unless it is zero."""
    lengths = np.linalg.norm(arrays, axis=tuple(range(1, arrays.ndim)), keepdims=True)
    units: Amplitudes = arrays / np.where(lengths > np.sqrt(_NEVER), lengths, np.inf)
    return units


def _largest_positive(vectors: Amplitudes) -> Amplitudes:
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1, keepdims=True), axis=1)
    turned: Amplitudes = vectors / np.sign(largest)
    return turned


def decoded_vectors(compact: Amplitudes, encoder: FittedEncoder) -> Amplitudes:
    """Compact states decoded, in the user's numbering, each with its largest amplitude positive.

    Raises:
        ValueError: If a branch is empty, so that measuring the index never yields that half.
    """
    cut = encoder.cut
    if isinstance(encoder.stage_2, Fold):
        branches = compact.reshape(len(compact), 2, -1)
        a, b = _unit(branches[:, 0, : 2**cut.n_a]), _unit(branches[:, 1, : 2**cut.n_b])
        for row, index in np.argwhere(~np.column_stack([a.any(axis=1), b.any(axis=1)])):
            raise ValueError(_EMPTY_BRANCH.format(row, index))
        encoded = (a[:, :, None] * b[:, None, :]).reshape(len(compact), -1)
    else:
        encoded = np.zeros((len(compact), 2**cut.n_qubits), compact.dtype)
        encoded[:, kept_amplitudes(encoder.stage_2)] = compact
    decoded = halves.evolve(encoder.circuit, encoded, back=True)
    return _largest_positive(encoder.order.inverse.vectors(decoded))


class _FoldedMPS:
    """One encoded state after a fold with heralds, by the choices of `EncodedVectors`.

    Attributes:
        outcome: g.
        flip: The bits that the remedy flips.
        weights: The chance of g with the index qubit at 0, and at 1.
        fidelity: |⟨encoded|decoded⟩|².
        truncation: The encoded state's over √acceptance, since postselection magnifies it.
        halves: The unit vectors of A and of B that are kept.
    """

    def __init__(self, encoded: MPS, fold: Fold) -> None:
        cut, self._fold = fold.cut, fold
        at_cut = encoded.centred(cut.n_a).sites
        a, b = at_cut[: cut.n_a], at_cut[cut.n_a :]
        if fold.outcome is None:
            of_a, of_b = _choose(encoded.centred(0).sites[: cut.n_a], b, cut)
        else:
            of_a, of_b = fold.outcome ^ fold.flip, fold.outcome
        self.outcome, self.flip = of_b, of_a ^ of_b
        # A's arrays are orthonormal, so a vector on the cut's bond stands for a state of A.
        column, row_start = projected(b, of_b), np.tensordot(projected(a, of_a), b[0], 1)
        chances = np.array([squared(column).sum(), squared(row_start).sum()])
        if fold.outcome is None:
            self.weights = np.full(2, balanced_acceptance(*chances) / 2)
        else:
            self.weights = chances * np.square([np.cos(fold.angle / 2), np.sin(fold.angle / 2)])
        is_lost = fold.kind == ONE_OUTCOME and self.weights.sum() <= _NEVER
        self.truncation = encoded.truncation if is_lost else _magnified(encoded, self.weights.sum())
        column, row_start = _unit(column[None])[0], _unit(row_start)
        self.fidelity = abs(np.vdot(row_start, np.tensordot(column.conj().T, b[0], 1))) ** 2
        self.halves = [*a[:-1], a[-1] @ column], [row_start, *b[1:]]

    def compact(self, *, index_last: bool) -> MPS | None:
        if self.weights.sum() <= _NEVER:
            return None
        return MPS.of(_joined(self.halves, self.weights, self._fold, index_last), self.truncation)

    def read_factor(self, width: int) -> Amplitudes:
        """F, where F F† is the compact state of the index qubit and the last `width` others."""
        if self.weights.sum() <= _NEVER:
            return np.zeros((2 << width, 1))
        column, row = (_padded_sites(half, self._fold.cut) for half in self.halves)
        p, r = self.weights / self.weights.sum()
        across = np.sqrt(p * r) * _traced(column, row, width)
        if self._fold.kind != ONE_OUTCOME:
            across /= _turn_of(np.trace(across) / np.sqrt(p * r))
        upper = [p * _traced(column, column, width), across]
        lower = [halves.dagger(across), r * _traced(row, row, width)]
        return cholesky(np.block([upper, lower]))


def _traced(ket: Sites, bra: Sites, n_left: int) -> Amplitudes:
    """|ket⟩⟨bra|, traced over all but the last `n_left` sites."""
    bonds, n_traced = np.ones((1, 1)), len(ket) - n_left
    for one, other in zip(ket[:n_traced], bra, strict=False):
        half_done = (bonds @ other.reshape(len(other), -1).conj()).reshape(-1, other.shape[2])
        bonds = one.reshape(-1, one.shape[2]).T @ half_done
    rows, columns = (joined(sites[n_traced:])[:, :, 0] for sites in (ket, bra))
    traced: Amplitudes = rows.T @ bonds @ columns.conj()
    return traced


def _joined(halves: Sequence[Sites], weights: ArrayLike, fold: Fold, index_last: bool) -> Sites:
    """`_side_by_side` for unit vectors of A and of B, with the weight of each."""
    column, row = (_padded_sites(half, fold.cut) for half in halves)
    zero, one = np.diag(np.sqrt(weights)).reshape(2, 1, 2, 1)
    if fold.kind != ONE_OUTCOME:
        one = one * np.real_if_close(_turn_of(np.array(overlap(row, column))))
    if index_last:
        return superposed([*column, zero], [*row, one])
    return superposed([zero, *column], [one, *row])


def heaviest_halves(mps: MPS, n_a: int) -> tuple[Sites, Sites]:
    """The first Schmidt vector of A and of B, each with its orthogonality centre first."""
    sites = mps.centred(n_a).sites
    *a, last = sites[:n_a]
    left, _, right = np.linalg.svd(sites[n_a].reshape(len(sites[n_a]), -1), full_matrices=False)
    return MPS.of([*a, last @ left[:, :1]]).sites, [right[0].reshape(1, 2, -1), *sites[n_a + 1 :]]


def _magnified(encoded: MPS, acceptance: float) -> float:
    """The truncation of what is kept.

    Raises:
        LimitError: If the acceptance is so low that truncation could decide what that is.
    """
    truncation = max(encoded.truncation, _ROUNDING) / math.sqrt(max(acceptance, _ROUNDING**2))
    if truncation > limits.MAX_TRUNCATION:
        raise LimitError(
            f"An acceptance is {acceptance:.1e}, so Stage 2 would keep no copy, and what it kept "
            f"would have a truncation of {truncation:.1e}, past the limit of "
            f"{limits.MAX_TRUNCATION:g}. At this width, postselection needs samples that resemble "
            "each other. A fold with any outcome does not."
        )
    return truncation


def _choose(a: Sites, b: Sites, cut: Cut) -> tuple[int, int]:
    """The outcomes of A and of B that are kept."""
    halves = [_padded_sites(a, cut), _padded_sites(b, cut)]
    best = [likeliest([half]) for half in halves]
    remedied = balanced_acceptance(*np.array(list(map(probability, halves, best))))
    plain = likeliest(halves, balanced_acceptance, float(remedied) / REMEDY_GAIN)
    # No other outcome can be chosen, so the one rule can judge these by their places.
    rivals = sorted({plain, *best})
    in_each = np.array([[[probability(half, g) for g in rivals]] for half in halves])
    scale = rounding_scale(float(remedied)) or 1.0
    choice = choose_fold(*(in_each / scale))
    (outcome,), (flip,) = choice.outcome, choice.flip
    return rivals[outcome ^ flip], rivals[outcome]


def _padded_sites(half: Sites, cut: Cut) -> Sites:
    return [*zero_sites(cut.width - len(half), len(half[0])), *half]


def _without_trash(encoded: MPS, trash: Stage2) -> Sites:
    """The part of a state whose trash is 0, on the other qubits."""
    sites, passed, dropped = [], np.ones((1, 1)), {qubit.x for qubit in trash.discarded}
    for x, site in enumerate(encoded.sites):
        if x in dropped:
            passed = passed @ site[:, 0]
        else:
            sites.append(np.tensordot(passed, site, 1))
            passed = np.eye(site.shape[2])
    return [*sites[:-1], sites[-1] @ passed]


class EncodedMPS(Encoded):
    """Each is made when it is wanted and not kept, since the gates can widen its bonds a lot."""

    def __init__(self, states: States, circuit: cirq.Circuit) -> None:
        self._states, self._circuit = states, circuit
        self._truncation = [mps.truncation for mps in states.mps_list]

    def mps_list(self, operations: cirq.OP_TREE | None = None) -> Iterator[MPS]:
        """The samples after the circuit, or after only these of its operations."""
        qubits = cirq.LineQubit.range(self._states.n_qubits)
        gates = site_gates(self._circuit if operations is None else operations, qubits)
        return (mps.after(gates) for mps in self._states.mps_list)

    def factors(self, block: range) -> Amplitudes:
        cone = LightCone.past(self._circuit, block)
        return stacked([factor_of(mps.window(block)) for mps in self.mps_list(cone.kept)])

    def schmidt_coefficients(self, cut: Cut) -> Reals:
        mps_list = self.mps_list(LightCone.of(self._circuit, cut.halves).kept)
        sites = (mps.window(cut.halves[1][:1]) for mps in mps_list)
        rows = [np.linalg.svdvals(site.reshape(1, len(site), -1)) for site in sites]
        return stacked(rows)[:, 0]

    def _at_cut(self, cut: Cut) -> Iterator[MPS]:
        """`mps_list` centred after the cut. Each side may be orthonormal only as a whole."""
        cone = LightCone.of(self._circuit, cut.halves, reached=[cut.n_a])
        local = site_gates(cone.dropped, cirq.LineQubit.range(cut.n_qubits))
        for mps in self.mps_list(cone.kept):
            if sites := spliced(mps.centred(cut.n_a).sites, local):
                yield MPS(sites, cut.n_a, mps.truncation)
            else:
                yield mps.after(local).centred(cut.n_a)

    def _folds(self, fold: Fold) -> Iterator[_FoldedMPS]:
        # A search for each sample's outcome needs every array orthonormal.
        encoded = self.mps_list() if fold.kind == PER_SAMPLE else self._at_cut(fold.cut)
        return (_FoldedMPS(mps, fold) for mps in encoded)

    def marginals(self, cut: Cut) -> Marginals:
        # An outcome that suits every sample is likely in the first few.
        registers = (
            _padded_sites(mps.centred(half.start).sites[half.start : half.stop], cut)
            for mps in itertools.islice(self.mps_list(), 4)
            for half in cut.halves
        )
        outcomes = sorted({greedy([register])[0] for register in registers})
        in_a, in_b = [], []
        for mps in itertools.islice(self._at_cut(cut), _SAMPLES_FOR_A_FOLD):
            (*a, last), b = mps.sites[: cut.n_a], mps.sites[cut.n_a :]
            a.append(last @ b[0].reshape(len(b[0]), -1))
            in_a.append([probability(_padded_sites(a, cut), g) for g in outcomes])
            in_b.append([probability(_padded_sites(b, cut), g) for g in outcomes])
        return Marginals(as_outcomes(outcomes, cut.width), np.array(in_a), np.array(in_b))

    def _postselected(self, stage_2: Stage2) -> pd.DataFrame:
        if not isinstance(stage_2, Fold):
            kept = ((_without_trash(mps, stage_2), mps.truncation) for mps in self.mps_list())
            weight, truncation = np.array([(overlap(k, k).real, error) for k, error in kept]).T
            return _frame(0, 0, weight[:, None], weight, truncation)
        folds = self._folds(stage_2)
        rows = [(f.outcome, f.flip, f.weights, f.fidelity, f.truncation) for f in folds]
        outcome, flip, weights, fidelity, truncation = zip(*rows, strict=True)
        outcomes, flips = as_outcomes([outcome, flip], stage_2.cut.width)
        return _frame(outcomes, flips, np.array(weights), fidelity, truncation)

    def _after(self, stage_2: Stage2, request: Request) -> pd.DataFrame:
        qubits = cirq.LineQubit.range(len(stage_2.compact))
        if isinstance(stage_2, Fold):
            # As `_kept` lays them out. Nothing acts on B, whose numbers are negative here.
            of_b = [] if stage_2.heralds else cirq.LineQubit.range(-stage_2.cut.width, 0)
            qubits = [*of_b, *qubits[1:], qubits[0]]
        gates, rows = site_gates(without_waits(request.between), qubits), []
        for encoded in self.mps_list():
            if (kept := self._kept(encoded, stage_2)) is None:
                rows.append({"fidelity": 0.0} | dict.fromkeys(request.observables, np.nan))
                continue
            acted = kept.after(gates)
            if isinstance(stage_2, Fold):
                row = {"fidelity": _fidelity_of_halves(acted, encoded, stage_2.cut)}
            else:
                row = {"fidelity": abs(overlap(acted.sites, _without_trash(encoded, stage_2))) ** 2}
            for name, observable in request.observables.items():
                row[name] = sum(_expectation(term, acted, qubits) for term in observable)
            rows.append(row)
        return pd.DataFrame(rows)

    def compact(self, stage_2: Stage2) -> "list[MatrixProductState]":
        states = []
        for row, mps in enumerate(self.mps_list()):
            if (kept := self._kept(mps, stage_2, index_last=False)) is None:
                raise PostselectionError(_NEVER_KEPT.format(row, stage_2.outcome))
            states.append(kept.state)
        return states

    def compact_factors(self, stage_2: Stage2, width: int) -> Amplitudes:
        if isinstance(stage_2, Fold) and stage_2.heralds:
            return stacked([fold.read_factor(width) for fold in self._folds(stage_2)])
        factors: list[Amplitudes] = []
        for encoded in self.mps_list():
            if (kept := self._kept(encoded, stage_2)) is None:
                factors.append(np.zeros((2 << width, 1)))
                continue
            last = kept.window(range(kept.n_qubits - width - 1, kept.n_qubits))
            split = last.reshape(len(last), -1, stage_2.n_branches)
            factors.append(factor_of(split.swapaxes(1, 2).reshape(last.shape)))
        return stacked(factors)

    @staticmethod
    def _kept(encoded: MPS, stage_2: Stage2, *, index_last: bool = True) -> MPS | None:
        """The compact state, if one is kept.

        With the index qubit last, a mixed one follows B. With it first, it is that of `compact`.
        """
        if not isinstance(stage_2, Fold):
            sites = _without_trash(encoded, stage_2)
            weight = overlap(sites, sites).real
            return MPS.of(sites, _magnified(encoded, weight)) if weight > _NEVER else None
        if stage_2.heralds:
            return _FoldedMPS(encoded, stage_2).compact(index_last=index_last)
        cut, (zero, one) = stage_2.cut, np.eye(2).reshape(2, 1, 2, 1)
        if not index_last:
            sites = _joined(heaviest_halves(encoded, cut.n_a), [1, 1], stage_2, index_last)
            return MPS.of(sites, _magnified(encoded, 1))
        a, b = (_padded_sites(encoded.sites[half.start : half.stop], cut) for half in cut.halves)
        branches = [*exchanged(a + b, 0, cut.width), zero], [*a, *b, one]
        return MPS.of(superposed(*branches), encoded.truncation)


def _expectation(term: cirq.PauliString[cirq.Qid], mps: MPS, qubits: Sequence[cirq.Qid]) -> float:
    gates = [SiteGate(cirq.unitary(pauli), (qubits.index(q),)) for q, pauli in term.items()]
    return (complex(term.coefficient) * overlap(mps.sites, mps.after(gates).sites)).real


def _fidelity_of_halves(kept: MPS, encoded: MPS, cut: Cut) -> float:
    """That of decoding a state as `EncodedMPS._kept` lays it out."""
    *sites, last, index_site = kept.centred(kept.n_qubits - 1).sites
    sides = []
    for index, half in enumerate(cut.halves):
        if squared(index_site[:, index]).sum() <= _NEVER:
            return 0.0
        branch = MPS.of([*sites, last @ index_site[:, index]])
        start = branch.n_qubits - len(half)
        own = open_overlap(
            branch.centred(start).sites[start:], encoded.sites[half.start : half.stop]
        )
        sides.append(own[0].T if index else own[:, :, 0])
    return float(squared(sides[0].T @ sides[1]).sum())


def decoded_mps_list(compact: Sequence[MPS], encoder: FittedEncoder) -> "list[MatrixProductState]":
    """As `decoded_vectors`."""
    circuit, stage_2 = encoder.order.swaps() + encoder.circuit, encoder.stage_2
    gates = inverse(site_gates(circuit, cirq.LineQubit.range(encoder.cut.n_qubits)))
    states = []
    for row, mps in enumerate(compact):
        if isinstance(stage_2, Fold):
            sites = _unfolded(mps, stage_2.cut, row)
        else:
            sites = list(mps.sites)
            for qubit in stage_2.discarded:
                bond = sites[qubit.x - 1].shape[2] if qubit.x else 1
                sites.insert(qubit.x, *zero_sites(1, bond))
        first, *rest = MPS.of(sites, mps.truncation).after(gates).centred(0).sites
        largest = projected([first, *rest], likeliest([[first, *rest]]))
        states.append(MPS.of([first / (np.sign(largest.item()) or 1), *rest]).state)
    return states


def _unfolded(folded: MPS, cut: Cut, row: int) -> Sites:
    sites, product = folded.centred(0).sites, []
    for index, half in enumerate(cut.halves):
        n_before = 1 + cut.width - len(half)
        start: Amplitudes = projected(sites[:n_before], index << (n_before - 1))
        if np.linalg.norm(start) < _ROUNDING:
            raise ValueError(_EMPTY_BRANCH.format(row, index))
        product += [np.tensordot(start, sites[n_before], 1), *sites[n_before + 1 :]]
    return product


def thinned(factors: Amplitudes) -> Amplitudes:
    """Factors of the same reduced states, with only as many columns as their rank."""
    if factors.shape[-1] <= max(_FEW_COLUMNS, factors.shape[1] // 4):
        return factors
    with single_threaded_blas():
        return stacked([cholesky(factor @ halves.dagger(factor)) for factor in factors])


def cholesky(rho: Amplitudes) -> Amplitudes:
    """A factor that ends where what is left of the diagonal is rounding error."""
    (pivoted_cholesky,) = scipy.linalg.get_lapack_funcs(["pstrf"], [rho])
    triangle, pivots, rank, _ = pivoted_cholesky(rho, tol=_NEGLIGIBLE_PROBABILITY, lower=True)
    factor: Amplitudes = np.tril(triangle[:, :rank])[np.argsort(pivots)]
    return factor


def factor_of(window: Amplitudes) -> Amplitudes:
    """F, where F F† is the reduced state of the middle axis."""
    factor: Amplitudes = thinned(window.swapaxes(0, 1).reshape(1, window.shape[1], -1))[0]
    return factor


def stacked(arrays: Sequence[Amplitudes], shape: Sequence[int] | None = None) -> Amplitudes:
    """Arrays as one, each padded with zeros to `shape` or to the least that holds them all."""
    shape = shape or np.max([array.shape for array in arrays], axis=0)
    stack = np.zeros((len(arrays), *shape), np.result_type(*{array.dtype for array in arrays}))
    for padded, array in zip(stack, arrays, strict=True):
        padded[tuple(map(slice, array.shape))] = array
    return stack
