import numpy as np
import pandas as pd
import polars as pl
import pytest

from ite_nets.data.encoding.schema import Schema, prepare
from ite_nets.errors import InputError
from ite_nets.storage.files import read_model, write_model

ROWS = 120
ARM = np.arange(ROWS) % 2
Y = np.random.default_rng(0).normal(size=ROWS)


def fit(X, **keywords):
    return prepare(X, **{"treatment": ARM, "outcome": Y, **keywords})


def encoded(encoder, frame):
    return pd.DataFrame(encoder.transform(frame), columns=encoder.feature_names)


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "age": np.where(np.arange(ROWS) % 10 == 0, np.nan, rng.normal(50, 10, ROWS)),
            "plan": np.resize(["A", "B", "C"], ROWS),
            "member": np.resize(["yes", "no", "no", "no"], ROWS),
            "shop": [f"shop {row // 3}" for row in range(ROWS)],
            "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(ROWS), unit="D"),
        }
    )


def test_each_kind_of_column_gets_its_encoding(frame):
    encoder = fit(frame).schema.columns
    x = encoded(encoder, frame)
    assert list(x) == [
        *("age", "age (missing)", "plan=a", "plan=b", "plan=c"),
        *("member", "shop", "joined", "joined (weekend)"),
    ]
    assert list(x.columns[encoder.numeric]) == ["age", "joined"]
    assert encoder.levels.tolist() == [0, 0, 0, 0, 0, 0, 41, 0, 0]
    age = (frame.age - frame.age.mean()) / frame.age.std(ddof=0)
    np.testing.assert_allclose(x.age, age.fillna(0), atol=1e-6)
    np.testing.assert_allclose(x["age (missing)"], frame.age.isna() - 0.1, atol=1e-6)
    np.testing.assert_allclose(x["plan=b"], (frame.plan == "B") - 1 / 3, atol=1e-6)
    np.testing.assert_allclose(x.member, (frame.member == "yes") - 0.25)
    assert list(x["joined (weekend)"] > 0) == list(frame.joined.dt.day_of_week >= 5)
    assert sorted(set(x.shop)) == list(range(1, 41))


def test_new_rows_are_matched_by_name(frame):
    sample = fit(frame)
    encoder = sample.schema.columns
    reordered = frame.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1)
    for same in (reordered, pl.from_pandas(frame), frame.to_numpy(), frame.astype("string")):
        np.testing.assert_array_equal(encoder.transform(same), sample.study.x)
    with pytest.raises(InputError, match="missing here: 'plan'"):
        encoder.transform(frame.drop(columns="plan"))
    with pytest.raises(InputError, match="X has 2 columns"):
        encoder.transform(np.zeros((3, 2)))


def test_surprises_are_scored_as_average_and_counted(frame):
    encoder = fit(frame).schema.columns
    new = frame.head(3).assign(plan=[" c", "D", None], age=["61", "old", "50"])
    x, counts = encoder.encode(new)
    np.testing.assert_allclose(x[:, 2:5], [[-1 / 3, -1 / 3, 2 / 3], [0] * 3, [0] * 3], atol=1e-6)
    assert counts == {
        ("plan", "unseen levels"): 1,
        ("plan", "new gaps"): 1,
        ("age", "unreadable cells"): 1,
    }


def test_only_trainable_rows_shape_the_encoding(frame):
    outcome = np.where(np.arange(ROWS) < 20, np.nan, Y)
    changed = frame.copy()
    changed.loc[:19, ["age", "plan"]] = [1000.0, "Z"]
    assert fit(changed, outcome=outcome).schema == fit(frame, outcome=-outcome).schema


def test_identifiers_constants_and_empty_columns_are_left_out():
    rng = np.random.default_rng(2)
    kept = {
        "weight": rng.normal(size=ROWS),
        "income": rng.choice(10**6, ROWS, replace=False),
        "store_id": rng.integers(5, size=ROWS),
    }
    dropped = {
        "email": [f"user{k}@example.org" for k in range(ROWS)],
        "n": rng.permutation(ROWS),
        "OrderID": rng.choice(10**6, ROWS, replace=False),
        "customer_id": rng.integers(30, size=ROWS),
        "same": 3.0,
        "void": np.nan,
    }
    sample = fit(pd.DataFrame(kept | dropped))
    assert sample.schema.columns.required == list(kept)
    assert "store_id=3" in sample.schema.columns.feature_names
    assert "Left out as an identifier: 'email', 'n', 'OrderID', 'customer_id'." in sample.notes
    assert "Left out as empty: 'void'." in sample.notes


def test_scale_survives_an_outlier_and_a_large_offset():
    plain = np.random.default_rng(3).normal(size=ROWS)
    x = fit(np.c_[np.r_[1e300, plain[1:]], plain + 1.7e9]).study.x
    assert x[1:, 0].std() == pytest.approx(1, abs=1e-5)
    assert 10 < x[0, 0] < 100
    np.testing.assert_allclose(x[:, 1], (plain - plain.mean()) / plain.std(), atol=1e-5)


def test_missing_codes_apply_to_new_rows_and_to_one_column():
    frame = pd.DataFrame({"a": np.resize([1, 2, 99, -9], ROWS), "b": np.resize([1, 5, 99], ROWS)})
    encoder = fit(frame, missing=["A:99", -9]).schema.columns
    x = encoded(encoder, frame.head(4))
    assert list(x) == ["a", "a (missing)", "b"]
    assert x["a (missing)"].tolist() == [-0.5, -0.5, 0.5, 0.5]


def test_a_saved_schema_is_the_same_schema(frame, tmp_path):
    schema = fit(frame, treatment=ARM == 1, outcome=np.resize(["x", "y", "z"], ROWS)).schema
    write_model(tmp_path / "schema", schema.to_state(), private={})
    assert Schema.from_state(read_model(tmp_path / "schema")) == schema


def test_shared_features_keep_their_meaning_in_fine_tuning(frame):
    source = fit(frame, treatment=np.where(ARM, "b", "z"), control="z").schema
    later = frame.drop(columns="member").assign(age=frame.age + 20, height=Y**2)
    later.loc[:9, ["plan", "shop"]] = ["D", "a new shop"]
    tuned = fit(later, treatment=np.resize(["a", "b", "Z"], ROWS), source=source).schema
    assert tuned.arms.labels == ["Z", "b", "a"]
    new, old = encoded(tuned.columns, later), encoded(source.columns, later.assign(member="no"))
    assert set(new) ^ set(old) == {"member", "height", "plan=d"}
    shared = [name for name in old if name in new]
    pd.testing.assert_frame_equal(new.loc[10:, shared], old.loc[10:, shared])
    assert new.shop[0] == 41


@pytest.mark.parametrize("seed", range(3))
def test_row_order_does_not_change_the_encoding(frame, seed):
    order = np.random.default_rng(seed).permutation(ROWS)
    shuffled = fit(frame.iloc[order], treatment=ARM[order], outcome=Y[order])
    np.testing.assert_allclose(shuffled.study.x, fit(frame).study.x[order], atol=1e-6)


def test_long_frames_are_encoded_like_short_ones(frame):
    short = fit(frame)
    repeats = np.tile(np.arange(ROWS), 900)
    long = fit(frame.iloc[repeats], treatment=ARM[repeats], outcome=Y[repeats])
    np.testing.assert_allclose(long.study.x, short.study.x[repeats], atol=1e-5)
