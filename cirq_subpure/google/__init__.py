"""Google's processors, real and virtual, as backends."""

from cirq_subpure.google.backend import Processor
from cirq_subpure.google.engine.backend import processor
from cirq_subpure.google.engine.credentials import connect
from cirq_subpure.google.simulated import virtual

__all__ = ["Processor", "connect", "processor", "virtual"]
