"""Times every feature, through the library and the command line, small and large.

    python experiments/benchmarks [PATTERN]

Each case runs in a process of its own, in an empty folder. Its time is the median call after a
first one that is not counted, and its memory is that process's peak. PATTERN is a regular
expression that selects cases. Those with a peer need the `peers` extra.
"""

import argparse
import contextlib
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from cases import CASES

SECONDS_A_CASE = 1.5
# A first call this long is reported as it is: what it spends warming up is lost in it.
LONG_SECONDS = 8


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(name):
    """Runs one case in this process."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        figures = CASES[name]()
        if callable(call := figures):
            times = [timed(call)]
            while times[0] < LONG_SECONDS and sum(times[1:]) < SECONDS_A_CASE:
                times.append(timed(call))
            figures = {"seconds": statistics.median(times[1:] or times)}
    who = resource.RUSAGE_CHILDREN if name.startswith("subpure") else resource.RUSAGE_SELF
    peak = resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"peak": f"{peak / 1e6:,.0f} MB", "beside": ""} | figures


def row(name):
    done = subprocess.run([sys.executable, __file__, "--one", name], capture_output=True, text=True)
    if done.returncode:
        return name, "failed", "", (done.stderr.splitlines() or ["killed"])[-1]
    figures = json.loads(done.stdout.splitlines()[-1])
    seconds = figures["seconds"]
    shown = f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"
    return name, shown, figures["peak"], figures["beside"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.one:
        print(json.dumps(measure(arguments.one)))
    else:
        print("| Case | Time | Peak memory | Beside it |\n|---|--:|--:|---|")
        for selected in filter(re.compile(arguments.pattern).search, CASES):
            print(f"| {' | '.join(row(selected))} |", flush=True)
