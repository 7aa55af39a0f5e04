"""The paper's method: purify two halves, and fold them."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, Self, cast

import cirq
import numpy as np
import pandas as pd

from cirq_subpure.backends.encoded import Encoded
from cirq_subpure.backends.protocol import Backend
from cirq_subpure.backends.states import Data, InputForm, States, as_given, reordered
from cirq_subpure.circuits.ansatz import Ansatz
from cirq_subpure.circuits.codec import FittedEncoder
from cirq_subpure.circuits.cut import Cut, Order, Subsystem, numbers_of
from cirq_subpure.circuits.stage_2 import ANY_OUTCOME, ONE_OUTCOME, PER_SAMPLE, Fold, Stage2
from cirq_subpure.models.compressor import Compressor
from cirq_subpure.options.settings import OPTIONS, Settings
from cirq_subpure.training import stage_1
from cirq_subpure.training.stage_1 import Task


@dataclasses.dataclass(repr=False, eq=False)
class SubsystemEncoder(Compressor):
    """Compresses n qubits to max(n_a, n − n_a) + 1 by purifying two halves and folding them.

    Args:
        ansatz: "ladder" (the paper's), "brick", "complex-ladder", "complex-brick", "wall", "cone",
            "dense" (the best unitary of any depth), an `Ansatz`, or a symbolic circuit. "auto" is
            the ladder, or on a patch of grid qubits or past 30 qubits the cone, or for the fidelity
            cost the wall, and is complex for complex data. So is the cone from shots, or where that
            is clearly purer. On a patch, all but "dense" keep to its couplers.
            "dense" is a matrix on up to 11 qubits, and needs the exact backend.
        fold: "one-outcome" keeps the shots where B reads one fitted outcome. "any-outcome" keeps
            them all, and a decoded state takes three copies. "auto" is the first unless that takes
            over nine, on average over the training data. "per-sample" is the paper's, which
            chooses an outcome and an index qubit for each sample, from many copies of it.
        depth: The layers of a named ansatz, or "auto" to add layers until held-out purity stops
            improving. By default "auto", but 3 from shots, past 30 qubits, with `initial_angles`
            and with an `optimizer` that is a function. "auto" tries 1 to 6, 8, 10, 12, 16, 20 and
            24 layers on four fifths of the data, until the rest is pure or three depths gain under
            0.002. In place of 3, a cone gets 2 if two couplers cross the cut, and 1 if more do.
        n_a: The qubits in A; half by default, rounded down.
        subsystem: The qubits of A, if not the first: numbers, or the data's own qubits. A named
            ansatz and `blocks` then run along A's qubits and on along B's, each in rising order.
        blocks: Purify more than two blocks: the most qubits in one (1 for single qubits), or a
            list of their sizes. `purity` is then the blocks' mean.
        cost: "purity" (the paper's Eq. 2), "entropy" (Eq. 1), or the round trip's "fidelity",
            which needs no alignment. The last two need the exact backend.
        optimizer: "lbfgs", "gd", "adam", "adaptive", "spsa" or "rotosolve". "auto" is "lbfgs" on
            the exact backend. On a sampled one it races several starts, at two points a sample.
            "adaptive" is Adam with more shots whenever noise turns the gradient around. "rotosolve"
            needs each symbol to be the angle of one rotation. Or a function `(objective, angles) ->
            angles` that minimises the loss which `objective.value(angles)` and
            `objective.value_and_gradient(angles)` give. It is called once for each start. If
            `max_steps` evaluations or the budget run out, the fit ends at the best angles so far.
        initial_angles: The first start, and by default the only one: an array in the order of the
            ansatz's symbols, or a mapping or resolver with a value for each.
        callback: Called with each `Step`. If it raises StopIteration, training ends there. A fit
            that was stopped is trained again as a new run, unless its shots were paid for.
        restarts: The most starting points. This and the next three default by optimiser.
        max_steps: The most steps from one start. The dense ansatz takes them in rounds of 25.
        learning_rate: The first step size.
        batch_size: The samples in a step. L-BFGS uses it only to screen starts.
        fine_tune: Finish by training on round-trip fidelity itself, which costs some acceptance. By
            default only the dense ansatz does, when it purifies two halves. It needs the exact
            backend.
        align: Whether to end with shallow gates on each half that raise Stage 2's acceptance.
            A fold with any outcome has none.
        train_on: "exact" fits by simulation, whatever backend the model is measured on.
        warm_start: Train the fitted circuit further, on this or another backend. The ansatz, depth
            and subsystem cannot change.
        backend: Exact by default, or a `Sampled`. It may be changed after fitting.
        store: A `Store`, or its path, that records the fit and resumes it if interrupted.
        random_state: A seed.

    Attributes:
        circuit_: The fitted circuit, alignment included, on `cirq.LineQubit.range(n_qubits_)`.
        ansatz_: The ansatz that was trained.
        angles_: The values of its symbols.
        subsystem_: The numbers of A's qubits.
        fold_: The kind of fold that was fitted.
        depth_: Its layers, if it is a named one.
        depths_: With `depth="auto"`, the held-out purity at each depth tried.
        history_: A row for each step of training.
        n_qubits_: The qubits before compression.
        n_qubits_out_: The qubits after.
        n_qubits_run_: The most qubits that Stage 1 ran at once in training. A light cone of a wide
            register has few, and each bond at its ends counts as the qubits that hold it.
        run_id_: The run in `store`.
    """

    ansatz: str | Ansatz | cirq.AbstractCircuit = Settings.ansatz
    _: dataclasses.KW_ONLY
    fold: str = Settings.fold
    depth: int | str | None = Settings.depth
    n_a: int | None = None
    subsystem: Subsystem | None = None
    blocks: int | Sequence[int] | None = None
    cost: str = Settings.cost
    fine_tune: bool | None = None
    align: bool = Settings.align

    def cut_of(self, states: States) -> tuple[Cut, tuple[int, ...] | None]:
        """The cut, and the numbers of A's qubits unless they are the first."""
        n_a = cast(int | None, OPTIONS["n_a"].check(self.n_a))
        if self.subsystem is None:
            return Cut.of(states.n_qubits, n_a), None
        numbers = numbers_of(self.subsystem, as_given(states).qubits)
        if n_a not in (None, len(numbers)):
            raise ValueError(
                f"subsystem has {len(numbers)} qubits, and n_a is {n_a}. Leave n_a out."
            )
        are_first = numbers[-1] < len(numbers)
        return Cut.of(states.n_qubits, len(numbers)), None if are_first else numbers

    def planned_stage_2(self, states: States) -> Stage2:
        return Fold(
            self.cut_of(states)[0], ANY_OUTCOME if self.fold == ANY_OUTCOME else ONE_OUTCOME, 0
        )

    def _divided(self, task: Task) -> Task:
        cut, subsystem = self.cut_of(task.states)
        states = reordered(task.states, Order.of(subsystem or (), cut.n_qubits))
        blocks, kind = cut.blocks(self.blocks), task.settings.fold
        fold = Fold(cut, kind) if kind in (ANY_OUTCOME, PER_SAMPLE) else Fold(cut, ONE_OUTCOME, 0)
        return dataclasses.replace(
            task, states=states, cut=cut, subsystem=subsystem, blocks=blocks, stage_2s=[fold]
        )

    def _finished(self, task: Task, trained: FittedEncoder) -> FittedEncoder:
        fitted = stage_1.with_fold(task, trained)
        return stage_1.fine_tune(task, fitted) if task.settings.fine_tune else fitted

    def _inputs(self, task: Task, start: FittedEncoder | None) -> dict[str, object]:
        in_a = None if self.subsystem is None else _spelt(task.subsystem or task.cut.halves[0])
        return super()._inputs(task, start) | {"subsystem": in_a}

    def _warm_start(self, task: Task) -> FittedEncoder | None:
        start = super()._warm_start(task)
        if start is None:
            return None
        if start.subsystem != task.subsystem:
            raise ValueError(
                "warm_start trains the fitted circuit further, so subsystem cannot change from "
                f"{list(self.subsystem_)} to {self.subsystem!r}. Set warm_start=False."
            )
        return dataclasses.replace(
            start, cut=task.cut, blocks=task.blocks, stage_2=task.stage_2s[0], subsystem=None
        )

    @property
    def subsystem_(self) -> tuple[int, ...]:
        return self.fitted_.order.qubits[: self.fitted_.cut.n_a]

    @property
    def fold_(self) -> str:
        return self.fitted_.stage_2.kind

    def score(self, X: Data, y: object = None, *, backend: Backend | None = None) -> float:
        """The mean purity after encoding."""

        def measure(backend: Backend, states: States) -> pd.DataFrame:
            probe = backend.purity_probe(states, self.fitted_.ansatz, self.fitted_.blocks)
            return probe.estimate(self.angles_)

        return float(self._measured("score", measure, X, backend)["purity"].mean())

    def block_purities(self, X: Data, *, backend: Backend | None = None) -> pd.DataFrame:
        """The purity of each block after encoding. From shots, one swap test gives them all.

        Returns:
            A row for each `sample` and `block` (from 0): the numbers of the block's `qubits`, its
            `purity`, and the `stderr` of that. With `blocks=1` a block is a qubit. B's purity is
            NaN wherever `evaluate` has no `purity_b`.
        """
        samples = self._measured(
            "block purities", lambda on, states: on.block_purities(states, self.fitted_), X, backend
        )
        order, blocks = self.fitted_.order.qubits, self.fitted_.blocks
        rows = pd.MultiIndex.from_product([samples.index, pd.RangeIndex(len(blocks), name="block")])
        qubits = [order[block.start : block.stop] for block in blocks]
        frame = pd.DataFrame({"qubits": qubits * len(samples)}, rows).reset_index()
        for name, suffix in ("purity", ""), ("stderr", "_stderr"):
            columns = [f"block_{i}{suffix}" for i in range(len(blocks))]
            frame[name] = samples.reindex(columns=columns).to_numpy().ravel()
        frame.attrs = samples.attrs
        return frame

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

    def _set_input_form(self, form: InputForm) -> None:
        super()._set_input_form(form)
        if self.subsystem is not None:
            self.settings_["subsystem"] = _spelt(self.subsystem_)

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        # Releases 0.1 and 0.2 had only the paper's fold.
        return super().from_dict(state | {"settings": {"fold": PER_SAMPLE, **state["settings"]}})


def _spelt(qubits: Iterable[int]) -> str:
    return ",".join(map(str, qubits))
