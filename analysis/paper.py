"""The paper's Figs. 4 to 9 and our results beside its own: python analysis/paper.py"""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from tables import markdown, mean_and_error

import cirq_subpure as sp

# The number of each figure against iterations; the next is the same run against angle movement.
FIGURES = {4: ("bas:16", "encoder"), 6: ("bas:8", "encoder"), 8: ("bas:8", "classifier")}
COSTS = {"encoder": "1 − purity", "classifier": "Squared error a sample"}


def winning_steps(store: sp.Store, run_id: str, stage: str) -> pd.DataFrame:
    """The steps from the one start that was trained to the end."""
    steps = store.steps(run_id)
    steps = steps[steps["stage"] == stage]
    finished = steps[steps["final"] == 1].groupby("restart")["loss"].last()
    steps = steps[steps["restart"] == finished.idxmin()]
    return steps.assign(step=range(len(steps))).drop(columns="final")


def draw(store: sp.Store, folder: Path) -> None:
    """Writes each figure for seed 0 of gradient descent, and a sheet of all six."""
    runs = store.runs().query("optimizer == 'gd' and seed == 0").set_index("data")
    sheet = Figure(figsize=(11, 6), layout="constrained")
    panels = sheet.subplots(2, 3)
    plots = sp.plotting.training_curves, sp.plotting.cost_against_movement
    for column, (first, (data, stage)) in enumerate(FIGURES.items()):
        steps = winning_steps(store, runs.loc[data, "run_id"], stage)
        for row, plot in enumerate(plots):
            single = Figure(figsize=(5, 3.5), layout="constrained")
            for ax in (single.subplots(), panels[row, column]):
                plot(steps, ax, log=False)
                size = data.removeprefix("bas:")
                ax.set(title=f"Fig. {first + row}: {stage}, {size}×{size}", ylabel=COSTS[stage])
            single.savefig(folder / f"fig{first + row}.png", dpi=150)
    sheet.savefig(folder / "paper.png", dpi=90)


def accuracies(runs: pd.DataFrame) -> pd.DataFrame:
    images = runs[runs["data"].str.startswith("bas")]
    return images.groupby(["data", "optimizer", "readout", "observable"]).agg(
        worst_impurity=("purity", lambda purity: f"{max(0, 1 - purity.min()):.0e}"),
        accuracy=("test_accuracy", mean_and_error),
        worst_accuracy=("test_accuracy", lambda share: f"{share.min():.3f}"),
        baseline=("baseline_accuracy", mean_and_error),
    )


def worst_images(runs: pd.DataFrame, checks: pd.DataFrame) -> pd.DataFrame:
    """The worst image of any seed."""
    data = checks["checked_run"].map(runs.set_index("run_id")["data"]).rename("data")
    return checks.groupby(data).agg(
        infidelity=("worst_fidelity", lambda fidelity: f"{1 - fidelity.min():.0e}"),
        acceptance=("worst_acceptance", lambda share: f"{share.min():.3f}"),
    )


def entangled_data(runs: pd.DataFrame) -> pd.DataFrame:
    scrambled = runs[runs["data"].str.startswith("scrambled")]
    return scrambled.groupby("data").agg(
        input_purity=("input_purity", lambda purity: mean_and_error(purity, runs)),
        seeds_solved=("purity", lambda purity: f"{(purity >= 1 - 1e-6).sum()} of {len(purity)}"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=sp.Store, default="results/paper.db")
    parser.add_argument("--figures", type=Path, default=Path("results/paper"))
    arguments = parser.parse_args()
    arguments.figures.mkdir(parents=True, exist_ok=True)
    draw(arguments.store, arguments.figures)
    everything = arguments.store.runs().query("status == 'done'")
    runs, checks = everything.dropna(subset="data"), everything.dropna(subset="checked_run")
    tables = accuracies(runs), worst_images(runs, checks), entangled_data(runs)
    print(*map(markdown, tables), sep="\n\n")


if __name__ == "__main__":
    main()
