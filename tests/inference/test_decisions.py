"""Policies, curves, subgroups and diagnostics on arrays, with known nuisances."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from ite_nets.analysis.explanations import shapley_values
from ite_nets.data import memmap
from ite_nets.inference import (
    balance,
    influence,
    ranking,
    sensitivity,
    subgroups,
)
from ite_nets.inference.described import Binned
from ite_nets.inference.effects import average_effect
from ite_nets.inference.held_out import HonestEffects
from ite_nets.inference.heterogeneity import contrast_tests
from ite_nets.inference.nuisances import Nuisances
from ite_nets.inference.policy import PolicyEvaluator, Utility, allocate
from ite_nets.inference.ranking import EvaluationSample
from ite_nets.inference.shrinkage import Shrinkage
from ite_nets.metrics.ranking import RATE

CUTS = np.arange(-1.5, 2, 0.5)
STAKES = Utility(np.ones(1), np.array([0.0, 1.0]))


def study(rows, seed, slope=1.0, confounding=0.7):
    """Confounded by column 0, with an effect of 1 + slope times column 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3))
    probability = expit(confounding * x[:, 0])
    arm = 1 * (rng.random(rows) < probability)
    means = x[:, [0]] + np.outer(1 + slope * x[:, 1], [0, 1])
    y = means[np.arange(rows), arm] + rng.normal(size=rows)
    propensity = np.column_stack([1 - probability, probability])
    ones = np.ones((rows, 2))
    return x, Nuisances(arm, y[:, None], propensity, means[..., None], ones, np.ones(rows))


def scores(effect):
    return HonestEffects(np.arange(len(effect)) % 5, np.outer(effect, [0, 1])[..., None])


def learned_scores(x, nuisances):
    """From a regression on the other folds, so that the folds share their noise."""
    robust, design = np.diff(nuisances.doubly_robust_outcomes())[:, 0], np.c_[np.ones(len(x)), x]
    fold, effect = np.arange(len(x)) % 5, np.empty(len(x))
    for held in (fold == number for number in range(5)):
        effect[held] = design[held] @ np.linalg.lstsq(design[~held], robust[~held])[0]
    return scores(effect)


def binned(x):
    labels = [*(f"{cut:g}" for cut in CUTS), ""]
    return [Binned(n, CUTS.searchsorted(v), labels, v) for n, v in zip("abc", x.T, strict=True)]


def test_a_budget_goes_to_the_rows_that_gain_most_for_their_own_cost():
    gains, cost = np.outer([3.0, 2, 2, -1], [0, 1]), np.outer([4.0, 1, 2, 0], [0, 1])
    assert allocate(gains, cost, 4).tolist() == [0, 1, 1, 0]


def test_a_budget_buys_as_much_as_a_search_of_all_assignments():
    rng, cost = np.random.default_rng(0), np.array([0.0, 1.0, 2.5])
    everything, rows = np.array(list(itertools.product(range(3), repeat=6))), np.arange(6)
    for budget in rng.uniform(0, 12, 60):
        gains = rng.normal(size=(6, 3)) + cost / 2
        arms = allocate(gains, cost, budget)
        assert cost[arms].sum() <= budget
        as_cheap = everything[cost[everything].sum(axis=1) <= cost[arms].sum()]
        assert gains[rows, arms].sum() == pytest.approx(gains[rows, as_cheap].sum(axis=1).max())
        assert budget - cost[arms].sum() < cost.max() or (arms == gains.argmax(axis=1)).all()


@pytest.mark.parametrize("slope", [0, 0.15, 1])
def test_a_learned_policys_intervals_cover_and_noise_is_not_targeted(slope):
    value, lead, area, wins = [], [], [], []
    for seed in range(300):
        x, nuisances = study(400, seed, slope)
        trial = EvaluationSample.of(nuisances, learned_scores(x, nuisances), [1])
        evaluator = PolicyEvaluator(trial, STAKES)
        arms = evaluator.targeted_arms()
        option = evaluator.assignment(arms)
        gain = np.mean(arms * slope * x[trial.rows, 1])
        value.append(option.value.low <= gain <= option.value.high)
        lead.append(option.advantage[0].low <= gain <= option.advantage[0].high)
        area.append(ranking.curves(trial, 1, 0).area.low > 0)
        wins.append(option.beats_single_arms)
    assert min(np.mean(value), np.mean(lead)) >= 0.93
    if slope == 0:
        assert max(np.mean(wins), np.mean(area)) <= 0.04
    if slope == 1:
        assert min(np.mean(wins), np.mean(area)) >= 0.85


