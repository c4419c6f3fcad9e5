"""Rows outside the training data, and outcomes that cannot be negative."""

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets.data.encoding.schema import prepare
from ite_nets.data.encoding.support import Support

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


def test_rows_unlike_any_in_training_are_flagged_also_after_loading(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(40, 60, 500), "plan": rng.choice(["a", "b"], 500)})
    X["income"] = np.where(rng.random(500) < 0.1, np.nan, rng.lognormal(size=500))
    model = ite_nets.create("ols2")
    model.fit(X, treatment=np.arange(500) % 2, outcome=rng.normal(size=500), propensity=0.5)
    model.save(tmp_path / "model")
    rows = [
        (50, "a", 1, False),
        (60.1, "b", np.nan, False),
        (66, "a", 1, True),
        (34, "a", 1, True),
        (np.nan, "a", 1, True),
        (50, "c", 1, True),
        (50, None, 1, True),
        (50, "a", -1, True),
        (50, "a", 1e4, True),
    ]
    new = pd.DataFrame(rows, columns=[*X, "flagged"])
    for each in (model, ite_nets.load(tmp_path / "model")):
        assert each.poor_overlap(new).tolist() == new.flagged.tolist()


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: rng.normal(size=size),
        lambda rng, size: rng.lognormal(0, 1.5, size),
        lambda rng, size: rng.poisson(2, size),
    ],
    ids=["normal", "skewed", "counts"],
)
def test_rows_like_the_training_rows_are_not_flagged_however_wide(draw):
    rng = np.random.default_rng(0)
    sample = prepare(draw(rng, (500, 200)), treatment=np.arange(500) % 2, outcome=rng.random(500))
    encoder = sample.schema.columns
    support = Support.learn(encoder, sample.frame, sample.study.complete)
    assert support.excludes(encoder, draw(rng, (4000, 200))).mean() < 0.01


def test_a_new_level_is_no_news_where_many_training_levels_were_single():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": [f"town {code}" for code in rng.zipf(1.4, 2000)]})
    design = {"treatment": np.arange(1000) % 2, "outcome": rng.random(1000)}
    sample = prepare(X[:1000], **design, categorical="town")
    support = Support.learn(sample.schema.columns, sample.frame, sample.study.complete)
    assert not support.excludes(sample.schema.columns, X[1000:]).any()


class Lines(ite_nets.Estimator):
    """A user's own estimator, whose outcomes are x and 2 x."""

    def __init__(self, seed=0):
        self.seed = seed

    def fit_study(self, study):
        pass

    def expected_outcomes(self, x):
        return np.stack([x, 2 * x], axis=1)


@pytest.mark.parametrize("least", [0, -1])
def test_only_an_outcome_that_was_never_negative_is_lifted_and_effects_stay(least):
    X = pd.DataFrame({"x": np.linspace(-1, 1, 100)})
    y = np.r_[least, np.random.default_rng(0).random(99)]
    model = Lines().fit(X, treatment=np.arange(100) % 2, outcome=y)
    x, outcomes = model.encode(X)[:, 0], model.predict_outcomes(X)
    np.testing.assert_allclose(model.predict(X), x)
    np.testing.assert_allclose(outcomes[1] - outcomes[0], x, atol=1e-6)
    np.testing.assert_allclose(outcomes[1], 2 * x if least else np.maximum(2 * x, 0))


def test_the_floor_is_saved_without_records_and_served(quick, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    rng = np.random.default_rng(0)
    X, t = pd.DataFrame({"x": rng.normal(size=400)}), rng.integers(2, size=400)
    y = (rng.random(400) < 0.5) * np.maximum(X.x + t - 1, 0)
    model = quick("tarnet", variants={"only": {}}).fit(X, treatment=t, outcome=y)
    assert model.expected_outcomes(model.encode(X)).min() < 0
    model.save(tmp_path / "model", records=False)
    loaded = ite_nets.load(tmp_path / "model")
    loaded.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    effects, outcomes = session.run(None, {"x": X.x.to_numpy()})
    assert outcomes.min() == 0 == loaded.predict_outcomes(X).min(axis=None)
    np.testing.assert_allclose(outcomes, model.predict_outcomes(X), atol=1e-4)
    np.testing.assert_allclose(np.diff(outcomes), effects, atol=1e-6)
