"""What the package assumes of the Engine's unpublished client."""

import threading

import grpc
import pytest
from google.api_core import exceptions as statuses

from cirq_subpure.google.engine.internals import Client, attempt
from tests.google.engine_service import PROCESSOR, Refusal


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("UNAVAILABLE", statuses.ServiceUnavailable),
        ("INTERNAL", statuses.ServiceUnavailable),
        ("NOT_FOUND", statuses.NotFound),
        ("RESOURCE_EXHAUSTED", statuses.ResourceExhausted),
    ],
)
def test_a_request_is_sent_once_and_its_refusal_keeps_its_words(service, code, status):
    def refuse(_):
        raise Refusal(grpc.StatusCode[code], "an error: not now")

    service.before["GetQuantumProcessor"] = refuse
    with pytest.raises(status) as caught:
        attempt(Client(service.engine(), PROCESSOR).processor, 20)
    assert caught.value.message == "an error: not now"
    assert service.calls["GetQuantumProcessor"] == 1


def test_silence_is_an_outage(service):
    released = threading.Event()
    service.before["GetQuantumProcessor"] = lambda _: released.wait(30)
    with pytest.raises(statuses.ServiceUnavailable, match="no reply"):
        attempt(Client(service.engine(), PROCESSOR).processor, 0.05)
    released.set()
