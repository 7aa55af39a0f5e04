"""Bit strings on both sides of what an int64 holds, against sums over the shots themselves."""

import collections

import cirq
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cirq_subpure as sp
from cirq_subpure.estimates.counts import as_outcomes
from cirq_subpure.estimates.details import JobDetail
from cirq_subpure.estimates.mitigation import ReadoutErrors, Share, Shots, verified_purity

WIDTHS = [8, 60, 62, 63, 64, 65, 72, 200]


def shots_of(n_bits, seed=0, shape=(12, 30)):
    """Drawn from a few strings, so that they repeat. All zeros and all ones are among them."""
    rng = np.random.default_rng(seed)
    strings = rng.integers(0, 2, (6, n_bits))
    strings[0], strings[1] = 0, 1
    return strings[rng.integers(0, 6, shape)]


def number(bits):
    return cirq.big_endian_bits_to_int(bits.tolist())


def entries(counts):
    columns = counts.point.tolist(), counts.outcome.tolist(), counts.count.tolist()
    return list(zip(*columns, strict=True))


def tally(bits):
    seen = collections.Counter(
        (point, number(shot)) for point, shots in enumerate(bits) for shot in shots
    )
    return sorted((*key, count) for key, count in seen.items())


def no_errors(n_bits):
    return ReadoutErrors(np.zeros((n_bits, 2)), np.zeros((n_bits, 2)))


@pytest.mark.parametrize("n_bits", WIDTHS)
@pytest.mark.parametrize("dtype", [bool, np.int8, float])
def test_counts_are_a_sorted_tally_of_the_shots(n_bits, dtype):
    bits = shots_of(n_bits)
    counts = sp.Counts.from_bits(bits.astype(dtype))
    assert entries(counts) == tally(bits)
    assert counts.outcome.dtype == (np.int64 if n_bits <= 63 else object)
    assert entries(counts.pooled(4)) == tally(bits.reshape(3, -1, n_bits))
    assert entries(sp.Counts.concatenate([counts, counts])) == tally(np.vstack([bits, bits]))
    assert counts.to_frame()["outcome"].tolist() == counts.outcome.tolist()


@given(st.sampled_from(WIDTHS), st.data())
def test_any_run_of_bits_can_be_read(n_bits, data):
    start = data.draw(st.integers(0, n_bits - 1))
    stop = data.draw(st.integers(start + 1, n_bits))
    bits = shots_of(n_bits, shape=(10, 1))
    read = sp.Counts.from_bits(bits).bits(start, stop)
    assert read.tolist() == [number(shot[start:stop]) for shot in bits[:, 0]]
    assert read.dtype == (np.int64 if stop - start <= 63 else object)


@pytest.mark.parametrize(("n_bits", "n_last"), [(63, 63), (64, 1), (65, 64), (200, 63), (200, 100)])
def test_postselection_keeps_the_matching_shots(n_bits, n_last):
    bits = shots_of(n_bits)
    counts = sp.Counts.from_bits(bits)
    wanted = [number(shots[0, -n_last:]) for shots in bits]
    matches = (bits[:, :, -n_last:] == bits[:, :1, -n_last:]).all(axis=2)
    kept = sp.postselect(counts, wanted, n_last)
    expected = [shots[own, :-n_last] for shots, own in zip(bits, matches, strict=True)]
    assert entries(kept) == tally(expected)
    assert kept.outcome.dtype == (np.int64 if n_bits - n_last <= 63 else object)
    np.testing.assert_allclose(sp.acceptance(counts, wanted, n_last).value, matches.mean(axis=1))


@pytest.mark.parametrize("outcome", [2**100, -1, 2.0**70, [1, 2.0], True, "1"])
def test_a_wide_outcome_must_be_whole_and_in_range(outcome):
    counts = sp.Counts.from_bits(shots_of(200, shape=(2, 5)))
    with pytest.raises(ValueError, match="outcome must be a whole number from 0 to 126765"):
        sp.postselect(counts, outcome, 100)


@pytest.mark.parametrize("n_bits", [62, 64, 200])
def test_swap_tests_score_the_parity_of_the_pairs(n_bits):
    bits, n_a = shots_of(n_bits), n_bits // 4
    counts, signs = sp.Counts.from_bits(bits), 1 - 2 * bits[..., ::2] * bits[..., 1::2]
    a, b = signs[..., :n_a].prod(axis=2), signs[..., n_a:].prod(axis=2)
    np.testing.assert_allclose(sp.swap_test_purity(counts, range(n_a)).value, a.mean(axis=1))
    verified = verified_purity(counts, [range(n_a), range(n_a, n_bits // 2)], no_errors(n_bits))
    np.testing.assert_allclose(verified.value, (a + b).sum(axis=1) / (1 + a * b).sum(axis=1))
    np.testing.assert_allclose(sp.z_expectation(counts).value, 1 - 2 * bits[..., 0].mean(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(("n_bits", "n_given"), [(63, 0), (64, 63), (200, 100)])
def test_shares_of_twirled_shots_are_right_at_any_width(n_bits, n_given):
    bits = shots_of(n_bits)
    by_sample = bits.reshape(3, -1, n_bits)
    right = by_sample == by_sample[:, :1]
    expected = right.all(axis=2).sum(axis=1) / right[..., n_bits - n_given :].all(axis=2).sum(
        axis=1
    )
    outcome = as_outcomes([number(shots[0]) for shots in by_sample], n_bits)
    shots = Shots(sp.Counts.from_bits(bits), n_frames=4, n_rounds=2)
    columns = Share("share", outcome, n_bits, n_given).columns(shots, no_errors(n_bits))
    np.testing.assert_allclose([columns["share"], columns["raw_share"]], [expected] * 2)


def test_wide_readout_errors_are_found_qubit_by_qubit():
    misread = np.random.default_rng(0).random((2, 100, 200)) < 0.1
    errors = ReadoutErrors.from_counts(sp.Counts.from_bits(misread ^ [[[False]], [[True]]]))
    np.testing.assert_allclose(errors.rates, misread.mean(axis=1).T)


def test_counts_describe_themselves():
    assert (
        repr(sp.Counts.from_bits(shots_of(200))) == "<Counts: 360 shots of 200 bits at 12 points>"
    )


def test_outcomes_of_64_bits_are_kept_exactly_when_a_request_is_cut():
    outcomes = [2**63 + 1, 1, 2**64 - 1]
    detail = JobDetail(outcome=outcomes)
    parts = [detail.of_rows(slice(2)), detail.of_rows(np.array([2]))]
    assert JobDetail.concatenate(parts).outcome == outcomes
