"""Linear double machine learning."""

import numpy as np

from benchmarks.wrapper_overhead import simulate
from ite_nets.models.baselines.linear import LinearDML
from ite_nets.models.baselines.pseudo_outcomes import residuals
from ite_nets.nuisance.crossfit import held_out_nuisances


def test_it_equals_econml_on_the_same_residuals():
    from econml.dml import LinearDML as Reference
    from sklearn.dummy import DummyRegressor

    study = simulate(300, 3)
    nuisances = held_out_nuisances(study, 0)
    _, treatment, outcome = residuals(study, nuisances, 1, 0)
    zero, x = DummyRegressor(strategy="constant", constant=0), study.x.astype(float)
    reference = Reference(model_y=zero, model_t=zero, random_state=0)
    expected = reference.fit(outcome, treatment, X=x, inference=None).effect(x)
    ours = LinearDML().fit_effect(study, nuisances, 1, 0).predict(study.x)
    np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_it_recovers_a_linear_effect_under_confounding(simulate):
    problem = simulate(600)
    assert problem.error(problem.fit(LinearDML())) < 0.2


def test_more_columns_than_rows_give_effects_on_the_outcomes_scale():
    study, model = simulate(30, 80), LinearDML()
    model.fit_study(study)
    assert np.abs(model.expected_effects(study.x[:, ::-1])).max() < 10 * np.ptp(study.y)
