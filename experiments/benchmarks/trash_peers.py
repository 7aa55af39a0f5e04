"""The autoencoder's exact loss and its gradient, here and in hand-tuned JAX.

The whole wall at random angles, on random real states, in float64. The figure is the mean chance
that the last n/2 − 1 qubits read 0. Each maker returns a function from angles, a row for each layer
of rotations, to that figure and its gradient.
"""

import functools

import numpy as np

import cirq_subpure as sp
from cirq_subpure.backends.states import States
from cirq_subpure.circuits.stage_2 import Trash


def ours(states, n, depth):
    trash = Trash(n, tuple(range(n // 2 + 1, n)))
    probe = sp.Exact().trash_probe(States.of(states), sp.wall_ansatz(n, depth), trash)
    return lambda angles: probe.value_and_gradient(angles.ravel(), None, None)


def jax_hand(states, n, depth):
    """Ry fused four qubits at a time, CZs as signs, and like ours no more rows than amplitudes."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    bits = np.arange(2**n)[:, None] >> np.arange(n)[::-1] & 1
    both = bits[:, :-1] & bits[:, 1:]
    signs = [1.0 - 2 * (both[:, first::2].sum(axis=1, keepdims=True) % 2) for first in (1, 0)]
    rows = np.linalg.qr(states, mode="r") if len(states) > 2**n else states

    def kept(angles, psi):  # psi has shape (2**n, rows)
        c, s = jnp.cos(angles / 2), jnp.sin(angles / 2)
        for index, layer in enumerate(jnp.stack([c, -s, s, c], -1).reshape(-1, n, 2, 2)):
            for q in range(0, n, 4):
                block = functools.reduce(jnp.kron, layer[q : q + 4])
                psi = jnp.einsum("ab,ibj->iaj", block, psi.reshape(2**q, len(block), -1))
            if index < 2 * depth:
                psi = psi.reshape(2**n, -1) * signs[index % 2]
        return (psi.reshape(2 ** (n // 2 + 1), -1, len(rows))[:, 0] ** 2).sum() / len(states)

    step, columns = jax.jit(jax.value_and_grad(kept)), jax.device_put(rows.T.copy())
    return lambda angles: tuple(map(np.asarray, step(angles, columns)))  # asarray waits for JAX.
