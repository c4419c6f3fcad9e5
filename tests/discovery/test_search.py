import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import kstest

from ite_nets.data.encoding.schema import prepare
from ite_nets.discovery import adjustment, find_adjustment_set, search
from ite_nets.discovery.pattern import Pattern
from ite_nets.discovery.reading import read_graph
from ite_nets.discovery.score import GaussianScore
from ite_nets.discovery.settings import Knowledge
from ite_nets.discovery.variables import Variables
from ite_nets.errors import InputError

RIGHT = ["x", "g", "w"]


def find(frame, **options):
    return find_adjustment_set(frame, **{"resamples": 0, **options})


def score_of(frame):
    sample = prepare(frame, treatment="t", outcome="y")
    return GaussianScore(Variables.of(sample.study, sample.schema.columns.columns, None), 2)


def test_the_default_search_finds_each_role(mediated):
    frame = mediated(4000).assign(t=lambda f: f.t.map({0: "post", 1: "mail"}), same=1)
    found = find_adjustment_set(frame)
    assert found.columns == RIGHT and found.identified and found.stable
    roles = [found.roles[name] for name in ("g", "z", "m", "c", "n", "same")]
    assert roles == ["confounder", "instrument", "mediator", "collider", "unrelated", "unusable"]


@pytest.mark.parametrize("method", ["pc", "ges", "grasp", "fci", "gfci"])
def test_the_other_searches(mediated, method, capsys):
    if method != "ges":
        pytest.importorskip("causallearn")
    frame = mediated(4000).drop(columns="c")
    assert find(frame, method=method).columns == RIGHT
    assert "m" in find(frame, method=method, before=["m"]).columns
    assert not capsys.readouterr().out


@pytest.mark.parametrize("seed", range(4))
def test_ges_finds_the_graph_that_causal_learn_finds(seed):
    library = pytest.importorskip("causallearn.search.ScoreBased.GES")
    rng = np.random.default_rng(seed)
    slopes = np.triu(rng.uniform(-1, 1, (8, 8)) * (rng.random((8, 8)) < 0.6), 1)
    values = rng.normal(size=(1000, 8)) @ np.linalg.inv(np.eye(8) - slopes)
    blocks = list(np.arange(8)[:, None])
    dag = search.ges(GaussianScore(Variables(values, blocks, [False] * 8, np.ones(1000), {}, 1), 2))
    expected = Pattern.of(read_graph(library.ges(values, lambda_value=1)))
    assert Pattern.equivalent_to(dag, Knowledge.empty(8)) == expected


def test_a_long_search_is_not_repeated_unasked_and_an_endless_one_is_refused(mediated, monkeypatch):
    monkeypatch.setattr(adjustment, "LONG_SEARCH", 10)
    found = find_adjustment_set(mediated(500))
    assert found.stability is None and "resamples" in found.notes[-1]
    assert find(mediated(500), resamples=1).stability
    monkeypatch.setattr(search, "MAX_CLIQUES", 10)
    with pytest.raises(InputError, match="too dense"):
        find(mediated(500), method="ges")


@pytest.mark.parametrize("method", ["fci", "gfci"])
def test_a_hidden_confounder_is_found(method):
    pytest.importorskip("causallearn")
    rng = np.random.default_rng(0)
    u, z, w, noise = rng.normal(size=(4, 3000))
    t = rng.random(3000) < expit(2 * u + 2 * z)
    found = find(pd.DataFrame({"z": z, "w": w, "t": t, "y": u + w + noise}), method=method)
    assert found.status == "not identified" and found.warnings


@pytest.mark.parametrize("kind", ["normal", "uniform", "binary", "count", "skewed"])
def test_a_lone_confounder_of_any_shape_is_kept(kind):
    rng = np.random.default_rng(1)
    x = {
        "normal": rng.normal(size=5000),
        "uniform": rng.random(5000),
        "binary": rng.integers(2, size=5000),
        "count": rng.poisson(2, size=5000),
        "skewed": rng.exponential(size=5000),
    }[kind]
    standard = (x - x.mean()) / x.std()
    t = rng.random(5000) < expit(1.2 * standard)
    frame = pd.DataFrame({"x": x, "t": t, "y": standard + t + rng.normal(size=5000)})
    assert find(frame).columns == ["x"]


