"""A Quantum Engine on loopback, for the real client to talk to, with faults to order."""

import collections
import concurrent.futures
import dataclasses
import functools
import gzip
import threading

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
_METHODS = {
    "GetQuantumProcessor": "_get_processor",
    "GetQuantumProcessorConfig": "_get_config",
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
    return specification, cirq_google.GridDevice.from_proto(specification), calibration.to_proto()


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

    @property
    def job_id(self):
        return self.job.name.rpartition("/")[2]

    @property
    def content(self):
        return self.circuit, list(self.sweep.param_tuples()), self.shots

    def fail(self):
        failure = {"error_code": "SYSTEM_ERROR", "error_message": "the fridge\nwarmed up"}
        self.job.execution_status = {"state": State.FAILURE, "failure": failure}


class Service:
    """Runs jobs without noise, after checking them against the device.

    Attributes:
        executions: Every job that was run, in order.
        calls: How often each method was called.
        before: By method, a function of the call's number (from 1) to run before answering.
        after: The same, run once the call has taken effect and before its reply leaves.
        configs: The names of the device configurations; the first is the default.
        metrics: The current calibration, or None.
    """

    def __init__(self):
        self.specification, self.device, metrics = _chip()
        self.metrics = v2.metrics_pb2.MetricsSnapshot(timestamp_ms=1, metrics=metrics.metrics)
        self.configs = ["default", "small"]
        self.config_requests = []
        self.programs, self.jobs, self.executions = {}, {}, []
        self.calls = collections.Counter()
        self.before, self.after = {}, {}
        self.port = 0
        self._lock = threading.Lock()
        self._sampler = SweepSimulator(seed=0)
        self._circuits = []
        self.start()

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
        key = {"run": "nightly", "config_alias": self.configs[0]} if self.configs else {}
        return quantum.QuantumProcessor(
            name=request.name,
            device_spec=util.pack_any(self.specification),
            default_device_config_key=key,
        )

    def _get_config(self, request):
        self.config_requests.append(request.name.removeprefix(f"{_PROCESSOR_NAME}/"))
        _require(request.name.rpartition("/")[2] in self.configs, request.name)
        return quantum.QuantumProcessorConfig(
            name=request.name,
            device_specification=util.pack_any(self.specification),
            characterization=util.pack_any(self.metrics),
        )

    def _get_calibration(self, request):
        _require(self.metrics is not None, request.name)
        return quantum.QuantumCalibration(name=request.name, data=util.pack_any(self.metrics))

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
        results = self._sampler.run_sweep(circuit, sweep, part.repetitions)
        result = v2.results_to_proto([results], v2.find_measurements(circuit))
        job.execution_status = {"state": State.SUCCESS}
        self.jobs[job.name] = Execution(job, circuit, sweep, len(sweep) * part.repetitions, result)
        self.executions.append(self.jobs[job.name])
        return quantum.QuantumJob(name=job.name, execution_status={"state": State.READY})

    def _get_job(self, request):
        _require(request.name in self.jobs, request.name)
        status = self.jobs[request.name].job.execution_status
        return quantum.QuantumJob(name=request.name, execution_status=status)

    def _get_result(self, request):
        _require(request.parent in self.jobs, request.parent)
        execution = self.jobs[request.parent]
        _require(execution.job.execution_status.state == State.SUCCESS, request.parent)
        return quantum.QuantumResult(parent=request.parent, result=util.pack_any(execution.result))


def _require(found, name):
    if not found:
        raise Refusal(grpc.StatusCode.NOT_FOUND, f"{name} was not found")
