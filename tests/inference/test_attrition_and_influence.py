"""Bounds under loss of outcomes, and rows that dominate."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from ite_nets.inference.attrition import attrition
from ite_nets.inference.influence import largest_influence
from ite_nets.inference.nuisances import Nuisances


def nuisances_of(arm, y, probability=0.5, means=0.0, **fields):
    rows = len(arm)
    treated = np.broadcast_to(probability, rows)
    propensity = np.column_stack([1 - treated, treated])
    outcomes = np.zeros((rows, 2, 1)) + np.reshape(means, (-1, 1, 1))
    return Nuisances(
        arm, y[:, None], propensity, outcomes, np.ones((rows, 2)), np.ones(rows), **fields
    )


def one_sided_loss(rng, rows):
    """No effect. The treated arm loses its lowest 40%, which is the worst case."""
    arm, y = rng.integers(2, size=rows), rng.normal(size=rows)
    return nuisances_of(arm, np.where((arm == 1) & (y < norm.ppf(0.4)), np.nan, y))


def test_loss_in_one_arm_gives_lees_bounds():
    found = attrition(one_sided_loss(np.random.default_rng(0), 400_000), 1, 0)
    top_mean = norm.pdf(norm.ppf(0.4)) / 0.6
    assert (found.low, found.high) == pytest.approx((0, 2 * top_mean), abs=0.02)
    assert (found.control_loss, found.treated_loss) == pytest.approx((0, 0.4), abs=0.005)


def test_the_bounds_allow_for_sampling_error_and_no_more():
    rng = np.random.default_rng(0)
    holds = [attrition(one_sided_loss(rng, 600), 1, 0).low <= 0 for _ in range(400)]
    assert 0.95 <= np.mean(holds) <= 0.995


def test_equal_losses_from_opposite_ends_are_still_bounded():
    rng = np.random.default_rng(0)
    arm, y = rng.integers(2, size=20_000), rng.normal(size=20_000)
    lost = np.where(arm == 1, y < -0.85, y > 0.85)
    found = attrition(nuisances_of(arm, np.where(lost, np.nan, y)), 1, 0)
    assert found.p_value > 0.05
    assert -0.1 < found.low <= 0 < found.high


def test_events_get_manskis_bounds():
    rng, rows = np.random.default_rng(0), 400_000
    arm, y = rng.integers(2, size=rows), 1.0 * (rng.random(rows) < 0.3)
    y[rng.random(rows) < 0.1 + 0.1 * arm] = np.nan
    found = attrition(nuisances_of(arm, y, binary=True), 1, 0)
    expected = 0.3 * 0.8 - (0.3 * 0.9 + 0.1), 0.3 * 0.8 + 0.2 - 0.3 * 0.9
    assert (found.low, found.high) == pytest.approx(expected, abs=0.007)


@pytest.mark.parametrize("propensity_is_right", [True, False])
def test_the_bounds_are_adjusted_for_confounding(propensity_is_right):
    rng, rows = np.random.default_rng(0), 50_000
    x = rng.normal(size=rows)
    arm = 1 * (rng.random(rows) < expit(x))
    y = np.where(rng.random(rows) < 0.002, np.nan, x + arm + rng.normal(size=rows))
    nuisances = {"probability": expit(x)} if propensity_is_right else {"means": x}
    found = attrition(nuisances_of(arm, y, **nuisances), 1, 0)
    assert 0.85 < found.low < 1 < found.high < 1.15


@pytest.mark.parametrize("zeros", [0, 0.92])
def test_a_skewed_outcome_is_not_taken_for_an_error(zeros):
    rng = np.random.default_rng(0)
    alarms = 0
    for _ in range(300):
        y = rng.lognormal(0, 1.25, 300) * (rng.random(300) >= zeros)
        alarms += largest_influence(
            nuisances_of(rng.integers(2, size=300), y, means=y.mean()), 1, 0
        ).dominated
    assert alarms <= 6


def test_several_errors_are_all_named_and_a_wild_cluster_by_one_row():
    rng = np.random.default_rng(0)
    arm, y = rng.integers(2, size=2000), rng.lognormal(size=2000)
    wild = y.copy()
    wild[[3, 500, 1999]] = 9e4, 5e4, 7e4
    assert largest_influence(nuisances_of(arm, wild), 1, 0).rows == [3, 1999, 500]
    clusters = np.arange(2000) // 25
    scaled = nuisances_of(clusters % 2, np.where(clusters == 7, 1000 + y, y), clusters=clusters)
    found = largest_influence(scaled, 1, 0)
    assert found.clustered and clusters[found.rows].tolist() == [7]
    assert not largest_influence(replace(scaled, targets=y[:, None]), 1, 0).dominated
