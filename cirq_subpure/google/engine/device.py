"""What the Quantum Engine says of a processor's device at one time, and how a run keeps it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import cirq
import cirq_google
import numpy as np
from cirq_google.api import v2
from numpy.typing import NDArray

from cirq_subpure.circuits.written import is_wait
from cirq_subpure.google.chip import Chip
from cirq_subpure.google.health import parts_in

Revision = cirq_google.engine.Run | cirq_google.engine.Snapshot
# The fields of a job that choose the device configuration, as the Engine's client names them.
DeviceSelector = Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class CalibratedDevice:
    """A device with its calibration, as the Engine sent them.

    Attributes:
        specification: A serialised `DeviceSpecification`.
        metrics: A serialised `MetricsSnapshot`; empty if the Engine has none.
        selector: Sends a job to this device.
    """

    specification: bytes
    metrics: bytes
    selector: DeviceSelector

    def grid_device(self) -> cirq_google.GridDevice:
        specification = v2.device_pb2.DeviceSpecification.FromString(self.specification)
        return cirq_google.GridDevice.from_proto(specification)

    def calibration(self) -> cirq_google.Calibration | None:
        if not self.metrics:
            return None
        return cirq_google.Calibration(v2.metrics_pb2.MetricsSnapshot.FromString(self.metrics))

    @functools.cached_property
    def chip(self) -> Chip:
        return Chip.of(self.grid_device(), self.calibration())

    def lacks(self, circuit: cirq.FrozenCircuit) -> set[str]:
        """The qubits, couplers and two-qubit gates of a circuit that are not in service."""
        chip = self.chip
        pairs = (op for op in circuit[:-1].all_operations() if len(op.qubits) == 2)
        gates = {op.gate for op in pairs if op.gate and not is_wait(op)}
        tuned = [gate for gate in chip.calibrated if gate in chip.device.metadata.gateset]
        absent = parts_in(circuit).keys() - chip.parts
        return absent | {str(gate) for gate in gates if gate not in tuned}

    def to_dict(self) -> dict[str, object]:
        """As a run keeps it."""
        device, metrics = (np.frombuffer(b, np.uint8) for b in (self.specification, self.metrics))
        return {"device": device, "metrics": metrics, **self.selector}

    @classmethod
    def from_dict(cls, device: NDArray[Any], metrics: NDArray[Any], **selector: str) -> Self:
        """The reverse of `to_dict`."""
        return cls(device.tobytes(), metrics.tobytes(), selector)
