"""Google's virtual processors: a real device's layout and calibration, simulated here."""

import functools
from typing import Unpack

import cirq
import cirq_google
from cirq_google.engine import virtual_engine_factory as factory

from cirq_subpure.google.backend import Processor, ProcessorOptions
from cirq_subpure.simulation.sampler.simulator import SweepSimulator


def virtual(
    name: str = "willow_pink",
    repetitions: int = 1000,
    seed: int | None = None,
    *,
    max_repetitions: int | None = None,
    cross_check: bool = False,
    **options: Unpack[ProcessorOptions],
) -> Processor:
    """A backend with Google's noise model of a processor. It needs no account and no network.

    Args:
        name: "willow_pink", "weber" or "rainbow".
        repetitions: The shots at each point behind a reported figure.
        seed: Makes the shots repeatable.
        max_repetitions: A budget for all shots, calibration included. See `Sampled`.
        cross_check: Sample on Google's own virtual engine in place of `SweepSimulator`. It is far
            slower, and slower still without qsimcirq.
        **options: Those of `Processor`, such as `mitigate`, `loader_infidelity` and `qubits`.

    Raises:
        ValueError: If there is no such processor, or it lacks a pinned or excluded qubit.
    """
    if name not in (names := factory.list_virtual_processors()):
        raise ValueError(f"There is no virtual processor {name!r}. Choose from {', '.join(names)}.")
    device, calibration, noise = _load(name)
    sampler: cirq.Sampler
    if cross_check:
        engine = factory.create_default_noisy_quantum_virtual_machine(name, seed=seed)
        sampler = engine.get_sampler(name)
    else:
        sampler = SweepSimulator(seed, noise)
    return Processor(
        sampler,
        device,
        calibration,
        repetitions,
        name=f"qvm:{name}",
        max_repetitions=max_repetitions,
        **options,
    )


@functools.cache
def _load(name: str) -> tuple[cirq_google.GridDevice, cirq_google.Calibration, cirq.NoiseModel]:
    return (
        factory.create_device_from_processor_id(name),
        factory.load_median_device_calibration(name),
        cirq_google.NoiseModelFromGoogleNoiseProperties(factory.load_device_noise_properties(name)),
    )
