"""scikit-learn's checks. An exemption is strict: a check that passes must not be listed."""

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
