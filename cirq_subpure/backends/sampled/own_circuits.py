"""A user's own circuit as one that ends in a single measurement, and its counts as results."""

import collections
import dataclasses
import zlib
from collections.abc import Sequence

import cirq
import numpy as np

from cirq_subpure.circuits.measuring import KEY
from cirq_subpure.estimates.counts import Counts


@dataclasses.dataclass(frozen=True, eq=False)
class OwnCircuit:
    """A circuit whose terminal measurements are joined into one.

    Attributes:
        circuit: The joined circuit. Its moments are otherwise the user's.
        keys: Each measurement's key and number of bits, in the order that they were joined.
    """

    circuit: cirq.FrozenCircuit
    keys: list[tuple[str, int]]

    @classmethod
    def of(cls, program: cirq.AbstractCircuit) -> "OwnCircuit":
        """Joins the measurements.

        Raises:
            ValueError: If there is none, or one is not a plain terminal measurement of qubits.
        """
        unrolled = cirq.unroll_circuit_op(program, deep=True, tags_to_check=None)
        measurements = [op for op in unrolled.all_operations() if cirq.is_measurement(op)]
        if not measurements:
            raise ValueError("The circuit has no measurement, so there is nothing to sample.")
        has_control = any(map(cirq.control_keys, unrolled.all_operations()))
        if has_control or not unrolled.are_all_measurements_terminal():
            raise ValueError(
                "Every measurement must be the last operation on its qubits, with nothing "
                "controlled by it. cirq.defer_measurements moves them to the end."
            )
        flips = []
        for operation in measurements:
            gate = operation.gate
            if not isinstance(gate, cirq.MeasurementGate) or gate.confusion_map:
                raise ValueError(
                    f"Only cirq.measure with no confusion map will do, got {operation}."
                )
            flips += [
                q
                for q, is_on in zip(operation.qubits, gate.full_invert_mask(), strict=True)
                if is_on
            ]
        gates = [[op for op in moment if not cirq.is_measurement(op)] for moment in unrolled]
        moments = filter(None, [*gates, cirq.X.on_each(flips)])
        qubits = [qubit for operation in measurements for qubit in operation.qubits]
        circuit = cirq.FrozenCircuit.from_moments(*moments, cirq.measure(*qubits, key=KEY))
        keys = [(cirq.measurement_key_name(op), len(op.qubits)) for op in measurements]
        return cls(circuit, keys)

    def results(self, counts: Counts, resolvers: Sequence[cirq.ParamResolver]) -> list[cirq.Result]:
        """A result for each point, with its shots in a random order that the counts decide."""
        by_entry = np.array([counts.bits(i, i + 1) for i in range(counts.n_bits)], np.int8).T
        entries = np.repeat(np.arange(len(by_entry)), counts.count).reshape(counts.n_points, -1)
        rng = np.random.default_rng(zlib.crc32(counts.count.tobytes()))
        bits = by_entry[rng.permuted(entries, axis=1)]
        columns = collections.defaultdict(list)
        start = 0
        for key, size in self.keys:
            columns[key].append(range(start, start + size))
            start += size
        return [
            cirq.ResultDict(
                params=resolver, records={key: shots[:, columns[key]] for key in columns}
            )
            for resolver, shots in zip(resolvers, bits, strict=True)
        ]
