"""Fitting an encoder's circuit: purify, align, and if asked fine-tune."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends.exact import compile_ansatz, matrix_gates
from cirq_subpure.backends.journal import Journal
from cirq_subpure.backends.protocol import Backend, require_exact
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import NAMED_ANSATZES, Ansatz
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.circuits.serialization import from_json, to_json
from cirq_subpure.errors import AllowanceError
from cirq_subpure.training import dense, depth
from cirq_subpure.training.matrices import MatrixCircuit
from cirq_subpure.training.objectives import COSTS, as_ansatz
from cirq_subpure.training.schedules import Schedule
from cirq_subpure.training.search import Candidate, search
from cirq_subpure.training.trace import Trace

# Of a limited number of shots, the shares that training and then alignment may use. The rest is
# left for evaluating the encoder and for a classifier.
_TRAINING_SHARE, _ALIGNMENT_SHARE = 0.6, 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """A fitted Stage 1: an ansatz at some angles, then gates local to each block."""

    ansatz: Ansatz
    angles: Reals
    alignment: cirq.Circuit
    cut: Cut
    blocks: tuple[range, ...]
    depth: int | None = None

    @functools.cached_property
    def circuit(self) -> cirq.Circuit:
        circuit: cirq.Circuit = self.ansatz.resolve(self.angles) + self.alignment
        idle = set(cirq.LineQubit.range(self.cut.n_qubits)) - circuit.all_qubits()
        # Cirq's simulators would otherwise drop them, and return a shorter vector.
        circuit.append(cirq.I.on_each(sorted(idle)))
        return circuit

    def to_dict(self) -> dict[str, Any]:
        """JSON values and arrays. An ansatz that Cirq cannot write is kept without its symbols."""
        try:
            ansatz, angles = to_json(self.ansatz.circuit), self.angles
        except (TypeError, ValueError):
            ansatz, angles = to_json(self.ansatz.resolve(self.angles)), np.zeros(0)
        return {
            "ansatz": ansatz,
            "angles": angles,
            "alignment": to_json(self.alignment),
            "n_a": self.cut.n_a,
            "blocks": [len(block) for block in self.blocks],
            "depth": self.depth,
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "Encoding":
        """The encoding whose `to_dict` gave `state`."""
        ansatz, alignment = Ansatz(from_json(state["ansatz"])), from_json(state["alignment"])
        cut = Cut.of(sum(state["blocks"]), state["n_a"])
        return cls(
            ansatz, state["angles"], alignment, cut, cut.blocks(state["blocks"]), state["depth"]
        )


@dataclasses.dataclass(eq=False)
class Stage1:
    """One fit.

    Attributes:
        trace: The steps taken.
        depths: With `depth="auto"`, the held-out purity at each depth tried.
    """

    states: States
    cut: Cut
    blocks: tuple[range, ...]
    cost: str
    schedule: Schedule
    backend: Backend
    journal: Journal | None
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.trace = Trace("encoder", self.backend, self.journal)
        self.depths: pd.DataFrame | None = None

    def purify(self, ansatz: Any, layers: Any, start: Encoding | None) -> Encoding:
        """Trains a named or a given ansatz, or trains `start` further."""
        backend = self.backend.limited(_TRAINING_SHARE * self.backend.remaining)
        if start is not None:
            found = self._train(start.ansatz, self.states, backend, start.angles)
            return self._aligned(start.ansatz, found.angles, start.depth)
        if not isinstance(ansatz, str):
            return self._aligned(ansatz, self._train(ansatz, self.states, backend).angles, None)
        build = functools.partial(NAMED_ANSATZES[ansatz], self.cut.n_qubits)
        angles = None
        if layers == "auto":
            layers, found, self.depths = depth.grow(
                build, self._train, self.states, self.blocks, backend, self.schedule, self.rng
            )
            angles = found.angles
        built = build(layers)
        try:
            angles = self._train(built, self.states, backend, angles).angles
        except AllowanceError:
            if angles is None:
                raise
        return self._aligned(built, angles, layers)

    def purify_densely(
        self, restarts: int | None, max_steps: int | None, start: Encoding | None
    ) -> Encoding:
        """Fits one matrix on the whole register."""
        unitary = dense.fit_dense(
            self.states.vectors,
            self.cut,
            self.blocks,
            cost=self.cost,
            backend=self.backend,
            trace=self.trace,
            rng=self.rng,
            restarts=restarts,
            max_steps=max_steps,
            start=None if start is None else _matrix(start.circuit),
        )
        return self._aligned(self._dense_ansatz(unitary), np.zeros(0), None)

    def fine_tune(self, encoding: Encoding, *, is_dense: bool) -> Encoding:
        """Trains the angles and the alignment together on round-trip fidelity."""
        vectors, n_qubits = self.states.vectors, self.cut.n_qubits
        if is_dense:
            start = MatrixCircuit(None, np.zeros(0), [range(n_qubits)], [_matrix(encoding.circuit)])
        else:
            local = [_matrix(cirq.Circuit(gate)) for gate in encoding.alignment.all_operations()]
            program = compile_ansatz(encoding.ansatz, n_qubits)
            start = MatrixCircuit(program, encoding.angles, self.blocks, local)
        self.trace.stage = "fine-tuning"
        tuned = dense.fine_tune(start, vectors, self.cut, self.backend, self.trace)
        if is_dense:
            ansatz = self._dense_ansatz(tuned.unitaries[0])
            return dataclasses.replace(encoding, ansatz=ansatz, alignment=cirq.Circuit())
        alignment = matrix_gates(tuned.unitaries, self.blocks, "Align")
        return dataclasses.replace(encoding, angles=tuned.angles, alignment=alignment)

    def _train(
        self, ansatz: Ansatz, states: States, backend: Backend, start: Reals | None = None
    ) -> Candidate:
        sizes = [len(block) for block in self.blocks]
        objective = COSTS[self.cost](
            ansatz, states, n_a=self.cut.n_a, blocks=sizes, backend=backend
        )
        return search(objective, self.schedule, self.rng, self.trace, start)

    def _dense_ansatz(self, unitary: Amplitudes) -> Ansatz:
        return Ansatz(matrix_gates([unitary], [range(self.cut.n_qubits)], "Dense"))

    def _aligned(self, ansatz: Ansatz, angles: Reals, layers: int | None) -> Encoding:
        backend = self.backend.limited(_ALIGNMENT_SHARE * self.backend.remaining)
        alignment = backend.alignment(self.states, ansatz.resolve(angles), self.blocks, self.rng)
        return Encoding(ansatz, angles, alignment, self.cut, self.blocks, layers)


def check_choices(
    ansatz: Any, layers: Any, cost: Any, fine_tune: bool | None, n_qubits: int, backend: Backend
) -> str | Ansatz:
    """Refuses a wrong choice before anything is recorded, and returns the ansatz or its name."""
    if not isinstance(cost, str) or cost not in COSTS:
        raise ValueError(f"cost must be one of {', '.join(COSTS)}, got {cost!r}.")
    if cost == "entropy":
        require_exact(backend, "The entropy cost")
    if fine_tune:
        require_exact(backend, "Fine-tuning")
    if not isinstance(ansatz, str):
        return as_ansatz(ansatz, n_qubits)
    names: Sequence[str] = [*NAMED_ANSATZES, "dense"]
    if ansatz not in names:
        raise ValueError(f"ansatz must be a circuit or one of {', '.join(names)}, got {ansatz!r}.")
    if ansatz == "dense":
        require_exact(backend, "The dense ansatz")
    elif layers != "auto" and (not isinstance(layers, int | np.integer) or layers < 0):
        raise ValueError(f"depth must be 'auto' or a whole number from 0, got {layers!r}.")
    return ansatz


def _matrix(circuit: cirq.Circuit) -> Amplitudes:
    return np.real_if_close(circuit.unitary())
