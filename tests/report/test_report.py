"""The page, for awkward studies and in a browser."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets.inference import described, influence

pytestmark = [
    pytest.mark.filterwarnings("ignore::ite_nets.DataWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
MARKUP = "<img src=x onerror=document.title='run'>{{7*7}}"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def draw(rows=600):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.uniform(20, 80, rows), "site": rng.choice(["A", "B"], rows)})
    t = rng.integers(2, size=rows)
    return X, t, (4 * t * (X.site == "A") + rng.normal(size=rows)).rename("spend"), rng


def page(tmp_path, X, t, y, terms=None, **options):
    model = ite_nets.create("ols2").fit(X, treatment=t, outcome=y, **options)
    policy = model.policy(**{"better": "higher"} | terms) if terms else None
    findings = model.report(tmp_path / "report.html", policy=policy)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "unexpectedly" not in json.dumps(findings.to_dict(), allow_nan=False)
    assert not re.search(r"\b(nan|inf|None)\b", html)
    return findings, html


def test_the_headline_has_the_numbers_and_assumes_no_direction(tmp_path):
    findings, html = page(tmp_path, *draw()[:3])
    [contrast] = findings.contrasts
    assert contrast.average.low < 2 < contrast.average.high
    assert f"raises spend by {contrast.average.estimate:.2f}" in html.partition("<section")[0]
    effects = {group.conditions[0]: group.effect.estimate for group in contrast.subgroups}
    assert effects == pytest.approx({"site is A": 4, "site is B": 0}, abs=0.4)
    assert findings.policy is None
    assert "Not asked" in html


def test_noise_gets_no_subgroups_and_no_proof_of_targeting(tmp_path):
    X, t, y, rng = draw()
    findings, html = page(tmp_path, X, rng.permutation(t), y, {"cost": 0})
    assert not (findings.policy.proven or findings.contrasts[0].subgroups)
    assert "is not proven" in html and "No differences were found" in html


def test_the_headline_says_for_whom_there_is_no_answer(tmp_path):
    X, t, y, _ = draw(1200)
    findings, html = page(tmp_path, X, np.where(X.age > 65, 0, t), y, {"cost": 1})
    headline, [comparison] = html.partition("<section")[0], findings.comparisons
    assert re.search(r"No answer .* mostly where age &gt; [67]\d", headline)
    assert findings.policy.without_overlap == comparison.overlap.left_out
    assert comparison.overlap.left_out == pytest.approx((X.age > 65).sum(), abs=10)


def test_the_headline_owns_up_to_a_rule_that_the_propensities_blur(tmp_path):
    X, t, y, _ = draw(1200)
    findings, html = page(tmp_path, X, np.where((X.age > 60) & (X.site == "A"), 0, t), y)
    assert findings.comparisons[0].gaps[0].counted > 10
    assert "almost nobody got treatment = 1" in html.partition("<section")[0]


def test_arms_that_share_no_rows_still_get_a_page(tmp_path):
    X, _, y, _ = draw()
    treated = 1 * (X.site == "A")
    findings, html = page(tmp_path, X, treated, y, propensity=treated)
    assert findings.contrasts[0].average is None
    assert "This data cannot say" in html


@pytest.mark.parametrize("rows", [14, 45])
def test_a_tiny_table_shows_no_small_cells(tmp_path, rows):
    X, t, y, _ = draw(rows)
    findings, _ = page(tmp_path, X, t, y)
    assert (findings.contrasts[0].control_mean is None) == (rows == 14)
    assert not any(0 < n < 10 for side in findings.comparisons[0].overlap.histogram for n in side)


def test_no_rows_own_value_or_rare_level_is_shown(tmp_path):
    X, t, y, _ = draw()
    X.loc[:2, "site"], X["day"] = "Dr Rarename", pd.date_range("2020-01-01", periods=len(X))
    y = y + 4 * t * (X.age > 50) + 4 * t * (X.day > "2021")
    findings, html = page(tmp_path, X, t, y, {"cost": 5})
    assert "rarename" not in html.lower()
    assert not any(f"{age:.3f}" in html for age in X.age)
    assert re.search(r"day &gt; 202\d-\d\d-\d\d", html)
    assert findings.policy.targeting


def test_classes_arms_clusters_and_weights(tmp_path):
    X, _, _, rng = draw(900)
    clusters = np.arange(900) // 6
    arm = np.array(["control", "a", "b"])[clusters % 3]
    won = rng.random(900) < 0.1 + 0.8 * (arm == "a") * (X.site == "A")
    y = np.where(won, "won", rng.choice(["lost", "open"], 900))
    design = {"clusters": clusters, "weights": rng.uniform(1, 3, 900)}
    findings, html = page(tmp_path, X, arm, y, {"value": {"won": 10}, "cost": 2}, **design)
    assert (len(findings.contrasts), findings.clusters, findings.weighted) == (6, 150, True)
    assert {line.conditions[0]: line.arm for line in findings.policy.rule.lines}["site is A"] == "a"
    assert "percentage points" in html


def test_a_long_table_is_sampled_for_pictures_only(tmp_path, monkeypatch):
    monkeypatch.setattr(described, "MAX_ROWS", 400)
    X, t, y, _ = draw(800)
    findings, html = page(tmp_path, X, t, y > 1.5, {"cost": 0.4})
    assert (findings.rows_described, findings.policy.rows) == (400, 800)
    assert findings.contrasts[0].ratio.low > 1
    assert "a random 400" in html


def test_a_fault_in_one_part_leaves_the_others(tmp_path, monkeypatch, simulate):
    monkeypatch.setattr(influence, "largest_influence", lambda *_: 1 / 0)
    findings = simulate().fit(ite_nets.create("ols2")).report(tmp_path / "report.html")
    assert findings.contrasts[0].curves
    assert "ZeroDivisionError" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_a_browser_shows_it_offline_with_users_text_as_text(tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    X, t, y, _ = draw()
    X = X.replace({"A": f"{MARKUP} A"}).rename(columns={"site": f"{MARKUP} site"})
    arms = pd.Series(np.where(t, f"</svg>{MARKUP}", "control"), name=f"</title>{MARKUP}")
    page(tmp_path, X, arms, y.rename(f'"{MARKUP}'), {"cost": 2})
    address, requests = Path(tmp_path, "report.html").as_uri(), []
    with api.sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=quiet)
        tab = browser.new_context(offline=True).new_page()
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(address)
        assert requests == [address]
        assert tab.locator("img, script").count() == 0
        assert MARKUP in tab.title()
        assert f"{MARKUP} site is {MARKUP} A" in tab.inner_text("#policy")
        assert tab.locator("h2").count() == 6
        assert [plot.bounding_box()["height"] > 150 for plot in tab.locator(".plot").all()] == [
            True
        ] * 4
        for width in (1200, 390):
            tab.set_viewport_size({"width": width, "height": 800})
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.pdf().startswith(b"%PDF")
