"""What a fitted encoder does: measuring, compressing and decoding."""

import warnings
from typing import TYPE_CHECKING

import cirq
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from cirq_subpure import datasets, limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends import compact
from cirq_subpure.backends.encoded import Encoded, decoded_chains
from cirq_subpure.backends.exact import as_backend
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import Data, States
from cirq_subpure.circuits import synthesis
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.encoder import FittedEncoder
from cirq_subpure.datasets.matrix_products import as_matrix_products
from cirq_subpure.models.recorded import RecordedModel
from cirq_subpure.models.reordered import reordered
from cirq_subpure.simulation.statevector import halves

if TYPE_CHECKING:
    from quimb.tensor import MatrixProductState


class Compressing(TransformerMixin, RecordedModel):  # type: ignore[misc]
    """The part of `SubsystemEncoder` that only reads its fit."""

    backend: Backend | None
    fitted_: FittedEncoder
    n_qubits_out_: int

    @property
    def circuit_(self) -> cirq.Circuit:
        return self.fitted_.users_circuit

    @property
    def ansatz_(self) -> Ansatz:
        return self.fitted_.users_ansatz

    @property
    def subsystem_(self) -> tuple[int, ...]:
        return self.fitted_.order.qubits[: self.fitted_.cut.n_a]

    @property
    def angles_(self) -> Reals:
        return self.fitted_.angles

    @angles_.setter
    def angles_(self, angles: Reals) -> None:
        raise AttributeError(
            "angles_ cannot be set, since the alignment was fitted after them. To use other "
            "angles, fit SubsystemEncoder(encoder.ansatz_.resolve(angles))."
        )

    def evaluate(
        self,
        X: Data,
        *,
        backend: Backend | None = None,
        amplify: bool = False,
        decode: bool = False,
    ) -> pd.DataFrame:
        """Measures both stages, a row a sample.

        From shots, each circuit takes the backend's `repetitions`. Pilot shots, which no estimate
        reuses, choose the `outcome` and the `flip`, and the errors of Stage 2 hold for that choice.
        A symbol of `PreparedStates` gets a column, called `symbol_<name>` if its name could be
        taken for a figure's.

        Args:
            X: Data of the form that was fitted.
            backend: Where to measure, if not on the encoder's own backend.
            amplify: Also run amplitude amplification, adding `rounds` and `amplified`. m rounds
                lift an acceptance of sin²t to sin²((2m + 1)t).
            decode: On a sampled backend, measure `fidelity` by running the decoder, which takes two
                copies of Stage 2 at once. Otherwise it is NaN there: not measured. The decoder has
                2n + 2 qubits, and keeps about (acceptance / 2)² of its shots.

        Returns:
            `input_purity`, `purity` and its `stderr`, `acceptance`, `fidelity`, each one's error
            as `<name>_stderr`, `purity_b`, `purity_whole`, and Stage 2's `outcome` and `flip`.
            The exact backend adds `truncation`, which is 0 unless the states are matrix products.
        """
        states = self._states(X)

        def measure(backend: Backend) -> pd.DataFrame:
            return backend.evaluate(states, self.fitted_, amplify=amplify, decode=decode)

        backend = as_backend(backend or self.backend)
        return self._measure(states, backend, "evaluate", measure, amplify=amplify, decode=decode)

    def score(self, X: Data, y: object = None, *, backend: Backend | None = None) -> float:
        """The mean purity after encoding."""
        states = self._states(X)

        def measure(backend: Backend) -> pd.DataFrame:
            probe = backend.purity_probe(states, self.fitted_.ansatz, self.fitted_.blocks)
            return probe.estimate(self.angles_).set_axis(pd.Index(states.rows, name="sample"))

        samples = self._measure(states, as_backend(backend or self.backend), "score", measure)
        return float(samples["purity"].mean())

    def transform(self, X: Data) -> "Amplitudes | list[MatrixProductState]":
        """The compact state vectors, index qubit first.

        They are a list of matrix product states if `X` is, or if it is simulated as such.
        These are always simulated, since no sampler returns a state vector. On a sampled backend
        a warning says so.
        """
        states = self._states(X)
        if not as_backend(self.backend).has_state_vectors:
            message = "transform simulates the fitted circuit exactly; it uses none of the shots."
            warnings.warn(message, stacklevel=3)
        return Encoded.of(states, self.fitted_.circuit).compact(self.fitted_.cut)

    def inverse_transform(self, Z: ArrayLike) -> "Amplitudes | list[MatrixProductState]":
        """Unit vectors on `n_qubits_` qubits, decoded from compact states alone.

        A state has no global phase, so each is given the one that makes its largest amplitude
        positive. Matrix product states are decoded to matrix product states.
        """
        check_is_fitted(self)
        circuit, cut, order = self.fitted_.circuit, self.fitted_.cut, self.fitted_.order
        if as_matrix_products(Z) is not None:
            return decoded_chains(States.of(Z, "Z").chains, order.swaps() + circuit, cut)
        folded = datasets.amplitude_encode(Z)
        width = np.shape(Z)[-1]
        if width != 2**self.n_qubits_out_:
            raise ValueError(
                f"Z has {width} amplitudes a row, and this encoder's compact states have "
                f"{2**self.n_qubits_out_}."
            )
        decoded = order.inverse.vectors(
            halves.evolve(circuit, compact.unfold(folded, cut), back=True)
        )
        largest = np.take_along_axis(decoded, np.abs(decoded).argmax(axis=1, keepdims=True), axis=1)
        return decoded / np.sign(largest)  # type: ignore[no-any-return]

    def schmidt_spectra(self, X: Data) -> pd.DataFrame:
        """The Schmidt decomposition of each encoded state across the cut, by simulation.

        Returns:
            A row for each `sample` and `rank` (from 0): the `coefficient`, its square `weight`,
            and the `cumulative` weight, which is what entanglement forging keeps at that rank.
            For matrix product states the ranks stop at the largest bond.
        """
        states = self._states(X)
        values = Encoded.of(states, self.fitted_.circuit).schmidt_coefficients(self.fitted_.cut)
        sample, rank = np.meshgrid(states.rows, np.arange(values.shape[1]), indexing="ij")
        columns = {"sample": sample, "rank": rank, "coefficient": values, "weight": values**2}
        columns["cumulative"] = np.cumsum(values**2, axis=1)
        return pd.DataFrame({name: column.ravel() for name, column in columns.items()})

    def to_gates(self) -> cirq.Circuit:
        """`circuit_` in one- and two-qubit gates, equal to it up to global phase."""
        check_is_fitted(self)
        return self.fitted_.order.inverse.circuit(synthesis.to_gates(self.fitted_.circuit))

    def gate_counts(self) -> dict[str, int]:
        """The numbers of `one_qubit` and `two_qubit` gates in `to_gates()`."""
        sizes = [len(operation.qubits) for operation in self.to_gates().all_operations()]
        return {"one_qubit": sizes.count(1), "two_qubit": sizes.count(2)}

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """The basis state of each column of `transform`."""
        check_is_fitted(self)
        size = self.n_qubits_out_
        limits.check_states(1, size, size)
        return np.array([f"{i:0{size}b}" for i in range(2**size)], dtype=object)

    def _states(self, X: Data) -> States:
        return reordered(super()._states(X), self.fitted_.order)
