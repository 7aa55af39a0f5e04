"""What the method is compared with, on the same split. Each gives a figure for each test sample."""

from cirq_subpure.baselines.classical import classical_predictions, no_circuit_predictions
from cirq_subpure.baselines.quantum import (
    autoencoder_fidelity,
    constant_fidelity,
    no_encoder_fidelity,
)
from cirq_subpure.training.matrices import autoencoder_ceiling

__all__ = [
    "autoencoder_ceiling",
    "autoencoder_fidelity",
    "classical_predictions",
    "constant_fidelity",
    "no_circuit_predictions",
    "no_encoder_fidelity",
]
