import numpy as np
import pytest

import ite_nets
from ite_nets.errors import DataWarning, InputError

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.errors.DataWarning")
GRAPH = "x -> {t y}; g -> {t y}; z -> t -> m -> y -> c; w -> m; t -> c"
SEARCH = {"resamples": 0}


def fit(frame, adjust, name="ols2", **options):
    return ite_nets.create(name, adjust=adjust, **options).fit(frame, treatment="t", outcome="y")


def test_effects_and_inference_ignore_the_mediator_and_survive_saving(mediated, tmp_path):
    frame, new = mediated(), mediated(200, seed=1)
    model = fit(frame, {"resamples": 2, "tiers": [("x",), {"t"}], "required": "t -> m"})
    plain = fit(frame[["x", "g", "w", "t", "y"]], None)
    assert np.abs(fit(frame, None).predict(new) - 2 - new.w).mean() > 1
    assert np.abs(model.predict(new[["w", "g", "x"]]) - 2 - new.w).mean() < 0.15
    assert model.average_effect() == plain.average_effect()
    assert model.average_effect().estimate == pytest.approx(2, abs=0.2)
    assert model.heterogeneity_test().p_value < 0.001

    model.save(tmp_path / "model")
    loaded = ite_nets.load(tmp_path / "model")
    assert loaded.adjustment_ == model.adjustment_
    assert loaded.average_effect() == plain.average_effect()
    np.testing.assert_array_equal(loaded.predict(new), plain.predict(new))
    np.testing.assert_array_equal(loaded.predict_propensity(new), plain.predict_propensity(new))


def test_held_out_rows_play_no_part_in_their_own_selection(mediated):
    frame = mediated(1000)
    first = fit(frame, SEARCH)
    rows = first.analysis_.held_out.honest.fold == 0
    second = fit(frame.assign(y=frame.y + rows * 4 * frame.n), SEARCH)
    assert "n" in second.adjustment_.columns or second.adjustment_.roles["n"] != "unrelated"
    before, after = (model.analysis_.held_out.honest.effects for model in (first, second))
    np.testing.assert_array_equal(before[rows], after[rows])
    assert not np.allclose(before[~rows], after[~rows])


def test_a_graph_file_is_not_needed_after_saving(mediated, tmp_path):
    frame, path = mediated(300), tmp_path / "graph.txt"
    path.write_text(GRAPH)
    fit(frame, path).save(tmp_path / "model", records=False)
    path.unlink()
    loaded = ite_nets.load(tmp_path / "model")
    assert loaded.fit(frame, treatment="t", outcome="y").adjustment_.columns == ["x", "g", "w"]


def test_no_column_and_no_path_still_give_an_estimate(mediated):
    frame = mediated(300)
    model = fit(frame, "t -> m; y -> c")
    means = frame.groupby("t").y.mean()
    np.testing.assert_allclose(model.predict(frame), means[1] - means[0], rtol=1e-6)


def test_an_unidentified_effect_is_said_to_be(mediated):
    with pytest.warns(DataWarning, match="not identified"):
        model = fit(mediated(300), f"{GRAPH}; t <-> y")
    assert "not identified" in model.analysis_.notes[-1]


def test_a_network_is_fine_tuned_on_the_same_columns(mediated, quick):
    model = quick("tarnet", adjust=GRAPH, steps=10).fit(mediated(200), treatment="t", outcome="y")
    new = mediated(200, seed=1).iloc[:, ::-1]
    tuned = model.finetune(new, treatment="t", outcome="y")
    assert sorted(tuned.schema_.columns.required) == ["g", "w", "x"]
    assert np.isfinite(tuned.predict(new)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"adjust": "bos"}, "Unknown search"), ({"adjust": True, "nope": 1}, "option of ols2")],
)
def test_bad_settings_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        ite_nets.create("ols2", **options)
