"""Wrapped baselines equal their libraries, and take any scikit-learn learner."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.wrapper_overhead import pairs, simulate
from ite_nets.errors import InputError
from ite_nets.models.baselines.outcome_learners import TLearner
from ite_nets.storage.files import read_model, write_model

STUDY = simulate(150, 3)


class Mean(RegressorMixin, BaseEstimator):
    def fit(self, x, y):
        self.mean_ = float(y.mean())
        return self

    def predict(self, x):
        return np.full(len(x), self.mean_)


def effects(learner, study=STUDY):
    model = TLearner(learner=learner)
    model.fit_study(study)
    return model, model.expected_effects(study.x)[:, 1, 0]


def reloaded(model, path, trust):
    write_model(
        path, {"settings": model.export_settings(), "learned": model.export_state()}, private={}
    )
    state = read_model(path)
    copy = TLearner(**state["settings"])
    copy.import_state(state["learned"], trust=trust)
    return copy


def test_each_wrapper_matches_its_library():
    pytest.importorskip("stochtree")
    for name, (ours, theirs) in pairs(STUDY, STUDY.x + 0.1, trees=20, draws=4).items():
        np.testing.assert_allclose(ours(), theirs(), atol=1e-6, err_msg=name)


def test_a_classifier_gives_probabilities_and_is_refused_for_quantities():
    study = replace(STUDY, y=1.0 * (STUDY.y > 1), classes=2)
    fits = [
        LogisticRegression().fit(study.x[study.arm == k], study.y[study.arm == k]) for k in (0, 1)
    ]
    control, treated = (fit.predict_proba(study.x)[:, 1] for fit in fits)
    np.testing.assert_allclose(
        effects("LogisticRegression", study)[1], treated - control, atol=1e-6
    )
    with pytest.raises(InputError, match="classifier"):
        effects(LogisticRegression())


def test_the_seed_reaches_a_learner_inside_a_pipeline():
    learner = make_pipeline(StandardScaler(), ExtraTreesRegressor(3))
    assert np.array_equal(effects(learner)[1], effects(learner)[1])


def test_weights_reach_the_learner_or_are_refused():
    study = replace(STUDY, weights=np.linspace(0.1, 1.9, 150))
    assert np.array_equal(effects(make_pipeline(Ridge()), study)[1], effects(Ridge(), study)[1])
    assert not np.allclose(effects(Ridge(), study)[1], effects(Ridge())[1])
    with pytest.raises(InputError, match="weights"):
        effects(KNeighborsRegressor(), study)


@pytest.mark.parametrize(
    ("learner", "needs_trust"), [(Ridge(3), False), ("forest", False), (Mean(), True)]
)
def test_only_unknown_classes_need_trust_to_load(learner, needs_trust, tmp_path):
    model, expected = effects(learner)
    if needs_trust:
        with pytest.raises(InputError, match="trust"):
            reloaded(model, tmp_path / "model", trust=False)
    copy = reloaded(model, tmp_path / "model", trust=needs_trust)
    assert np.array_equal(copy.expected_effects(STUDY.x)[:, 1, 0], expected)
    assert str(copy.learner) == str(learner)
