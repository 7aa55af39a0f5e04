"""Runs written by hand, shaped like those of `subpure run`."""

import contextlib

import numpy as np
import pandas as pd


def add_run(store, settings, metrics=None, *, steps=None, samples=None, pictures=None, data="d"):
    with store.record(settings, data) as record:
        for stage, losses in (steps or {}).items():
            for step, loss in enumerate(losses):
                record.add_step(stage, {"step": step, "restart": 0, "loss": loss, "movement": 0.1})
        for split, frame in (samples or {}).items():
            record.add_samples(split, frame)
        if pictures is not None:
            record.attach("pictures", {"original": pictures, "decoded": pictures})
        record.finish(metrics or {})
    return record.run_id


def add_failure(store, settings, message):
    with contextlib.suppress(RuntimeError), store.record(settings, "d") as record:
        raise RuntimeError(message)
    return record.run_id


def sample_frame(count, labels=None, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "sample": np.arange(count),
            "input_purity": rng.uniform(0.3, 0.7, count),
            "purity": rng.uniform(0.6, 1, count),
            "stderr": 0.02,
            "acceptance": rng.uniform(0.2, 0.9, count),
            "acceptance_stderr": 0.02,
            "fidelity": np.nan,
        }
    )
    if labels is not None:
        frame["label"] = rng.choice(labels, count)
        right = rng.random(count) < 0.8
        frame["predicted"] = np.where(right, frame["label"], rng.choice(labels, count))
    return frame


def method_figures(fidelity, gates, copies, prefix=""):
    """What a run stores of its own method, or with a prefix, of a control."""
    figures = {"fidelity": fidelity, "fidelity_stderr": 0.01}
    figures |= {"gates_per_decode": gates, "copies_per_decode": copies}
    return {prefix + name: float(value) for name, value in figures.items()}
