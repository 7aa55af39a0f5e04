"""Symbolic Cirq circuits: the only definition of each circuit in the protocol."""
