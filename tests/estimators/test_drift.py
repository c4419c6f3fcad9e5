"""Drift is found where there is some, and seldom where there is none."""

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets import DataWarning, InputError
from ite_nets.inference.drift import WITHHELD, Histogram, has_drifted


def customers(rows, seed, tiers=(0.6, 0.3, 0.1)):
    rng = np.random.default_rng(seed)
    age = rng.normal(50, 12, rows)
    spend = rng.lognormal(4, 1, rows)
    tier = rng.choice(["basic", "silver", "gold"], rows, p=tiers)
    return pd.DataFrame({"age": age, "spend": spend, "tier": tier})


def trial(table, seed=0):
    rng = np.random.default_rng(seed)
    t = rng.integers(2, size=len(table))
    return {"treatment": t, "outcome": t * table.age / 12 + rng.normal(size=len(table))}


@pytest.fixture(scope="module")
def model():
    table = customers(1500, seed=0)
    table.loc[:2, "tier"] = "royal"
    return ite_nets.create("ols2").fit(table, **trial(table))


def drifted(model, table):
    measures = model.drift(table)
    return set(measures.name[measures.drifted])


def test_each_kind_of_drift_is_found_in_its_own_column(model):
    new = customers(600, seed=1)
    assert model.concerns(new) == []
    assert drifted(model, customers(600, seed=1, tiers=(0.45, 0.3, 0.25))) == {"tier"}
    assert drifted(model, new.assign(spend=new.spend.mask(new.index < 30))) == {"spend"}
    assert drifted(model, new.assign(age=50 + 1.5 * (new.age - 50))) == {"age"}

    older = new.assign(age=new.age + 4)
    with pytest.warns(DataWarning):
        features, effects = model.concerns(older)
    assert features.kind == effects.kind == "drift"
    assert "in age: age averages 5" in features.message
    measures = model.drift(older).set_index("name")
    assert measures.kind[measures.drifted].to_dict() == {"age": "feature", "1": "effect"}
    assert measures["shift"]["age"] == pytest.approx(1 / 3, abs=0.1)
    assert measures.new_mean["1"] == pytest.approx(54 / 12, abs=0.15)


def test_many_rows_do_not_make_a_trifle_drift_and_chunks_change_nothing(model):
    new = customers(60_000, seed=2)
    assert not drifted(model, new.assign(age=new.age + 0.5))
    whole = model.drift(new[:500])
    monitor = model.analysis_.drift_monitor()
    for start in range(0, 500, 125):
        monitor.add_predicted(model, new[start : start + 125])
    pd.testing.assert_frame_equal(pd.DataFrame(monitor.measures()), whole)
    counted = model.drift(new[:500], counts=np.full(500, 2))
    pd.testing.assert_frame_equal(counted, model.drift(pd.concat([new[:500]] * 2)))


def alarm(learn, training, new, clusters=None, histograms=1):
    histogram = learn(training, np.ones(len(training)), clusters)
    counts = np.bincount(histogram.cells(new), minlength=histogram.size)
    return has_drifted(histogram.change(counts), histograms)


@pytest.mark.parametrize("rows", [50, 3000])
def test_rows_like_the_training_rows_seldom_raise_it(rows):
    rng = np.random.default_rng(0)

    def sparse(size):
        return np.where(rng.random(size) < 0.01, np.nan, rng.poisson(0.2, size))

    def codes(size):  # Levels of about ten rows, of which the lucky ones look common.
        return rng.integers(1.0, 60, size).astype(float)

    skewed = [alarm(Histogram.of_quantity, sparse(500), sparse(rows)) for _ in range(100)]
    thin = [alarm(Histogram.of_category, codes(500), codes(rows)) for _ in range(100)]
    assert max(np.mean(skewed), np.mean(thin)) <= 0.05


def test_a_feature_of_whole_clusters_counts_clusters():
    rng = np.random.default_rng(0)
    school = np.arange(40).repeat(25)
    draws = rng.normal(size=(60, 2, 40))[:, :, school]
    assert np.mean([alarm(Histogram.of_quantity, *pair, school) for pair in draws]) <= 0.05
    assert alarm(Histogram.of_quantity, draws[0, 0], draws[0, 1] + 2, school)


def test_the_summary_of_training_holds_no_small_cell(model):
    reference = model.analysis_.drift_reference
    counts = {n for each in reference.features + reference.effects for n in each.counts}
    assert {n for n in counts if n < 10} == {0, WITHHELD}
    assert sum(n for n in reference.features[2].counts if n > 0) == 1500


def test_a_file_without_the_summary_says_that_it_cannot_measure_it(model, tmp_path):
    model.save(tmp_path / "model", records=False)
    with pytest.raises(InputError, match="no summary of its training rows"):
        ite_nets.load(tmp_path / "model").drift(customers(50, seed=1))


def test_fine_tuning_says_when_its_rows_differ_from_the_sources(quick):
    old = customers(400, seed=0)
    source = quick("tarnet", steps=10).fit(old, **trial(old))
    new = customers(300, seed=1)
    older = new.assign(age=new.age + 8).drop(columns="spend")
    assert source.analysis_.drift_of(source.schema_.apply(new, **trial(new))) == ()
    tuned = source.finetune(older, **trial(older))
    [concern] = [each for each in tuned.concerns(warn=False) if each.kind == "drift"]
    assert "differ from the source model's rows in age" in concern.message
