"""Compress quantum states by subsystem purification, on simulators and Google processors."""
