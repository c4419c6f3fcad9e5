"""The source as a candidate in fine-tuning."""

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets.auto.binning import Grid
from ite_nets.auto.source import Alignment, binned
from ite_nets.auto.update import Precision, fit_update
from ite_nets.inference.residual import ResidualProblem

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")

ROLES = {"treatment": "t", "outcome": "y"}


def effect_of(rows):
    return 0.4 * np.sign(rows.a)


def table(rows, seed, multiple=1.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    t = rng.integers(2, size=rows)
    return frame.assign(t=t, y=frame.b + t * multiple * effect_of(frame) + rng.normal(size=rows))


TEST = table(1000, 99)


def error(model, multiple=1.0):
    return np.sqrt(np.mean((model.predict(TEST) - multiple * effect_of(TEST)) ** 2))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """From the shared file alone."""
    path = tmp_path_factory.mktemp("source") / "model"
    model = ite_nets.create("auto", budget="fast", steps=30, folds=2, device="cpu")
    model.fit(table(4000, 0), **ROLES).save(path)
    path.with_name("model.private").unlink()
    return ite_nets.load(path)


@pytest.fixture(scope="module")
def tuned(source):
    return source.finetune(table(600, 1), **ROLES)


@pytest.mark.parametrize(("shift", "taken"), [(0.05, 0.15), (1.0, 1.0)])
def test_an_update_pools_by_evidence_unless_the_rows_contradict_the_source(shift, taken):
    """The rows hold a tenth of the evidence, and get a little more as they may have drifted."""
    x = np.random.default_rng(0).normal(size=(500, 1)).repeat(2, axis=0).astype(np.float32)
    residual = np.tile([0.5, -0.5], 500)
    noise = np.random.default_rng(1).choice([-1, 1], 500).repeat(2)  # It cancels within pairs.
    problem = ResidualProblem(residual, residual * (2 + shift) + noise, np.ones(1000), np.ones(1))
    rows = binned(x, Grid.of(x, np.zeros(1, bool)))
    source = np.full(1000, 2.0)
    update = fit_update(rows, problem, source, Precision(4 / 9000, 0.01), unit=1.0)
    assert (update.predict(rows, source).mean() - 2) / shift == pytest.approx(taken, abs=0.04)
    assert update.share == pytest.approx(0.9, abs=0.01)


def test_a_refresh_keeps_the_sources_effects_intervals_and_evidence(source, tuned):
    assert tuned.candidates().index[0] == "source"
    moved, refit = (np.std(m.predict(TEST) - source.predict(TEST)) for m in (tuned, tuned.best_))
    assert moved < 0.4 * refit
    assert error(tuned) < 0.5 * error(tuned.best_)
    models = source, tuned, tuned.best_
    before, after, alone = (np.diff(m.predict_interval(TEST), axis=0).mean() for m in models)
    assert 0.8 * before < after < alone
    assert tuned.heterogeneity_test().p_value < 1e-6
    honest = tuned.analysis_.held_out.honest.effects[:, 1, 0]
    assert np.corrcoef(honest, effect_of(table(600, 1)))[0, 1] > 0.9


def test_rows_that_contradict_the_source_overrule_it(source):
    flat = source.finetune(table(2500, 2, multiple=0), **ROLES)
    assert error(flat, 0) < 0.12
    assert flat.heterogeneity_test().p_value > 0.05
    compared = flat.source_comparison().iloc[0]
    assert compared.rows == 2500
    expected = (error(flat, 0) ** 2 - error(source, 0) ** 2) / 4
    assert compared.change == pytest.approx(expected, abs=3 * compared.se)
    assert compared.change < -3 * compared.se


def test_a_folds_honest_effects_ignore_its_own_outcomes(source, tuned):
    rows = table(600, 1)
    before = tuned.analysis_.held_out
    own = before.fold == 0
    changed = rows.assign(y=rows.y + 3 * own * rows.t * rows.c)
    after = source.finetune(changed, **ROLES).analysis_.held_out
    np.testing.assert_allclose(after.honest_effects[own], before.honest_effects[own], atol=1e-5)
    assert np.abs(after.honest_effects[~own] - before.honest_effects[~own]).max() > 0.1


def test_later_refreshes_keep_two_fits_and_export(tuned, tmp_path):
    later = tuned.finetune(table(200, 3).drop(columns="c").iloc[:, ::-1], **ROLES)
    assert type(later.stage_.source.fit.model) is type(later.best_)
    assert error(later) < 1.3 * error(tuned)
    later.save(tmp_path / "model")
    loaded = ite_nets.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict_interval(TEST), later.predict_interval(TEST), 1e-5)
    loaded.to_onnx(tmp_path / "model.onnx")  # It checks the graph against the model.


def test_an_alignment_hides_what_the_source_never_knew():
    alignment = Alignment(np.array([1, -1, 0]), np.array([np.inf, np.inf, 3]), np.array([2, -1, 0]))
    x = np.array([[3, 0.5], [4, -1]], np.float32)
    assert alignment.rows(x).tolist() == [[0.5, 0, 3], [-1, 0, 0]]
    assert alignment.effects(np.array([[[0], [1], [5]]])).ravel().tolist() == [0, 0, -5]
