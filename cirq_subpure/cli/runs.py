"""`subpure runs`."""

from pathlib import Path

from cirq_subpure.checks import printable
from cirq_subpure.cli.options import StoreOption

_COLUMNS = [
    "run_id",
    "status",
    "data",
    "backend",
    "ansatz",
    "fitted_depth",
    "seed",
    "purity",
    "test_accuracy",
]


def runs(store: StoreOption = Path("runs.db")) -> None:
    """List a store's runs, oldest first."""
    from cirq_subpure.store import Store

    every = Store(store).runs()
    in_use = [name for name in ("parent_run_id", "tags") if every[name].str.len().any()]
    table = every.filter([*_COLUMNS, *in_use])
    for name in table.select_dtypes(exclude="float"):
        # pandas would print a missing whole number as <NA>.
        table[name] = table[name].astype(object).fillna("").map(printable)
    print(table.to_string(index=False, na_rep="", float_format="{:.4f}".format))
