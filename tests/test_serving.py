"""onnxruntime gives `predict`'s answers from raw columns."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError

import ite_nets
from ite_nets.auto import second_stage
from ite_nets.auto.budget import budget_of
from ite_nets.catalog import option_names
from ite_nets.config import ROOT, read_config
from ite_nets.errors import InputError
from ite_nets.models.adjusted import Adjusted
from ite_nets.models.tuned import Tuned
from ite_nets.nn import Head
from ite_nets.serving import export_onnx

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")

TINY = {"steps": 8, "folds": 2, "variants": {"only": {"link": True, "bins": 3}}}
MODELS = sorted(path.stem for path in (ROOT / "model").glob("*.yaml"))
NETWORKS = [name for name in MODELS if name != "auto" and "recipe" in option_names(name)]
MISSING = ["-99", "unknown", "joined:1900-01-01", "member:0"]


def network(name, **settings):
    model = ite_nets.create(name, **TINY | settings)
    if name == "cevae":  # Each draw is traced apart.
        method = read_config("model", name)
        method["head_options"] = method["head_options"] | {"draws": 3}
        model.set_params(method=method)
    return model


def table(rows, seed):
    rng = np.random.default_rng(seed)
    seconds = pd.to_timedelta(rng.uniform(0, 1500 * 86_400, rows), unit="s")
    X = pd.DataFrame(
        {
            "age": rng.normal(40, 10, rows),
            "visits": rng.choice([0, 1, 2, 5, -99], rows),
            "member": pd.array(rng.random(rows) < 0.4, dtype="boolean"),
            "joined": pd.Timestamp("1968-01-01") + seconds,
            "region": rng.choice(["North East", "south", "Zürich", "NA", "unknown"], rows),
            "shop": [f"shop {number}" for number in rng.integers(40, size=rows)],
        }
    )
    return X.mask(rng.random(X.shape) < 0.05)


def fit(model, arms=2, classes=0, rows=300, **options):
    X, rng = table(rows, seed=0), np.random.default_rng(1)
    age = (X.age.fillna(40).to_numpy() - 40) / 10
    odd = X.shop.str.contains("[13579]$", na=False).to_numpy()
    treated = rng.random(rows) < 0.1 + 0.4 * odd + 0.3 * np.abs(age)
    arm = rng.integers(1, arms, size=rows) * treated
    y = np.exp(age / 2 + odd + (arm > 0) * (odd * age + 0.5) + 0.3 * rng.normal(size=rows))
    if classes:
        y = pd.qcut(y, classes, ["no", "yes"] if classes == 2 else ["low", "mid", "top"])
    treatment = np.array(["control", "email", "post"])[arm]
    return model.fit(X, treatment=treatment, outcome=y, missing=MISSING, **options)


@pytest.fixture(scope="module")
def new_rows():
    X = table(200, seed=2)
    X.loc[0, "age"], X.loc[1, "joined"] = 1e9, pd.Timestamp("1900-01-01")
    X.loc[2:6, "region"] = ["west", " NORTH\t east ", "ZÜRICH", " ", "Unknown"]
    X.loc[7, "shop"] = "new shop"
    return X


class Served:
    def __init__(self, path):
        onnx.checker.check_model(path)
        self.session = onnxruntime.InferenceSession(path)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {name: json.loads(value) for name, value in metadata.items()}

    def __call__(self, X, **raw):
        def convert(column, form):
            if form == "text":
                return X[column].astype(str).fillna("").to_numpy(object)
            if form == "date":
                elapsed = pd.to_datetime(X[column], utc=True) - pd.Timestamp(0, tz="UTC")
                return elapsed.dt.total_seconds().to_numpy()
            return X[column].to_numpy(float, na_value=np.nan)

        inputs = {name: convert(**about) for name, about in self.metadata["inputs"].items()}
        return self.session.run(["effects", "outcomes"], inputs | raw)


@pytest.fixture
def agreeing(tmp_path):
    def export_and_compare(model, X):
        export_onnx(model, tmp_path / "model.onnx")
        served = Served(tmp_path / "model.onnx")
        for rows in (X, X[:1]):
            effects, outcomes = served(rows)
            expected = [model.predict(rows, arm=arm) for arm in served.metadata["arms"][1:]]
            np.testing.assert_allclose(effects, np.stack(expected, 1), rtol=1e-5, atol=2e-5)
            np.testing.assert_allclose(
                outcomes.reshape(len(rows), -1), model.predict_outcomes(rows), rtol=1e-5, atol=2e-5
            )
        return served

    return export_and_compare


@pytest.fixture(scope="module")
def tarnet():
    return fit(ite_nets.create("tarnet", **TINY))


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network(name, agreeing, new_rows):
    agreeing(fit(network(name)), new_rows)


@pytest.mark.parametrize(("name", "classes"), [("bnn", 2), ("cevae", 3)])
def test_several_arms_and_classes(name, classes, agreeing, new_rows):
    variants = {"plain": {"normalize": True, "activation": "relu"}, "offset": {"offset_decay": 1}}
    model = fit(network(name, variants=variants), arms=3, classes=classes)
    model.candidates_[0].weight, model.candidates_[1].weight = 0.3, 0.7
    metadata = agreeing(model, new_rows).metadata
    assert metadata["arms"] == ["control", "email", "post"]
    assert metadata["classes"] == (["no", "yes"] if classes == 2 else ["low", "mid", "top"])


@pytest.mark.parametrize(
    ("arms", "classes", "propensity"), [(2, 0, None), (3, 2, None), (2, 3, 0.5)]
)
def test_auto_with_every_candidate(arms, classes, propensity, agreeing, new_rows, monkeypatch):
    def equally(problem, values, priors):
        return [np.full(len(values), 1 / len(values))] * 3

    monkeypatch.setattr(second_stage, "q_aggregation", equally)
    model = ite_nets.create("auto", **TINY | {"steps": 60})
    fit(model, arms, classes, rows=700, propensity=propensity)
    used = {name for output in model.second_stage_.outputs for name in output.effects[0].weights}
    assert classes or used == set(budget_of("default").effects)
    if propensity is None:
        blends = model.second_stage_.propensity.models
        assert any(len(bent) for blend in blends for bent, _ in blend.lines)
        trees = [str(booster.dump_model()) for blend in blends for _, booster in blend.boosters]
        assert any("||" in tree for tree in trees)  # A split on a set of levels.
    served = agreeing(model, new_rows)
    assert [len(values) for values in served(new_rows[:0])] == [0, 0]


def test_auto_without_a_second_stage(agreeing, new_rows):
    model = fit(ite_nets.create("auto", budget="fast", **TINY))
    model.second_stage_ = None
    agreeing(model, new_rows)


def test_a_loaded_grid(agreeing, new_rows, tmp_path):
    model = fit(Tuned("tarnet", {"head_decay": [1.0, 4.0]}, options=TINY))
    model.save(tmp_path / "saved", records=False)
    agreeing(ite_nets.load(tmp_path / "saved"), new_rows)


def test_an_adjusted_model_takes_only_its_columns(agreeing, new_rows):
    graph = "age -> treatment; age -> outcome; treatment -> outcome"
    model = fit(Adjusted("tarnet", graph, options=TINY))
    assert list(agreeing(model, new_rows).metadata["inputs"]) == ["age"]
    model = fit(Adjusted("tarnet", "treatment -> outcome; treatment -> age", options=TINY))
    assert not model.adjustment_.columns
    assert np.ptp(agreeing(model, new_rows)(new_rows)[0]) < 1e-6


def test_spellings_of_levels(agreeing):
    levels = ["0", "7", "-2.5", "1.125", "0.0625", "it's (a+b)", "Straße", "m²", "2024-01-31", "é"]
    many = [f"{number:04}" for number in range(300)]
    X = pd.DataFrame({"effects": levels * 60, "zip": many * 2})
    rng = np.random.default_rng(0)
    model = ite_nets.create("tarnet", **TINY)
    model.fit(X, treatment=rng.integers(2, size=600), outcome=rng.normal(size=600))
    assert [column.kind for column in model.schema_.columns.columns] == ["category", "codes"]
    spellings = [
        *("-0", "0,00", "+007", "7.", "7.000", "7,000", "7,0000", "70", "-7", "-02,50", "-2,500"),
        *("1,125", "1,1250", "0,0625", ".0625", "IT\u2019S\xa0(A+B)", "it's aab", "STRASSE", "M2"),
        *("Straße", "2024-01-31 00:00:00", "É", "e", "東京", "\u3000", "7\n", "00:00:00"),
    ]
    served = agreeing(model, pd.DataFrame({"effects": np.resize(spellings, 300), "zip": many}))
    assert list(served.metadata["inputs"]) == ["_effects", "zip"]
    beyond = pd.DataFrame({"effects": ["m²", "e\u0301", "\uff17", "\u0667"], "zip": "0001"})
    assert all(np.isnan(values).all() for values in served(beyond))


def test_doubtful_rows_get_no_answer(tarnet, agreeing, new_rows):
    X = new_rows[:4].assign(age=[np.inf, 30, 30, 30])
    region = np.array(["south", None, np.nan, ""], dtype=object)
    for values in agreeing(tarnet, new_rows)(X, region=region):
        assert np.isnan(values).all(1).tolist() == [True, True, True, False]


class OwnHead(Head):
    def __init__(self, shape):
        super().__init__(shape)
        self.body = shape.mlp()

    def forward(self, representation):
        level = self.body(representation)
        return torch.stack([level, self.treated(level)], dim=2)


@pytest.mark.parametrize(
    ("name", "treated", "refusal"),
    [
        ("smooth", lambda level: torch.nn.functional.softplus(level.mT).log1p().mT, None),
        ("leaky", lambda level: level + level.max().item(), "differs from the model"),
        ("exotic", lambda level: (level.abs() + 1).lgamma(), "cannot be traced.*lgamma"),
    ],
)
def test_own_heads(name, treated, refusal, agreeing, new_rows, tmp_path):
    ite_nets.register_head(f"served_{name}")(
        type(name, (OwnHead,), {"treated": staticmethod(treated)})
    )
    model = fit(ite_nets.create("tarnet", head=f"served_{name}", **TINY))
    if refusal is None:
        agreeing(model, new_rows)
        return
    (tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(InputError, match=refusal):
        export_onnx(model, tmp_path / "model.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_refusals(tarnet, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"Only networks and auto.*OLS1"):
        export_onnx(fit(ite_nets.create("ols1")), tmp_path / "model.onnx")
    with pytest.raises(NotFittedError):
        export_onnx(ite_nets.create("tarnet"), tmp_path / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"\[onnx\]"):
        export_onnx(tarnet, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_manuals_example(tmp_path, monkeypatch):
    page = (Path(__file__).parents[1] / "docs/serving.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    training, serving = {}, {}
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for source, names in zip(blocks, (training, serving), strict=True):
        exec(source, names)
    expected = training["model"].predict(pd.DataFrame(serving["rows"]))
    np.testing.assert_allclose(serving["effects"][:, 0], expected, atol=2e-5)


def test_a_sharp_rule_of_assignment(quick, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 2))
    t = (x[:, 0] < 0.3) & (rng.random(600) < 0.5)
    model = quick("auto", steps=20).fit(x, treatment=t, outcome=x[:, 1] + t + rng.normal(size=600))
    assert len(model.second_stage_.propensity.limits) == 1
    # The export compares itself with the model, and refuses to differ.
    model.to_onnx(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").exists()
