"""The grower finds what a plain search finds, and trees read in the user's own terms."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets.data.indicators import OneHot
from ite_nets.errors import InputError
from ite_nets.models.trees import grower
from ite_nets.models.trees.criteria import Heterogeneity, InteractionCriterion, LeafSize, Validated
from ite_nets.models.trees.forest import Forest
from ite_nets.models.trees.rows import TreeRows
from ite_nets.nuisance.crossfit import held_out_nuisances
from tests.studies import confounded, study_of

LEAF = LeafSize(20)


def separation(y, t, left):
    gap = effect(y, t, left) - effect(y, t, ~left)
    return gap**2 * left.sum() * (~left).sum() / len(left)


def effect(y, t, rows):
    return y[rows & t].mean() - y[rows & ~t].mean()


def change(score, left):
    return score(left) + score(~left) - score(left | ~left)


def honest(y, t, left, _):
    def variance(rows):
        return rows.sum() * sum(y[c].var(ddof=1) / c.sum() for c in (rows & t, rows & ~t))

    return separation(y, t, left) - 2 * change(variance, left)


def t_squared(y, t, left, _):
    design = np.column_stack([np.ones(len(y)), t, left, t & left])
    slopes, (squares,), *_ = np.linalg.lstsq(design, y)
    return slopes[3] ** 2 / (squares / (len(y) - 4) * np.linalg.inv(design.T @ design)[3, 3])


def validated(y, t, left, other):
    cost = change(lambda rows: rows.sum() * abs(effect(y, t, rows) - effect(other, t, rows)), left)
    return 0.7 * separation(y, t, left) - 0.3 * cost


@pytest.mark.parametrize(
    ("criterion", "formula"),
    [
        (Heterogeneity(LEAF), lambda y, t, left, _: separation(y, t, left)),
        (Heterogeneity(LEAF, 2), honest),
        (InteractionCriterion(LEAF), t_squared),
        (Validated(LEAF, 0.3), validated),
    ],
)
def test_every_split_is_the_best_by_the_formula(criterion, formula, monkeypatch):
    monkeypatch.setattr(grower, "CELLS_AT_ONCE", 80)
    rng = np.random.default_rng(0)
    x, t = rng.integers(8, size=(600, 3)).astype(np.float32), rng.random(600) < 0.4
    y, other = t * (x[:, 1] + x[:, 2]) / 3 + rng.normal(size=(2, 600))
    samples = [TreeRows.of(x, 1 * t, outcome, np.ones(600)) for outcome in (y, other)]
    splits, gains = grower.grow(samples, criterion, max_depth=2)
    splits, inside = splits.unbinned(samples[0].edges), {0: np.ones(600, bool)}
    assert len(splits) == 7
    for node in splits.inner:
        rows, scores = inside[node], {}
        for feature, cut in np.ndindex(3, 7):
            left = x[rows, feature] <= cut
            cells = np.bincount(2 * left + t[rows], minlength=4).reshape(2, 2)
            if cells.min() >= 5 and cells.sum(axis=1).min() >= 20:
                scores[feature, cut + 0.5] = formula(y[rows], t[rows], left, other[rows])
        feature, threshold = splits.feature[node], splits.threshold[node]
        assert gains[node] == pytest.approx(max(scores.values()))
        assert gains[node] == pytest.approx(scores[feature, threshold])
        left = x[:, feature] <= threshold
        inside |= dict(zip(splits.children[node], (rows & left, rows & ~left), strict=True))


@pytest.mark.parametrize("name", ["causal_tree", "interaction_tree"])
def test_a_large_constant_effect_is_seldom_split(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 4))
    arm = rng.random(1000) < 1 / (1 + np.exp(-x[:, 0]))
    study = study_of(x, arm, 2 * x[:, 0] + 20 * arm + rng.normal(size=1000))
    nuisances = held_out_nuisances(study, 0)
    trees = [ite_nets.create(name, seed=s).fit_effect(study, nuisances, 1, 0) for s in range(10)]
    assert sum(len(tree.splits) == 1 for tree in trees) >= 7
    assert all(tree.effects[0] == pytest.approx(20, abs=0.3) for tree in trees)


@pytest.mark.parametrize("name", ["causal_tree", "ct_hl"])
def test_the_rows_that_estimate_do_not_choose_the_splits(name):
    study, model = confounded(1000)[0], ite_nets.create(name)
    splits, estimating = model.choose_splits(
        study, TreeRows.of(study.x, study.arm, study.y, study.weights)
    )
    spoiled = TreeRows.of(
        study.x, study.arm, np.where(estimating, -study.y, study.y), study.weights
    )
    assert len(splits) > 1
    assert np.array_equal(model.choose_splits(study, spoiled)[0].threshold, splits.threshold)


@pytest.fixture(scope="module")
def customers():
    rng, rows = np.random.default_rng(0), 2000
    X = pd.DataFrame(
        {
            "$spend_{a$": np.where(
                rng.random(rows) < 0.1, np.nan, rng.gamma(4, 5000, rows).round()
            ),
            "plan": rng.choice(["basic", "plus", "pro"], rows),
            "shop": [f"s{k}" for k in rng.integers(40, size=rows) * (rng.random(rows) < 0.7)],
            "member": rng.random(rows) < 0.5,
            "joined": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(300, size=rows), "D"),
        }
    )
    parts = [X.iloc[:, 0] > 25_000, X.plan == "pro", X.shop == "s0", X.member, X.joined > "2020-06"]
    t = np.arange(rows) % 2
    y = t * sum(parts, 0) + rng.normal(size=rows) / 10
    model = ite_nets.create("causal_tree", honest=False)
    return X, model.fit(X, treatment=t, outcome=y, propensity=0.5)


def follows(X, rule):
    if found := re.fullmatch(r"(\S+) is (missing|recorded)", rule):
        return X[found[1]].isna() == (found[2] == "missing")
    name, sign, text, gaps = re.fullmatch(r"(\S+) (\S+) (.+?)( or missing)?", rule).groups()
    read = {"f": float, "M": pd.Timestamp, "b": "yes".__eq__}.get(X[name].dtype.kind, str)
    compare = getattr(X[name], {"<=": "le", ">": "gt", "=": "eq", "!=": "ne"}[sign])
    return compare(read(text)) | (X[name].isna() & bool(gaps))


def test_printed_rules_pick_out_the_same_rows_in_the_raw_table(customers):
    X, model = customers
    tree, effects = model.tree(), model.predict(X)
    assert all(f"  {name} " in str(tree) for name in X.columns)
    for path, group in tree.walk():
        rows = np.all([np.ones(len(X)), *(follows(X, rule) for rule in path)], axis=0)
        assert rows.sum() == group.rows
        assert group.children or (effects[rows] == group.effect).all()
    assert tree.leaves().rows.sum() == len(X)


def test_the_figure_keeps_names_as_text_and_boxes_apart(customers):
    figure = customers[1].tree().draw(max_depth=4)
    figure.savefig(io.BytesIO(), format="png")
    texts = figure.axes[0].texts
    assert len(texts) == 31
    assert any("$spend_{a$" in text.get_text() for text in texts)
    boxes = [text.get_bbox_patch().get_window_extent() for text in texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_tree_saved_as_a_forest_of_one_predicts_and_prints(simulate, tmp_path):
    from sklearn.tree import DecisionTreeRegressor

    problem = simulate(100)
    model = problem.fit(ite_nets.create("causal_tree"))
    x = model.encode(problem.X)
    stump = DecisionTreeRegressor(max_depth=1).fit(x, problem.X.b > 0).tree_
    spread = OneHot.of(x, np.zeros(3, int))
    model.parts_["effects"] = [[Forest.of(spread, [stump])]]
    model.save(tmp_path / "model", records=False)
    loaded = ite_nets.load(tmp_path / "model")
    assert np.array_equal(loaded.predict(problem.X), problem.X.b > 0)
    assert loaded.tree().leaves().effect.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("causal_tree", "honest", "no"),
        ("ct_hv", "max_depth", 0),
        ("ct_l", "validation_weight", 2),
        ("interaction_tree", "split_cost", -1),
    ],
)
def test_bad_settings_are_named(name, setting, value):
    with pytest.raises(InputError, match=setting):
        ite_nets.create(name, **{setting: value})
