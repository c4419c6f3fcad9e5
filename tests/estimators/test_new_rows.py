"""Back-tests and comparisons with another model's scores, against known effects."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import ite_nets
from ite_nets import InputError
from ite_nets.inference.held_out import HonestEffects
from ite_nets.inference.nuisances import Nuisances
from ite_nets.inference.ranking import EvaluationSample, PairedRankings

ROLES = {"treatment": "t", "outcome": "y", "propensity": 0.5}
BEST_GAIN = norm.pdf(0)
"""Of treating where a standard normal effect, net of cost, is positive."""
BEST_AREA = 1 / (2 * np.pi**0.5)


def trial(rows, seed, slope=1):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, rows))
    t = rng.integers(2, size=rows)
    y = z + t * (1 + slope * x) + 0.5 * rng.normal(size=rows)
    return pd.DataFrame({"x": x, "z": z, "t": t, "y": y})


@pytest.fixture(scope="module")
def policy():
    return ite_nets.create("ols2").fit(trial(1500, seed=0), **ROLES).policy("higher", cost=1)


def covers(found, truth):
    return found.low < truth < found.high


def test_a_back_test_measures_the_new_rows_alone(policy):
    reversed_effects = trial(1500, seed=1, slope=-1)
    rows = pd.concat([trial(1500, seed=0), reversed_effects], ignore_index=True)
    tested = policy.backtest(rows, **ROLES)
    assert (tested.rows, tested.trained_on) == (1500, 1500)
    assert covers(tested.gain, -BEST_GAIN) and tested.gain.se < 0.05
    assert covers(tested.advantage["1"], -BEST_GAIN)
    assert tested.expected_gain == pytest.approx(BEST_GAIN, abs=0.06)
    assert covers(tested.calibration["1"].slope, -1)
    assert "The policy loses on these rows." in str(tested)


def test_a_back_test_respects_weights_and_clusters(policy):
    people = trial(400, seed=2).assign(person=range(400))
    visits = pd.concat([people] * 4, ignore_index=True)
    visits[["x", "y"]] += 0.01 * np.random.default_rng(0).normal(size=(1600, 2))
    weights = np.where(visits.x > 0, 1, 4)
    tested = policy.backtest(visits, **ROLES, clusters="person", weights=weights)
    assert covers(tested.gain, BEST_GAIN * 2 / 5) and tested.gain.high < BEST_GAIN
    alone = policy.backtest(people, **ROLES, weights=weights[:400])
    assert tested.gain.se == pytest.approx(alone.gain.se, rel=0.2)


def test_scores_are_compared_with_the_held_out_effects(policy):
    model = policy.analysis.model
    table = trial(1500, seed=0)
    useless = model.compare(table.z, policy=policy)
    assert covers(useless.qini.difference, BEST_AREA) and useless.qini.difference.low > 0.2
    assert covers(useless.profit.ours, BEST_GAIN) and covers(useless.profit.theirs, 0)
    assert useless.curve().ours.idxmax() in (0.4, 0.5, 0.6)
    # Only the order counts, and pairing leaves little doubt between two that nearly agree.
    perfect = model.compare(np.exp(9 * table.x).mask(table.index < 100))
    assert (perfect.rows, perfect.without_score) == (1400, 100)
    assert abs(perfect.qini.difference.estimate) < 0.005
    assert perfect.qini.difference.se < perfect.qini.ours.se / 5
    with pytest.raises(InputError, match="another order"):
        model.compare(table.z[::-1])
    with pytest.raises(InputError, match="must be numbers"):
        model.compare(["high"] * 1500)


def test_a_model_that_memorises_gains_nothing_on_its_training_rows():
    table = trial(600, seed=3, slope=0)
    model = ite_nets.create("knn", neighbors=1).fit(table, **ROLES)
    assert covers(model.compare(table.x).qini.ours, 0)


def test_paired_intervals_cover_the_truth_with_clusters_and_weights():
    rng = np.random.default_rng(0)
    cluster = np.arange(100).repeat(5)
    arm = cluster % 2
    ones = np.ones((500, 2))
    blank = Nuisances(arm, ones[:, :1], ones / 2, 0 * ones[..., None], ones, ones[:, 0], cluster)
    folds = HonestEffects(np.zeros(500, int), ones[..., None])
    covered = []
    for _ in range(200):
        x, z, noise = rng.normal(size=(3, 100))[:, cluster]
        weights = rng.uniform(0.5, 2, 100)[cluster]
        nuisances = replace(blank, targets=(arm * x + noise)[:, None], weights=weights)
        sample = EvaluationSample.of(nuisances, folds, [1], cross_fitted=False)
        paired = PairedRankings(sample, x, z, sample.outcome(1, 0) - sample.outcome(0, 0))
        area, gain = paired.area(), paired.gain(0.5)
        covered.append([covers(area.difference, BEST_AREA), covers(gain.difference, BEST_GAIN)])
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.035)
