"""Ground states of dimerised XXZ chains, by two-site DMRG.

It works on plain arrays, because at so small a bond quimb's DMRG takes six times as long.
The Hamiltonian is a sum of five products of an operator on the left of a bond and one on its
right, so a block is a stack of five matrices.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from cirq_subpure.arrays import Reals
from cirq_subpure.simulation.mps.chain import Sites, move_centre, state_of

if TYPE_CHECKING:
    from quimb.tensor import MatrixProductState

BOND = 16
_COUPLINGS = (1.0, 0.5)
# From the state at a nearby anisotropy, each sweep is enough for a change of this size.
_CHANGE_A_SWEEP = 0.03
_MOST_SWEEPS = 4
_LEAST_SCHMIDT_VALUE = 1e-7
# In a small space Lanczos runs out of directions, and SciPy then draws one with no seed.
_MOST_DENSE = 64
_RAISE = np.array([[0.0, 1.0], [0.0, 0.0]])
_SPIN_Z = np.diag([0.5, -0.5])
# The blocks of no spins, at the two ends of the chain.
_LEFT_END, _RIGHT_END = np.eye(5)[[0, 4], :, None, None]


def ground_states(n_spins: int, anisotropies: Reals) -> list["MatrixProductState"]:
    """The state at each Δ, for an even number of spins. Each starts from that at the Δ below."""
    up, down = np.eye(2).reshape(2, 1, 2, 1)
    sites = [up, down] * (n_spins // 2)
    previous = -math.inf
    found = {}
    for place in np.argsort(anisotropies).tolist():
        anisotropy = float(anisotropies[place])
        hamiltonian = [_terms(coupling, anisotropy) for coupling in _COUPLINGS] * (n_spins // 2)
        n_more_sweeps = min((anisotropy - previous) / _CHANGE_A_SWEEP, _MOST_SWEEPS - 1)
        for _ in range(1 + int(n_more_sweeps)):
            sites = _sweep(sites, hamiltonian)
        found[place] = state_of(sites)
        previous = anisotropy
    return [found[place] for place in range(len(anisotropies))]


def _terms(coupling: float, anisotropy: float) -> Reals:
    """A site of the Hamiltonian, by (left term, right term, bra, ket), with its right bond's J."""
    terms = np.zeros((5, 5, 2, 2))
    terms[0, 0] = terms[4, 4] = np.eye(2)
    # XX + YY as raising and lowering, which keeps every array real.
    terms[0, 1:4] = coupling * np.array([_RAISE / 2, _RAISE.T / 2, anisotropy * _SPIN_Z])
    terms[1:4, 4] = _RAISE.T, _RAISE, _SPIN_Z
    return terms


def _sweep(sites: Sites, hamiltonian: list[Reals]) -> Sites:
    """Improves each pair of neighbours, from left to right. The result is a unit vector."""
    sites = list(sites)
    move_centre(sites, len(sites) - 1, 0)
    rights, block = {}, _RIGHT_END
    for at in reversed(range(1, len(sites))):
        rights[at] = _product(hamiltonian[at].swapaxes(0, 1), block)
        basis = _from_right(sites[at])
        block = basis.T @ rights[at] @ basis
    block = _LEFT_END
    for at in range(len(sites) - 1):
        left = _product(hamiltonian[at], block)
        pair = sites[at].reshape(len(left[0]), -1) @ _from_right(sites[at + 1]).T
        pair = _lowest(left, rights[at + 1], pair)
        basis, values, rest = np.linalg.svd(pair, full_matrices=False)
        bond = min(BOND, int(np.count_nonzero(values > _LEAST_SCHMIDT_VALUE)))
        basis, rest = basis[:, :bond], values[:bond, None] * rest[:bond]
        sites[at] = basis.reshape(-1, 2, bond)
        sites[at + 1] = rest.reshape(bond, -1, 2).swapaxes(1, 2) / np.linalg.norm(rest)
        block = basis.T @ left @ basis
    return sites


def _from_right(site: Reals) -> Reals:
    """A site as a matrix, whose rows are those of the block on its right with one more spin."""
    return site.T.reshape(-1, len(site))


def _product(terms: Reals, block: Reals) -> Reals:
    """A block with one more spin, which is the less significant in its rows and columns."""
    size = 2 * block.shape[1]
    return np.tensordot(terms, block, (0, 0)).transpose(0, 3, 1, 4, 2).reshape(5, size, size)


def _lowest(left: Reals, right: Reals, pair: Reals) -> Reals:
    """The ground state between two blocks, as a matrix, from `pair`, which is near it."""
    if pair.size <= _MOST_DENSE:
        _, vectors = np.linalg.eigh(sum(map(np.kron, left, right)))
        return np.reshape(vectors[:, 0], pair.shape)

    def energy(vector: Reals) -> Reals:
        products: Reals = left @ vector.reshape(pair.shape) @ right.swapaxes(1, 2)
        return np.ravel(products.sum(axis=0))

    operator = LinearOperator((pair.size, pair.size), energy, dtype=float)
    # A rough answer will do, since every later sweep improves it.
    _, vectors = eigsh(operator, k=1, which="SA", v0=pair.ravel(), ncv=6, tol=1e-3)
    return np.reshape(vectors, pair.shape)
