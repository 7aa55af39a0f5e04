"""scikit-learn's checks. An exemption is strict: a check that passes must not be listed."""

import cirq
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import cirq_subpure as sp

QUICK = {"depth": 1, "restarts": 1, "max_steps": 5}
OF_STATES = {
    "check_fit2d_predict1d": "A vector is one state.",
    "check_estimators_dtypes": "Its data has a row of zeros, which is no state.",
    "check_dtype_object": "Entries that are not numbers raise ValueError, like all bad data.",
}
COMPLEX = {"check_complex_data": "Complex amplitudes are valid data."}
EXEMPT = {
    sp.SubsystemEncoder: {**OF_STATES, **COMPLEX, "check_fit1d": "A vector is one state."},
    sp.RepeatedEncoder: OF_STATES | COMPLEX,
    sp.CompressedClassifier: {
        **OF_STATES,
        "check_classifiers_train": "Its blobs differ by sign and length, which a state drops.",
        "check_sample_weight_equivalence_on_dense_data": (
            "Repeated rows would also change the encoder, and the random draws of training."
        ),
    },
}


@pytest.mark.slow
@parametrize_with_checks(
    [
        sp.SubsystemEncoder(**QUICK),
        sp.RepeatedEncoder(sp.SubsystemEncoder(**QUICK, random_state=0)),
        sp.CompressedClassifier(sp.SubsystemEncoder(**QUICK), **QUICK),
    ],
    expected_failed_checks=lambda estimator: EXEMPT[type(estimator)],
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_reprs_give_sizes_in_place_of_contents():
    ladder = sp.ladder_ansatz(2, 1)
    states = sp.PreparedStates(ladder.circuit, [dict.fromkeys(ladder.names, 1)] * 3)
    noisy = sp.SweepSimulator(7, cirq.depolarize(0.1))
    assert repr(states) == "<PreparedStates: 3 samples on 2 qubits, by 'theta_0_0', 'theta_0_1'>"
    assert (
        repr(states.preparation()) == "<Preparation of 3 states on 2 qubits, with 1 two-qubit gate>"
    )
    assert repr(noisy) == "SweepSimulator(seed=7, noise=<ConstantQubitNoiseModel>)"
    assert (
        repr(sp.PurityObjective(ladder, states))
        == "<PurityObjective of 2 angles and 3 samples, on Exact()>"
    )
    plan = sp.plan(
        lambda each: sp.PurityObjective(ladder, states, backend=each).value([0, 0]),
        backend=sp.Sampled(noisy, 500),
    )
    assert repr(plan).startswith("<Plan jobs=1 circuits=3 repetitions=1,500 seconds=")
