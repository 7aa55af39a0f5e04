"""Google's processors, real and virtual, as backends."""

from cirq_subpure.google.backend import Processor
from cirq_subpure.google.simulated import virtual

__all__ = ["Processor", "virtual"]