def triangle(shift):
    rng = np.random.default_rng(2)
    t = rng.integers(2, size=5000)
    m = shift * t + rng.normal(size=5000)
    return pd.DataFrame({"m": m, "t": t, "y": t + m + rng.normal(size=5000)})


def test_a_binary_treatment_gives_away_a_strong_mediator_but_not_a_weak_one():
    strong, weak = find(triangle(3)), find(triangle(0.4))
    assert strong.identified and strong.roles == {"m": "mediator"} and "shapes" in str(strong)
    assert weak.status == "ambiguous" and "'m'" in weak.warnings[0]


@pytest.mark.parametrize(
    ("knowledge", "columns"),
    [
        ({"after": "m"}, []),
        ({"before": "all"}, ["m"]),
        ({"tiers": ["t", ["m", "y"]]}, []),
        ({"required": "t -> m"}, []),
        ({"forbidden": [("m", "t")]}, []),
    ],
)
def test_knowledge_settles_what_the_data_cannot(knowledge, columns):
    found = find(triangle(0.4), **knowledge)
    assert found.identified and found.columns == columns


def test_a_missing_edge_to_the_outcome_still_gives_the_confounders(mediated):
    frame = mediated().drop(columns=["m", "c"])
    frame["y"] = frame.x + 0.03 * frame.t + np.random.default_rng(9).normal(size=len(frame))
    found = find(frame)
    assert found.columns == ["x"] and "no path" in found.notes[0]


def test_causes_without_a_linear_trace_are_kept():
    rng = np.random.default_rng(3)
    a, b, c, noise = rng.normal(size=(4, 3000))
    t = rng.random(3000) < expit(a**2 - 1)
    y = a**2 + (t - t.mean()) * b + noise
    assert find(pd.DataFrame({"a": a, "b": b, "c": c, "t": t, "y": y})).columns == ["a", "b"]


def test_gaps_do_not_change_the_choice(mediated):
    frame, rng = mediated(4000), np.random.default_rng(4)
    for name in frame:
        frame[name] = frame[name].mask(rng.random(len(frame)) < (0.15 if name in "xzmw" else 0.03))
    assert find(frame).columns == RIGHT


def test_a_choice_that_half_the_rows_do_not_repeat_is_called_unstable():
    rng = np.random.default_rng(5)
    causes = pd.DataFrame(rng.normal(size=(600, 8)), columns=list("abcdefgh"))
    y = 0.17 * causes.sum(axis=1) + rng.normal(size=600)
    found = find_adjustment_set(causes.assign(t=rng.integers(2, size=600), y=y))
    assert found.stable is False and "unstable" in found.warnings[-1]


def test_scores_of_all_moves_at_once_match_those_of_each(mediated):
    score = score_of(mediated(300))
    for node, parents in ((1, 0b10001100), (8, 0b110011)):
        others = [other for other in range(9) if other != node]
        each = [score.local(node, parents ^ 1 << o) - score.local(node, parents) for o in others]
        np.testing.assert_allclose(score.changes(node, parents)[others], each, atol=1e-6)


def test_the_test_of_a_category_is_calibrated():
    rng = np.random.default_rng(6)
    frame = pd.DataFrame(rng.normal(size=(300, 150))).add_prefix("v")
    frame = frame.assign(g=rng.choice(list("abcde"), 300), t=rng.integers(2, size=300), y=frame.v0)
    score = score_of(frame)
    assert kstest([score.p_value(n, 150, 1 << 151) for n in range(150)], "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lingam"}, "Unknown search"),
        ({"befor": "x"}, "adjustment option"),
        ({"before": ["xx"]}, "no column 'xx'"),
        ({"before": "x", "after": "x"}, "contradicts"),
        ({"before": "y"}, "contradicts"),
        ({"required": "x"}, "takes edges"),
        ({"alpha": 2}, "alpha"),
        ({"graph": "t -> y", "before": "x"}, "guides a search"),
    ],
)
def test_bad_options_are_refused(mediated, options, message):
    with pytest.raises(InputError, match=message):
        find(mediated(100), **options)


def test_limits_are_refused(mediated, monkeypatch):
    with pytest.raises(InputError, match="complete rows"):
        find(mediated(30))
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 81)))
    with pytest.raises(InputError, match="up to 80 columns"):
        find(wide.assign(t=np.arange(50) % 2, y=wide[0]))
    monkeypatch.setattr("ite_nets.discovery.settings.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[structure\]"):
        find(mediated(100), method="pc")
