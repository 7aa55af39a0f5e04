import inspect
import re

import numpy as np
import pytest

import cirq_subpure as sp
from cirq_subpure.circuits.ansatz import NAMED_ANSATZES
from cirq_subpure.options.settings import OPTIONS
from cirq_subpure.training import schedules
from cirq_subpure.training.objectives import COSTS


def test_every_choice_has_its_code_and_all_code_is_a_choice():
    assert set(OPTIONS["ansatz"].choices) == {"auto", *NAMED_ANSATZES, "wall", "cone", "dense"}
    assert set(OPTIONS["cost"].choices) == {*COSTS, "fidelity"}
    assert set(OPTIONS["optimizer"].choices) == {"auto", *schedules.EXACT, *schedules.SAMPLED}


@pytest.mark.parametrize(
    ("group", "estimators"),
    [
        ("Encoder", [sp.SubsystemEncoder, sp.TrashAutoencoder]),
        ("Classifier", [sp.CompressedClassifier]),
    ],
)
def test_the_estimators_have_the_options_and_their_defaults(group, estimators):
    defaults = sp.Settings().arguments(group)
    found = {
        (name, parameter.default)
        for estimator in estimators
        for name, parameter in inspect.signature(estimator).parameters.items()
        if name in defaults
    }
    assert found == set(defaults.items())


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("ansatz", "BRICK", "Did you mean 'brick'"),
        ("depth", "atuo", "Did you mean 'auto'"),
        ("depth", 1.5, "depth must be a whole number"),
        ("restarts", True, "restarts must be a whole number"),
        ("learning_rate", float("nan"), "learning_rate must be a positive number"),
        ("fine_tune", "no", "fine_tune must be true or false"),
    ],
)
def test_settings_and_the_estimator_refuse_alike(name, value, message):
    with pytest.raises(ValueError, match=message):
        sp.Settings(**{name: value})
    with pytest.raises(ValueError, match=message):
        sp.SubsystemEncoder(**{name: value}).fit(np.eye(4))


@pytest.mark.parametrize(
    ("name", "given", "kept"),
    [
        ("test_size", "1.0", 1.0),
        ("test_size", "1", 1),
        ("test_size", 20.0, 20),
        ("label", "3", "3"),
        ("label", -1, -1),
        ("seed", 0.0, 0),
        ("seed", str(2**70), 2**70),
        ("learning_rate", 1, 1.0),
        ("decode", np.True_, True),
        ("classes", [3, 6], "3,6"),
    ],
)
def test_canonical_forms(name, given, kept):
    value = getattr(sp.Settings(**{name: given}), name)
    assert (value, type(value)) == (kept, type(kept))


def test_the_repr_has_only_what_was_changed():
    assert repr(sp.Settings(data="digits", depth=2, seed=0)) == "Settings(data='digits', depth=2)"


@pytest.mark.parametrize(
    ("settings", "ending"),
    [
        ({"backend": "willow_pink"}, "Did you mean 'qvm:willow_pink'?"),
        ({"backend": "engine"}, "got 'engine'."),
        ({"ansatz": "hardware"}, "got 'hardware'."),
        ({"random_state": 1}, "Did you mean 'seed'?"),
        ({"temperature": 1}, "lists the settings."),
    ],
)
def test_only_a_likely_name_is_suggested(settings, ending):
    with pytest.raises(ValueError, match=f"{re.escape(ending)}$"):
        sp.Settings.from_mapping(settings)
