"""The kernels have a form for AVX-512 and one for narrower registers. Any machine can run both."""

import os
import subprocess
import sys
from pathlib import Path

import cirq
import numpy as np
import pytest

from cirq_subpure.circuits.ansatz import ladder_ansatz
from cirq_subpure.simulation.statevector.program import Program
from cirq_subpure.simulation.statevector.purity import MeanPurity
from tests.reference import final_state, purity, random_states

IN_THE_OTHER_FORM = """
from cirq_subpure.simulation import numba_internals
is_wide = numba_internals.has_wide_registers()
numba_internals.has_wide_registers = lambda: not is_wide

from cirq_subpure.simulation.statevector.lanes import HAS_WIDE_REGISTERS
from tests.simulation.test_register_widths import check_against_cirq
assert HAS_WIDE_REGISTERS != is_wide
check_against_cirq(6, n_states=11, is_complex=False)
check_against_cirq(5, n_states=9, is_complex=True)
check_against_cirq(14, n_states=1, is_complex=False)
"""


def check_against_cirq(n_qubits, n_states, is_complex):
    ansatz, qubits = ladder_ansatz(n_qubits, 2), cirq.LineQubit.range(n_qubits)
    circuit = ansatz.circuit
    if is_complex:
        circuit = circuit + [cirq.rx(s).on(q) for s, q in zip(ansatz.symbols, qubits, strict=False)]
        circuit += ansatz.circuit
    program = Program(circuit, qubits, ansatz.names)
    states = random_states(n_states, n_qubits, is_complex=is_complex)
    angles, direction = np.random.default_rng(0).normal(size=(2, len(ansatz.names)))

    def evolved(state, values):
        return final_state(circuit, n_qubits, state, dict(zip(ansatz.names, values, strict=True)))

    def mean_purity(values):
        return np.mean([purity(evolved(state, values), range(n_qubits // 2)) for state in states])

    value, gradient = MeanPurity(program, states, n_qubits // 2).value_and_gradient(angles)
    above, below = (mean_purity(angles + step * direction) for step in (1e-5, -1e-5))
    assert value == pytest.approx((above + below) / 2, abs=1e-8)
    assert gradient @ direction == pytest.approx((above - below) / 2e-5, rel=1e-5)
    # Here each lane turns by angles of its own.
    own = angles * np.arange(1, n_states + 1)[:, None]
    expected = list(map(evolved, states, own))
    np.testing.assert_allclose(program.apply(states, own), expected, atol=1e-10)


@pytest.mark.slow
def test_the_form_that_this_machine_does_not_use_is_right_too(tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", IN_THE_OTHER_FORM],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "0"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