@pytest.mark.parametrize(("slope", "noise", "kept"), [(0, 1, 0), (1, 1, 0.5), (1, 0, 1)])
def test_shrinking_keeps_the_real_part_of_the_predicted_differences(slope, noise, kept):
    x, nuisances = study(8000, 0, slope)
    held = scores(3 + slope * x[:, 1] + noise * x[:, 2])
    shrunk = Shrinkage.learn(EvaluationSample.of(nuisances, held, [1])).apply(held.effects)[:, 1, 0]
    assert shrunk.mean() == pytest.approx(average_effect(nuisances, arm=1).estimate, abs=0.005)
    assert shrunk.std() / held.effects[:, 1].std() == pytest.approx(kept, abs=0.05)


def test_rows_too_few_to_judge_leave_a_model_its_differences_and_a_finetuned_one_its_mean():
    x, nuisances = study(400, 0, slope=0)
    trial = EvaluationSample.of(nuisances, scores(1.05 + 0.01 * x[:, 1]), [1])
    found = Shrinkage.learn(trial, finetuned=True)
    assert found.slope[-1, 1, 0] > 0.95
    assert found.level[-1, 1, 0] == pytest.approx(1.05, abs=0.002)


def test_a_folds_outcomes_have_no_say_in_the_level_at_which_it_is_valued():
    x, nuisances = study(1000, 0)
    held = scores(x[:, 1])
    first = held.fold == 0
    shifted = nuisances.targets + 5 * (first * nuisances.arm)[:, None]
    before, after = (
        Shrinkage.learn(EvaluationSample.of(each, held, [1])).level[:, 1, 0]
        for each in (nuisances, replace(nuisances, targets=shifted))
    )
    assert after[0] == pytest.approx(before[0])
    assert (after[1:] > before[1:] + 0.5).all()


def test_rows_with_an_outcome_stand_in_for_those_without():
    x, nuisances = study(40_000, 0)
    observed = np.repeat(expit(1 + x[:, [1]]), 2, axis=1)
    seen = np.random.default_rng(1).random(len(x)) < observed[:, 0]
    targets = np.where(seen[:, None], nuisances.targets, np.nan)
    nuisances = replace(nuisances, targets=targets, observed=observed)
    held = scores(x[:, 1])
    trial = EvaluationSample.of(nuisances, replace(held, fold=np.where(seen, held.fold, -1)), [1])
    assert PolicyEvaluator(trial, STAKES).single_arm(1).gain.estimate == pytest.approx(0, abs=0.08)


def test_copies_of_a_row_in_one_cluster_add_no_certainty():
    x, nuisances = study(500, 0)
    copies = np.repeat(np.arange(500), 8)
    held = scores(1 + x[:, 1])
    errors = []
    for trial in (
        EvaluationSample.of(nuisances, held, [1]),
        EvaluationSample.of(
            replace(nuisances.take(copies), clusters=copies), held.take(copies), [1]
        ),
    ):
        evaluator = PolicyEvaluator(trial, STAKES)
        errors.append(evaluator.assignment(evaluator.targeted_arms()).gain.se)
    assert errors[0] == pytest.approx(errors[1])


def test_curves_and_calibration_recover_a_known_ranking():
    x, nuisances = study(20_000, 0)
    trial = EvaluationSample.of(nuisances, scores(1 + x[:, 1]), [1])
    curves = ranking.curves(trial, 1, 0)
    half = curves.toc[curves.fractions.index(0.5)]
    assert half.low < np.sqrt(2 / np.pi) < half.high
    assert curves.qini[-1].estimate == pytest.approx(average_effect(nuisances, arm=1).estimate)
    metric = RATE("qini")(x[:, 1], np.diff(nuisances.doubly_robust_outcomes())[:, 0])
    assert curves.area.estimate == pytest.approx(float(metric), rel=0.02)
    reverse = ranking.curves(trial, 1, 0, lowest_first=True)
    assert reverse.area.estimate == pytest.approx(-curves.area.estimate)
    for group in ranking.calibration(trial, 1, 0):
        assert group.measured.low < group.predicted < group.measured.high


def test_a_level_for_each_fold_is_no_ranking():
    _, nuisances = study(1000, 0)
    trial = EvaluationSample.of(nuisances, scores(np.arange(1000) % 5), [1])
    assert [point.estimate for point in ranking.curves(trial, 1, 0).toc] == pytest.approx(
        [0] * 19, abs=1e-9
    )
    assert len(ranking.calibration(trial, 1, 0)) == 1


