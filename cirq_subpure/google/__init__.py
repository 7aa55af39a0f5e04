"""Google's processors, real and virtual, as backends."""

from cirq_subpure.google.backend import Processor

__all__ = ["Processor"]
