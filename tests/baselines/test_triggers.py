"""Trigger trees find each subgroup's dose threshold."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from ite_nets.errors import DataWarning, InputError
from ite_nets.models.triggers import TriggerTree


def trial(rows=3000, seed=0):
    """The outcome rises by 2 from a dose of 3 for those up to 50, and of 7 for the rest."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.integers(20, 80, rows), "noise": rng.normal(size=rows)})
    frame["dose"] = rng.integers(10, size=rows)
    frame["y"] = frame.age / 10 + 2 * (frame.dose >= trigger(frame)) + rng.normal(size=rows)
    return frame


def trigger(frame):
    return np.where(frame.age > 50, 7, 3)


def test_subgroups_that_differ_only_in_their_trigger_are_found_and_saved(tmp_path):
    frame = trial()
    frame.loc[:9, "dose"] = np.nan
    model = TriggerTree().fit(frame, dose=frame.dose, outcome="y")
    leaves = model.tree().leaves()
    assert leaves.rule.tolist() == ["age <= 50.5", "age > 50.5"]
    assert leaves.rows.sum() == 2990
    assert "age > 50.5: trigger 7, effect +" in str(model.tree())
    new = trial(50, seed=1)[["noise", "age"]][::-1]
    predicted = model.predict(new)
    assert predicted.index.equals(new.index)
    assert np.array_equal(predicted.trigger, trigger(new))
    np.testing.assert_allclose(predicted.effect, 2, atol=0.25)
    model.save(tmp_path / "model")
    loaded = TriggerTree.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict(new), predicted)
    assert loaded.tree() == model.tree()
    assert len(loaded.tree().draw().axes[0].texts) == 3
    assert model.predict(new[:0]).shape == (0, 2)


def test_a_continuous_dose_that_harms():
    rng = np.random.default_rng(0)
    X, dose = rng.normal(size=(2000, 3)), rng.lognormal(size=2000)
    y = rng.random(2000) < 0.7 - 0.4 * (dose >= 1.5)
    predicted = TriggerTree().fit(X, dose=dose, outcome=y).predict(X)
    np.testing.assert_allclose(predicted.trigger, 1.5, atol=0.25)
    np.testing.assert_allclose(predicted.effect, -0.4, atol=0.08)


def test_ordered_levels_and_weights():
    rng, labels = np.random.default_rng(0), ["none", "low", "mid", "high"]
    rank, counted = rng.integers(4, size=1000), rng.random(1000) < 0.3
    y = np.where(counted, rank >= 2, 3 * (rank >= 1)) + rng.normal(size=1000) / 5
    X, dose = rng.normal(size=(1000, 1)), pd.Series(pd.Categorical.from_codes(rank, labels, True))
    for weights, expected in [(None, "low"), (np.where(counted, 1, 0.001), "mid")]:
        model = TriggerTree().fit(X, dose=dose, outcome=y, weights=weights)
        assert set(model.predict(X).trigger) == {expected}


def test_an_honest_effect_is_not_inflated_by_the_search():
    def size(seed, honest):
        rng = np.random.default_rng(seed)
        X, dose, y = rng.normal(size=(400, 1)), rng.random(400), rng.normal(size=400)
        root = TriggerTree(honest=honest, max_depth=1).fit(X, dose=dose, outcome=y).tree()
        treated = dose >= root.trigger
        return root.effect**2 * treated.var() * (200 if honest else 400)

    # Squared z statistics, which average one when nothing was picked for its size.
    honest, adaptive = (np.mean([size(seed, h) for seed in range(25)]) for h in (True, False))
    assert honest < 1.7 < adaptive


def test_a_dose_that_follows_the_features_is_flagged():
    frame = trial(500)
    with pytest.warns(DataWarning, match="randomly assigned"):
        TriggerTree().fit(frame.assign(dose=frame.dose + frame.age / 5), dose="dose", outcome="y")


def test_bad_input_is_refused():
    frame = trial(200)
    for changes, message in [
        ({"dose": 1}, "two or more values"),
        ({"dose": np.resize(["low", "high"], 200)}, "ordered"),
        ({"dose": np.inf}, "finite"),
        ({"dose": np.arange(200) < 4}, "on each side"),
        ({"y": 1.0}, "every usable row"),
        ({"y": np.resize(list("abc"), 200)}, "several classes"),
    ]:
        with pytest.raises(InputError, match=message):
            TriggerTree().fit(frame.assign(**changes), dose="dose", outcome="y")
    with pytest.raises(InputError, match="max_depth"):
        TriggerTree(max_depth=0).fit(frame, dose="dose", outcome="y")
    with pytest.raises(InputError, match="seed"):
        TriggerTree(seed=-1).fit(frame, dose="dose", outcome="y")
    with pytest.raises(NotFittedError):
        TriggerTree().predict(frame)
