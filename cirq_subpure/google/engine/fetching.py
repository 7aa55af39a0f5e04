"""Finding the device and the calibration that jobs are to run on."""

import re
import warnings

import cirq_google
from cirq_google.cloud import quantum

from cirq_subpure.google.engine.calls import Calls, NotFoundError
from cirq_subpure.google.engine.device import CalibratedDevice, DeviceSelector, Revision
from cirq_subpure.google.engine.internals import Client

# Nothing is at stake before the first job, so a dead network is reported soon.
_SECONDS_TO_CONNECT = 60
# The name of the run, and of the configuration, where the processor gives none.
_DEFAULT = "default"
_SNAPSHOT = re.compile(r"/configSnapshots/(?P<id>[^/]+)/")


def fetch_device(
    client: Client, config_name: str | None, revision: Revision | None, deadline: float
) -> CalibratedDevice:
    """The device and the calibration of a configuration.

    Args:
        client: Names the processor.
        config_name: The configuration, or None for the processor's own.
        revision: The run or snapshot to take it from, or None for the processor's own.
        deadline: The most seconds to wait.

    Raises:
        ValueError: If there is no such processor or configuration, or it has no device.
        SamplerError: If the Engine cannot be reached, or refuses.
    """
    name = client.processor_id
    seconds = min(deadline, _SECONDS_TO_CONNECT)
    calls = Calls(seconds, f"fetching the processor {name}", "Check the network and try again.")
    try:
        processor = calls.send(client.processor)
    except NotFoundError:
        raise ValueError(
            f"The project {client.project_id} has no processor {name!r}. "
            "Engine.list_processors() lists those that it may use."
        ) from None

    default = processor.default_device_config_key
    is_named = bool(config_name or revision or default.config_alias)
    config_name = config_name or default.config_alias or _DEFAULT
    revision = revision or _default_revision(default)
    config = calls.send(client.config, config_name, revision)
    if config is not None:
        device = _configured(config, config_name, revision)
    elif is_named:
        raise ValueError(
            f"{name} has no device configuration {config_name!r} in {revision}. "
            "Pass a device_config_name from Engine.list_processor_configs()."
        )
    else:
        metrics = _current_metrics(client, calls)
        device = CalibratedDevice(processor.device_spec.value, metrics, DeviceSelector())

    if not device.specification:
        raise ValueError(
            f"The Engine has no device specification for {name}, so nothing can be compiled "
            "for it. Choose another processor or device_config_name."
        )
    if not device.metrics:
        warnings.warn(
            f"The Engine has no calibration for {name}, so circuits may be placed on poor qubits "
            "and dead couplers. Choose a device_config_name that has one, or pass qubits.",
            stacklevel=2,
        )
    return device


def _current_metrics(client: Client, calls: Calls) -> bytes:
    """The calibration of a processor that has no configurations; empty if it has none."""
    try:
        metrics: bytes = calls.send(client.current_calibration).data.value
    except NotFoundError:
        return b""
    return metrics


def _default_revision(key: quantum.DeviceConfigKey) -> Revision:
    if key.snapshot_id:
        return cirq_google.engine.Snapshot(key.snapshot_id)
    return cirq_google.engine.Run(key.run or _DEFAULT)


def _configured(
    config: quantum.QuantumProcessorConfig, config_name: str, revision: Revision
) -> CalibratedDevice:
    # A run moves on with each recalibration. The snapshot that it stands at now never changes.
    snapshot = _SNAPSHOT.search(config.name)
    if snapshot is not None:
        revision = cirq_google.engine.Snapshot(snapshot["id"])
    if isinstance(revision, cirq_google.engine.Run):
        selector = DeviceSelector(run_name=revision.id, device_config_name=config_name)
    else:
        selector = DeviceSelector(snapshot_id=revision.id, device_config_name=config_name)
    return CalibratedDevice(
        config.device_specification.value, config.characterization.value, selector
    )
