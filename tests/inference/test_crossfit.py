"""The cross-fitter: accuracy, no leakage, awkward data, and saving."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from ite_nets.data.encoding.schema import prepare
from ite_nets.data.folds import assign_folds
from ite_nets.errors import InputError
from ite_nets.inference.effects import average_effect
from ite_nets.nuisance.crossfit import CrossFit, cross_fit, fit_propensity
from ite_nets.storage.files import read_model, write_model
from ite_nets.storage.parts import pack, unpack
from tests.studies import confounded, study_of


def effect_of(study, **options):
    return average_effect(cross_fit(study, 0).nuisances, **{"arm": 1, **options})


def test_curved_confounding_and_missing_outcomes_are_removed():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    propensity = expit(np.abs(x[:, 0]) - 0.8 + np.sign(x[:, 1]) / 2)
    arm = (rng.random(3000) < propensity).astype(int)
    y = x[:, 0] ** 2 + (x[:, 1] > 0) + arm * (1 + x[:, 2]) + rng.normal(size=3000)
    y[rng.random(3000) < expit(x[:, 2] - 1)] = np.nan
    arm[:100] = -1
    nuisances = cross_fit(study_of(x, arm, y), 0).nuisances
    assert np.abs(nuisances.propensity[:, 1] - propensity).mean() < 0.04
    found = average_effect(nuisances, arm=1)
    assert found.estimate == pytest.approx(1, abs=0.13)
    assert found.se < 0.07


def test_a_confounder_with_few_rows_in_each_level_is_removed():
    rng = np.random.default_rng(0)
    codes = rng.integers(1, 500, 5000)
    hidden = rng.normal(size=500)[codes]
    arm = rng.random(5000) < expit(0.7 * hidden)
    x = np.column_stack([rng.normal(size=5000), codes])
    found = effect_of(study_of(x, arm, hidden + arm + rng.normal(size=5000), levels=[0, 500]))
    assert found.low < 1 < found.high < 1.15


def test_intervals_cover_with_fifty_rows():
    found = [effect_of(confounded(50, seed)[0]) for seed in range(40)]
    assert np.mean([each.low < 1 < each.high for each in found]) >= 0.85


def test_a_folds_outcomes_do_not_reach_its_own_predictions():
    study = confounded(200)[0]
    rows = assign_folds(study, 5, 0) == 0
    before = cross_fit(study, 0).nuisances
    after = cross_fit(replace(study, y=np.where(rows, -9 * study.y, study.y)), 0).nuisances
    assert np.array_equal(before.outcomes[rows], after.outcomes[rows])
    assert not np.allclose(before.outcomes[~rows], after.outcomes[~rows])


def test_a_treatment_fixed_by_a_feature_gives_no_narrow_interval():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    try:
        found = effect_of(study_of(x, x[:, 0] > 0, x[:, 0] + rng.normal(size=200)))
    except InputError as error:
        assert "Overlap fails" in str(error)
    else:
        assert found.trimmed > 150
        assert "Overlap fails" in found.note
        assert found.high - found.low > 2


def test_tiny_arms_and_rare_classes_give_probabilities():
    x = np.random.default_rng(0).normal(size=(100, 2))
    y = np.r_[2, np.arange(99) % 2]
    nuisances = cross_fit(study_of(x, [0] * 60 + [1] * 38 + [2] * 2, y, classes=3), 0).nuisances
    for probabilities in (nuisances.propensity, nuisances.outcomes):
        assert probabilities.min() >= 0
        np.testing.assert_allclose(probabilities.sum(axis=-1), 1)
    found = average_effect(nuisances, arm=2, output=1)
    assert found.high - found.low > 1
    assert "equivalent of" in found.note


def test_known_propensities_are_used_as_given_and_carry_over_to_new_rows():
    study = confounded(300)[0]
    constant = cross_fit(replace(study, propensity=np.tile([0.3, 0.7], (300, 1))), 0)
    assert (constant.propensity_model.predict(study.x[:5] + 9) == [0.3, 0.7]).all()
    known = expit(study.x[:, [0]] * [-1, 1])
    varying = cross_fit(replace(study, propensity=known), 0)
    assert np.array_equal(varying.nuisances.propensity, known)
    assert np.abs(varying.propensity_model.predict(study.x) - known).mean() < 0.02


def test_saving_changes_nothing(tmp_path):
    study = confounded(200)[0]
    fitted = cross_fit(replace(study, clusters=np.arange(200) // 4), 0)
    write_model(tmp_path / "state", pack(vars(fitted)), private={})
    loaded = CrossFit(**unpack(read_model(tmp_path / "state"), trust=False))
    assert average_effect(loaded.nuisances, arm=1) == average_effect(fitted.nuisances, arm=1)
    assert np.array_equal(*(each.propensity_model.predict(study.x) for each in (loaded, fitted)))


@pytest.mark.parametrize(
    ("probability", "limits"),
    [
        (lambda x: 0.4 * (x < 0.8), 1),
        (lambda x: 0.6 + 0.4 * (x < -1), 1),
        (lambda x: 1 / (1 + np.exp(1 - 3 * x)), 0),
    ],
)
def test_a_sharp_rule_of_assignment_is_found_and_a_steep_one_is_not(probability, limits):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 3))
    true = probability(x[:, 0])
    study = prepare(x, treatment=rng.random(1500) < true, outcome=x[:, 1]).study
    model = fit_propensity(study, 0)
    assert len(model.limits) == limits
    if limits:
        flagged = model.out_of_reach(model.predict(study.x)).any(axis=1)
        assert np.mean(flagged != np.isin(true, (0, 1))) < 0.01
