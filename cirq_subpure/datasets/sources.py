"""The built-in data sets, and from a name or a path to a `Dataset`."""

import dataclasses
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cirq_subpure import limits
from cirq_subpure.arrays import Integers, Reals
from cirq_subpure.checks import counted, listed, whole_number
from cirq_subpure.datasets import encoding
from cirq_subpure.datasets.encoding import MIN_QUBITS, Dataset, Mask, chunks, flat_if_aligned
from cirq_subpure.datasets.files import reading
from cirq_subpure.datasets.splitting import choose
from cirq_subpure.errors import LimitError
from cirq_subpure.seeds import RandomState, generator

if TYPE_CHECKING:
    from quimb.tensor import MatrixProductState

    from cirq_subpure.backends.states import PreparedStates

# The longest pattern whose number fits an int64.
_NUMBERED_BITS = 62


def count_bars_and_stripes(size: int) -> int:
    """The number of distinct images, without the blank and the full one."""
    size = whole_number("size", size, 2)
    limits.check_states(1, 2 * (size - 1).bit_length())
    return 2 * ((1 << size) - 2)


def bars_and_stripes(
    size: int,
    n_samples: int | None = None,
    *,
    noise: float | None = None,
    random_state: RandomState = None,
) -> tuple[Reals, Integers]:
    """Images of whole columns (bars, +1) or whole rows (stripes, -1), never blank or full.

    Args:
        size: The side of an image.
        n_samples: How many distinct images to draw, half of each class, in random order. By
            default all 2 * (2**size - 2), in a fixed order with the classes alternating.
        noise: Make the pixels ±1 instead of 0 or 1, and add Gaussian noise of this standard
            deviation. Drawn patterns may then repeat.
        random_state: The seed.

    Returns:
        X and y. X is (N, size * size) if `size` is a power of two. Otherwise it is
        (N, size, size), so that padding keeps the cut between row and column.

    Raises:
        ValueError: If `n_samples` is more than the distinct images, without noise.
        LimitError: If the images would be past a stated limit.
    """
    total = count_bars_and_stripes(size)
    size = int(size)
    if noise is not None and not 0 <= noise < np.inf:
        raise ValueError(f"noise must be a standard deviation of 0 or more, got {noise!r}.")
    if n_samples is None and total > limits.MAX_SAMPLES:
        raise LimitError(
            f"There are 2**{size + 1} - 4 images of {size}×{size}, and the limit is "
            f"{limits.MAX_SAMPLES:,} samples. Pass n_samples to draw some of them."
        )
    count = total if n_samples is None else whole_number("n_samples", n_samples, 1)
    if count > total and noise is None:
        raise ValueError(
            f"There are only {total:,} distinct images of {size}×{size}, and n_samples is "
            f"{count:,}. Ask for fewer, or add noise."
        )
    limits.check_states(count, 2 * (size - 1).bit_length())

    rng = generator(random_state)
    if n_samples is None:
        y = np.resize([1, -1], count)
        patterns = _bits(np.arange(count) // 2 + 1, size)
    else:
        y = _balanced_labels(count, rng)
        patterns = np.empty((count, size), dtype=bool)
        for members in (y == 1, y == -1):
            patterns[members] = _draw_patterns(members.sum(), size, noise is not None, rng)
    images = np.empty((count, size, size))
    for chunk in chunks(images):
        lit = np.where(y[chunk, None, None] == 1, patterns[chunk, None], patterns[chunk, :, None])
        images[chunk] = lit if noise is None else rng.normal(2.0 * lit - 1, noise)
    return flat_if_aligned(images), y


def _draw_patterns(count: int, size: int, repeats: bool, rng: np.random.Generator) -> Integers:
    # Leading bits that are distinct and not all equal make the whole pattern so.
    leading = min(size, _NUMBERED_BITS)
    numbers = 1 + rng.choice(2**leading - 2, count, replace=repeats)
    return np.hstack([_bits(numbers, leading), rng.integers(2, size=(count, size - leading))])


def _bits(numbers: Integers, width: int) -> Integers:
    return numbers[:, None] >> np.arange(width)[::-1] & 1


def _balanced_labels(count: int, rng: np.random.Generator) -> Integers:
    return rng.permutation(np.resize([1, -1], count))


def scrambled_products(
    n_qubits: int, depth: int = 3, n_samples: int = 500, random_state: RandomState = None
) -> tuple[Reals, Integers]:
    """Entangled states U†(a ⊗ b) that one ladder U, at random angles, makes products again.

    The real unit vectors a, on the first `n_qubits // 2` qubits, and b point in random directions.
    The label is the sign of ⟨Z⟩ on the first qubit of a, whose size is uniform in [0.5, 1].

    Args:
        n_qubits: The qubits in a state.
        depth: The layers of U.
        n_samples: The number of states, half of each class.
        random_state: The seed. It fixes U, whatever `n_samples` is.

    Returns:
        X, of shape (N, 2**n_qubits), and y.
    """
    n_qubits = whole_number("n_qubits", n_qubits, MIN_QUBITS)
    depth = whole_number("depth", depth, 1)
    n_samples = whole_number("n_samples", n_samples, 1)
    limits.check_states(n_samples, n_qubits, 16)

    rng = generator(random_state)
    angles = rng.uniform(0, 2 * np.pi, depth * n_qubits)
    y = _balanced_labels(n_samples, rng)

    n_a = n_qubits // 2
    z = y * rng.uniform(0.5, 1, n_samples)
    first_qubit = np.sqrt((1 + np.outer(z, [1, -1])) / 2)
    a = first_qubit[:, :, None] * _directions(rng, n_samples, 2, 2 ** (n_a - 1))
    b = _directions(rng, n_samples, 1, 2 ** (n_qubits - n_a))
    products = (a.reshape(n_samples, -1, 1) * b).reshape(n_samples, -1)
    return _apply_inverse_ladder(products, depth, angles), y


def nested_products(
    n_samples: int = 500, depth: int = 1, random_state: RandomState = None
) -> tuple[Reals, None]:
    """States of 8 qubits that allow two rounds of compression: U†((a ⊗ c) ⊗ (b ⊗ c)).

    The first round leaves |0⟩ a ⊗ c + |1⟩ b ⊗ c, which is again a product. The real unit vectors
    a and b, of one qubit, and c, of three, point in random directions, and U is a ladder.

    Args:
        n_samples: The number of states.
        depth: The layers of U.
        random_state: The seed. It fixes U, whatever `n_samples` is.

    Returns:
        X, of shape (N, 256), and None, since the states have no labels.
    """
    n_samples, depth = whole_number("n_samples", n_samples, 1), whole_number("depth", depth, 0)
    limits.check_states(n_samples, 8, 16)
    rng = generator(random_state)
    angles = rng.uniform(0, 2 * np.pi, depth * 8)
    a, b, c = (_directions(rng, n_samples, size) for size in (2, 2, 8))
    products = np.einsum("si,sj,sk,sl->sijkl", a, c, b, c).reshape(n_samples, -1)
    return _apply_inverse_ladder(products, depth, angles), None


def _directions(rng: np.random.Generator, *shape: int) -> Reals:
    vectors = rng.standard_normal(shape)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def _apply_inverse_ladder(states: Reals, depth: int, angles: Reals) -> Reals:
    # Imported late, so that other data is checked before Cirq has loaded.
    import cirq

    from cirq_subpure.circuits.ansatz import ladder_ansatz
    from cirq_subpure.simulation.statevector.program import Program

    ladder = ladder_ansatz(states.shape[1].bit_length() - 1, depth)
    program = Program(ladder.circuit, cirq.LineQubit.range(ladder.n_qubits), ladder.names)
    return program.apply_inverse(states, angles)


def xxz_ground_states(
    n_spins: int,
    n_samples: int = 100,
    *,
    anisotropies: tuple[float, float] = (0.5, 1.5),
    random_state: RandomState = None,
) -> tuple["list[MatrixProductState]", Integers]:
    """Ground states of the open, dimerised chain H = Σ Jᵢ (XX + YY + Δ ZZ), Jᵢ = 1, ½, 1, ...

    They are found by DMRG at bond 16. The label is +1 for Δ > 1, else -1. The middle cut
    splits a strong bond, and so starts at a purity near ½, if half the spins are an odd number.

    Args:
        n_spins: The length of the chain, an even number.
        n_samples: The number of states.
        anisotropies: The range of Δ. One Δ is drawn from each of `n_samples` equal parts of it,
            and the states come in random order.
        random_state: The seed.

    Returns:
        A list of real matrix product states, and y.
    """
    n_spins = whole_number("n_spins", n_spins, 4)
    n_samples = whole_number("n_samples", n_samples, 1)
    if n_spins % 2:
        raise ValueError(
            f"n_spins must be even, got {n_spins}: an odd chain has two ground states."
        )
    low, high = anisotropies
    # Outside this range the ground state is no longer a single, dimerised one.
    if not 0 <= low <= high <= 2:
        raise ValueError(
            f"anisotropies must be (low, high) with 0 <= low <= high <= 2, got {anisotropies!r}."
        )

    # Imported late, since it loads Cirq.
    from cirq_subpure.simulation.mps import xxz

    n_bytes = 2 * 8 * n_samples * n_spins * 2 * xxz.BOND**2
    limits.check_memory(n_bytes, f"{n_samples:,} chains of {n_spins:,} spins")
    deltas = _stratified(low, high, n_samples, generator(random_state))
    return xxz.ground_states(n_spins, deltas), np.where(deltas > 1, 1, -1)


def hidden_spins(
    n_qubits: int, depth: int = 3, n_samples: int = 100, random_state: RandomState = None
) -> "tuple[PreparedStates, Integers]":
    """Independent spins in random directions, hidden by one fixed wall of gates.

    Each spin is an Ry of its own. Each layer of the wall is a fixed Ry of under 0.5 on every qubit,
    and CNOTs on alternate neighbours. The last layer crosses the middle. The mean purity there is
    about 0.75 at a depth of 1 or 2, and 0.63 at 3. The label is the sign of ⟨Z⟩ of the spin before
    the middle, whose size is at least a half.

    Args:
        n_qubits: The length of the line.
        depth: The layers of the wall.
        n_samples: The number of states, half of each class.
        random_state: The seed. It fixes the wall, whatever `n_samples` is.
    """
    # Imported late, so that other data is checked before Cirq has loaded.
    import cirq
    import sympy

    from cirq_subpure.backends.states import PreparedStates

    line = cirq.LineQubit.range(whole_number("n_qubits", n_qubits, MIN_QUBITS))
    n_samples, rng = whole_number("n_samples", n_samples, 1), generator(random_state)
    names, last = [f"spin_{qubit.x}" for qubit in line], n_qubits // 2 - 1
    circuit = cirq.Circuit(cirq.ry(sympy.Symbol(names[qubit.x])).on(qubit) for qubit in line)
    for layer in reversed(range(whole_number("depth", depth, 1))):
        circuit.append(cirq.ry(rng.uniform(-0.5, 0.5)).on(qubit) for qubit in line)
        circuit.append(cirq.CNOT(qubit, qubit + 1) for qubit in line[(last + layer) % 2 : -1 : 2])
    y = _balanced_labels(n_samples, rng)
    angles = rng.uniform(0, 2 * np.pi, (n_samples, n_qubits))
    angles[:, last] = rng.uniform(-np.pi / 3, np.pi / 3, n_samples) + np.pi * (y < 0)
    return PreparedStates(circuit, pd.DataFrame(angles, columns=names)), y


def _stratified(low: float, high: float, count: int, rng: np.random.Generator) -> Reals:
    return low + (high - low) * (rng.permutation(count) + rng.random(count)) / count


def digits() -> tuple[Reals, Integers]:
    """scikit-learn's 1797 handwritten digits: (N, 64) pixels from 0 to 16, and the digit."""
    # scikit-learn takes a second to import.
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    return np.ascontiguousarray(X, dtype=np.float64), y.astype(np.int64)


def ising_ground_states(
    n_qubits: int,
    n_samples: int = 200,
    *,
    fields: tuple[float, float] = (0.5, 1.5),
    random_state: RandomState = None,
) -> tuple[Reals, Integers]:
    """Ground states of the open transverse-field Ising chain, H = -Σ Z_i Z_{i+1} - h Σ X_i.

    Each is the ground state that is even under flipping every spin, with positive amplitudes.
    The label is the phase of the infinite chain: +1 (ferromagnet) for h < 1, else -1.

    Args:
        n_qubits: The length of the chain.
        n_samples: The number of states.
        fields: The range of h. One h is drawn from each of `n_samples` equal parts of it, and
            the states come in random order.
        random_state: The seed.

    Returns:
        X, of shape (N, 2**n_qubits), and y.
    """
    n_qubits = whole_number("n_qubits", n_qubits, MIN_QUBITS)
    n_samples = whole_number("n_samples", n_samples, 1)
    low, high = fields
    if not 0 <= low <= high < np.inf:
        raise ValueError(f"fields must be (low, high) with 0 <= low <= high, got {fields!r}.")
    # The sparse Hamiltonian and the Lanczos vectors weigh about as much as these extra states.
    limits.check_states(n_samples, n_qubits, 8 * (1 + (4 * n_qubits + 12) / n_samples))

    # Imported late, since other data has no use for them.
    from scipy import sparse
    from scipy.sparse.linalg import eigsh

    h = _stratified(low, high, n_samples, generator(random_state))

    # At weak field the odd state is all but degenerate, so solve in the even sector alone. Its
    # basis is |s> + |not s> for each s with qubit 0 clear, where X on qubit 0 flips all the rest.
    half = 2 ** (n_qubits - 1)
    basis = np.arange(half)
    walls = _bits(basis ^ (basis >> 1), n_qubits - 1).sum(axis=1)
    coupling = sparse.diags_array(2.0 * walls - (n_qubits - 1), format="csr")
    flips = np.array([half - 1, *(1 << bit for bit in range(n_qubits - 1))])
    flipped = (basis[:, None] ^ flips).ravel()
    field = sparse.csr_array((np.ones(len(flipped)), (basis.repeat(n_qubits), flipped)))

    X = np.empty((n_samples, 2 * half))
    for state, strength in zip(X, h, strict=True):
        _, vectors = eigsh(coupling - strength * field, k=1, which="SA", v0=np.ones(half))
        # By Perron-Frobenius every amplitude has the same sign.
        state[:half] = np.abs(vectors[:, 0]) / np.sqrt(2)
        state[half:] = state[:half][::-1]
    return X, np.where(h < 1, 1, -1)


Spec = str | os.PathLike[str]
_MOST_IMAGES = 1000


def _bas(n_samples: int | None, seed: int, size: int) -> Dataset:
    total = count_bars_and_stripes(size)
    if n_samples is None and total > _MOST_IMAGES:
        n_samples = _MOST_IMAGES
    X, y = bars_and_stripes(size, n_samples, random_state=seed)
    share = "all " if len(X) == total else ""
    note = f"Bars and Stripes: {share}{len(X):,} distinct images of {size}×{size}."
    # The paper holds out 108 of its 508 images.
    return _papers_images(X, y, size, note, 108 / 508 if len(X) == total == 508 else 0.2)


def _noisy_bas(n_samples: int | None, seed: int, size: int, sigma: float) -> Dataset:
    X, y = bars_and_stripes(size, n_samples or 1200, noise=sigma, random_state=seed)
    note = f"Bars and Stripes: {len(X):,} images of {size}×{size}, ±1 with noise σ = {sigma:g}."
    return _papers_images(X, y, size, note, 200 / 1200)


def _papers_images(X: Reals, y: Integers, size: int, note: str, test_size: float) -> Dataset:
    depth = 3 if size <= 8 else 5
    return Dataset(X, y, notes=[note], image_shape=(size, size), test_size=test_size, depth=depth)


def _digits(n_samples: int | None, seed: int) -> Dataset:
    note = "1,797 handwritten digits of 8×8."
    return Dataset(*digits(), notes=[note], image_shape=(8, 8), test_size=397 / 1797)


def _states(generate: Callable[..., tuple[Any, Integers]], note: str) -> Callable[..., Dataset]:
    """Builds what `generate` gives for a name's arguments, which also fill in the `note`."""

    def build(n_samples: int | None, seed: int, *arguments: int) -> Dataset:
        count = {} if n_samples is None else {"n_samples": n_samples}
        X, y = generate(*arguments, **count, random_state=seed)
        X = np.fromiter(X, object) if isinstance(X, list) else X
        return Dataset(X, y, notes=[f"{len(X):,} {note.format(*arguments)}."])

    return build


_SCRAMBLED = "product states of {} qubits, scrambled by a ladder of depth {}"
_ISING = "Ising ground states of {} qubits, at fields from 0.5 to 1.5"
_SPINS = "states of {} independent spins, behind a wall of depth {}"
_XXZ = "dimerised XXZ ground states of {} spins, at Δ from 0.5 to 1.5"
# How each is written, what builds it, and the defaults of its arguments.
_BUILT_IN: dict[str, tuple[Callable[..., Dataset], list[float]]] = {
    "bas:SIZE": (_bas, [8]),
    "noisy-bas:SIZE[:SIGMA]": (_noisy_bas, [4, 0.5]),
    "scrambled:QUBITS[:DEPTH]": (_states(scrambled_products, _SCRAMBLED), [6, 3]),
    "digits": (_digits, []),
    "ising:QUBITS": (_states(ising_ground_states, _ISING), [8]),
    "spins:QUBITS[:DEPTH]": (_states(hidden_spins, _SPINS), [100, 3]),
    "xxz:SPINS": (_states(xxz_ground_states, _XXZ), [102]),
}


def resolve(
    spec: Spec,
    *,
    label: str | int | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    drop: Sequence[int | str] = (),
    keep: Sequence[int | str] = (),
    n_samples: int | None = None,
    seed: int = 0,
    resize: int | None = None,
    classes: Sequence[object] | None = None,
) -> Dataset:
    """Builds or reads the data that `spec` names.

    Args:
        spec: `bas:SIZE`, `noisy-bas:SIZE[:SIGMA]`, `scrambled:QUBITS[:DEPTH]`, `digits`,
            `ising:QUBITS`, `spins:QUBITS[:DEPTH]`, `xxz:SPINS`, or the path of anything that
            `load` reads. SIGMA is 0.5 by default, and DEPTH 3.
        label: A file's label column, by name or position.
        header: Whether a file's table has a header. By default its cells decide.
        decimal: A file's decimal mark, "." or ",". By default its numbers decide.
        drop: A file's columns to leave out, each given as `label` is.
        keep: A file's columns to keep as features, though they look like ids or dates.
        n_samples: How many samples to generate or, from digits or a file, to draw with the classes
            in proportion. By default `bas` has all its images up to 1000, `noisy-bas` 1200,
            `scrambled` 500, `ising` 200 and `xxz` 100.
        seed: The seed for generating and drawing.
        resize: Resize the images, or rows of square width, to this side.
        classes: Keep only these labels, given as text or numbers.

    Raises:
        FileNotFoundError: If `spec` is neither a built-in name nor a path; lists the names.
        ValueError: If the data cannot be read, or an option does not fit it.
    """
    if n_samples is not None:
        n_samples = whole_number("n_samples", n_samples, 1)
    if built_in := _parse(spec):
        build, arguments = built_in
        if label is not None:
            raise ValueError(f"{spec} has its own labels, so leave out label={label!r}.")
        if header is not None or decimal is not None or drop or keep:
            raise ValueError(f"{spec} is not a file, so leave out header, decimal, drop and keep.")
        dataset = dataclasses.replace(build(n_samples, seed, *arguments), name=str(spec))
        if Path(spec).exists():
            dataset.notes.append(f"This is the built-in data; write ./{spec} for the path.")
        # The others have generated just that many.
        if build is not _digits:
            n_samples = None
        if resize is not None:
            if not isinstance(dataset.X, np.ndarray) or dataset.X.dtype == object:
                raise ValueError(f"{spec} holds no images, so leave out resize={resize!r}.")
            dataset = encoding.resize_dataset(dataset, resize)
    else:
        _locate(spec)
        dataset = reading.read(
            spec, label, header=header, decimal=decimal, drop=drop, keep=keep, resize=resize
        )
    return narrow(dataset, classes, n_samples, seed)


def narrow(
    dataset: Dataset, classes: Sequence[object] | None, n_samples: int | None, seed: int
) -> Dataset:
    """Keeps some classes, and then draws some samples. The arguments are those of `resolve`."""
    if classes is not None:
        dataset = _keep_classes(dataset, classes)
    if n_samples is not None and n_samples != len(dataset.X):
        dataset = _draw(dataset, n_samples, seed)
    return dataset


def source_fingerprint(spec: Spec) -> str:
    """Identifies data without parsing it: a built-in's `spec`, or a hash of the bytes at a path.

    Raises:
        FileNotFoundError: As `resolve` does.
    """
    if _parse(spec):
        return str(spec)
    path, part = _locate(spec)
    digest = hashlib.sha256((part or "").encode())
    for file in reading.files_under(path) if path.is_dir() else [path]:
        # Within a folder the names matter too: they give the labels and the order.
        digest.update(os.fsencode(file.relative_to(path).as_posix()))
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def _parse(spec: Spec) -> tuple[Callable[..., Dataset], list[float]] | None:
    """What builds the built-in data that `spec` names, if it names any, and its arguments."""
    if not isinstance(spec, str):
        return None
    name, *words = spec.strip().lower().split(":")
    for usage, (build, defaults) in _BUILT_IN.items():
        if usage.partition(":")[0] == name:
            try:
                given = [type(defaults[at])(word) for at, word in enumerate(words)]
            except (ValueError, IndexError):
                raise ValueError(f"Cannot read the data name {spec!r}. Write {usage}.") from None
            return build, given + defaults[len(given) :]
    return None


def _locate(spec: Spec) -> tuple[Path, str | None]:
    try:
        return reading.locate(spec)
    except FileNotFoundError:
        raise FileNotFoundError(
            f"There is no file or built-in data named {os.fspath(spec)!r}. Give a path, or one of "
            f"{', '.join(_BUILT_IN)}."
        ) from None


def _keep_classes(dataset: Dataset, classes: Sequence[object]) -> Dataset:
    if dataset.y is None:
        raise ValueError(f"{dataset.name} has no labels to keep classes by. Name its label column.")
    codes, found = pd.factorize(dataset.y, sort=True)
    labels = found.tolist()
    if isinstance(classes, str) or len(classes) == 0:
        raise ValueError(f"classes must be a list of some of {listed(labels)}, got {classes!r}.")
    kept = sorted({_find_class(wanted, labels, dataset.name) for wanted in classes})
    rows = np.isin(codes, kept)
    names = listed(labels[code] for code in kept)
    note = f"Kept the {counted(int(rows.sum()), 'sample')} of classes {names}."
    return _subset(dataset, rows, f"classes {names}", note)


def _find_class(wanted: object, labels: list[object], name: str) -> int:
    def loosely(label: object) -> object:
        try:
            return float(str(label))
        except ValueError:
            return str(label).strip().casefold()

    for key in (str, loosely):
        matches = [code for code, label in enumerate(labels) if key(label) == key(wanted)]
        if len(matches) == 1:
            return matches[0]
    raise ValueError(f"{name} has no class {wanted!r}. Its classes are {listed(labels)}.")


def _draw(dataset: Dataset, n_samples: int, seed: int) -> Dataset:
    total = len(dataset.X)
    if n_samples > total:
        raise ValueError(
            f"{dataset.name} has {counted(total, 'sample')}, and n_samples is {n_samples:,}. "
            "Ask for fewer."
        )
    rows, _ = choose(np.arange(total), dataset.y, n_samples, generator(seed))
    note = f"Drew {n_samples:,} of the {total:,} samples at random."
    return _subset(dataset, rows, f"{n_samples:,} drawn", note)


def _subset(dataset: Dataset, rows: Mask, qualifier: str, note: str) -> Dataset:
    # The name changes because a later error's row number no longer counts rows of the source.
    return dataclasses.replace(
        dataset,
        X=dataset.X[rows],
        y=None if dataset.y is None else dataset.y[rows],
        name=f"{dataset.name}, {qualifier}",
        notes=[*dataset.notes, note],
    )
