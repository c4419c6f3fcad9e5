"""Each metric against a worked example, or a slow loop over its definition."""

import numpy as np
import pandas as pd
import pytest
import torch

from ite_nets.data.study import Part, Truth
from ite_nets.errors import DataWarning, InputError
from ite_nets.experiments.scoring import HIGHER_IS_BETTER, score_part, score_without_truth
from ite_nets.metrics.experiment import ExperimentalATTError, PolicyRisk
from ite_nets.metrics.ranking import AUUC, RATE, Qini
from ite_nets.metrics.surrogates import (
    CFCV,
    IPWRisk,
    NearestNeighborPEHE,
    PluginRisk,
    TauRisk,
    matched_outcomes,
)
from ite_nets.metrics.truth import ATEError, ATTError, DecisionAccuracy, RootPEHE
from ite_nets.nuisance.crossfit import cross_fit
from tests.studies import confounded

EFFECT, TRUE = [1, -1, 2, -2], [2, 1, 0, -2]
TREATED, OUTCOME = [1, 1, 0, 0], [1, 0, 1, 0]
HALVES = [0.5] * 4


def score(metric, *inputs):
    metric.update(*(None if values is None else np.array(values) for values in inputs))
    return float(metric.compute())


def trial(rows, average=0.0, seed=0):
    rng = np.random.default_rng(seed)
    effect, treated = rng.normal(average, 1, rows), rng.integers(0, 2, rows)
    return effect, treated, treated * effect + rng.normal(size=rows)


@pytest.mark.parametrize(
    ("kind", "inputs", "expected"),
    [
        (RootPEHE, [TRUE], 1.5),
        (ATEError, [TRUE], 0.25),
        (ATTError, [TRUE, TREATED], 1.5),
        (DecisionAccuracy, [TRUE], 2 / 3),
        (PolicyRisk, [TREATED, OUTCOME], 0.5),
        (ExperimentalATTError, [TREATED, [1, 1, 1, 0]], 0.5),
        (IPWRisk, [TREATED, OUTCOME, [0.25] * 4], (9 + 1 + 100 / 9 + 4) / 4),
        (TauRisk, [TREATED, OUTCOME, HALVES, HALVES], (0 + 0 + 2.25 + 2.25) / 4),
        (PluginRisk, [TRUE], 2.25),
        (CFCV, [TRUE, [3, 1, 0, 0]], 7 / 4),
        (NearestNeighborPEHE, [TREATED, OUTCOME, [0, 1, 0, 1]], (18 / 4) ** 0.5),
    ],
)
def test_worked_examples_in_two_batches(kind, inputs, expected):
    metric = kind()
    for batch in (slice(1), slice(1, 4)):
        metric.update(*(torch.tensor(values)[batch] for values in (EFFECT, *inputs)))
    assert metric.compute().dtype == torch.float64
    assert float(metric.compute()) == pytest.approx(expected)


def test_divergence_and_misalignment_show():
    broken = [np.nan, 1, -1, 1]
    for kind, inputs in [(RootPEHE, [TRUE]), (DecisionAccuracy, [TRUE]), (RATE, [TRUE])]:
        assert np.isnan(score(kind(), broken, *inputs))
    assert np.isnan(score(PolicyRisk(), broken, TREATED, OUTCOME))
    assert np.isnan(score(Qini(), broken, TREATED, OUTCOME))
    with pytest.raises(InputError, match="length"):
        score(RootPEHE(), EFFECT, TRUE[:3])


def test_an_empty_policy_cell_warns():
    with pytest.warns(DataWarning):
        assert score(PolicyRisk(), [1, 1, -1], [1, 0, 1], [1, 1, 1]) == pytest.approx(1 / 3)


def test_equally_near_matches_are_pooled():
    x = np.array([[0.0], [-1], [1], [1], [5]])
    matched = matched_outcomes(x, np.array([1, 0, 0, 0, 0]), np.array([7.0, 0, 3, 6, 99]))
    assert matched.tolist() == [3, 7, 7, 7, 7]


