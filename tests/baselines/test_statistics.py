"""The statistics alone, and in the seeded simulation."""

import pytest

from benchmarks.baselines import SHAPES, Fault, minutes_to_catch, simulate
from monitor.baselines import normal
from monitor.baselines.normal import DAY, CapShare, Hour


def hours(count, ended=100, cap_hits=2, size=1024):
    return [Hour(ended=ended, cap_hits=cap_hits, tokens=ended * size, sizes=[[normal.bucket(size), ended]])] * count


def learn(past):
    return normal.learn(dict(enumerate(past)), len(past))


@pytest.mark.parametrize("ended", [5, 100, 5000])
def test_yesterdays_runaway_is_not_todays_normal(ended):
    week = [hour for number in range(7 * DAY) for hour in hours(1, ended, round(ended * 0.2) * (number % 10 == 0))]
    learnt, spoilt = learn(week), learn(week + hours(DAY, ended, ended * 3 // 5, size=10**9))
    assert spoilt.tokens == learnt.tokens == (1024, 1024, 1024)
    assert spoilt.cap_share.mean == pytest.approx(learnt.cap_share.mean, abs=0.005)


@pytest.mark.parametrize(
    ("usual", "ended", "most"), [(0.0005, 3, 0), (0.0005, 16, 0), (0.02, 2, 1), (0.02, 100, 6), (0.9, 1, 1)]
)
def test_the_band_of_a_few_cap_hits_holds_only_what_chance_gives(usual, ended, most):
    assert CapShare(usual, correlation=1e-4).band(ended) == (0, most / ended)


def test_one_absurd_hour_leaves_the_band_of_burn():
    past = dict(enumerate(hours(8 * DAY)))
    assert normal.burn_band({**past, 7 * DAY: Hour(tokens=10**9)}, 8 * DAY, 0) == normal.burn_band(past, 8 * DAY, 0)


@pytest.mark.parametrize("past", [hours(5, ended=5000), hours(49, ended=2, cap_hits=0)])
def test_too_few_hours_or_traces_are_learning(past):
    assert learn(past).cap_share is None


@pytest.mark.parametrize("cap_hits", [0, 100])
def test_a_workflow_that_never_or_always_hits_its_cap_can_be_learnt(cap_hits):
    share = learn(hours(DAY, cap_hits=cap_hits)).cap_share
    assert share.mean == pytest.approx(cap_hits / 100, abs=0.001)
    assert share.band(10) == (0, cap_hits / 100)


def test_the_tail_is_binomial_without_correlation_and_uniform_at_a_third():
    assert CapShare(0.5, 1e-7).tail(9, 10) == pytest.approx(11 / 1024, rel=1e-3)
    assert CapShare(0.5, 1 / 3).tail(9, 10) == pytest.approx(2 / 11)


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)
def test_thirty_healthy_days_raise_at_most_one_incident(shape):
    outcome = simulate(shape, seed=1)
    assert len(outcome.episodes) <= 1
    assert outcome.over_budget < 0.02 * outcome.budgeted


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("cap_spike", Fault(DAY, cap_share=0.2)),
        ("burn_without_completions", Fault(DAY, never_ends=True)),
        ("gone_silent", Fault(8 * DAY, is_silent=True)),
    ],
)
def test_a_fault_is_caught_within_its_hour(kind, fault):
    assert all(minutes_to_catch(kind, seed, fault) for seed in (1, 2, 3))


def test_a_lasting_marginal_spike_is_one_episode():
    outcome = simulate(SHAPES[0], 1, 4 * DAY, Fault(3 * DAY + 12, cap_share=0.12))
    assert [kind for kind, _ in outcome.episodes] == ["cap_spike"]
