from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import ite_nets
from ite_nets import DataWarning, InputError
from ite_nets.data.encoding.schema import prepare

VARIANTS = {"plain": {"link": True}, "binned": {"bins": 4, "offset_decay": 1.0}}


def with_categories(problem, seed):
    rng, rows = np.random.default_rng(seed), len(problem.y)
    X = problem.X.assign(kind=rng.choice(list("AB"), rows), town=rng.integers(40, size=rows))
    return replace(problem, X=X.assign(town="t" + X.town.astype(str)))


def finetune(model, problem, **options):
    return model.finetune(problem.X, **{"treatment": problem.t, "outcome": problem.y, **options})


@pytest.fixture(scope="module")
def large(simulate):
    return with_categories(simulate(1900), 0)


@pytest.fixture(scope="module")
def small(simulate):
    return with_categories(simulate(80, seed=1), 1)


@pytest.fixture(scope="module")
def source(large, quick):
    return large.fit(quick("ace", steps=300, folds=3, variants=VARIANTS))


def test_a_related_source_helps_and_is_left_unchanged(source, large, small, tmp_path):
    before = source.predict(large.X)
    moved = replace(small, y=small.y + small.t)
    tuned, test = finetune(source, moved), replace(large, effect=large.effect + 1)
    assert test.error(tuned) < 0.3 < test.error(source)
    assert tuned.best_.candidates().weight.drop(list(VARIANTS)).sum() > 0.5
    np.testing.assert_array_equal(source.predict(large.X), before)
    tuned.save(tmp_path / "model")
    np.testing.assert_array_equal(
        ite_nets.load(tmp_path / "model").predict(large.X), tuned.predict(large.X)
    )


def test_an_unrelated_source_does_no_harm(source, simulate):
    other = with_categories(simulate(300, seed=2), 2)
    effect = -other.X.c.to_numpy()
    noise = 0.5 * np.random.default_rng(0).normal(size=300)
    other = replace(other, y=other.X.b.to_numpy() ** 2 + other.t * effect + noise, effect=effect)
    alone = other.fit(ite_nets.create("ace", settings=source.settings))
    assert other.error(finetune(source, other)) < 1.25 * other.error(alone)


def test_a_frozen_encoder_stays_and_the_outcomes_scale_may_change(source, large, small):
    tuned = finetune(source, small, outcome=5000 + 100 * small.y, freeze_encoder=True)
    assert replace(large, effect=100 * large.effect).error(tuned) < 30
    originals = {candidate.name: candidate.network.encoder.body for candidate in source.candidates_}
    for candidate in tuned.best_.candidates_:
        original = originals[candidate.name.split()[-1]]
        assert all(
            map(torch.equal, candidate.network.encoder.body.parameters(), original.parameters())
        )


@pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")
@pytest.mark.parametrize("name", ["ace", "dragonnet", "site"])
def test_columns_levels_and_arms_may_come_and_go(name, large, simulate, quick):
    model = large.fit(quick(name, steps=250, variants={"binned": VARIANTS["binned"]}))
    new, rng = with_categories(simulate(450, seed=3), 3), np.random.default_rng(3)
    X = new.X.drop(columns="c").iloc[:, ::-1].assign(added=rng.normal(size=450))
    X.loc[:100, ["kind", "town"]] = ["Z", "elsewhere"]
    arm = np.where(new.t & (rng.random(450) < 0.5), -1, new.t)
    y = new.y + X.added.to_numpy() - (arm == -1) * (new.effect + 1)
    tuned = model.finetune(X, treatment=arm, outcome=y)
    assert np.sqrt(np.mean((tuned.predict(X, arm=1) - new.effect) ** 2)) < 0.45
    assert tuned.predict(X, arm=-1).mean() == pytest.approx(-1, abs=0.35)
    kept = arm != 1
    fewer = tuned.finetune(X[kept], treatment=arm[kept], outcome=y[kept] > 0)
    assert list(fewer.predict_outcomes(X).columns) == [0, -1]
    assert fewer.predict(X).mean() < -0.05


@pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")
@pytest.mark.parametrize("name", ["ace", "bnn"])
def test_it_starts_from_the_sources_effects_whatever_is_added(name, large, quick):
    model = large.fit(quick(name, variants={"binned": VARIANTS["binned"]}))
    X = large.X.iloc[:, ::-1].assign(added=np.random.default_rng(0).normal(size=len(large.X)))
    arm = np.where(np.arange(len(X)) < 30, -1, large.t)
    sample = prepare(X, treatment=arm, outcome=large.y, source=model.schema_)
    still = model.settings | {"steps": 1, "learning_rate": 1e-9}
    tuned = model.refit_sample(sample, freeze_encoder=True, settings=still)
    np.testing.assert_allclose(
        tuned.predict(X, arm=1), model.predict(large.X), rtol=0.06, atol=0.02
    )


def test_rows_that_trained_the_source_are_never_held_out(source, large, small):
    X = pd.concat([small.X, large.X[:60]], ignore_index=True)
    t, y = np.r_[small.t, large.t[:60]], np.r_[small.y, large.y[:60]]
    with pytest.warns(DataWarning, match="60 rows, or their clusters, trained"):
        tuned = source.finetune(X, treatment=t, outcome=y)
    assert (tuned.best_.fold_predictions_.fold < 0).tolist() == [False] * 80 + [True] * 60
    with pytest.warns(DataWarning, match="70 rows"):
        grouped = source.finetune(X, treatment=t, outcome=y, clusters=np.r_[0:80, 0:10, 80:130])
    assert (grouped.best_.fold_predictions_.fold[:10] < 0).all()
    with pytest.warns(DataWarning, match="none could be held out"):
        again = tuned.finetune(
            large.X[100:300], treatment=large.t[100:300], outcome=large.y[100:300]
        )
    assert large.error(again) < 0.35


def test_a_paper_network_can_be_fine_tuned(large, small):
    model = large.fit(ite_nets.create("ace", recipe="paper", steps=300, encoder_widths=[16, 16]))
    sample = prepare(small.X, treatment=small.t, outcome=small.y + small.t, source=model.schema_)
    tuned = model.finetune_sample(sample, freeze_encoder=True, settings={"steps": 400})
    assert tuned.predict(large.X).mean() == pytest.approx(3, abs=0.4)


def test_a_baseline_says_that_it_cannot(small):
    with pytest.raises(InputError, match="Only networks"):
        finetune(small.fit(ite_nets.create("ols1")), small)
