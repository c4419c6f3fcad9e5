"""Average effects from given nuisances: right values, coverage, and failing overlap."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from ite_nets.errors import InputError
from ite_nets.inference.effects import average_effect
from ite_nets.inference.nuisances import Nuisances, out_of_reach


def nuisances_of(arm, y, propensity=0.5, outcomes=0.0, observed=1.0, **fields):
    rows = len(arm)
    treated = np.broadcast_to(propensity, rows)
    return Nuisances(
        np.asarray(arm, np.int64),
        np.asarray(y, float)[:, None],
        np.column_stack([1 - treated, treated]),
        np.broadcast_to(outcomes, (rows, 2))[..., None],
        np.broadcast_to(observed, (rows, 2)),
        **{"weights": np.ones(rows), **fields},
    )


def confounded(rng, rows):
    """x is uniform, e = 0.2 + 0.6 x, and the effect is 2 x."""
    x = rng.random(rows)
    propensity = 0.2 + 0.6 * x
    arm = rng.random(rows) < propensity
    means = np.column_stack([1 + 3 * x, 1 + 5 * x])
    return x, nuisances_of(arm, 1 + 3 * x + 2 * x * arm + rng.normal(size=rows), propensity, means)


def test_a_balanced_trial_gives_welchs_standard_error():
    arm, y = np.arange(40) % 2, np.random.default_rng(0).normal(size=40)
    found = average_effect(nuisances_of(arm, y), arm=1)
    welch = stats.ttest_ind(y[arm == 1], y[arm == 0], equal_var=False)
    assert found.estimate == pytest.approx(y[arm == 1].mean() - y[arm == 0].mean())
    assert found.estimate / found.se == pytest.approx(welch.statistic)
    assert (found.population, found.trimmed, found.note) == ("all", 0, "")


@pytest.mark.parametrize("wrong", ["propensity", "outcomes"])
def test_one_right_nuisance_is_enough(wrong):
    nuisances = confounded(np.random.default_rng(0), 100_000)[1]
    nuisances = replace(nuisances, **{wrong: np.full_like(getattr(nuisances, wrong), 0.5)})
    assert average_effect(nuisances, arm=1).estimate == pytest.approx(1, abs=0.025)


def plain(rng, **options):
    return average_effect(confounded(rng, 300)[1], arm=1, **options)


def weighted(rng):
    x, nuisances = confounded(rng, 300)
    return average_effect(replace(nuisances, weights=4 * x**3), arm=1)


def subgroup(rng):
    x, nuisances = confounded(rng, 300)
    return average_effect(nuisances, arm=1, rows=x > 0.5)


def missing_outcomes(rng):
    x, nuisances = confounded(rng, 400)
    observed = np.column_stack([np.full(400, 0.8), expit(2 - 3 * x)])
    lost = rng.random(400) > observed[np.arange(400), nuisances.arm]
    targets = np.where(lost[:, None], np.nan, nuisances.targets)
    changes = {"targets": targets, "observed": observed, "outcomes": 0 * nuisances.outcomes}
    return average_effect(replace(nuisances, **changes), arm=1)


def eight_clusters(rng):
    clusters = np.arange(8).repeat([20, 30, 40, 50] * 2)
    arm = clusters >= 4
    y = arm + rng.normal(size=8)[clusters] + rng.normal(size=len(arm))
    return average_effect(nuisances_of(arm, y, clusters=clusters), arm=1)


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (plain, 1),
        (lambda rng: plain(rng, target="treated"), 1.2),
        (lambda rng: plain(rng, target="overlap"), 1),
        (lambda rng: plain(rng, scale="ratio"), 1.4),
        (weighted, 1.6),
        (subgroup, 1.5),
        (missing_outcomes, 1),
        (eight_clusters, 1),
    ],
)
def test_intervals_cover_at_their_level(draw, truth):
    rng = np.random.default_rng(0)
    found = [draw(rng) for _ in range(600)]
    assert 0.925 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.99
    spread = np.std([each.estimate for each in found])
    assert np.mean([each.se for each in found]) == pytest.approx(spread, rel=0.15)


def test_no_events_do_not_mean_certainty():
    nuisances = nuisances_of(np.arange(200) % 2, np.zeros(200), binary=True)
    assert average_effect(nuisances, arm=1).high >= 0.03
    with pytest.raises(InputError, match="positive mean"):
        average_effect(nuisances, arm=1, scale="ratio")


def test_rows_without_overlap_are_named_and_left_out():
    rng = np.random.default_rng(0)
    never = np.arange(1000) < 200
    propensity = np.where(never, 0, 0.5)
    arm = rng.random(1000) < propensity
    nuisances = nuisances_of(arm, arm + 50 * never + rng.normal(size=1000), propensity)
    found = average_effect(nuisances, arm=1)
    assert found.trimmed == 200
    assert "200" in found.population
    assert "Overlap fails" in found.note
    assert found.low < 1 < found.high
    on_treated = average_effect(nuisances, arm=1, target="treated")
    assert on_treated.trimmed == 0
    assert on_treated.low < 1 < on_treated.high


@pytest.mark.parametrize("target", ["all", "treated", "overlap"])
def test_a_propensity_equal_to_the_treatment_has_no_estimate(target):
    arm = np.arange(200) % 2
    with pytest.raises(InputError, match="Overlap fails for"):
        average_effect(nuisances_of(arm, np.arange(200), arm), arm=1, target=target)


def test_a_small_holdout_is_not_poor_overlap():
    nuisances = nuisances_of(np.arange(1000) >= 20, np.arange(1000), 0.98)
    assert not out_of_reach(nuisances.propensity, nuisances.shares).any()
    assert out_of_reach(np.array([1e-4, 1 - 1e-4]), nuisances.shares).tolist() == [True, False]


@pytest.mark.parametrize(
    "options", [{"target": "att"}, {"scale": "odds"}, {"level": 95}, {"versus": 1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        plain(np.random.default_rng(0), **options)


def test_the_score_is_clipped_or_normalised_as_asked():
    nuisances = nuisances_of([1, 1, 0, 0], [3, 5, 2, 0], [0.5, 0.001, 0.5, 0.5], outcomes=1.0)
    plain = nuisances.doubly_robust_score(1, 0).by_row()
    assert plain == pytest.approx([1 + 2 / 0.5, 1 + 4 / 0.001, 1, 1])
    assert nuisances.doubly_robust_outcomes()[:, 1] == pytest.approx([5, 1 + 4 / 0.025, 1, 1])
    normalised = nuisances.normalised_outcomes(nuisances.eligible, 1, 0)
    assert normalised.mean() == pytest.approx(1 + (2 * 2 + 4 * 1000) / 1002)


def test_normalised_scores_average_to_the_average_effect():
    rng = np.random.default_rng(0)
    nuisances = replace(confounded(rng, 200)[1], weights=rng.uniform(0.2, 3, 200))
    scores = nuisances.normalised_effects(nuisances.eligible, 1, 0)
    expected = average_effect(nuisances, arm=1).estimate
    assert np.average(scores, weights=nuisances.weights) == pytest.approx(expected)
