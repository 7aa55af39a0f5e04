"""One self-contained HTML page that compares a store's runs."""

from cirq_subpure.report.page import write

__all__ = ["write"]
