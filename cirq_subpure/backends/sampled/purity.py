"""Stage 1 from shots: the swap test, and the shift rule on one copy."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cirq_subpure.arrays import Reals
from cirq_subpure.backends.protocol import Batch
from cirq_subpure.backends.sampled.swap_test import SwapTest
from cirq_subpure.circuits.rotations import shifted_angles
from cirq_subpure.estimates.purity import block_scores
from cirq_subpure.recording.details import Purpose

if TYPE_CHECKING:
    from cirq_subpure.backends.sampled.backend import Sampled


class SampledPurity:
    """A `PurityProbe` from the counts of a swap test."""

    def __init__(self, backend: "Sampled", test: SwapTest) -> None:
        self._backend, self._test = backend, test

    def estimate(self, angles: Reals, purpose: str = Purpose.PURITY) -> pd.DataFrame:
        return self._backend.whole(lambda each: each.start_purity(self._test, angles, purpose)())

    def values(self, angle_sets: Reals, batch: Batch, repetitions: int | None) -> Reals:
        rotations = self._test.forms[0].angles(angle_sets)
        return self._overlaps("purity scan", rotations, rotations, batch, repetitions)

    def value_and_gradient(
        self, angles: Reals, batch: Batch, repetitions: int | None
    ) -> tuple[float, Reals]:
        expressions = self._test.forms[0].angles
        centre = expressions(angles)
        # Shift one copy only: purity is quadratic in rho.
        moved = np.vstack([centre, shifted_angles(centre)])
        still = np.broadcast_to(centre, moved.shape)
        overlaps = self._overlaps("purity gradient", still, moved, batch, repetitions)
        return float(overlaps[0]), expressions.pullback(angles, overlaps[1::2] - overlaps[2::2])

    def _overlaps(
        self, purpose: str, first: Reals, second: Reals, batch: Batch, repetitions: int | None
    ) -> Reals:
        loaded = self._test.loaded(batch)
        counts = self._backend.measure(
            loaded.circuit,
            loaded.table,
            self._test.settings(first, second),
            purpose=purpose,
            repetitions=repetitions,
            detail=loaded.detail,
        )
        means = counts.total(block_scores(counts, self._test.blocks)) / counts.total()
        overlaps: Reals = means.reshape(-1, len(first)).mean(axis=0)
        return overlaps