def test_subgroups_are_chosen_without_the_rows_that_measure_them():
    x, nuisances = study(4000, 0)
    growing = subgroups.growing_half(nuisances, seed=0)
    fitted = nuisances.outcomes[growing, :, 0]
    found = subgroups.honest_subgroups(binned(x), nuisances, growing, fitted, 1, 0)
    assert all("b" in line for group in found for line in group.conditions)
    assert sum(group.share for group in found) == pytest.approx(1)
    assert found[0].effect.high < 0.5 < 1.5 < found[-1].effect.low
    noise = np.random.default_rng(1).normal(size=nuisances.outcomes.shape)
    targets = np.where(growing[:, None], nuisances.targets, noise[:, 0])
    changed = replace(nuisances, targets=targets, outcomes=noise)
    again = subgroups.honest_subgroups(binned(x), changed, growing, fitted, 1, 0)
    assert [group.conditions for group in again] == [group.conditions for group in found]


def test_weighting_restores_balance_at_a_price():
    x, nuisances = study(20_000, 0)
    first = balance.balance(binned(x), nuisances, 1)[0]
    assert (first.column, first.stands_out) == ("a", False)
    assert first.before > 0.6 > 0.03 > abs(first.after)
    size = balance.overlap_summary(nuisances, 1).treated
    assert size.effective_rows == pytest.approx(len(x) / (1 + np.exp(0.7**2 / 2)), rel=0.03)
    ignorant = replace(nuisances, propensity=np.full((len(x), 2), 0.5))
    assert balance.balance(binned(x), ignorant, 1)[0].stands_out


def test_one_wild_outcome_is_noticed():
    _, nuisances = study(1000, 0)
    before = influence.largest_influence(nuisances, 1, 0)
    nuisances.targets[7] = 500
    after = influence.largest_influence(nuisances, 1, 0)
    assert after.dominated and not before.dominated
    assert after.estimate_without == pytest.approx(before.estimate_without, abs=0.05)


def test_a_columns_yardstick_is_the_bias_of_leaving_it_out():
    x, nuisances = study(20_000, 0, slope=0, confounding=0.4)
    strongest = sensitivity.covariate_benchmarks(binned(x), nuisances, 1, 0)[0]
    bias = balance.raw_mean(nuisances, 1, 0) - balance.raw_mean(nuisances, 0, 0) - 1
    assert (strongest.column, strongest.bias) == ("a", pytest.approx(bias, rel=0.15))


def test_a_confounder_of_the_stated_strength_erases_the_effect():
    """Here the whole effect is confounding, by a variable that explains a fifth of both."""
    rng, rows = np.random.default_rng(0), 50_000
    hidden = rng.choice([-1, 1], rows)
    arm = 1 * (rng.random(rows) < (1 + hidden * 0.2**0.5) / 2)
    y = hidden * (0.25 / 0.8) ** 0.5 + rng.normal(size=rows)
    means = np.tile([y[arm == k].mean() for k in (0, 1)], (rows, 1))[..., None]
    halves = np.full((rows, 2), 0.5)
    nuisances = Nuisances(arm, y[:, None], halves, means, 2 * halves, np.ones(rows))
    found = sensitivity.sensitivity(nuisances, average_effect(nuisances, arm=1), 1, 0)
    assert found.to_doubt < found.to_erase == pytest.approx(0.2, abs=0.01)
    assert sensitivity.e_value(2) == sensitivity.e_value(0.5) == pytest.approx(2 + 2**0.5)


def test_shapley_values_add_up_and_split_an_interaction_evenly():
    def predict(x):
        return (x[:, 0] * x[:, 1] + x[:, 2] - 2 * x[:, 3])[:, None]

    x = np.random.default_rng(0).normal(size=(30, 5))
    parts, baseline = shapley_values(predict, x, np.zeros((2, 5)), np.array([0, 1, 2, 2, 3]), 0)
    np.testing.assert_allclose(parts.sum(axis=1) + baseline, predict(x))
    half = x[:, 0] * x[:, 1] / 2
    np.testing.assert_allclose(
        parts[..., 0].T, [half, half, x[:, 2] - 2 * x[:, 3], 0 * half], atol=1e-12
    )


def test_working_in_blocks_changes_no_result(monkeypatch):
    x, nuisances = study(1000, 0, confounding=2)
    held, effect = scores(1 + x[:, 1]), average_effect(nuisances, arm=1)
    gains = np.random.default_rng(0).normal(size=(1000, 3)) + np.arange(3)

    def results():
        gain = PolicyEvaluator(EvaluationSample.of(nuisances, held, [1]), STAKES).single_arm(1).gain
        test = contrast_tests(nuisances, held, [(1, 0)])[0]
        arms = allocate(gains, np.array([0, 1, 2.5]), 600)
        return gain, test, sensitivity.sensitivity(nuisances, effect, 1, 0), arms.tolist()

    whole = results()
    monkeypatch.setattr(memmap, "BLOCK_ROWS", 64)
    assert effect.trimmed and results() == whole