@pytest.mark.parametrize("kind", [AUUC, Qini])
def test_areas_match_their_definitions(kind):
    effect, treated, y = trial(300)
    effect, points = effect.round(1), [(0, 0)]
    for threshold in np.unique(effect)[::-1]:
        top = effect >= threshold
        ones, zeros = y[top & (treated == 1)], y[top & (treated == 0)]
        if len(ones) and len(zeros):
            qini = ones.sum() - zeros.sum() * len(ones) / len(zeros)
            gain = qini if kind is Qini else qini / len(ones) * top.sum()
            points.append((top.mean(), gain / 300))
    fraction, gain = np.array(points).T
    area = np.diff(fraction) @ (gain[1:] + gain[:-1]) / 2 - gain[-1] / 2
    assert score(kind(), effect, treated, y) == pytest.approx(area)


def test_rate_matches_its_definition():
    effect, treated, y = trial(5000)
    effect, robust = effect.round(1), 2 * y * (2 * treated - 1)
    pooled = pd.Series(robust).groupby(effect).transform("mean").to_numpy()[np.argsort(-effect)]
    top = np.arange(1, 5001)
    toc = pooled.cumsum() / top - robust.mean()
    assert score(RATE(), effect, robust) == pytest.approx(toc.mean(), rel=2e-3)
    weighted = score(RATE("qini"), effect, robust)
    assert weighted == pytest.approx((toc * top / 5000).mean())
    assert score(AUUC(), effect, treated, y, robust) == pytest.approx(weighted)
    assert score(Qini(), effect, treated, y, robust) == pytest.approx(weighted * treated.mean())


RANKINGS = [
    lambda effect, t, y, w=None: score(Qini(), effect, t, y, None, w),
    lambda effect, t, y, w=None: score(AUUC(), effect, t, y, None, w),
    lambda effect, t, y, w=None: score(RATE(), effect, 2 * y * (2 * t - 1), w),
]


@pytest.mark.parametrize("rank", RANKINGS, ids=["qini", "auuc", "rate"])
class TestRankings:
    def test_ties_are_pooled_whatever_the_row_order(self, rank):
        effect, treated, y = trial(1000)
        for order in (np.argsort(treated), np.argsort(y)):
            assert rank(np.ones(1000), treated[order], y[order]) == pytest.approx(0, abs=1e-12)
            shuffled = rank(effect.round()[order], treated[order], y[order])
            assert shuffled == pytest.approx(rank(effect.round(), treated, y))

    @pytest.mark.parametrize("average", [-0.5, 0])
    def test_the_oracle_beats_chance_whatever_the_average_effect(self, rank, average):
        effect, treated, y = trial(1000, average)
        assert rank(effect, treated, y) > 0.1 > -0.1 > rank(-effect, treated, y)

    def test_a_top_slice_of_one_arm_leaves_the_score_defined(self, rank):
        treated = np.r_[[1] * 4, np.arange(36) % 2]
        assert np.isfinite(rank(-np.arange(40), treated, trial(40)[2]))

    def test_weights_act_as_repeats(self, rank):
        columns, weights = trial(100), np.arange(100) % 3
        repeated = rank(*(column.repeat(weights) for column in columns))
        assert rank(*columns, weights) == pytest.approx(repeated)


def test_scores_without_truth_prefer_the_true_effects_under_confounding():
    study, effect = confounded(1500)
    nuisances = cross_fit(study, 0).nuisances
    best = score_without_truth(effect, study, nuisances)
    propensity_order = score_without_truth(study.x[:, 0], study, nuisances)
    assert len(best) == 8
    for name, value in best.items():
        assert (value > propensity_order[name]) == (name in HIGHER_IS_BETTER), name
    assert best["auuc"] == pytest.approx(0.25, abs=0.04)
    assert propensity_order["auuc"] == pytest.approx(0, abs=0.04)


def test_a_part_is_scored_by_what_its_truth_holds():
    effect, treated, y = np.array([*EFFECT, 9.0]), np.array([*TREATED, 0]), np.array([*OUTCOME, 1])
    experiment = Part(pd.DataFrame(), treated, y, Truth(randomized=np.arange(5) < 4))
    assert score_part(effect, experiment) == {"policy_risk": 0.5, "att_error": 0}
    simulation = Part(pd.DataFrame(), treated, y, Truth(effect=effect + 0.5))
    errors = {"sqrt_pehe": 0.5, "ate_error": 0.5, "att_error": 0.5, "decision_accuracy": 1}
    assert score_part(effect, simulation) == errors
