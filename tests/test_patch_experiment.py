"""experiments/patch.py, on a patch whose noise is quick to simulate."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import cirq_subpure as sp

MAIN = runpy.run_path(Path(__file__).parent.parent / "experiments" / "patch.py")["main"]


def test_an_encoder_and_its_control_take_turns_on_one_patch(tmp_path, capsys):
    store = sp.Store(tmp_path / "patch.db")
    ax = MAIN(store.path, rows=2, columns=3)
    plt.close(ax.figure)
    assert (tmp_path / "patch.png").exists() and "Plan" in capsys.readouterr().out
    assert store.runs()["exact_purity"].item() > 0.99

    control, encoder = (bars.lines[0].get_xydata().T for bars in ax.containers)
    control, encoder = (each[:, ~np.isnan(each[1])] for each in (control, encoder))
    assert (np.diff(np.column_stack([encoder[0], control[0]]).ravel()) > 0).all()
    # Each has a standard error of about 0.015.
    assert encoder.shape == (2, 3) and encoder[1].min() > control[1].max() + 0.1

    jobs = store.jobs()
    is_fold = jobs["purpose"] == "fold"
    assert jobs["processor_seconds"][~is_fold].sum() < jobs["processor_seconds"].sum() / 3
