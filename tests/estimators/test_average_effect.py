"""The estimators' front end to inference; tests/inference has the statistics."""

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets import InputError


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"sex": rng.choice(["f", "m"], 3000), "age": rng.normal(size=3000)})
    frame["arm"] = rng.choice(["control", "low", "high"], 3000)
    lift = frame.arm.map({"control": 0, "low": 0.1, "high": 0.3}) * np.where(frame.sex == "f", 2, 0)
    frame["event"] = rng.random(3000) < 0.2 + lift
    return frame


@pytest.fixture(scope="module")
def model(trial):
    return ite_nets.create("zero_effect").fit(trial, treatment="arm", outcome="event")


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({"arm": "high"}, 0.3),
        ({"arm": "high", "versus": "low", "target": "treated"}, 0.2),
        ({"arm": "control", "versus": "low", "target": "overlap"}, -0.1),
        ({"arm": "high", "scale": "ratio"}, 2.5),
    ],
)
def test_it_does_not_depend_on_the_model_being_right(model, options, truth):
    effect = model.average_effect(level=0.99, **options)
    assert effect.low < truth < effect.high
    assert effect.se < 0.25 * abs(truth)


def test_subgroups_by_name_or_by_values(model, trial):
    groups = model.average_effect(arm="high", by="sex")
    assert {k: e.estimate for k, e in groups.items()} == pytest.approx({"f": 0.6, "m": 0}, abs=0.07)
    assert model.average_effect(arm="high", by=trial.sex) == groups
    for by, message in [(trial.sex[::-1], "another order"), ("age", "Bin it"), ([1], "3,000")]:
        with pytest.raises(InputError, match=message):
            model.average_effect(arm="high", by=by)


def test_rows_without_counterparts_are_flagged(simulate):
    problem = simulate(2000)
    t = problem.t * (problem.X.b > -0.5).to_numpy()
    model = problem.fit(ite_nets.create("ols2"), treatment=t)
    flagged = model.poor_overlap(problem.X)
    assert flagged[problem.X.b < -0.7].mean() > 0.9
    assert flagged[problem.X.b > -0.3].mean() < 0.02
    with pytest.warns(ite_nets.DataWarning, match="Overlap fails"):
        assert "without overlap" in model.average_effect().population


def test_a_copy_of_the_outcome_draws_a_warning(simulate):
    problem = simulate()
    problem.X["later"] = 2 * problem.y
    with pytest.warns(ite_nets.DataWarning, match="leak in '?later"):
        problem.fit(ite_nets.create("ols1"))
