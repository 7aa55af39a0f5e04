"""`subpure runs`."""

from pathlib import Path

from cirq_subpure.cli.options import StoreOption

_COLUMNS = [
    "run_id",
    "status",
    "data",
    "backend",
    "ansatz",
    "depth",
    "seed",
    "purity",
    "test_accuracy",
]


def runs(store: StoreOption = Path("runs.db")) -> None:
    """List a store's runs, oldest first."""
    from cirq_subpure.store import Store

    print(
        Store(store)
        .runs()
        .filter(_COLUMNS)
        .to_string(index=False, na_rep="", float_format="{:.4f}".format)
    )
