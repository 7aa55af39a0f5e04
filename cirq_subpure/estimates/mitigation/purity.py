"""Purities from a noisy swap test, calibrated on reference circuits of known purity.

Three steps. Readout errors are undone. The whole register is pure, so a shot whose pairs score −1
altogether has suffered an error and is discarded. What noise remains is fitted as a line through
the references, which are the same circuit at Clifford angles.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.estimates.counts import Counts
from cirq_subpure.estimates.means import Estimate
from cirq_subpure.estimates.mitigation.readout import LEAST_SIGNIFICANCE, ReadoutErrors, ratio
from cirq_subpure.estimates.purity import purity_frame

_PAIR_SCORE = np.array([[1.0, 1.0], [1.0, -1.0]])


@dataclasses.dataclass(frozen=True, eq=False)
class PurityCalibration:
    """The shots that calibrate one swap test, for any cut.

    Attributes:
        readout: The errors of its measured qubits.
        references: Its counts, a point a reference state.
        stabilizers: Each reference state, as `stabilizer_purities` takes it.
    """

    readout: ReadoutErrors
    references: Counts
    stabilizers: Integers


def mitigated_frame(
    counts: Counts, blocks: Sequence[range], calibration: PurityCalibration
) -> pd.DataFrame:
    """A row a point: the columns of `purity_frame` mitigated, and then raw as `raw_<column>`.

    `common_stderr` is the part of `stderr` that no mean over points removes: the error of the
    calibration, and how far the references scatter about their line. Purities are not clipped to 1,
    which would bias their mean. They are NaN if noise has left the references no signal.
    The whole register is assumed pure, so `purity_b` is `purity` and `purity_whole` is not given.
    """
    truth = stabilizer_purities(calibration.stabilizers, blocks)

    def calibrated(errors: ReadoutErrors) -> tuple[Estimate, Reals]:
        references = verified_purity(calibration.references, blocks, errors)
        return _invert(verified_purity(counts, blocks, errors), references, truth, blocks)

    own, from_line = calibrated(calibration.readout)
    common = np.hypot(from_line, calibration.readout.error_in(lambda e: calibrated(e)[0].value))
    stderr = np.hypot(own.stderr, common)
    purity = np.where(np.isnan(stderr), np.nan, own.value)
    columns: dict[str, Reals | float] = {
        "purity": purity,
        "stderr": stderr,
        "common_stderr": common,
    }
    if len(blocks) == 2:
        columns |= {"purity_b": purity, "purity_b_stderr": stderr}
    columns |= {"purity_whole": np.nan, "purity_whole_stderr": np.nan}
    return pd.DataFrame(columns).join(purity_frame(counts, blocks).add_prefix("raw_"))


def verified_purity(counts: Counts, blocks: Sequence[range], readout: ReadoutErrors) -> Estimate:
    """The blocks' mean score after readout correction, in shots where the whole scores +1.

    For two blocks that is (P_A + P_B) / (1 + P_whole).
    """
    inverse = readout.inverse
    tables = inverse[::2].swapaxes(1, 2) @ _PAIR_SCORE @ inverse[1::2]
    pairs = np.array(
        [table.ravel()[counts.bits(2 * i, 2 * i + 2)] for i, table in enumerate(tables)]
    )
    both = [pairs[block].prod(axis=0) + np.delete(pairs, block, 0).prod(axis=0) for block in blocks]
    return ratio(counts, np.mean(both, axis=0) / 2, (1 + pairs.prod(axis=0)) / 2)


def stabilizer_purities(stabilizers: Integers, blocks: Sequence[range]) -> Reals:
    """The blocks' mean purity in stabilizer states, each an exact power of two.

    Args:
        stabilizers: Shape (states, qubits, 2). Bit g of the two integers says whether generator g
            has X, and whether it has Z, on that qubit.
        blocks: The runs of qubits.
    """
    purities = np.zeros(len(stabilizers))
    for block in blocks:
        rows = stabilizers[:, block].reshape(len(stabilizers), -1).T.copy()
        for i, row in enumerate(rows):
            # Elimination over GF(2): clears this row's leading bit from those below.
            rows[i + 1 :] = np.minimum(rows[i + 1 :], rows[i + 1 :] ^ row)
        purities += 2.0 ** (len(block) - np.count_nonzero(rows, axis=0))
    return purities / len(blocks)


def _invert(
    measured: Estimate, references: Estimate, truth: Reals, blocks: Sequence[range]
) -> tuple[Estimate, Reals]:
    """Reads true purities off the references' line: with their own errors, and the line's."""
    if np.ptp(truth):
        design, base = np.column_stack([truth, np.ones_like(truth)]), 0.0
    else:
        # With one purity to go by, the line is drawn through the value that noise drives all to.
        design, base = truth[:, None] - _fully_mixed(blocks), _fully_mixed(blocks)
    inverse = np.linalg.inv(design.T @ design)
    line = inverse @ design.T @ (references.value - base)
    residuals = references.value - base - design @ line
    from_shots = np.mean(references.stderr**2)
    variance = max(residuals @ residuals / (len(truth) - len(line)), from_shots)

    has_signal = line[0] > LEAST_SIGNIFICANCE * np.sqrt(variance * inverse[0, 0])
    slope = line[0] if has_signal else np.nan
    above = (measured.value - base - line[1:].sum()) / slope
    at = np.column_stack([above, np.ones_like(above)])[:, : len(line)]
    of_line = variance * np.einsum("pi,ij,pj->p", at, inverse, at)
    common = np.sqrt(of_line + variance - from_shots) / slope
    return Estimate(base + above, measured.stderr / slope), common


def _fully_mixed(blocks: Sequence[range]) -> float:
    n_qubits = blocks[-1].stop
    sums = [2 ** len(block) + 2 ** (n_qubits - len(block)) for block in blocks]
    return float(np.mean(sums) / (1 + 2**n_qubits))
