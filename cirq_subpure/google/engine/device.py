"""What the Quantum Engine says of a processor's device at one time, and how a run keeps it."""

import dataclasses
import functools
from typing import Self

import cirq
import cirq_google
import numpy as np
from cirq_google.api import v2

from cirq_subpure.circuits.written import is_wait
from cirq_subpure.google.chip import Chip
from cirq_subpure.google.health import name_of, parts_in
from cirq_subpure.store import Record

Revision = cirq_google.engine.Run | cirq_google.engine.Snapshot
_ATTACHMENT = "calibration"


@dataclasses.dataclass(frozen=True)
class DeviceSelector:
    """The fields of a job that choose the device configuration. Those not used are empty."""

    run_name: str = ""
    snapshot_id: str = ""
    device_config_name: str = ""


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
        sites = np.argwhere(np.isfinite(chip.coupler_error))
        live = {name_of([qubit]) for qubit in chip.qubits}
        live |= {name_of([chip.qubits[i], chip.qubits[j]]) for i, j in sites}
        pairs = (op for op in circuit[:-1].all_operations() if len(op.qubits) == 2)
        gates = {op.gate for op in pairs if op.gate and not is_wait(op)}
        tuned = [gate for gate in chip.calibrated if gate in chip.device.metadata.gateset]
        return parts_in(circuit).keys() - live | {str(gate) for gate in gates if gate not in tuned}

    def save(self, record: Record) -> None:
        """Attaches this to a run."""
        device = np.frombuffer(self.specification, np.uint8)
        metrics = np.frombuffer(self.metrics, np.uint8)
        selector = {name: value for name, value in vars(self.selector).items() if value}
        record.attach(_ATTACHMENT, {"device": device, "metrics": metrics, **selector})

    @classmethod
    def load(cls, record: Record, run_id: str) -> Self | None:
        """The one that is attached to a run, if any."""
        stored = record.attachment(_ATTACHMENT, run_id)
        if stored is None:
            return None
        device, metrics = stored.pop("device"), stored.pop("metrics")
        return cls(device.tobytes(), metrics.tobytes(), DeviceSelector(**stored))
