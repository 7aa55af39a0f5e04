"""The quantum rivals: one constant state, no encoder, and autoencoders with their ceiling."""

import numpy as np

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes, Reals
from cirq_subpure.backends.encoded import stacked
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.cut import Cut
from cirq_subpure.models.autoencoder import TrashAutoencoder
from cirq_subpure.models.encoder import SubsystemEncoder
from cirq_subpure.simulation.mps.state import MPS
from cirq_subpure.simulation.statevector import halves
from cirq_subpure.training.matrices import autoencoder_ceiling, largest_eigenpairs


def constant_fidelity(train: Amplitudes, test: Amplitudes) -> Reals:
    """The fidelity to the one state that suits the training data best, which takes no qubits."""
    return autoencoder_ceiling(train, test, 0)


def no_encoder_fidelity(train: Amplitudes, test: Amplitudes, cut: Cut) -> Reals:
    """The round trip through alignment and Stage 2 alone, which shows what Stage 1 adds."""
    encoder = SubsystemEncoder(depth=0, n_a=cut.n_a).fit(train)
    fidelity: Reals = encoder.evaluate(test)["fidelity"].to_numpy()
    return fidelity


def autoencoder_fidelity(
    train: Amplitudes,
    test: Amplitudes,
    encoder: SubsystemEncoder,
    *,
    seed: int = 0,
    backend: Backend | None = None,
) -> Reals:
    """That of a `TrashAutoencoder` with the output size of a fitted encoder, dense if that is.

    Args:
        train: Unit vectors to train on.
        test: Those to give a figure for.
        encoder: The fitted encoder.
        seed: Seeds the search.
        backend: Where it is trained and measured.
    """
    rival = TrashAutoencoder(
        max(encoder.n_qubits_ - encoder.n_qubits_out_, 0),
        ansatz="dense" if encoder.ansatz == "dense" else "auto",
        backend=backend,
        random_state=seed,
    )
    fidelity: Reals = rival.fit(train).evaluate(test, figures=["fidelity"])["fidelity"].to_numpy()
    return fidelity


# Every pair of these takes a pass along the matrix product states.
MOST_IN_GRAM = 128


def wide_ceilings(train: States, test: States, n_kept: int) -> tuple[Reals, Reals]:
    """`constant_fidelity` and `autoencoder_ceiling`, from the overlaps of matrix product states.

    Args:
        train: The training samples, of which the first `MOST_IN_GRAM` are used.
        test: Those to give figures for.
        n_kept: The qubits that an autoencoder keeps.
    """
    known = train[:MOST_IN_GRAM].mps_list
    bras = [stacked(sites).conj() for sites in zip(*(mps.sites for mps in known), strict=True)]

    def overlaps(ket: MPS, count: int) -> Amplitudes:
        bonds = np.ones((count, 1, 1))
        for bra, site in zip(bras, ket.sites, strict=True):
            rows = bra[:count].reshape(count, -1, bra.shape[3])
            bonds = rows.swapaxes(1, 2) @ np.tensordot(bonds, site, 1).reshape(
                count, rows.shape[1], -1
            )
        return bonds[:, 0, 0]

    gram = np.zeros((len(known), len(known)), complex)
    for column, ket in enumerate(known):
        gram[: column + 1, column] = overlaps(ket, column + 1)
    weights, mixtures = largest_eigenpairs(
        gram + np.triu(gram, 1).conj().T, min(2**n_kept, len(gram))
    )
    # The direction of a smaller weight is lost to rounding.
    is_known = weights > 1e-10 * weights[0]
    with_known = np.array([overlaps(mps, len(known)) for mps in test.mps_list])
    shares = halves.squared(with_known @ mixtures[:, is_known].conj()) / weights[is_known]
    return shares[:, 0], np.minimum(shares.sum(axis=1), 1)


def check_ceiling(n_train: int, n_test: int, n_amplitudes: int, *, is_real: bool) -> None:
    """Refuses quantum baselines that would not fit. See `check_classical`."""
    # They hold the principal directions, and the space has only so many.
    rows = 7 * min(n_train, n_amplitudes) + 3 * n_test
    n_bytes = limits.itemsize(is_real) * n_amplitudes * rows
    limits.check_memory(n_bytes, "The autoencoder baseline", limits.WITHOUT_BASELINES)
