import numpy as np
import pandas as pd
import pytest

from ite_nets.data.encoding.fingerprints import Fingerprints
from ite_nets.data.encoding.schema import prepare
from ite_nets.data.folds import assign_folds
from ite_nets.errors import InputError
from ite_nets.storage.files import read_model, write_model

ROWS = 60
X = pd.DataFrame(np.random.default_rng(0).normal(size=(ROWS, 3)), columns=list("abc"))
ARM = np.arange(ROWS) % 2
Y = np.random.default_rng(1).normal(size=ROWS)


def fit(features=X, **keywords):
    return prepare(features, **{"treatment": ARM, "outcome": Y, **keywords})


def cycle(*values):
    return [values[row % len(values)] for row in range(ROWS)]


def with_cell(values, row, cell):
    return [cell if at == row else value for at, value in enumerate(values)]


@pytest.mark.parametrize(
    ("labels", "control"),
    [
        ((False, True), None),
        ((0.0, 1.0), None),
        ((1, 2), "1.0"),
        (("None", "email"), None),
        (("Control", "a", " control", "A "), None),
        (("N", "Y"), False),
        (("z", "a"), "Z"),
    ],
)
def test_any_labels_give_the_same_arms(labels, control):
    assert fit(treatment=cycle(*labels), control=control).study.arm.tolist() == ARM.tolist()


@pytest.mark.parametrize(
    ("values", "keywords", "classes", "expected"),
    [
        (("no", "Yes", "NA"), {}, 2, (0, 1, np.nan)),
        ((True, False, False), {}, 2, (1, 0, 0)),
        ((1, 2, 2), {"event": "1"}, 2, (1, 0, 0)),
        ((1, 2, 3, 4, 9), {"event": [1, 2], "missing": [9]}, 2, (1, 1, 0, 0, np.nan)),
        (("none", "mild", "severe"), {}, 3, (1, 0, 2)),
        ((10, 2, 3), {"categorical": ["outcome"]}, 3, (2, 0, 1)),
        ((10, 2, 3), {}, 0, (10, 2, 3)),
        (("$1,200.50", "0", "n/a", "7", "8"), {}, 0, (1200.5, 0, np.nan, 7, 8)),
    ],
)
def test_outcomes(values, keywords, classes, expected):
    study = fit(outcome=cycle(*values), **keywords).study
    assert study.classes == classes
    np.testing.assert_array_equal(study.y, cycle(*expected))


def test_the_source_supplies_the_event():
    source = fit(outcome=cycle(1, 2, 3), event=1).schema
    for values in ((1, 2, 3), (1, 3, 3), (1, 7, 7), (1, 2, 7)):
        assert fit(outcome=cycle(*values), source=source).study.y.tolist() == cycle(1, 0, 0)


def test_incomplete_rows_are_kept_and_counted():
    sample = fit(treatment=with_cell(ARM, 0, None), outcome=with_cell(Y, 1, None))
    assert sample.study.complete.tolist() == [False, False] + [True] * 58
    assert "Scored but not trained on, with no outcome: 0 in 0, 1 in 1." in sample.notes


def test_named_columns_are_not_features():
    frame = X.assign(t=ARM, y=Y, w=cycle(1, 3), village=np.arange(ROWS) // 6, p=0.25)
    sample = fit(frame, treatment="t", outcome="y", weights="w", clusters="village", propensity="p")
    assert sample.schema.columns.feature_names == ["a", "b", "c"]
    assert sample.study.weights.tolist() == cycle(0.5, 1.5)
    assert sample.study.clusters.tolist() == frame.village.tolist()
    assert sample.study.propensity.tolist() == [[0.75, 0.25]] * ROWS


def test_the_treatment_and_outcome_themselves_are_never_features():
    frame = X.assign(t=ARM, y=Y)
    assert fit(frame, treatment=frame.t, outcome=frame.y).schema.columns.required == list("abc")


@pytest.mark.parametrize(
    "given",
    [
        {"b": 0.3, "C": np.full(ROWS, 0.2)},
        pd.DataFrame({"c": 0.2, "control": 0.5, "b": 0.3}, index=X.index),
        np.tile([0.5, 0.3, 0.2], (ROWS, 1)),
    ],
)
def test_propensities_for_several_arms(given):
    study = fit(treatment=cycle("c", "b", "control"), propensity=given).study
    np.testing.assert_allclose(study.propensity, [[0.5, 0.3, 0.2]] * ROWS)


def test_a_row_without_treatment_needs_no_propensity():
    arm = with_cell(cycle(0, 1, 0, 0), 0, None)
    study = fit(treatment=arm, propensity=with_cell(cycle(0.25), 0, None)).study
    np.testing.assert_array_equal(study.propensity[:2], [[np.nan, np.nan], [0.75, 0.25]])


def test_propensities_of_zero_and_one_are_allowed():
    assert fit(propensity=ARM).study.propensity[:, 1].tolist() == ARM.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_smallest_arms_reach_every_training_fold(seed):
    rng = np.random.default_rng(seed)
    arm = rng.permutation([1] * 5 + [2] * 5 + [0] * 50)
    for clusters in (None, np.where(arm, np.arange(ROWS), rng.integers(ROWS, size=ROWS))):
        folds = assign_folds(fit(treatment=arm, clusters=clusters).study, 5, seed)
        assert all(set(arm[folds != fold]) == {0, 1, 2} for fold in range(5))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"treatment": np.zeros(ROWS)}, r"only 0 \(60 rows\)"),
        ({"treatment": cycle(1, 2)}, "Which is the control.*data.control="),
        ({"control": "none"}, "None is 'none'"),
        ({"treatment": Y}, "If it is a dose"),
        ({"treatment": np.arange(ROWS) < 4}, "56 in False, 4 in True"),
        ({"clusters": np.arange(ROWS) % 4}, "needs 5 clusters"),
        ({"outcome": np.ones(ROWS)}, "is 1 in every usable row"),
        ({"outcome": cycle(1, 2)}, "two values.*data.event="),
        ({"outcome": cycle("won", "lost")}, "two values"),
        ({"outcome": cycle(0, 123.4, 300), "event": 300}, "is an amount"),
        ({"outcome": cycle(1, 2, 3), "event": 4}, "must list some of them"),
        ({"outcome": with_cell(Y, 7, "refused")}, "'refused' in row 7.*data.missing="),
        ({"outcome": with_cell(Y, 8, np.inf)}, "inf in row 8"),
        ({"outcome": Y[1:]}, "60 rows but outcome has 59"),
        ({"outcome": np.c_[Y, Y]}, "one value for each row"),
        ({"outcome": pd.Series(Y)[::-1]}, "does not line up"),
        ({"outcome": "d"}, "no column 'd'"),
        ({"features": X.assign(b=with_cell(Y, 3, -np.inf))}, "'b' holds -inf in row 3"),
        ({"features": X.set_axis(list("aab"), axis=1)}, "Several columns are called 'a'"),
        ({"features": X.assign(d=cycle("01/02/2024", "03/02/2024"))}, "day or the month"),
        ({"features": X.assign(d=cycle([1], [2]))}, "lists or records"),
        ({"features": Y}, "reshape"),
        ({"features": X * 0}, "no usable features"),
        ({"weights": with_cell(np.ones(ROWS), 5, -1)}, "-1.0 in row 5"),
        ({"weights": with_cell(np.ones(ROWS), 5, None)}, "empty in row 5"),
        ({"propensity": 50}, "from 0 to 1"),
        ({"propensity": {0: 0.5, 1: 0.4}}, "sum to 0.9 in row 0"),
        ({"treatment": cycle(0, 1, 2), "propensity": 0.5}, "nothing for the control"),
    ],
)
def test_bad_input_says_what_to_mend(keywords, message):
    with pytest.raises(InputError, match=message):
        fit(**keywords)


