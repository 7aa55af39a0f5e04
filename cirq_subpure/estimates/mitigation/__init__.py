"""Figures from noisy counts, corrected with calibrations measured beside them."""
