"""The trash-qubit autoencoder of Romero, Olson and Aspuru-Guzik."""

import dataclasses
from typing import Any, cast

import cirq

from cirq_subpure import limits
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import Data, States
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.cut import Cut, Subsystem, numbers_of
from cirq_subpure.circuits.stage_2 import Stage2, Trash
from cirq_subpure.models.compressor import Compressor
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.options.settings import OPTIONS, Settings
from cirq_subpure.training.stage_1 import Task

# Up to here, a shallow wall reaches from the ends of the line to its middle.
_SHORT_LINE = 8


@dataclasses.dataclass(repr=False, eq=False)
class TrashAutoencoder(Compressor):
    """Compresses by training a circuit to leave some qubits in |0⟩, and keeping the shots that do.

    Its fidelity without noise equals its acceptance, and a decoded state takes 1 / acceptance
    copies. Past 30 qubits it is trained on each trash qubit's own chance of 0. Its other arguments,
    its attributes and its methods are those of `SubsystemEncoder`, as far as they apply.

    Args:
        n_trash: How many qubits are dropped. By default it keeps as many as a fold would.
        trash: Their numbers. By default an exact fit tries the ends of the line, its middle, its
            last qubits and an even spread. From shots, or for a processor, it takes the ends, or
            past 8 qubits the spread.
        ansatz: "auto" is "wall", without the gates that cannot change the trash. "dense" takes the
            data's principal directions, which no autoencoder passes on the training data.
        depth: As for `SubsystemEncoder`, but judged by fidelity, and by default 2 past 30 qubits.
            While "auto" is within 0.05 of the ceiling, each depth past 3 gets one start, with the
            best trash so far.

    Attributes:
        trash_: The numbers of the trash qubits.
        depths_: Has `fidelity`, or in a wide register the mean chance of a `trash_qubit_at_zero`.
    """

    n_trash: int | None = None
    _: dataclasses.KW_ONLY
    trash: Subsystem | None = None
    ansatz: str | Ansatz | cirq.AbstractCircuit = Settings.ansatz
    depth: int | str | None = Settings.depth

    _fixed_by_warm_start = ("ansatz", "depth", "n_trash", "trash")

    def planned_stage_2(self, states: States) -> Stage2:
        return self._trashes(states)[0]

    def _trashes(self, states: States) -> list[Trash]:
        """The choices of trash, the default first."""
        n, n_trash = states.n_qubits, cast(int | None, OPTIONS["n_trash"].check(self.n_trash))
        if self.trash is not None:
            qubits = numbers_of(self.trash, states.qubits, "trash")
            if n_trash not in (None, len(qubits)):
                raise ValueError(
                    f"trash has {len(qubits)} qubits, and n_trash is {n_trash}. Leave n_trash out."
                )
            return [Trash(n, qubits)]
        k = n - Cut.of(n).width - 1 if n_trash is None else n_trash
        if k >= n:
            raise ValueError(f"n_trash must leave some of the {n} qubits, got {n_trash}.")
        ends = (*range(k // 2), *range(n - (k + 1) // 2, n))
        spread = tuple((2 * i + 1) * n // (2 * k) for i in range(k))
        choices = [ends, spread] if n <= _SHORT_LINE else [spread, ends]
        choices += [tuple(range((n - k) // 2, (n + k) // 2)), tuple(range(n - k, n))]
        return [Trash(n, qubits) for qubits in dict.fromkeys(choices)]

    def _divided(self, task: Task) -> Task:
        trashes, settings = self._trashes(task.states), task.settings
        # Trash between the compact qubits would take a processor SWAPs to decode or to read.
        is_dear = task.backend.takes_shots or task.gate_error or task.states.are_mps
        if is_dear or task.hooks.steers_search:
            del trashes[1:]
        if limits.is_wide(task.cut.n_qubits) and self.restarts is None:
            # Each trash qubit's own chance has few poor optima.
            settings = dataclasses.replace(settings, restarts=min(settings.restarts or 2, 2))
        return dataclasses.replace(task, stage_2s=trashes, settings=settings)

    def _usual_figures(self, states: States, backend: Backend) -> list[str]:
        if backend.has_state_vectors and not states.are_mps:
            return super()._usual_figures(states, backend)
        return ["acceptance"]

    @property
    def trash_(self) -> tuple[int, ...]:
        return tuple(qubit.x for qubit in self.fitted_.stage_2.discarded)

    def score(self, X: Data, y: object = None, *, backend: Backend | None = None) -> float:
        """The mean acceptance."""
        return float(self.evaluate(X, backend=backend, figures=["acceptance"])["acceptance"].mean())


def compressor_from_dict(state: dict[str, Any]) -> Compressor:
    """The fitted encoder of either method whose `to_dict` gave `state`."""
    is_trash = state.get("stage_2", {}).get("kind") == Trash.kind
    return (TrashAutoencoder if is_trash else SubsystemEncoder).from_dict(state)
