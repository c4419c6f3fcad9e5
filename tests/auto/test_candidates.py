"""Candidates that join `auto` from outside the package."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import ite_nets
from ite_nets import InputError
from ite_nets.auto import budget as budgets
from ite_nets.config import ROOT, read_yaml

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


@ite_nets.register_part("product term")
@dataclass
class ProductTerm(ite_nets.Predictor):
    slope: float

    def predict(self, rows):
        return self.slope * rows.x[:, :4].prod(1)


@ite_nets.register_candidate("product")
@dataclass
class Product(ite_nets.Candidate):
    shrinkage: float = 0.0

    def fit(self, rows, problem):
        term = rows.x[:, :4].prod(1)
        precision = problem.information @ term**2 + self.shrinkage
        return ProductTerm(problem.score(0.0) @ term / precision)


@ite_nets.register_estimator("product_difference")
class ProductDifference(ite_nets.Estimator):
    def __init__(self, seed=0):
        self.seed = seed

    def fit_study(self, study):
        term = study.x[:, :4].prod(1)
        self.slopes_ = [
            np.polyfit(term[study.arm == k], study.y[study.arm == k], 1)[0] for k in (0, 1)
        ]

    def expected_outcomes(self, x):
        return np.outer(x[:, :4].prod(1), self.slopes_)[..., None]

    def export_state(self):
        return {"slopes": self.slopes_}

    def import_state(self, state, *, trust):
        self.slopes_ = state["slopes"]


def table(rows, seed=0):
    """The effect is a product of four signs, which no standard candidate can express."""
    rng = np.random.default_rng(seed)
    signs = np.resize(list(itertools.product([-1, 1], repeat=4)), (rows, 4))
    X = pd.DataFrame(signs + 0.1 * rng.normal(size=(rows, 4)))
    X.columns = list("abcd")
    t, effect = rng.integers(2, size=rows), 2 * X.a * X.b * X.c * X.d
    return X.assign(t=t, y=(t - 0.5) * effect + 0.5 * rng.normal(size=rows)), effect.to_numpy()


ROWS, EFFECT = table(640)
LIGHT_PRIOR = {
    "bins": 0,
    "encoder_decay": 0.1,
    "head_decay": 0.1,
    "gate": 0.0,
    "learning_rate": 0.02,
}


def fit(candidates, rows=ROWS, **options):
    budget = {"base": "fast", "effects": {"constant": 1, "linear": 1}, "candidates": candidates}
    model = ite_nets.create("auto", budget=budget, steps=5)
    return model.fit(rows, treatment="t", outcome="y", **options)


def error(model):
    return np.sqrt(np.mean((model.predict(ROWS) - EFFECT) ** 2))


@pytest.fixture(scope="module")
def plain():
    return fit({})


@pytest.mark.parametrize(
    "line",
    [
        {"use": "product", "shrinkage": 1.0},
        "product_difference",
        {"use": "knn", "neighbors": 8},
        {"use": "tarnet", "steps": 400, "folds": 2, "variants": {"only": LIGHT_PRIOR}},
        {"use": "KNeighborsRegressor", "n_neighbors": 15},
        make_pipeline(PolynomialFeatures(4, interaction_only=True), Ridge(10)),
    ],
    ids=["learner", "own estimator", "baseline", "networks", "regressor", "pipeline"],
)
def test_one_line_reaches_everything(line, plain, tmp_path):
    model = fit({"mine": line})
    assert model.candidates().index[0] == "mine"
    assert error(model) < 0.6 < 1.8 < error(plain)

    def covered(each):
        low, high = each.predict_interval(ROWS)
        return np.mean((low <= EFFECT) & (high >= EFFECT))

    assert covered(model) > 0.6 > 0.3 > covered(plain)
    assert model.heterogeneity_test().statistic > 4 + plain.heterogeneity_test().statistic
    assert model.policy("higher").value.estimate > 0.4 + plain.policy("higher").value.estimate

    model.save(tmp_path / "model")
    loaded = ite_nets.load(tmp_path / "model", trust=True)
    np.testing.assert_allclose(loaded.predict_interval(ROWS), model.predict_interval(ROWS), 1e-5)
    pd.testing.assert_frame_equal(loaded.candidates(), model.candidates())
    tuned = loaded.finetune(table(480, seed=1)[0], treatment="t", outcome="y")
    assert tuned.best_.candidates().index[0] == "mine"
    assert error(tuned) < 0.8


@pytest.mark.parametrize("line", ["product", "product_difference", "Ridge", "trees"])
def test_a_fold_s_honest_effects_ignore_its_own_outcomes(line):
    before = fit({"mine": line}).analysis_.held_out
    own = before.fold == 0
    after = fit(
        {"mine": line}, ROWS.assign(y=ROWS.y + 3 * own * ROWS.t * ROWS.a)
    ).analysis_.held_out
    np.testing.assert_allclose(after.honest_effects[own], before.honest_effects[own], atol=1e-6)
    assert np.abs(after.honest_effects[~own] - before.honest_effects[~own]).max() > 0.1


def test_an_estimator_of_two_arms_serves_three():
    rng = np.random.default_rng(0)
    t = rng.integers(3, size=640)
    model = fit({"product_difference": 1}, ROWS.assign(t=t, y=np.choose(t, [0, EFFECT, -EFFECT])))
    for arm, effect in ((1, EFFECT), (2, -EFFECT)):
        assert np.sqrt(np.mean((model.predict(ROWS, arm=arm) - effect) ** 2)) < 0.3


def test_a_candidate_that_cannot_take_the_rows_is_left_out_with_a_warning(monkeypatch):
    monkeypatch.setattr(ProductDifference, "handles_weights", False)
    with pytest.warns(ite_nets.DataWarning, match="leaves out the candidate mine.*weights"):
        model = fit({"mine": "product_difference"}, weights=1 + np.arange(640) % 2)
    assert set(model.candidates().index) == {"constant", "linear"}


@pytest.mark.parametrize("line", ["knn", KNeighborsRegressor(15)])
def test_a_candidate_that_holds_rows_stays_in_the_private_file(line, plain, tmp_path):
    assert not plain.holds_rows()
    fit({"mine": line}).save(tmp_path / "model")
    (tmp_path / "model.private").unlink()
    with pytest.raises(InputError, match="needs both"):
        ite_nets.load(tmp_path / "model", trust=True)


def test_a_file_with_unknown_types_needs_trust_and_onnx_names_the_candidate(tmp_path):
    model = fit({"mine": {"use": "t_learner", "learner": "KNeighborsRegressor"}})
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match="trust=True"):
        ite_nets.load(tmp_path / "model")
    pytest.importorskip("onnxruntime")
    with pytest.raises(InputError, match="candidate mine cannot be exported"):
        model.to_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        ({"os.system": 1}, "Unknown learner"),
        ({"mine": {"use": "builtins:eval"}}, "Unknown learner"),
        ({"LogisticRegression": 1}, "not a scikit-learn regressor"),
        ({"Ridge": {"alfa": 1}}, "alfa"),
        ({"knn": {"neighbours": 1}}, "neighbours"),
        ({"product": {"shrink": 1}}, "shrink"),
        ({"knn": -1}, "above 0"),
        ({"sparse": 1}, "built in"),
    ],
)
def test_a_bad_line_is_refused_before_any_fit(candidates, message):
    with pytest.raises(InputError, match=message):
        ite_nets.create("auto", budget={"candidates": candidates})


def test_a_line_in_the_packaged_config_joins_every_budget(tmp_path, monkeypatch):
    text = (ROOT / "auto.yaml").read_text().replace("# cmgp", "cmgp")
    (tmp_path / "auto.yaml").write_text(text)
    monkeypatch.setattr(budgets, "_budgets", lambda: read_yaml(tmp_path / "auto.yaml"))
    budget = budgets.budget_of({"base": "fast", "candidates": {"Ridge": 2}})
    assert [(c.name, c.prior) for c in budget.added_candidates()] == [("cmgp", 1), ("Ridge", 2)]
    assert budget.effects == budgets.budget_of("fast").effects


def test_one_word_on_the_command_line_adds_to_the_standard_candidates(command):
    ROWS.to_csv("table.csv", index=False)
    data = "data=table data.path=table.csv data.treatment=t data.outcome=y data.features=all"
    model = "model.steps=5 model.budget.base=fast model.budget.candidates.knn=1"
    command("train", *data.split(), *model.split(), "out=run")
    [path] = Path("run").rglob("*.safetensors")
    assert {"knn", "networks", "sparse"} <= set(ite_nets.load(path).candidates().index)
