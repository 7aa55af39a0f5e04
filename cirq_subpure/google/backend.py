"""The sampled backend for a Google processor."""

from collections.abc import Iterable
from typing import Any

import cirq
import cirq_google

from cirq_subpure.backends.sampled import Sampled
from cirq_subpure.google.chip import Chip


class Processor(Sampled):
    """A backend that compiles each circuit for a device, and mitigates the figures it reports."""

    def __init__(
        self,
        sampler: cirq.Sampler,
        device: cirq_google.GridDevice,
        calibration: cirq_google.Calibration | None,
        repetitions: int = 1000,
        *,
        name: str,
        mitigate: bool = True,
        max_repetitions: int | None = None,
        qubits: Iterable[Any] | None = None,
        exclude: Iterable[Any] = (),
    ) -> None:
        super().__init__(sampler, repetitions, max_repetitions=max_repetitions)
        self.name, self.calibration, self.mitigate = name, calibration, bool(mitigate)
        self.chip = Chip.of(device, calibration).restricted(qubits, exclude)

    def describe(self) -> dict[str, Any]:
        own = {"backend": self.name, "chip": self.chip.fingerprint, "mitigate": self.mitigate}
        return super().describe() | own
