"""One state as a matrix product state, with a bound on what truncation has done to it."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from cirq_subpure import limits
from cirq_subpure.arrays import Amplitudes
from cirq_subpure.errors import LimitError
from cirq_subpure.simulation.mps.gates import SiteGate, on_neighbours
from cirq_subpure.simulation.mps.library import quimb_tensor

if TYPE_CHECKING:
    from quimb.tensor import MatrixProductState

# An array for each site, with axes (left bond, qubit, right bond).
Sites = list[Amplitudes]

# The length of the part of a state that a gate may drop, even if the bond has room for it.
_NEGLIGIBLE = 1e-12


@dataclasses.dataclass(frozen=True, eq=False)
class Chain:
    """A unit vector on at least two qubits. No method changes it.

    Attributes:
        state: In canonical form, with quimb's default names for its sites.
        centre: The site of its orthogonality centre.
        truncation: A bound on its distance, as a vector, from the state that it stands for.
    """

    state: "MatrixProductState"
    centre: int
    truncation: float = 0.0

    @classmethod
    def of(cls, sites: Sites, truncation: float = 0.0) -> "Chain":
        """The state with these arrays, whose outer bonds have size 1, scaled to length 1.

        Raises:
            ValueError: If it is zero.
        """
        arrays = [sites[0][0], *sites[1:-1], sites[-1][..., 0]]
        state = quimb_tensor().MatrixProductState(arrays, shape="lpr")
        for site in range(len(sites)):
            # Scaled site by site, since the length of a long chain can overflow.
            length = state[site].norm()
            if not length:
                raise ValueError("The state is zero, so it cannot be scaled to length 1.")
            state[site].modify(data=state[site].data / length)
            if site + 1 < len(sites):
                state.left_canonize_site(site)
        # The way back also cuts every bond down to what its right side can fill.
        return cls(state.right_canonicalize_(), 0, truncation)

    @classmethod
    def zero(cls, n_qubits: int) -> "Chain":
        """|0…0⟩."""
        return cls.of(zero_sites(n_qubits))

    @property
    def n_qubits(self) -> int:
        return int(self.state.L)

    def bond_before(self, site: int) -> int:
        """The size of the bond on the left of a site, which is 1 at either end."""
        return int(self.state.bond_size(site - 1, site)) if 0 < site < self.n_qubits else 1

    def centred(self, site: int) -> "Chain":
        """The same state, with orthonormal arrays on both sides of `site`."""
        state = self.state.canonicalize(site, cur_orthog=self.centre)
        return Chain(state, site, self.truncation)

    def sites(self) -> Sites:
        """The arrays as they are."""
        return sites_of(self.state, range(self.n_qubits))

    def window(self, qubits: range) -> Amplitudes:
        """The whole state as an array with axes (left bond, those qubits, right bond)."""
        return joined(sites_of(self.centred(qubits.start).state, qubits))

    def after(self, gates: Iterable[SiteGate]) -> "Chain":
        """The state after some gates.

        Raises:
            LimitError: If that takes its truncation past `limits.MAX_TRUNCATION`.
        """
        chain = dataclasses.replace(self, state=self.state.copy())
        for gate in gates:
            for adjacent in on_neighbours(gate):
                chain = chain._overwritten_by(adjacent)
            if chain.truncation > limits.MAX_TRUNCATION:
                raise LimitError(
                    f"The state is too entangled near qubit {gate.sites[0]} for a matrix product "
                    f"state: with bonds of at most {limits.MAX_BOND} its truncation is "
                    f"{chain.truncation:.2g}, and the limit is {limits.MAX_TRUNCATION:g}. Use a "
                    "shallower circuit, or number the qubits so that gates join near neighbours."
                )
        return chain

    def _overwritten_by(self, gate: SiteGate) -> "Chain":
        state, sites = self.state, gate.sites
        if len(sites) == 1:
            state.gate_(gate.matrix, sites, contract=True)
            return self
        state.canonicalize_(sites, cur_orthog=self.centre)
        merged = quimb_tensor().tensor_contract(*(state[site] for site in sites)).as_network()
        qubits = [state.site_ind(site) for site in sites]
        rest = merged.gate_inds(gate.matrix, qubits, contract=True).contract()
        bonds = [state.bond(site, site + 1) for site in sites[:-1]]
        truncation = self.truncation
        # quimb's own two-site gates do not say what they drop, and its split does.
        for site, bond in zip(sites, bonds, strict=False):
            report: dict[str, float] = {}
            part, rest = rest.split(
                [index for index in state[site].inds if index != bond],
                bond_ind=bond,
                method="svd",
                absorb="right",
                get="tensors",
                cutoff=_NEGLIGIBLE**2,
                cutoff_mode="sum2",
                max_bond=limits.MAX_BOND,
                info=report,
            )
            state[site].modify(data=part.data, inds=part.inds)
            truncation += float(report["error"])
        state[sites[-1]].modify(data=rest.data, inds=rest.inds)
        return Chain(state, sites[-1], truncation)


def sites_of(state: "MatrixProductState", qubits: range) -> Sites:
    """Some arrays of an open state of quimb's, whatever the order and the names of its indices."""
    sites = []
    for site in qubits:
        tensor = state[site]
        left = tensor.bonds(state[site - 1]) if site else ()
        right = tensor.bonds(state[site + 1]) if site + 1 < state.L else ()
        axes = [tensor.inds.index(index) for index in (*left, state.site_ind(site), *right)]
        sites.append(np.asarray(tensor.data).transpose(axes).reshape(tensor.inds_size(left), 2, -1))
    return sites


def zero_sites(n_qubits: int, bond: int = 1) -> Sites:
    """Qubits in |0⟩, which a bond of this size passes by."""
    return [np.eye(bond)[:, None, :] * np.array([[1.0], [0.0]])] * n_qubits


def joined(sites: Sites) -> Amplitudes:
    """Neighbouring sites as one."""

    def join(left: Amplitudes, right: Amplitudes) -> Amplitudes:
        return np.tensordot(left, right, 1).reshape(len(left), -1, right.shape[2])

    return functools.reduce(join, sites)


def overlap(bra: Sites, ket: Sites) -> complex:
    """⟨bra|ket⟩. Many pairs are taken at a time, where quimb would plan each contraction anew."""
    open_bonds = np.ones((1, 1))
    for left, right in zip(bra, ket, strict=True):
        half_done = (open_bonds @ right.reshape(len(right), -1)).reshape(-1, right.shape[2])
        open_bonds = left.reshape(-1, left.shape[2]).conj().T @ half_done
    return complex(open_bonds.item())


def superposed(first: Sites, second: Sites) -> Sites:
    """The sum of two states."""
    sites = []
    for one, other in zip(first, second, strict=True):
        upper = np.pad(one, ((0, len(other)), (0, 0), (0, other.shape[2])))
        sites.append(upper + np.pad(other, ((len(one), 0), (0, 0), (one.shape[2], 0))))
    sites[0] = sites[0].sum(axis=0, keepdims=True)
    sites[-1] = sites[-1].sum(axis=2, keepdims=True)
    return sites
