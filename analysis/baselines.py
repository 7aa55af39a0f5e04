"""The tables of docs/results/baselines.md: python analysis/baselines.py"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from tables import ACCURACIES, markdown, mean_and_error

import cirq_subpure as sp
from cirq_subpure.figures import cost_text

STAGES = {"input_purity": "Input purity", "purity": "Purity", "acceptance": "Acceptance"}
# Each method's columns begin so. In a run of the autoencoder, the other method is the fold.
METHODS = {"Fold": "fold_", "Autoencoder": "autoencoder_", "No encoder": "no_encoder_"}
USUAL = {"method": "fold", "ansatz": "auto", "cost": "purity"}
BOUNDS = {
    "per_sample_fidelity": "Per-sample fold",
    "autoencoder_ceiling": "Ceiling",
    "constant_fidelity": "Constant state",
}


def title(run: pd.Series) -> str:
    """What sets a run apart from the others."""
    words = [Path(run["data"]).name.partition(".")[0]]
    if pd.notna(run["classes"]):
        words.append(f"classes {run['classes']}")
    if pd.notna(run["depth"]):
        words.append(f"depth {run['depth']:.0f}")
    words += [run[name] for name, usual in USUAL.items() if run[name] != usual]
    return ", ".join([*words, f"{run['n_qubits']:.0f}→{run['n_qubits_out']:.0f}"])


def fidelities(runs: pd.DataFrame) -> pd.Series:
    """Each method's fidelity over the seeds, with the copies and gates behind a decoded state."""
    cells = {}
    for name, prefix in METHODS.items():
        prefix = "" if prefix == f"{runs['method'].iloc[0]}_" else prefix
        columns = [prefix + each for each in ("fidelity", "copies_per_decode", "gates_per_decode")]
        fidelity, copies, gates = runs.reindex(columns=columns).astype(float).T.to_numpy()
        cost = f" [{cost_text(copies.mean())}; {cost_text(gates.mean())}]"
        cells[name] = mean_and_error(pd.Series(fidelity)) + cost * bool(pd.notna(gates).all())
    return pd.Series(cells | {name: mean_and_error(runs[each]) for each, name in BOUNDS.items()})


def draw_digits(store: sp.Store, runs: pd.DataFrame, path: Path) -> None:
    """The picture of decoded digits."""
    run_id = runs.query("data == 'digits' and ansatz == 'dense' and seed == 0")["run_id"].iloc[-1]
    figure = Figure(figsize=(8, 2.2), layout="constrained")
    sp.plotting.reconstructions(**store.attachment(run_id, "pictures"), ax=figure.subplots())
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=sp.Store, default="results/baselines.db")
    parser.add_argument("--picture", type=Path, default=Path("results/digits.png"))
    arguments = parser.parse_args()
    everything = arguments.store.runs().query("status == 'done'")
    runs = everything.dropna(subset="data")
    draw_digits(arguments.store, runs, arguments.picture)
    groups = runs.groupby(runs.apply(title, axis=1).rename("Data, and qubits"), sort=False)
    stages = groups[list(STAGES)].agg(lambda each: mean_and_error(each, runs))
    print(markdown(groups.apply(fidelities).join(stages.rename(columns=STAGES))), end="\n\n")
    print(markdown(groups[list(ACCURACIES)].agg(mean_and_error).rename(columns=ACCURACIES)))
    print("", groups[["fitted_fold", "fitted_depth", "two_qubit_gates"]].agg(list).to_string())
    print("\nAfter two rounds of the repeated protocol:")
    print(everything[["nested_fidelity", "digits_fidelity"]].apply(mean_and_error).to_string())


if __name__ == "__main__":
    main()
