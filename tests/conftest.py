import os

# Set before anything imports Google's client, NumPy or Numba.
os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("MPLBACKEND", "Agg")
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("NUMBA_NUM_THREADS", "1")

import hypothesis
import pytest

from cirq_subpure.startup import collect_garbage_seldom

collect_garbage_seldom()
hypothesis.settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")


@pytest.fixture(autouse=True)
def no_default_credentials(monkeypatch):
    """Google's default look-up contacts a metadata address, which no test may do."""

    def refuse(*args, **kwargs):
        raise AssertionError("A test reached for Google's default credentials.")

    monkeypatch.setattr("google.auth.default", refuse)
