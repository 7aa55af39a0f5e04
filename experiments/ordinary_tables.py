"""Default runs beside a standardised SVM: python experiments/ordinary_tables.py

Wine, breast cancer and iris are scikit-learn's, saved as CSV. Give any others as PATH:LABEL.
"""

import argparse
from pathlib import Path

import sklearn.datasets
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import cirq_subpure as sp

LOADERS = {
    "wine": sklearn.datasets.load_wine,
    "cancer": sklearn.datasets.load_breast_cancer,
    "iris": sklearn.datasets.load_iris,
}


def standardised_svm(data: str, label: str, seed: int) -> dict[str, float]:
    """scikit-learn's default SVM on the split that a run with this seed has."""
    dataset = sp.datasets.resolve(data, label=label)
    train, test, _ = sp.datasets.split(dataset, seed=seed)
    model = make_pipeline(StandardScaler(), SVC()).fit(dataset.X[train], dataset.y[train])
    return {"svm_accuracy": model.score(dataset.X[test], dataset.y[test])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="PATH:LABEL")
    parser.add_argument("--store", type=Path, default=Path("results/tables.db"))
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    arguments.store.parent.mkdir(parents=True, exist_ok=True)
    tables = [table.rsplit(":", 1) for table in arguments.tables]
    for name, load in LOADERS.items():
        path = arguments.store.with_name(f"{name}.csv")
        load(as_frame=True).frame.to_csv(path, index=False)
        tables.append([str(path), "target"])
    for data, label in tables:
        shared = {"data": data, "label": label, "store": arguments.store, "jobs": arguments.jobs}
        sp.sweep({"seed": range(arguments.seeds)}, **shared)
        sp.sweep({"seed": range(arguments.seeds)}, function=standardised_svm, **shared)


if __name__ == "__main__":
    main()
