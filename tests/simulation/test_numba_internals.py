"""The private names of Numba's that the package uses, and what importing it does."""

import os
import subprocess
import sys

import cirq
import numba
import numpy as np
import pytest

from cirq_subpure.simulation import kernels_cached, numba_internals
from cirq_subpure.simulation.statevector.program import Program


def python(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_kernels_are_cached_after_use():
    Program([], cirq.LineQubit.range(1), []).apply(np.eye(2), np.zeros(0))
    assert kernels_cached()


def test_the_disk_cache_is_found_until_the_sources_change(monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def fresh_kernel():
        def double(x):
            return 2 * x

        return numba_internals.kernel(double)

    assert not numba_internals.is_cached(fresh_kernel())
    assert fresh_kernel()(3) == 6
    later = fresh_kernel()
    assert numba_internals.is_cached(later)
    assert later(3) == 6 and later.stats.cache_hits

    monkeypatch.setattr(numba_internals, "_DIGEST", "edited")
    edited = fresh_kernel()
    assert not numba_internals.is_cached(edited)
    assert edited(3) == 6 and not edited.stats.cache_hits


@pytest.mark.parametrize("sign", "+-")
def test_the_registers_are_those_that_numba_compiles_for(monkeypatch, sign):
    monkeypatch.setattr(numba.config, "CPU_FEATURES", None)
    _, _, features = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
    assert numba_internals.has_wide_registers() == ("+avx512f" in features.split(","))
    monkeypatch.setattr(numba.config, "CPU_FEATURES", f"+avx2,{sign}avx512f,+fma")
    assert numba_internals.has_wide_registers() == (sign == "+")


def test_a_kernel_with_nowhere_to_cache_still_runs():
    without_a_file = eval("lambda x: 2 * x")
    assert numba_internals.kernel(without_a_file)(3) == 6


def test_a_routine_cannot_allocate():
    allocate = numba_internals.routine(lambda n: len(np.empty(n)))
    with pytest.raises(Exception, match="NRT"):
        numba.njit(lambda n: allocate(n))(3)


IMPORT_ALL = """
import gc, importlib, pkgutil, threading
from concurrent.futures import Executor
import cirq_google, numba

def started():
    pools = {id(each) for each in gc.get_objects() if issubclass(type(each), Executor)}
    return pools, set(threading.enumerate())

before = started()
for folder in ("circuits", "simulation", "google.compiler"):
    package = importlib.import_module(f"cirq_subpure.{folder}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
assert started() == before
from cirq_subpure.simulation.statevector import kernels
assert not kernels.run_segment.signatures
"""


@pytest.mark.slow
def test_importing_starts_no_pool_thread_or_compilation():
    process = python(IMPORT_ALL)
    assert process.returncode == 0, process.stderr


WITHOUT_JIT = """
import cirq, cirq_subpure as sp
sampler = sp.SweepSimulator()
print("imported")
sampler.run(cirq.Circuit(cirq.measure(cirq.q(0))))
"""


@pytest.mark.slow
def test_without_the_compiler_the_first_simulation_says_why_it_cannot_run():
    process = python(WITHOUT_JIT, NUMBA_DISABLE_JIT="1")
    assert process.stdout == "imported\n"
    assert "SubpureError: NUMBA_DISABLE_JIT is set" in process.stderr
