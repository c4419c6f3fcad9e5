"""The concerns and the verdict, from Python and on the page."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ite_nets
from ite_nets import DataWarning
from ite_nets.report.headline import answers

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


def trial(rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=rows)})
    return X, rng.integers(2, size=rows), rng.normal(size=rows), rng


def fit(X, t, y, **options):
    return ite_nets.create("ols2").fit(X, treatment=t, outcome=y, **options)


def kinds(model):
    return [concern.kind for concern in model.concerns()]


def reloaded(model, folder):
    model.save(folder / "model")
    return ite_nets.load(folder / "model")


def test_a_clean_table_with_small_arms_a_skewed_outcome_and_a_few_losses_has_none():
    X, _, noise, rng = trial(200)
    y = np.where(rng.random(200) < 0.05, np.nan, np.exp(X.x / 2 + noise))
    findings = fit(X, np.arange(200) % 4, y, propensity=0.25).findings()
    assert (findings.concerns, findings.verdict) == ([], "yes")
    assert answers(findings)[1].verdict == "Yes."


def test_unequal_loss_is_one_record_in_python_on_the_page_and_after_loading(tmp_path):
    X, t, noise, _ = trial()
    model = fit(X, t, np.where((t == 1) & (noise < -0.25), np.nan, X.x + noise), propensity=0.5)
    with pytest.warns(DataWarning, match="outcome is missing"):
        assert model.average_effect().low > 0.4
    with pytest.warns(DataWarning) as caught:
        [concern] = model.concerns()
    assert [each.message for each in caught] == [concern]
    assert concern.kind == "attrition"
    assert -0.8 < concern.bounds[0] < 0 < concern.bounds[1] < 2
    findings = model.report(tmp_path / "report.html")
    assert (findings.concerns, findings.verdict) == ([concern], "caution")
    assert "could explain" in answers(findings)[0].verdict
    assert concern.message in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert reloaded(model, tmp_path).concerns() == [concern]
    assert pickle.loads(pickle.dumps(concern)) == concern
    with warnings.catch_warnings(action="error"):
        model.concerns(warn=False)


@pytest.mark.parametrize(
    ("losses", "effect", "expected"),
    [
        ((0.3, 0.3), 2, ["attrition"]),
        ((0.08, 0.08), 0.15, []),
        ((0.0, 0.035), 2, []),
        ((0.0, 0.035), 0.1, ["attrition"]),
        ((0.0, 0.1), 2, ["attrition"]),
    ],
)
def test_loss_matters_if_heavy_or_unequal_and_large_or_decisive(losses, effect, expected):
    X, t, noise, rng = trial(4000)
    y = np.where(rng.random(4000) < np.array(losses)[t], np.nan, effect * t + noise)
    assert kinds(fit(X, t, y, propensity=0.5)) == expected


@pytest.mark.parametrize("design", ["plain", "clusters", "counts"])
def test_a_typing_error_is_named_by_its_input_row(design):
    X, t, noise, _ = trial(600)
    y = np.where(np.arange(600) == 17, 1e9, X.x + 3 * t + noise)
    options = {
        "plain": {},
        "clusters": {"clusters": np.arange(600) // 6},
        "counts": {"counts": 1 + np.arange(600) % 3},
    }
    model = fit(X, t, y, propensity=0.5, **options[design])
    [concern] = model.concerns()
    assert (concern.kind, concern.rows) == ("influence", (17,))
    assert "row 17 " in concern.message
    assert model.findings().contrasts[0].dominance.estimate_without == pytest.approx(3, abs=0.4)


def test_a_leak_outlives_saving(tmp_path):
    X, t, noise, _ = trial(300)
    model = fit(X.assign(later=2 * (t + noise)), t, t + noise, propensity=0.5)
    assert "leak" in kinds(model)
    assert reloaded(model, tmp_path).concerns() == model.concerns()


def test_arms_that_share_no_rows_get_the_verdict_no():
    X, _, noise, _ = trial(300)
    t = 1 * (X.x > 0)
    findings = fit(X, t, noise, propensity=t).findings()
    assert (findings.verdict, findings.concerns[0].kind) == ("no", "no_comparison")


def test_one_of_twenty_arms_needs_more_than_its_own_interval():
    X, _, noise, _ = trial(2000)
    arm = np.arange(2000) % 20
    noise -= pd.Series(noise).groupby(arm).transform("mean").to_numpy()

    def claim(effect):
        findings = fit(X, arm, noise + effect * (arm == 12), propensity=0.05).findings()
        assert findings.contrasts[11].average.low > 0
        return answers(findings)[0]

    assert claim(0.35).verdict == "No clear effect was found."
    strong = claim(0.7)
    assert strong.verdict == "At least one arm raises outcome."
    assert "treatment = 12 raises" in strong.details[0]


def test_where_only_the_treated_have_counterparts_the_headline_gives_their_effect():
    X, _, noise, rng = trial(2000)
    probability = np.where(X.x > 0.7, expit(X.x - 1), 0)
    t = 1 * (rng.random(2000) < probability)
    findings = fit(X, t, X.x + t * 2 * X.x + noise / 2, propensity=probability).findings()
    treated = findings.contrasts[0].among_treated
    assert treated.estimate == pytest.approx(2 * X.x[t == 1].mean(), abs=0.15)
    assert f"on the treated, those who got treatment = 1, is {treated.estimate:+.2f}" in "".join(
        answers(findings)[0].details
    )
    assert "overlap" in [concern.kind for concern in findings.concerns]


def test_a_column_finds_what_the_model_cannot_and_the_page_says_so(tmp_path):
    X, t, noise, rng = trial(2000)
    X["old"] = rng.random(2000) < 0.1
    model = ite_nets.create("ols1").fit(X, treatment=t, outcome=t * ~X.old + noise)
    test = model.heterogeneity_test()
    assert test.p_value < 1e-3 and test.ranking_p_value > 0.05
    assert reloaded(model, tmp_path).heterogeneity_test() == test
    assert not model.report(tmp_path / "report.html").contrasts[0].importances
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "where old is" in page and "rely on this split" in page
    assert "No simple split" not in page and "Qini curve" not in page


def test_counted_rows_take_values_for_each_input_row(tmp_path):
    cells = pd.MultiIndex.from_product([[0, 1]] * 3, names=["old", "t", "y"]).to_frame(index=False)
    counts = [400, 100, 250, 250, 400, 100, 400, 100]
    model = fit(cells[["old"]], cells.t, cells.y, counts=counts, propensity=0.5)
    assert model.policy("higher", cost=0.15).arms.tolist() == [1] * 4 + [0] * 4
    for each in (model, reloaded(model, tmp_path)):
        effects = {k: found.estimate for k, found in each.average_effect(by=cells.old).items()}
        assert effects == pytest.approx({0: 0.3, 1: 0}, abs=0.01)
        assert each.findings(X=cells[["old"]]).comparisons[0].balance


def test_a_trial_without_features_gets_a_page_and_a_policy(tmp_path):
    _, t, noise, _ = trial(400)
    model = ite_nets.create("ols2").fit(treatment=t, outcome=t + noise)
    findings = model.report(tmp_path / "report.html", policy=model.policy("higher"))
    assert (findings.verdict, findings.policy.best_single_arm) == ("yes", "1")
    assert model.heterogeneity_test().p_value == 1
    assert "no features along which" in answers(findings)[2].details[0]
    assert "unexpectedly" not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_model_of_an_earlier_release_gives_the_checks_that_need_no_features():
    path = Path(__file__).parents[1] / "format_2" / "ct_l.safetensors"
    assert kinds(ite_nets.load(path)) == ["overlap"]
    model = ite_nets.load(path)
    model.analysis_.nuisances.targets[5] = 1e6
    assert [each.rows for each in model.concerns() if each.kind == "influence"] == [(5,)]
