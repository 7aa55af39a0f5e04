"""A long fit shows that it is at work, and only to somebody who is watching."""

import time

import pytest

import cirq_subpure as sp
from cirq_subpure.training import progress


def slow_fit():
    X, _ = sp.datasets.scrambled_products(4, depth=2, n_samples=8, random_state=0)
    options = {"depth": 1, "restarts": 1, "max_steps": 4, "random_state": 0}
    sp.SubsystemEncoder(callback=lambda step: time.sleep(0.1), **options).fit(X)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_terminal", "quiet_seconds", "is_shown"), [(1, 0, True), (0, 0, False), (1, 60, False)]
)
def test_only_a_long_fit_in_a_terminal_shows_its_steps(
    monkeypatch, capsys, is_terminal, quiet_seconds, is_shown
):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_COMPATIBLE", str(is_terminal))
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
    slow_fit()
    out, err = capsys.readouterr()
    assert not out
    assert "Training the encoder: step" in err if is_shown else not err


def test_the_line_gives_way_to_another_display(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.1)
    with progress.shown():
        progress.hide()
        slow_fit()
    assert "Training" not in capsys.readouterr().err
