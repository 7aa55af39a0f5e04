"""How soon a request that is too large is refused. One that is not refused is a failed case."""

import cirq
from cases import Figures, case, median_seconds
from inputs import new_stores, quench
from processes import ProcessError, subpure

import cirq_subpure as sp

TOPIC = "Refusing what is too large"
PATIENCE_SECONDS = 60


def refusal(call, error):
    """A call that fails unless `call` raises this error, naming a limit."""

    def refused():
        try:
            call()
        except error as raised:
            if "limit" in str(raised):
                return
            raise
        raise AssertionError("It was not refused.")

    return refused


@case(
    "`subpure run {}`",
    ("scrambled:28:1",),
    ("scrambled:18:1 --n-samples 20 --backend shots",),
    ("scrambled:14:1 --backend qvm:willow_pink",),
    target="at once",
)
def refused_command(line):
    call = refusal(lambda: subpure(f"run {line}", timeout=PATIENCE_SECONDS), ProcessError)
    return Figures(median_seconds(call), peak_bytes=0)


@case("`sp.run` of {} qubits on willow_pink", (60,), target="at once")
def refused_run(n_qubits):
    states, stores = quench(cirq.LineQubit.range(n_qubits), 10), new_stores()
    settings = {"data": states, "backend": "qvm:willow_pink"}
    return refusal(lambda: sp.run(settings, next(stores)), sp.LimitError)