def test_a_schema_applies_to_a_single_row():
    sample = fit(treatment=cycle("no", "yes"))
    one = sample.schema.apply(X.iloc[[3]], treatment=[True], outcome=[2.5]).study
    assert (one.arm.tolist(), one.y.tolist()) == ([1], [2.5])
    np.testing.assert_array_equal(one.x, sample.study.x[[3]])
    with pytest.raises(InputError, match="'maybe' in row 3"):
        sample.schema.apply(X.iloc[[3]], treatment=["maybe"], outcome=[2.5])


def test_training_rows_are_recognised_in_a_later_export(tmp_path):
    frame = X.assign(kind=cycle("p", "q", "r"), t=ARM, y=Y)
    roles = {"treatment": "t", "outcome": "y"}
    write_model(tmp_path / "seen", Fingerprints.of(fit(frame[:30], **roles)).to_state(), private={})
    seen = Fingerprints.from_state(read_model(tmp_path / "seen"))
    later = frame.sample(frac=1, random_state=0).iloc[:, ::-1]
    for export in (
        later.assign(extra=Y, y=later.y * 100),
        later.astype({"a": "float32"}).astype(str).rename(columns={"a": "A"}),
        later.drop(columns=["a", "kind"]),
    ):
        assert seen.contains(fit(export, **roles)).tolist() == list(later.index < 30)
    both = seen.union(Fingerprints.of(fit(frame[40:], **roles)))
    assert both.contains(fit(frame, **roles)).tolist() == [True] * 30 + [False] * 10 + [True] * 20


def test_a_known_id_is_a_new_row_only_with_new_features_and_a_new_outcome():
    seen = Fingerprints.of(fit(ids=np.arange(ROWS)))
    ids = [f"{row:05d}" for row in range(ROWS)]
    assert seen.contains(fit(X + 1, ids=ids)).all()
    assert seen.contains(fit(outcome=Y + 1, ids=ids)).all()
    assert seen.contains(fit(outcome=Y + 1, ids=ids[::-1])).all()
    later = fit(X.assign(a=X.a + 1), outcome=np.r_[Y[:10], Y[10:] + 1], ids=ids)
    assert seen.contains(later).tolist() == [True] * 10 + [False] * 50


def test_a_returning_customer_is_new_even_if_a_common_outcome_comes_back():
    ids = np.arange(ROWS)
    seen = Fingerprints.of(fit(outcome=Y > 0, ids=ids))
    assert seen.contains(fit(X + 1, outcome=Y > 0, ids=ids)).all()
    revised = ids < 20
    features = (X + 1).mask(pd.Series(revised), X.assign(a=X.a + 1), axis=0)
    later = fit(features, outcome=np.where(revised, Y, Y[::-1]) > 0, ids=ids)
    assert seen.contains(later).tolist() == revised.tolist()


def test_outcomes_tell_rows_apart_where_features_cannot():
    coarse = X > 0
    outcome = np.r_[Y[:20], Y[20:] + 1]
    found = Fingerprints.of(fit(coarse)).contains(fit(coarse, outcome=outcome))
    assert found.tolist() == [True] * 20 + [False] * 40
