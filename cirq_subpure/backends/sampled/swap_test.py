"""The swap test of some samples after an ansatz, as circuits and tables."""

import dataclasses
from collections.abc import Sequence

import cirq
import numpy as np

from cirq_subpure.arrays import Reals
from cirq_subpure.backends.protocol import Batch
from cirq_subpure.backends.sampled.runner import Runner
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.channels import is_channel
from cirq_subpure.circuits.light_cone import LightCone
from cirq_subpure.circuits.measuring import swap_test
from cirq_subpure.circuits.rotations import RotationForm
from cirq_subpure.circuits.table import Table
from cirq_subpure.recording.details import JobDetail


@dataclasses.dataclass(frozen=True, eq=False)
class LoadedSwapTest:
    """A swap test with the loader of particular samples.

    Attributes:
        circuit: The test over all pairs, before any compilation.
        copies: The gates that prepare each copy, both written on the first copy's qubits.
        table: The loader's symbols, a row a sample.
        detail: What to record with its jobs.
    """

    circuit: cirq.FrozenCircuit
    copies: tuple[Sequence[cirq.Operation], ...]
    table: Table
    detail: JobDetail


class SwapTest:
    """Two copies of each encoded sample, each with the ansatz's rotations as symbols of its own.

    Args:
        runner: Says how samples are loaded, and whether to keep to the light cone.
        states: The samples.
        ansatz: What follows their preparation.
        blocks: The runs of qubits whose purity is meant.

    Attributes:
        forms: The ansatz of each copy. `forms[0].angles` maps its symbols to its rotations.
    """

    def __init__(
        self, runner: Runner, states: States, ansatz: Ansatz, blocks: Sequence[range]
    ) -> None:
        self.states, self.blocks = states, blocks
        self._runner = runner
        self._cone = self._cone_of(ansatz.circuit)
        kept = cirq.Circuit(self._cone.kept)
        self.forms = [RotationForm(kept, ansatz.names, copy) for copy in "ab"]
        self._by_loader: dict[cirq.FrozenCircuit, LoadedSwapTest] = {}

    def loaded(self, batch: Batch = None) -> LoadedSwapTest:
        """The test of the samples at these positions. Only they are fitted to a loader."""
        states = self.states if batch is None else self.states[batch]
        preparation = states.preparation(self._runner.loader_infidelity)
        if preparation.circuit not in self._by_loader:
            self._by_loader[preparation.circuit] = self._after(preparation.circuit)
        test = self._by_loader[preparation.circuit]
        detail = dataclasses.replace(test.detail, sample=states.rows.tolist())
        return dataclasses.replace(test, table=preparation.table, detail=detail)

    def settings(self, first: Reals, second: Reals) -> Table:
        """The symbols of both copies, from rows of each one's rotations."""
        return Table(self.forms[0].names + self.forms[1].names, np.hstack([first, second]))

    def _after(self, loader: cirq.FrozenCircuit) -> LoadedSwapTest:
        first, second = (self._cone_of([loader, form.circuit]) for form in self.forms)
        detail = JobDetail(
            blocks=[len(block) for block in self.blocks],
            is_mixed=self.states.is_mixed or None,
            spoilt_cuts=sorted({*first.spoilt_cuts(), *self._cone.spoilt_cuts()}),
        )
        circuit = swap_test(first.kept, second.kept, self.states.n_qubits)
        no_samples = Table((), np.zeros((0, 0)))
        return LoadedSwapTest(circuit, (first.kept, second.kept), no_samples, detail)

    def _cone_of(self, operations: cirq.OP_TREE) -> LightCone:
        # A channel changes the purity wherever it acts.
        if self._runner.light_cone and not any(map(is_channel, cirq.flatten_to_ops(operations))):
            return LightCone.of(operations, self.blocks)
        return LightCone(tuple(cirq.flatten_to_ops(operations)), ())
