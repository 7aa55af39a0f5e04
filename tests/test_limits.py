"""The memory checks, against what the system says is free and what the work really takes."""

import functools
import subprocess
import sys
import tracemalloc
import types

import numpy as np
import psutil
import pytest

import cirq_subpure as sp
from cirq_subpure import baselines, limits
from cirq_subpure.backends.states import States
from cirq_subpure.errors import LimitError

GB = 10**9


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Has 100 GB, half of it free. Returns a function that writes its system files."""
    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    monkeypatch.setattr(limits, "_installed", lambda: 100 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=50 * GB))

    def write(folder, files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / folder / name).write_text(f"{content}\n")

    return write


def assert_room(free, message, error=LimitError):
    limits.check_memory(0.89 * free, "This")
    with pytest.raises(LimitError, match=message) as refusal:
        limits.check_memory(0.91 * free, "This")
    assert refusal.type is error


def test_what_others_use_is_not_free(machine):
    assert_room(50 * GB, "45.5 GB of memory, and what is free on this machine is 45.0 GB")


@pytest.mark.parametrize("limited", ["", "job", "job/step"])
def test_a_version_2_group_binds_at_any_level_and_its_cached_files_are_free(machine, limited):
    machine("proc/self", {"cgroup": "0::/job/step"})
    for group in ("", "job", "job/step"):
        files = {
            "memory.max": 8 * GB if group == limited else "max",
            "memory.current": 7 * GB,
            "memory.stat": f"anon {4 * GB}\nactive_file {GB}\ninactive_file {2 * GB}",
        }
        machine(f"sys/fs/cgroup/{group}", files)
    assert_room(4 * GB, "in this container")


@pytest.mark.parametrize("seen_at", ["", "docker/a:b"])
def test_a_version_1_group_binds_wherever_it_is_mounted(machine, seen_at):
    machine("proc/self", {"cgroup": "5:cpu,cpuacct:/other\n4:memory:/docker/a:b\n0::/"})
    files = {
        "memory.limit_in_bytes": 8 * GB,
        "memory.usage_in_bytes": 7 * GB,
        "memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GB}",
    }
    machine(f"sys/fs/cgroup/memory/{seen_at}", files)
    assert_room(3 * GB, "in this container")


def test_workers_divide_what_is_free_and_keep_to_their_own_limit(machine):
    with limits.within(limits.Share(n_sharers=5)):
        assert_room(10 * GB, "each of 5 workers", limits.SharedMemoryError)
    held = psutil.Process().memory_info().rss
    with limits.within(limits.Share(5, most_resident=held + 4 * GB)):
        assert_room(4 * GB, "--memory-limit")
    assert_room(50 * GB, "on this machine")


def test_a_caller_gives_its_own_advice():
    with pytest.raises(LimitError, match=r"^Cake would need 1\.0e\+11 GB .*GB\. Eat less\.$"):
        limits.check_memory(1e20, "Cake", "Eat less.")


CAPPED = """
import resource, warnings
import numpy as np, psutil
import cirq_subpure as sp

warnings.simplefilter("ignore")
X, y = np.random.default_rng(0).normal(size=(2000, 1024)), np.arange(2000) % 2
encoder = sp.SubsystemEncoder(depth=0, align=False).fit(X)
model = sp.CompressedClassifier(encoder, depth=1, restarts=1, max_steps=1)
model.fit(X[:200], y[:200])
for copies in (5, 12):
    cap = psutil.Process().memory_info().vms + copies * X.nbytes
    resource.setrlimit(resource.RLIMIT_AS, (cap, resource.getrlimit(resource.RLIMIT_AS)[1]))
    try:
        print(len(model.fit(X, y).predict(X)))
    except sp.LimitError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX, reason="Only Linux enforces a limit on address space.")
def test_under_a_real_cap_a_fit_is_refused_only_if_it_would_not_fit():
    process = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    refusal, predicted = process.stdout.splitlines()
    assert refusal.startswith("Classifying 2,000 states of 10 qubits would need")
    assert "ulimit -v" in refusal
    assert predicted == "2000"


def data(n_samples, n_qubits, *, is_real=True):
    real, imaginary = np.random.default_rng(0).normal(size=(2, n_samples, 2**n_qubits))
    return States.of(real if is_real else real + 1j * imaginary), np.arange(n_samples) % 2


def assert_checked_near_its_peak(monkeypatch, warm_up, work, most=1.6):
    """The most that was asked for is from 0.9 to `most` times the most that was allocated."""
    warm_up()
    asked = []
    monkeypatch.setattr(limits, "check_memory", lambda n_bytes, *words: asked.append(n_bytes))
    tracemalloc.start()
    try:
        work()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.9 < max(asked) / peak < most


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("n_samples", "n_qubits", "readout"),
    [(200, 12, "indexed"), (400, 11, "split"), (400, 12, "joint"), (30, 14, "indexed")],
)
def test_the_classifiers_peak_is_checked(monkeypatch, n_samples, n_qubits, readout):
    states, y = data(n_samples, n_qubits)
    encoder = sp.SubsystemEncoder(depth=0, align=False).fit(states)
    model = sp.CompressedClassifier(encoder, readout=readout, depth=1, restarts=1, max_steps=1)
    assert_checked_near_its_peak(
        monkeypatch, lambda: model.fit(states[:4], y[:4]), lambda: model.fit(states, y)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("n_samples", "n_qubits", "is_real"), [(600, 2, True), (60, 11, False)])
def test_the_classical_baselines_peak_is_checked(monkeypatch, n_samples, n_qubits, is_real):
    states, y = data(n_samples, n_qubits, is_real=is_real)
    train, test = (baselines.classical.Samples(X, X) for X in (states.vectors, states.vectors[:9]))

    def work():
        baselines.classical.best_classical(train, y, test, seed=0)

    assert_checked_near_its_peak(monkeypatch, lambda: None, work)


@pytest.mark.slow
def test_the_autoencoders_peak_is_checked(monkeypatch):
    states, _ = data(150, 12)
    model = sp.TrashAutoencoder(max_steps=3, random_state=0)
    # Fewer samples would leave kernels and circuits still to be compiled.
    fit = functools.partial(model.fit, states)
    # Six copies are asked for. It takes nearly those on two threads, and three on one.
    assert_checked_near_its_peak(monkeypatch, fit, fit, most=2.2)


def test_a_run_whose_baselines_will_not_fit_is_refused_before_it_trains(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "_installed", lambda: 10**8)
    settings = {"data": "scrambled:4:1", "n_samples": 5000}
    with pytest.raises(sp.LimitError, match="classical baselines"):
        sp.run(settings, tmp_path / "runs.db")
    assert sp.Store(tmp_path / "runs.db").steps().empty


def test_a_search_of_days_is_refused_before_its_first_step_and_a_shorter_one_is_not(monkeypatch):
    # One start of 200 + 1000 steps, on 10 states of 16 amplitudes, with 4 angles a layer.
    monkeypatch.setattr(limits, "MAX_SEARCH_WORK", 1200 * 10 * 16 * 8)
    X, steps = np.random.default_rng(0).normal(size=(10, 16)), []
    for too_long in ({"depth": 3, "restarts": 1}, {"depth": 2}, {"restarts": 1}):
        with pytest.raises(LimitError, match=r"on 4 qubits could take .* Give a small depth"):
            sp.SubsystemEncoder(**too_long, callback=steps.append).fit(X)
    assert not steps
    sp.SubsystemEncoder(depth=2, restarts=1, max_steps=10**9, callback=steps.append).fit(X)
    assert steps
