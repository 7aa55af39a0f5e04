"""Whole processes, timed with their own peak memory."""

import os
import subprocess
import sys

from cases import PEAK_UNIT, Figures, median_seconds

# A process starts with its parent's peak memory as its own, so a small one stands in between.
LAUNCHER = """
import resource, subprocess, sys
_, timeout, *arguments = sys.argv
command = [sys.executable, *arguments]
status = subprocess.call(command, stdout=subprocess.DEVNULL, timeout=int(timeout))
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class ProcessError(Exception):
    """A process failed. The message is the last line that it wrote."""


def python(*arguments, timeout=3600, **environment) -> int:
    """Runs a new interpreter, and returns its peak memory in bytes."""
    command = [sys.executable, "-S", "-c", LAUNCHER, str(timeout), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise ProcessError((done.stderr.splitlines() or ["Killed."])[-1])
    return int(done.stdout) * PEAK_UNIT


def subpure(line, **options) -> int:
    return python("-m", "cirq_subpure", *line.split(), **options)


def timed_process(call) -> Figures:
    """Times a call that returns a process's peak memory, as `python` and `subpure` do."""
    peaks = []
    seconds = median_seconds(lambda: peaks.append(call()))
    return Figures(seconds, peak_bytes=peaks[-1])
