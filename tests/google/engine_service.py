"""A Quantum Engine on loopback, for the real client to talk to, with faults to order.

It follows Cirq's docs and source, and not this package:

- docs/google/calibration.md: the names of the metrics, and that a snapshot never changes.
- docs/google/best_practices.ipynb: a pair with no two-qubit metric supports no gate.
- docs/google/concepts.ipynb: 5 minutes and 1,500,000 shots a job; many jobs to a program; the
  kinds of time slot.
- cloud/quantum_v1alpha1/types/quantum.py: a job's timing, and a processor's health.
- engine/engine_processor.py: the filter on time slots.
- engine/processor_config.py: the reply about a configuration names its snapshot.
- engine/engine_client.py: the default run and configuration are both called "default".
- engine/engine_validator.py: 10 MB a message.

They do not say how the service words a refusal, or how it ends a job at the time limit, so those
replies are guesses.
"""

import collections
import concurrent.futures
import dataclasses
import datetime
import functools
import gzip
import itertools
import threading
import time

import cirq
import cirq_google
import grpc
from cirq_google.api import v2
from cirq_google.cloud import quantum
from cirq_google.cloud.quantum_v1alpha1.services.quantum_engine_service import transports
from cirq_google.engine import util, virtual_engine_factory
from google.auth.credentials import AnonymousCredentials

from cirq_subpure.simulation.sampler.simulator import SweepSimulator

PROJECT = "lab"
PROCESSOR = "willow_pink"
State = quantum.ExecutionStatus.State
_PROCESSOR_NAME = f"projects/{PROJECT}/processors/{PROCESSOR}"
CZ_ERROR = "cz_inferred_gate_error_pauli"
# The documented metrics, each with the one in Cirq's bundled calibration that gives it values.
_METRICS = {
    "zero_error": "single_qubit_p00_error",
    "one_error": "single_qubit_p11_error",
    "sq_rb_pauli_error": "single_qubit_rb_pauli_error_per_gate",
    CZ_ERROR: "two_qubit_parallel_cz_gate_xeb_pauli_error_per_cycle",
}
_MAX_SECONDS, _MAX_SHOTS, _MAX_BYTES = 300, 1_500_000, 10_000_000
_METHODS = {
    "GetQuantumProcessor": "_get_processor",
    "GetQuantumProcessorConfig": "_get_config",
    "ListQuantumTimeSlots": "_list_time_slots",
    "GetQuantumCalibration": "_get_calibration",
    "CreateQuantumProgram": "_create_program",
    "CreateQuantumJob": "_create_job",
    "GetQuantumJob": "_get_job",
    "GetQuantumResult": "_get_result",
}


def engine_at(port, credentials=None):
    """The real client, in its default streaming mode, aimed at a port of this machine."""
    options = [
        ("grpc.enable_http_proxy", 0),
        ("grpc.max_receive_message_length", -1),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 100),
    ]

    def transport(**_):
        channel = grpc.aio.insecure_channel(f"127.0.0.1:{port}", options)
        return transports.QuantumEngineServiceGrpcAsyncIOTransport(channel=channel)

    arguments = {"credentials": credentials or AnonymousCredentials(), "transport": transport}
    return cirq_google.Engine(PROJECT, service_args=arguments)


@functools.cache
def _chip():
    specification = virtual_engine_factory.create_device_spec_from_processor_id(PROCESSOR)
    calibration = cirq_google.engine.load_median_device_calibration(PROCESSOR)
    return specification, cirq_google.GridDevice.from_proto(specification), calibration


def moment(seconds):
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC)


class Refusal(Exception):
    """Raised in a handler or a fault to answer with a gRPC status."""

    def __init__(self, code=grpc.StatusCode.UNAVAILABLE, message="try again later"):
        self.code, self.message = code, message


@dataclasses.dataclass
class Execution:
    """A job that the service ran, and so would charge for."""

    job: quantum.QuantumJob
    circuit: cirq.Circuit
    sweep: cirq.Sweep
    shots: int
    result: v2.result_pb2.Result
    snapshot_id: str
    ready_at: float
    started: float
    seconds: float

    @property
    def job_id(self):
        return self.job.name.rpartition("/")[2]

    @property
    def program_id(self):
        return self.job.name.split("/")[-3]

    @property
    def content(self):
        return self.circuit, list(self.sweep.param_tuples()), self.shots

    def fail(self, code="SYSTEM_ERROR", message="the fridge\nwarmed up"):
        failure = {"error_code": code, "error_message": message}
        self.job.execution_status.state = State.FAILURE
        self.job.execution_status.failure = failure


