import functools
import importlib
import os
import subprocess
import sys
import threading

import cirq
import numba
import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.svm import SVC

from cirq_subpure.recording.fingerprints import Fingerprinter

SOURCE = """
import dataclasses, enum, functools, logging, re
import numpy as np
from numpy import sin, mean
from sklearn.svm import SVC

SCALE = 2
NAMES = {"a", "b", "c", "d"}
UNUSED = 1
LOG = logging.getLogger(__name__)
PATTERN = re.compile("a+")

class Kind(enum.Enum):
    ONE = 100

@dataclasses.dataclass
class Model:
    width: int = 3

    @property
    def area(self):
        return self.width**2

@functools.cache
def helper(x):
    return x + 1 if x < 5 else helper(x - 1)

def function(x, shift=0.5):
    inner = lambda: sin(x) * SCALE + np.cos(x)
    LOG.debug(PATTERN, SVC, mean, Kind.ONE, np.random.default_rng, x in {"p", "q", "r"})
    return inner() + helper(x) + Model().area + len(NAMES) + shift
"""


def fingerprint(value):
    return Fingerprinter()(value)


def of_source(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return fingerprint(namespace["function"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("+ shift", "- shift"),
        ("shift=0.5", "shift=0.25"),
        ("SCALE = 2", "SCALE = 3"),
        ('"d"}', '"e"}'),
        ("x + 1", "x + 2"),
        ("np.cos", "np.tan"),
        ("import sin,", "import cos as sin,"),
        ("int = 3", "int = 4"),
        ("width**2", "width**3"),
        ("ONE = 100", "ONE = 101"),
    ],
)
def test_any_edit_that_the_function_reaches_changes_it(old, new):
    assert of_source(SOURCE) != of_source(SOURCE.replace(old, new))


def test_comments_and_unrelated_edits_do_not():
    edited = "# A comment.\n" + SOURCE.replace("UNUSED = 1", "\n\nUNUSED = 2")
    assert of_source(SOURCE) == of_source(edited)


@pytest.mark.slow
def test_it_is_the_same_in_another_process():
    code = "from cirq_subpure.recording.fingerprints import *; print(Fingerprinter()(function))"
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    output = subprocess.check_output([sys.executable, "-c", SOURCE + code], env=environment)
    assert output.decode().strip() == of_source(SOURCE)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x,
        lambda x: np.r_[np.zeros(5000), x, np.zeros(5000)],
        lambda x: np.ma.masked_equal([1, 2], x),
        lambda x: pd.DataFrame({"a": ["text"], "b": [x]}),
        lambda x: SVC(C=x),
        lambda x: cirq.Circuit(cirq.ry(x * sympy.Symbol("t"))(cirq.LineQubit(0))),
        lambda x: functools.update_wrapper(functools.partial(max, x), max),
        lambda x: numba.njit(lambda y: x + y),
        lambda x: np.random.default_rng(x).random,
        lambda x: {"a": x}.get,
        lambda x: np.vectorize(lambda y: x + y),
    ],
)
def test_what_it_closes_over_counts_by_content(make):
    def closing_over(value):
        return fingerprint(lambda: value)

    assert closing_over(make(1)) == closing_over(make(1)) != closing_over(make(2))


def test_equal_frames_are_the_same_however_they_were_built():
    grown = pd.DataFrame({"a": [1.0, 2.0]})
    grown["b"] = [3.0, 4.0]
    assert fingerprint(grown) == fingerprint(pd.DataFrame([[1.0, 3], [2, 4.0]], columns=["a", "b"]))


def test_the_code_of_a_users_gate_in_a_circuit_counts():
    source = """
import cirq

class Gate(cirq.testing.SingleQubitGate):
    def _unitary_(self):
        return cirq.unitary(cirq.X)

    def _json_dict_(self):
        return {}

CIRCUIT = cirq.Circuit(Gate().on(cirq.LineQubit(0)))

def function():
    return CIRCUIT
"""
    assert of_source(source) == of_source(source) != of_source(source.replace("cirq.X", "cirq.Y"))


def test_using_a_circuit_does_not_change_it():
    circuit = cirq.Circuit(cirq.H(cirq.LineQubit(0)))
    before = fingerprint(circuit)
    hash(circuit.freeze()), circuit.all_qubits(), circuit.unitary()
    assert fingerprint(circuit) == before


@pytest.mark.parametrize(
    "source",
    [
        "import my_helpers\ndef function(): return my_helpers.helper()",
        "def function():\n    from my_helpers import helper\n    return helper()",
    ],
)
def test_an_edit_in_another_module_of_the_users_changes_it(tmp_path, monkeypatch, source):
    monkeypatch.syspath_prepend(tmp_path)
    prints = set()
    for value in (1, 22):
        (tmp_path / "my_helpers.py").write_text(f"def helper(): return {value}")
        importlib.invalidate_caches()
        prints.add(of_source(source))
        sys.modules.pop("my_helpers", None)
    assert len(prints) == 2


def test_what_cannot_be_compared_is_refused():
    lock = threading.Lock()
    with pytest.raises(ValueError, match=r"refers to a lock.*Create it inside"):
        fingerprint(lambda: lock)
