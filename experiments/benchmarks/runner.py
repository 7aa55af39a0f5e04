"""Finds the cases, runs each in a process of its own, and prints their tables."""

import contextlib
import dataclasses
import importlib
import itertools
import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor

from cases import CASES, PEAK_UNIT, Case, Figures, median_seconds

# The modules of the folder `topics`, in the order of their tables.
TOPICS = (
    *("commands", "gradients", "compressors", "models", "files", "loaders", "shots"),
    *("processors", "engine", "wide", "scripting", "sweeps", "stores", "refusals"),
)
HEADER = "| Case | Time | Peak MB | Beside it |\n|---|--:|--:|---|"


def all_cases() -> list[Case]:
    modules = [importlib.import_module(f"topics.{topic}") for topic in TOPICS]
    return [case for module in modules for case in CASES[module.__name__]]


def measure(case: Case) -> Figures:
    """Runs one case in this process."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        made = case.function(*case.arguments)
        figures = made if isinstance(made, Figures) else Figures(median_seconds(made))
    if figures.peak_bytes is not None:
        return figures
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * PEAK_UNIT
    return dataclasses.replace(figures, peak_bytes=peak)


def measure_apart(case: Case) -> Figures:
    # A spawned process would start with this one's peak memory as its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(measure, case).result()


def cells(case: Case, figures: Figures) -> list[str]:
    seconds = figures.seconds
    time = f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
    peak = f"{figures.peak_bytes / 1e6:,.0f}" if figures.peak_bytes else ""
    remarks = [figures.beside, case.target and f"**target** {case.target}"]
    return [case.title, time, peak, "; ".join(filter(None, remarks))]


def print_tables(cases: list[Case]) -> bool:
    """Prints each row once it is measured, and returns whether every case worked."""
    all_worked = True
    for topic, own in itertools.groupby(cases, lambda case: case.topic):
        print(f"### {topic}\n\n{HEADER}")
        for case in own:
            try:
                row = cells(case, measure_apart(case))
            except Exception as error:
                row = [case.title, "failed", "", " ".join(repr(error).split())]
                all_worked = False
            print(f"| {' | '.join(row)} |", flush=True)
        print()
    return all_worked