class Service:
    """Runs jobs one after another on a clock of its own, after checking them against the device.

    Args:
        latency: The seconds from a job's submission to its result. Jobs wait side by side.

    Attributes:
        executions: Every job that was run, in order.
        calls: How often each method was called.
        before: By method, a function of the call's number (from 1) to run before answering.
        after: The same, run once the call has taken effect and before its reply leaves.
        configs: The names of the device configurations; the first is the default.
        default_run: The run that the processor names as its own, if any.
        snapshots: Each calibration by its id, oldest first. Every run leads to the last.
        sampler: Takes the shots; by default without noise.
        slowness: How many times Google's estimate a job takes.
        status: The fields of the processor that tell of its health.
        slots: Its schedule.
        most_in_flight: The most jobs that were ever submitted with their results not yet fetched.
    """

    def __init__(self, latency=0.0):
        self.latency = latency
        self.specification, self.device, self._bundled = _chip()
        self.snapshots, self._numbers = {}, itertools.count(1)
        self.slowness, self._busy_until = 1.0, 0.0
        self.status, self.slots = {"health": "OK"}, []
        self.recalibrate()
        self.configs, self.default_run = ["default", "small"], "nightly"
        self.most_in_flight, self._in_flight = 0, set()
        self.config_requests = []
        self.programs, self.jobs, self.executions = {}, {}, []
        self.calls = collections.Counter()
        self.before, self.after = {}, {}
        self.port = 0
        self._lock = threading.Lock()
        self.sampler = SweepSimulator(seed=0)
        self._circuits = []
        self.start()

    def recalibrate(self, change=None, timestamp_ms=None):
        """Takes a new snapshot. `change` may edit its metrics, a dict of dicts, in place."""
        metrics = {name: dict(self._bundled[bundled]) for name, bundled in _METRICS.items()}
        if change is not None:
            change(metrics)
        number = next(self._numbers)
        self.snapshots[str(number)] = cirq_google.Calibration(
            v2.metrics_pb2.MetricsSnapshot(timestamp_ms=timestamp_ms or number), metrics
        )

    def start(self):
        handlers = {
            method: grpc.unary_unary_rpc_method_handler(
                functools.partial(self._answer, method),
                getattr(quantum, f"{method}Request").deserialize,
                lambda reply: type(reply).serialize(reply),
            )
            for method in _METHODS
        }
        name = "google.cloud.quantum.v1alpha1.QuantumEngineService"
        self._server = grpc.server(
            concurrent.futures.ThreadPoolExecutor(4),
            [grpc.method_handlers_generic_handler(name, handlers)],
            options=[("grpc.max_receive_message_length", _MAX_BYTES)],
        )
        self.port = self._server.add_insecure_port(f"127.0.0.1:{self.port}")
        self._server.start()

    def stop(self):
        """Closes the port and every connection. Jobs are kept."""
        return self._server.stop(grace=None)

    def engine(self):
        return engine_at(self.port)

    @property
    def shots(self):
        return sum(execution.shots for execution in self.executions)

    @property
    def seconds(self):
        return sum(execution.seconds for execution in self.executions)

    def _answer(self, method, request, context):
        self.calls[method] += 1
        number = self.calls[method]
        try:
            self.before.get(method, int)(number)
            with self._lock:
                reply = getattr(self, _METHODS[method])(request)
            self.after.get(method, int)(number)
        except Refusal as refusal:
            context.abort(refusal.code, refusal.message)
        return reply

    def _get_processor(self, request):
        _require(request.name == _PROCESSOR_NAME, request.name)
        key = {"run": self.default_run, "config_alias": self.configs[0]} if self.configs else {}
        return quantum.QuantumProcessor(
            name=request.name,
            device_spec=util.pack_any(self.specification),
            default_device_config_key=key,
            **self.status,
        )

    def _list_time_slots(self, request):
        _require(request.parent == _PROCESSOR_NAME, request.parent)
        after = moment(int(request.filter.removeprefix("end_time > ")))
        slots = [slot for slot in self.slots if slot.end_time > after]
        return quantum.ListQuantumTimeSlotsResponse(time_slots=slots)

    def _get_config(self, request):
        self.config_requests.append(request.name.removeprefix(f"{_PROCESSOR_NAME}/"))
        kind, revision, _, alias = request.name.split("/")[-4:]
        field = {"configAutomationRuns": "run_name", "configSnapshots": "snapshot_id"}[kind]
        snapshot_id = self._select(
            quantum.DeviceConfigSelector({field: revision}, config_alias=alias)
        )
        return quantum.QuantumProcessorConfig(
            name=f"{_PROCESSOR_NAME}/configSnapshots/{snapshot_id}/configs/{alias}",
            device_specification=util.pack_any(self.specification),
            characterization=self._metrics(snapshot_id),
        )

    def _select(self, selector):
        """The id of the snapshot that a selector leads to now."""
        _require(selector.config_alias in ["", *self.configs], selector.config_alias)
        _require(selector.run_name in ["", "default", self.default_run], selector.run_name)
        _require(selector.snapshot_id in ["", *self.snapshots], selector.snapshot_id)
        return selector.snapshot_id or list(self.snapshots)[-1]

    def _metrics(self, snapshot_id):
        calibration = self.snapshots[snapshot_id]
        message = calibration.to_proto()
        message.timestamp_ms = calibration.timestamp
        return util.pack_any(message)

    def _get_calibration(self, request):
        latest = list(self.snapshots)[-1]
        _require(self.snapshots[latest], request.name)
        return quantum.QuantumCalibration(name=request.name, data=self._metrics(latest))

    def _create_program(self, request):
        program = request.quantum_program
        if program.name in self.programs:
            raise Refusal(grpc.StatusCode.ALREADY_EXISTS, program.name)
        self.programs[program.name] = self._circuit(program.code)
        return quantum.QuantumProgram(name=program.name)

    def _circuit(self, code):
        message = util.unpack_any(code, v2.program_pb2.Program())
        for known, circuit in self._circuits:
            if known == message:
                return circuit
        circuit = cirq_google.CIRCUIT_SERIALIZER.deserialize(message)
        try:
            self.device.validate_circuit(circuit)
        except ValueError as error:
            raise Refusal(grpc.StatusCode.INVALID_ARGUMENT, str(error)) from error
        self._circuits.append((message, circuit))
        return circuit

    def _create_job(self, request):
        job = request.quantum_job
        _require(request.parent in self.programs, request.parent)
        if job.name in self.jobs:
            raise Refusal(grpc.StatusCode.ALREADY_EXISTS, job.name)
        context = util.unpack_any(job.run_context, v2.run_context_pb2.RunContext())
        if context.compressed_run_context:
            context = context.FromString(gzip.decompress(context.compressed_run_context))
        (part,) = context.parameter_sweeps
        circuit, sweep = self.programs[request.parent], v2.sweep_from_proto(part.sweep)
        selector = job.scheduling_config.processor_selector.device_config_selector
        snapshot_id = self._select(selector) if self.configs else list(self.snapshots)[-1]
        shots = len(sweep) * part.repetitions
        if shots > _MAX_SHOTS:
            raise Refusal(grpc.StatusCode.INVALID_ARGUMENT, f"{shots} shots")
        estimate = cirq_google.engine.estimate_run_sweep_time(circuit, sweep, part.repetitions)
        started, seconds = max(time.time(), self._busy_until), self.slowness * estimate
        is_too_long, seconds = seconds > _MAX_SECONDS, min(seconds, _MAX_SECONDS)
        self._busy_until = started + seconds

        ready_at = time.monotonic() + self.latency
        results = self.sampler.run_sweep(circuit, sweep, part.repetitions)
        result = v2.results_to_proto([results], v2.find_measurements(circuit))
        timing = {"started_time": moment(started), "completed_time": moment(self._busy_until)}
        job.execution_status = {"state": State.SUCCESS, "timing": timing}
        execution = Execution(
            job, circuit, sweep, shots, result, snapshot_id, ready_at, started, seconds
        )
        if is_too_long:
            execution.fail(message="stopped")
        if _has_uncalibrated_pair(circuit, self.snapshots[snapshot_id]):
            execution.fail("INVALID_PROGRAM", "no gate between a pair of qubits")
        self.jobs[job.name] = execution
        self.executions.append(execution)
        self._in_flight.add(job.name)
        self.most_in_flight = max(self.most_in_flight, len(self._in_flight))
        return quantum.QuantumJob(name=job.name, execution_status={"state": State.READY})

    def _status(self, name):
        _require(name in self.jobs, name)
        if time.monotonic() < self.jobs[name].ready_at:
            return quantum.ExecutionStatus(state=State.RUNNING)
        return self.jobs[name].job.execution_status

    def _get_job(self, request):
        status, job = self._status(request.name), self.jobs[request.name].job
        return quantum.QuantumJob(
            name=request.name, execution_status=status, scheduling_config=job.scheduling_config
        )

    def _get_result(self, request):
        _require(self._status(request.parent).state == State.SUCCESS, request.parent)
        self._in_flight.discard(request.parent)
        execution = self.jobs[request.parent]
        return quantum.QuantumResult(parent=request.parent, result=util.pack_any(execution.result))


def _has_uncalibrated_pair(circuit, calibration):
    if CZ_ERROR not in calibration:
        return False
    used = {frozenset(op.qubits) for op in circuit.all_operations() if op.gate == cirq.CZ}
    return not used <= set(map(frozenset, calibration[CZ_ERROR]))


def _require(found, name):
    if not found:
        raise Refusal(grpc.StatusCode.NOT_FOUND, f"{name} was not found")
