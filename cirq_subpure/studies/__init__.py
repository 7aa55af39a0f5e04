"""Whole experiments: one run from its settings, sweeps of runs, and analysis of stored runs."""
