"""The exact backend: state vectors or matrix product states, and adjoint gradients."""

import dataclasses
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, Self, TypeVar

import cirq
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends.encoded import (
    Encoded,
    EncodedMPS,
    cholesky,
    factor_of,
    kept_amplitudes,
    stacked,
    thinned,
)
from cirq_subpure.backends.protocol import Backend, Batch, purity_tests
from cirq_subpure.backends.request import Request
from cirq_subpure.backends.states import PreparedStates, States
from cirq_subpure.backends.wide_alignment import brick_alignment
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.codec import FittedEncoder
from cirq_subpure.circuits.cut import Cut, LightCone, couplers_in
from cirq_subpure.circuits.measuring import shifted
from cirq_subpure.circuits.readout import Readout
from cirq_subpure.circuits.stage_2 import Trash
from cirq_subpure.circuits.written import is_channel
from cirq_subpure.errors import LimitError
from cirq_subpure.estimates.details import Purpose
from cirq_subpure.estimates.postselection import Marginals, amplification_rounds, warn_of_guesses
from cirq_subpure.loading.alignment import shallow_alignment
from cirq_subpure.recording.open_run import OpenRun
from cirq_subpure.simulation import threads
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.simulation.statevector.program import Program
from cirq_subpure.simulation.statevector.purity import MeanPurity, purities

# A larger block is aligned in pieces of this size, since the fit grows slow.
_ALIGNED_QUBITS = 7
# Every pair of these is compared, to find the commonest state of a wide half.
_SAMPLES_FOR_BRICKS = 16
_AMPLITUDES_AT_ONCE = 2**17
# Roughly the least work in a gradient, for deciding whether threads will pay.
_PASSES = 32

