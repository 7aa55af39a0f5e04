"""Finding the device and the calibration that jobs are to run on."""

import cirq_google
from cirq_google.cloud import quantum

from cirq_subpure.google.engine.calls import Calls, NotFoundError
from cirq_subpure.google.engine.device import CalibratedDevice, DeviceSelector, Revision
from cirq_subpure.google.engine.internals import Client

# Nothing is at stake before the first job, so a dead network is reported soon.
_SECONDS_TO_CONNECT = 60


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
    if config_name or revision or default.config_alias:
        config_name = config_name or default.config_alias or "default"
        revision = revision or _default_revision(default)
        config = calls.send(client.config, config_name, revision)
        if config is None:
            raise ValueError(
                f"{name} has no device configuration {config_name!r} in {revision}. "
                "Pass a device_config_name from Engine.list_processor_configs()."
            )
        device = _configured(config, config_name, revision)
    else:
        current = calls.send(client.current_calibration)
        metrics = current.data.value if current else b""
        device = CalibratedDevice(processor.device_spec.value, metrics, DeviceSelector())
    if not device.specification:
        raise ValueError(
            f"The Engine has no device specification for {name}, so nothing can be compiled "
            "for it. Choose another processor or device_config_name."
        )
    return device


def _default_revision(key: quantum.DeviceConfigKey) -> Revision:
    if key.snapshot_id:
        return cirq_google.engine.Snapshot(key.snapshot_id)
    return cirq_google.engine.Run(key.run or "current")


def _configured(
    config: quantum.QuantumProcessorConfig, config_name: str, revision: Revision
) -> CalibratedDevice:
    if isinstance(revision, cirq_google.engine.Run):
        selector = DeviceSelector(run_name=revision.id, device_config_name=config_name)
    else:
        selector = DeviceSelector(snapshot_id=revision.id, device_config_name=config_name)
    return CalibratedDevice(
        config.device_specification.value, config.characterization.value, selector
    )