# A light cone of up to this many qubits is quick to run as a state vector.
_FEW_QUBITS = 14
# With more, one gradient of a matrix product state takes seconds a sample.
_MOST_QUBITS = 24


Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class Exact(Backend):
    """The default backend. Every standard error that it reports is 0."""

    _run: OpenRun | None = dataclasses.field(default=None, repr=False)

    takes_shots = False
    has_state_vectors = True

    def describe(self) -> dict[str, object]:
        return {"backend": "exact"}

    @property
    def open_run(self) -> OpenRun | None:
        return self._run

    def in_run(self, run: OpenRun) -> Self:
        return dataclasses.replace(self, _run=run)

    def purity_probe(self, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> "_Purity":
        return _Purity(windows(states, ansatz, blocks))

    def block_purities(self, states: States, encoder: FittedEncoder) -> pd.DataFrame:
        each = self.purity_probe(states, encoder.ansatz, encoder.blocks).by_block(encoder.angles)
        frame = pd.DataFrame(np.transpose(each)).add_prefix("block_")
        errors = (0 * frame).add_suffix("_stderr")
        return frame.join(errors).assign(purity=frame.mean(axis=1), stderr=0.0)

    def trash_probe(self, states: States, ansatz: Ansatz, trash: Trash) -> "_MeanOfTerms":
        if states.are_mps and trash.qubits:
            each = list(_qubits_at_zero(states, ansatz, trash))
            return _MeanOfTerms(lambda batch: each)
        term = functools.partial(
            _TrashAtZero, compile_ansatz(ansatz, states.n_qubits), kept_amplitudes(trash)
        )
        every = term(_mean_factor(states))

        def terms(batch: Batch) -> list[_Term]:
            if batch is None or len(batch) >= len(every.rows):
                return [every]
            return [term(states.vectors[batch] / np.sqrt(len(batch)))]

        return _MeanOfTerms(terms)

    def qubits_run(self, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> int:
        return max(window.program.n_qubits for window in windows(states, ansatz, blocks))

    def alignment(
        self,
        states: States,
        encoder: cirq.Circuit,
        blocks: Sequence[range],
        rng: np.random.Generator,
    ) -> cirq.Circuit:
        operations: list[cirq.Operation] = []
        if limits.is_wide(states.n_qubits) and len(blocks) == 2:
            some = states[rng.permutation(len(states))[:_SAMPLES_FOR_BRICKS]]
            mps_list = list(EncodedMPS(some, encoder).mps_list())
            for half in blocks:
                if len(half) > _ALIGNED_QUBITS:
                    operations += brick_alignment(mps_list, half, states.couplers)
            blocks = [half for half in blocks if len(half) <= _ALIGNED_QUBITS]
        encoded = Encoded.of(states, encoder)
        for block in blocks:
            for piece in _pieces(encoded, block):
                rho = _summed(encoded.factors(piece))
                gates = shallow_alignment(rho, couplers_in(states.couplers, piece))
                operations += shifted(gates, piece.start)
        return cirq.Circuit(operations)

    def marginals(
        self, states: States, encoder: cirq.Circuit, cut: Cut, rng: np.random.Generator
    ) -> Marginals:
        return Encoded.of(states[rng.permutation(len(states))], encoder).marginals(cut)

    def evaluate(self, states: States, encoder: FittedEncoder, request: Request) -> pd.DataFrame:
        if any(map(is_channel, request.between.all_operations())):
            raise ValueError("between has channels, which only a sampled backend can apply.")
        parts = {
            purpose: self.purity_probe(*arguments).estimate(angles)
            for purpose, (arguments, angles) in purity_tests(states, encoder, request).items()
        }
        if request.observables or request.figures - {"input_purity", "purity"}:
            frame = Encoded.of(states, encoder.circuit).figures(encoder.stage_2, request)
            if "amplified" in request.figures:
                frame["rounds"] = amplification_rounds(frame["acceptance"].to_numpy())
                turned = (2 * frame["rounds"] + 1) * np.arcsin(np.sqrt(frame["acceptance"]))
                frame["amplified"] = np.sin(turned) ** 2
            asked = {*request.figures, *request.observables}
            if "acceptance" in asked:
                asked.add("copies")
            frame = frame.drop(columns=list({"acceptance", "copies", "fidelity"} - asked))
            parts[Purpose.FOLD] = frame.assign(**{f"{n}_stderr": 0.0 for n in frame if n in asked})
        return request.frame(states, parts)

    def readout_probe(
        self, states: States, encoder: cirq.Circuit, readout: Readout
    ) -> "ExactReadout":
        return ExactReadout(Encoded.of(states, encoder), readout)


def as_backend(backend: object) -> Backend:
    """The backend that a `backend=` argument stands for."""
    if backend is None:
        return Exact()
    if not isinstance(backend, Backend):
        raise ValueError(
            "backend must be None for exact results, or an object such as sp.Sampled(sampler) or "
            f"sp.google.virtual('willow_pink'), got {backend!r}."
        )
    return backend


def compile_ansatz(ansatz: Ansatz, n_qubits: int) -> Program:
    """The ansatz as a program on a register of `n_qubits`."""
    return Program(ansatz.circuit, cirq.LineQubit.range(n_qubits), ansatz.names)


def matrix_gates(
    unitaries: Sequence[Amplitudes], blocks: Sequence[range], name: str
) -> cirq.Circuit:
    """A gate on each block."""
    return cirq.Circuit(
        cirq.MatrixGate(unitary, name=name, unitary_check=False).on(*map(cirq.LineQubit, block))
        for unitary, block in zip(unitaries, blocks, strict=True)
    )


def _pieces(encoded: Encoded, block: range) -> Iterator[range]:
    """The runs to align. One ends a qubit early where it would part an entangled pair."""

    def commonest_weight(*runs: range) -> float:
        return math.prod(np.linalg.eigvalsh(_summed(encoded.factors(run)))[-1] for run in runs)

    while len(block) > _ALIGNED_QUBITS:
        start = block[: _ALIGNED_QUBITS + 1]
        is_pair = commonest_weight(start[:-2], start[-2:]) > 2 * commonest_weight(
            start[:-1], start[-1:]
        )
        size = _ALIGNED_QUBITS - 1 if is_pair else _ALIGNED_QUBITS
        yield block[:size]
        block = block[size:]
    yield block


def _in_groups(samples: Amplitudes) -> list[Amplitudes]:
    """A few at a time, so that copies of them stay in the cache."""
    size = max(1, _AMPLITUDES_AT_ONCE // samples[0].size)
    return np.split(samples, range(size, len(samples), size))


def _summed(factors: Amplitudes) -> Amplitudes:
    """The sum over samples of their reduced states."""
    groups = map(halves.side_by_side, _in_groups(factors))
    return np.asarray(sum(columns @ halves.dagger(columns) for columns in groups))


def eigenbasis(encoded: Amplitudes, block: range) -> Amplitudes:
    """The unitary that takes the block's mean reduced state to a falling diagonal."""
    rho = _summed(halves.as_matrices(encoded, block))
    return halves.dagger(np.linalg.eigh(rho)[1][:, ::-1])


class _Term(Protocol):
    """A mean over fixed samples, as a function of the ansatz's symbols."""

    def value(self, angles: Reals, /) -> float: ...

    def value_and_gradient(self, angles: Reals, /) -> tuple[float, Reals]: ...


class _MeanOfTerms:
    """A `Probe` of the terms that are made for each batch."""

    def __init__(self, terms: Callable[[Batch], Sequence[_Term]]) -> None:
        self._terms = _remembering(terms)

    def values(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        each = [list(map(term.value, angle_sets)) for term in self._terms(batch)]
        return np.asarray(np.mean(each, axis=0))

    def value_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        pairs = [term.value_and_gradient(angles) for term in self._terms(batch)]
        return _weighted_sum(pairs, 1 / len(pairs))


def _weighted_sum(pairs: Iterable[tuple[float, Reals]], weight: float) -> tuple[float, Reals]:
    """That of values, and that of their gradients."""
    values, gradients = zip(*pairs, strict=True)
    return weight * sum(values), np.multiply(weight, sum(gradients))


class _Purity(_MeanOfTerms):
    def __init__(self, windows: Sequence["Window"]) -> None:
        super().__init__(lambda batch: [window.term(batch) for window in windows])
        self._windows = windows

    def by_block(self, angles: Reals) -> list[Reals]:
        """Each block's purity in each sample."""
        each = []
        for vectors, program, blocks in self._windows:
            encoded = program.apply(vectors, angles)
            if len(blocks) == 2:
                return [purities(encoded, len(blocks[0]))] * 2
            each += [halves.purity(halves.as_matrices(encoded, block))[0] for block in blocks]
        return each

    def estimate(self, angles: Reals, purpose: str = Purpose.PURITY) -> pd.DataFrame:
        each = self.by_block(angles)
        frame = pd.DataFrame({"purity": np.mean(each, axis=0), "stderr": 0.0})
        if len(each) == 2:
            frame = frame.assign(purity_b=each[1], purity_b_stderr=0.0)
        return frame.assign(purity_whole=1.0, purity_whole_stderr=0.0)


# A search over depths and trashes asks for the same few again and again.
_FACTORS: weakref.WeakKeyDictionary[States, Amplitudes] = weakref.WeakKeyDictionary()


def _mean_factor(states: States) -> Amplitudes:
    """Rows whose outer products sum to the samples' mean state, and no more than its size."""
    vectors = states.vectors
    if len(vectors) <= vectors.shape[1]:
        return np.asarray(vectors / np.sqrt(len(vectors)))
    if states not in _FACTORS:
        _FACTORS[states] = factor_of(vectors[:, :, None]).T / np.sqrt(len(vectors))
    return _FACTORS[states]


class _TrashAtZero:
    """The chance is Tr P U ρ U†, where P keeps trash that reads 0.

    The rows are a factor of ρ. If P has a far lower rank, its basis is run instead.
    """

    def __init__(self, program: Program, is_kept: NDArray[np.bool_], rows: Amplitudes) -> None:
        self._program, self._is_lost, self._rho = program, 1.0 - is_kept, None
        self.rows = np.ascontiguousarray(rows)
        (n_rows, size), n_gates = rows.shape, len(program.names)
        # The multiply-adds for each amplitude, in the two ways.
        if 2 * n_rows > size and is_kept.sum() * (5 * n_gates + size) < 4 * n_gates * n_rows:
            self._basis, self._rho = np.eye(size)[is_kept], halves.dagger(rows) @ rows

    def value(self, angles: Reals) -> float:
        return 1 - sum(
            self._by_group(lambda rows: self._lost(self._program.apply(rows, angles))[0])
        )

    @threads.single_threaded_blas()
    def value_and_gradient(self, angles: Reals) -> tuple[float, Reals]:
        run = functools.partial(self._program.value_and_gradient, values=angles)
        if self._rho is None:
            lost, slope = _weighted_sum(self._by_group(lambda rows: run(rows, loss=self._lost)), 1)
            return 1 - lost, -2 * slope
        # The gradient is 2 Re Σ ⟨k| dU ρ U† |k⟩, over the basis states k that are kept.
        undone = self._program.apply_inverse(self._basis, angles)
        weighted = undone @ self._rho
        chance, slope = run(weighted, loss=lambda _: (np.vdot(undone, weighted).real, self._basis))
        return min(chance, 1.0), 2 * slope

    def _by_group(self, function: Callable[[Amplitudes], Result]) -> list[Result]:
        """Each group of rows stays in the cache from the circuit to its adjoint."""
        return threads.share_map(function, _in_groups(self.rows), _PASSES * self.rows.size)

    def _lost(self, encoded: Amplitudes) -> tuple[float, Amplitudes]:
        """The weight where the trash is not 0, and half its derivative."""
        lost = encoded * self._is_lost
        return float(np.vdot(lost, lost).real), lost


def _qubits_at_zero(states: States, ansatz: Ansatz, trash: Trash) -> Iterator[_TrashAtZero]:
    """For matrix product states, from the reduced state of each trash qubit's light cone."""
    mps_list = states.mps_list
    for qubit in trash.qubits:
        cone = LightCone.past(ansatz.circuit, [qubit])
        span = _span(cone, [qubit])
        _check_cone(len(span), len(span))
        # The centre is carried along, so that it crosses the register once.
        mps_list = [mps.centred(span.start) for mps in mps_list]
        windows = (halves.side_by_side(mps.window(span)) for mps in mps_list)
        rho = np.asarray(sum(window @ halves.dagger(window) for window in windows))
        factor = cholesky(rho / len(states))
        program = Program(cone.kept, cirq.LineQubit.range(span.start, span.stop), ansatz.names)
        is_kept = kept_amplitudes(Trash(len(span), (span.index(qubit),)))
        yield _TrashAtZero(program, is_kept, factor.T)


class Window(NamedTuple):
    """States and a program, after which some blocks are as pure as those of the whole register.

    Attributes:
        vectors: A row a sample.
        program: The ansatz's light cone, with all the ansatz's symbols.
        blocks: The runs of the program's qubits whose mean purity is meant.
    """

    vectors: Amplitudes
    program: Program
    blocks: Sequence[range]

    @classmethod
    def whole(cls, states: States, ansatz: Ansatz, blocks: Sequence[range]) -> "Window":
        """Every qubit."""
        vectors, qubits = states.vectors, cirq.LineQubit.range(states.n_qubits)
        program = Program(LightCone.of(ansatz.circuit, blocks).kept, qubits, ansatz.names)
        return cls(vectors, program, blocks)

    def term(self, batch: Batch) -> _Term:
        """The mean purity of some samples."""
        vectors = rows_of(self.vectors, batch)
        if len(self.blocks) == 2:
            return MeanPurity(self.program, vectors, len(self.blocks[0]))
        return self._replace(vectors=vectors)

    def value(self, angles: Reals) -> float:
        """The mean purity."""
        return self.value_and_gradient(angles)[0]

    def value_and_gradient(self, angles: Reals) -> tuple[float, Reals]:
        """The same with its gradient."""
        purity = functools.partial(halves.block_mean, halves.purity, self.blocks)
        return self.program.value_and_gradient(self.vectors, angles, purity)


def windows(states: States, ansatz: Ansatz, blocks: Sequence[range]) -> list[Window]:
    """The least to simulate. The mean of their purities is that of the blocks.

    Args:
        states: The samples.
        ansatz: What follows their preparation.
        blocks: Runs of qubits that together are the whole register.

    Raises:
        LimitError: If the ansatz's light cone is too wide.
    """
    if len(blocks) > 2:
        if not states.are_mps:
            return [Window.whole(states, ansatz, blocks)]
        return [
            _with_bonds(states, ansatz, LightCone.of(ansatz.circuit, [block]), block, len(blocks))
            for block in blocks
        ]

    cone, n_a = LightCone.of(ansatz.circuit, blocks), len(blocks[0])
    at_cut = range(n_a - 1, n_a + 1)
    if isinstance(states, PreparedStates):
        needed = cone.qubits.union(at_cut)
        past = LightCone.of(states.gates, blocks, reached=needed)
        qubits = sorted(needed | past.qubits)
        if len(qubits) <= (_FEW_QUBITS if states.are_mps else states.n_qubits - 1):
            program = Program(cone.kept, [cirq.LineQubit(x) for x in qubits], ansatz.names)
            cut = Cut(len(qubits), qubits.index(n_a))
            return [Window(states.vectors_after(past.kept, qubits), program, cut.halves)]
    if not states.are_mps:
        return [Window.whole(states, ansatz, blocks)]
    if limits.is_wide(states.n_qubits) and cone.qubits.issuperset(blocks[0]) and n_a > _FEW_QUBITS:
        raise LimitError(
            f"The ansatz's light cone takes in all {n_a} qubits of A, as a ladder's does at any "
            "depth, so its cost doubles with each of them. Use ansatz='cone' (--ansatz cone)."
        )
    vectors, program, (at_cut,) = _with_bonds(states, ansatz, cone, at_cut, 1)
    return [Window(vectors, program, Cut(program.n_qubits, at_cut[1]).halves)]


def _with_bonds(
    states: States, ansatz: Ansatz, cone: LightCone, block: range, n_windows: int
) -> Window:
    """A block and the qubits of a cone, between their two bonds."""
    span = _span(cone, block)
    _check_cone(len(span))
    # A bond is held in whole qubits, which no gate touches.
    n_left, n_right = (
        max((mps.bond_before(qubit) - 1).bit_length() for mps in states.mps_list)
        for qubit in (span.start, span.stop)
    )
    n_qubits = n_left + len(span) + n_right
    _check_cone(len(span), n_left + n_right)
    limits.check_training(n_windows * len(states), n_qubits, is_real=states.is_real)
    arrays = [mps.window(span) for mps in states.mps_list]
    vectors = stacked(arrays, (2**n_left, 2 ** len(span), 2**n_right)).reshape(len(arrays), -1)
    offset = n_left - span.start
    program = Program(shifted(cone.kept, offset), cirq.LineQubit.range(n_qubits), ansatz.names)
    return Window(vectors, program, [range(block.start + offset, block.stop + offset)])


def _span(cone: LightCone, also: Iterable[int]) -> range:
    qubits = cone.qubits.union(also)
    return range(min(qubits), max(qubits) + 1)


def _check_cone(n_in_cone: int, n_in_bonds: int = 0) -> None:
    if n_in_cone + n_in_bonds > _MOST_QUBITS:
        bonds = f", and its bonds take {n_in_bonds} more" if n_in_bonds else ""
        raise LimitError(
            f"The purity depends on a light cone that spans {n_in_cone} qubits{bonds}. The limit "
            f"is {_MOST_QUBITS} in all. Use ansatz='cone', a smaller depth, or smaller blocks."
        )


class ExactReadout:
    """Each branch holds a mixed state F F†, and V is small enough to multiply it as a matrix.

    The work follows the columns of F, so the purer the encoder leaves a half, the less there is.
    """

    def __init__(self, encoded: Encoded, readout: Readout) -> None:
        self._program = compile_ansatz(readout.ansatz, readout.ansatz.n_qubits)
        self._identity = np.eye(2**self._program.n_qubits)
        if readout.is_joint:
            factor = thinned(encoded.compact_factors(readout.stage_2, readout.width))
            # As from shots, a sample that is never kept reads every outcome alike.
            is_lost = ~factor.any(axis=(1, 2), keepdims=True)
            if is_lost.any():
                warn_of_guesses(int(is_lost.sum()))
                factor = np.dstack(
                    [factor, is_lost * self._identity / np.sqrt(len(self._identity))]
                )
            factors = [factor]
        else:
            scale = np.sqrt(len(readout.blocks))
            factors = [thinned(encoded.factors(block)) / scale for block in readout.blocks]
        # As (row, column, sample), so that V meets them all in one product.
        laid_out = [np.ascontiguousarray(each.transpose(1, 2, 0)) for each in factors]
        self._factors = _remembering(
            lambda batch: [each if batch is None else each.take(batch, 2) for each in laid_out]
        )

    def distributions(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        def branch(angles: Reals, factor: Amplitudes) -> Amplitudes:
            outputs = _outputs(self._program.apply(self._identity, angles), factor)
            return np.asarray(np.einsum("zos,zos->sz", outputs.conj(), outputs).real)

        factors = self._factors(batch)
        by_branch = angle_sets.reshape(len(angle_sets), len(factors), -1)
        return np.array([np.hstack(list(map(branch, own, factors))) for own in by_branch])

    def pullback(
        self, angles: Reals, weights: Reals, batch: Batch, repetitions: int | None
    ) -> Reals:
        def branch(angles: Reals, factor: Amplitudes, weights: Reals) -> Reals:
            def loss(images: Amplitudes) -> tuple[float, Amplitudes]:
                weighted = _outputs(images, factor)
                weighted *= weights[:, None, :]
                cotangent = np.zeros(images.shape, weighted.dtype)
                rows, outcomes = (each.reshape(len(each), -1) for each in (factor, weighted))
                cotangent[: len(rows)] = rows.conj() @ outcomes.T
                return 0.0, cotangent

            return self._program.value_and_gradient(self._identity, angles, loss)[1]

        factors = self._factors(batch)
        shares = np.split(np.ascontiguousarray(2 * weights.T), len(factors))
        return np.concatenate(list(map(branch, np.split(angles, len(factors)), factors, shares)))


def _outputs(images: Amplitudes, factor: Amplitudes) -> Amplitudes:
    """V F, where row i of `images` is V|i⟩. A padded half has no amplitude in the later rows."""
    product: Amplitudes = images[: len(factor)].T @ factor.reshape(len(factor), -1)
    return product.reshape(-1, *factor.shape[1:])


def rows_of(array: Amplitudes, batch: Batch) -> Amplitudes:
    """The samples that `batch` selects."""
    return array if batch is None else array[batch]


def _remembering(lay_out: Callable[[Batch], Result]) -> Callable[[Batch], Result]:
    """Keeps the last two results. A search goes between its batch and the one that scores it."""

    @functools.lru_cache(maxsize=2)
    def cached(positions: bytes | None) -> Result:
        return lay_out(None if positions is None else np.frombuffer(positions, np.int64))

    return lambda batch: cached(None if batch is None else np.asarray(batch, np.int64).tobytes())
