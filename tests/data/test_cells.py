"""Cells as real files hold them: each gets the right reading, or a question that has an answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ite_nets
from ite_nets.data.encoding.fingerprints import Fingerprints
from ite_nets.data.encoding.schema import Schema, prepare
from ite_nets.data.tables.loading import TableSpec, load_table, stream_table
from ite_nets.errors import InputError

ROWS = 300
RNG = np.random.default_rng(0)
ARM = RNG.integers(2, size=ROWS)
X = RNG.normal(size=ROWS)
Y = RNG.normal(size=ROWS)
AMOUNT = RNG.uniform(40, 99, ROWS).round(1)
WHOLE = RNG.integers(1, 900, ROWS)
MOMENT = pd.Timestamp("2000-01-01") + pd.to_timedelta(RNG.integers(3 * 10**7, size=ROWS), unit="s")
EVERY_TENTH = np.arange(ROWS) % 10 == 0
EVERY_THIRD = np.arange(ROWS) % 3 == 0


def spell(template, values=AMOUNT):
    return np.array([template.format(value) for value in values], dtype=object)


def with_cell(values, cell):
    return np.where(np.arange(len(values)) == 7, cell, np.asarray(values, dtype=object))


def table(**columns):
    return pd.DataFrame({"x": X, "t": ARM, "y": Y} | columns)


@pytest.fixture
def spec_for(tmp_path):
    def write(frame, **settings):
        frame.to_csv(tmp_path / "table.csv", index=False)
        features = ",".join(frame.columns.drop(["t", "y"]))
        return TableSpec(str(tmp_path / "table.csv"), "t", "y", features, **settings)

    return write


@pytest.fixture(params=["frame", "file"])
def load(request, spec_for):
    def run(frame, **settings):
        if request.param == "frame":
            return prepare(frame, treatment="t", outcome="y", **settings)
        if "recode" in settings:
            settings["recode"] = [f"{cell}:{number}" for cell, number in settings["recode"].items()]
        typed = {name: f"[{','.join(values)}]" for name, values in settings.items()}
        return load_table(spec_for(frame, **typed)).sample

    return run


def read(sample):
    """The last feature's encoding, and its values."""
    column = sample.schema.columns.columns[-1]
    return column, column.read(sample.frame[column.name]).values


def scored(spec, schema):
    chunks = stream_table(spec, schema, chunk_rows=100)
    return np.concatenate([schema.columns.transform(chunk.features) for chunk in chunks])


def mixed(usual, other):
    return np.where(EVERY_THIRD, other, usual)


HOURS = np.asarray(MOMENT.hour + MOMENT.minute / 60)
AMOUNTS = {
    "suffix": (spell("{} kr"), AMOUNT),
    "prefix": (spell("Rs. {}"), AMOUNT),
    "signed": (spell("{:.1f}°C", AMOUNT - 70), AMOUNT - 70),
    "unlisted unit": (spell("{} mg/100ml"), AMOUNT),
    "out of": (spell("{}/100"), AMOUNT),
    "with an error": (spell("{} ± 0.3"), AMOUNT),
    "hours": (MOMENT.strftime("%I %p"), MOMENT.hour),
    "squared": (spell("{} kg/m²"), AMOUNT),
    "decimal comma": ([f"{value} kg".replace(".", ",") for value in AMOUNT], AMOUNT),
    "grouped": (spell("kr {:,.2f}", AMOUNT * 100), AMOUNT * 100),
    "kg and lb": (mixed(spell("{} kg"), spell("{:.6f} lbs", AMOUNT / 0.45359237)), AMOUNT),
    "degrees": (mixed(spell("{} °C"), spell("{:.2f} F", AMOUNT * 1.8 + 32)), AMOUNT),
    "some bare": (mixed(spell("{}"), spell("{} years")), AMOUNT),
    "k and M": (mixed(spell("${}k"), spell("${}M")), AMOUNT * mixed(1e3, 1e6)),
    "bare and k": (mixed(spell("{}"), spell("{}K")), AMOUNT * mixed(1, 1e3)),
    "millions": (spell("{}M"), AMOUNT * 1e6),
    "metres": (mixed(spell("{} m"), spell("{:.0f} cm", AMOUNT * 100)), AMOUNT),
    "feet": ([f"{n // 12}'{n % 12}\"" for n in WHOLE], WHOLE / 12),
    "ordinal": (
        [f"{n}{ {1: 'st', 2: 'nd', 3: 'rd'}.get(n % 10, 'th') }" for n in WHOLE],
        WHOLE,
    ),
    "duration": (mixed([f"{n // 60}h {n % 60}m" for n in WHOLE], spell("{}m", WHOLE)), WHOLE / 60),
    "ISO duration": ([f"PT{n // 60}H{n % 60}M" for n in WHOLE], WHOLE / 60),
    "pandas duration": (pd.to_timedelta(WHOLE, unit="h").astype(str), WHOLE / 24),
    "race time": (
        [f"{n // 60}:{n % 60:02}:30".removeprefix("0:") for n in WHOLE % 90],
        WHOLE % 90 + 0.5,
    ),
    "clock": (MOMENT.strftime("%H:%M"), HOURS),
    "am and pm": (MOMENT.strftime("%I:%M %p"), HOURS),
    "accounting": (mixed(spell("$ {}"), "$ -"), mixed(AMOUNT, 0)),
    "rank": (AMOUNT.argsort().argsort() + 1, AMOUNT.argsort().argsort() + 1),
    "counter": (np.arange(ROWS), np.arange(ROWS)),
    "one padded": (with_cell(WHOLE, "007"), with_cell(WHOLE, 7)),
    "one slip": (with_cell(WHOLE, "4o"), with_cell(WHOLE, np.nan)),
    "thousands": ([f"{n:,}".replace(",", ".") for n in WHOLE * 10], WHOLE * 10),
}


@pytest.mark.parametrize("name", AMOUNTS)
def test_amounts_keep_their_values(name, load, spec_for):
    cells, expected = AMOUNTS[name]
    frame = table(value=cells)
    sample = load(frame)
    np.testing.assert_allclose(read(sample)[1], np.asarray(expected, float), atol=1e-5)
    schema = Schema.from_state(sample.schema.to_state())
    np.testing.assert_array_equal(scored(spec_for(frame), schema), sample.study.x)
    for row in range(3):  # A row alone is read as it was among the others.
        np.testing.assert_array_equal(
            scored(spec_for(frame[row : row + 1]), schema)[0], sample.study.x[row]
        )


@pytest.mark.parametrize(("low", "high"), [("<50", ">90"), ("<= 50", "90+"), ("under 50", "≥90")])
def test_limits_get_their_place_and_a_level_of_their_own(low, high, load):
    cells = np.select([AMOUNT <= 50, AMOUNT >= 90], [low, high], spell("{}"))
    sample = load(table(value=cells))
    column, values = read(sample)
    np.testing.assert_allclose(values, AMOUNT.clip(50, 90), rtol=1e-5)
    assert not column.gap_rate
    assert (sample.study.x[:, 2:] > 0).tolist() == np.c_[AMOUNT <= 50, AMOUNT >= 90].tolist()


@pytest.mark.parametrize(
    ("one", "other"),
    [("{} kr", "{} EUR"), ("${}", "€{}"), ("{} mg/dL", "{} mmol/L"), ("1{}", "{} m")],
)
@pytest.mark.parametrize("name", ["value", "y"])
def test_units_that_do_not_convert_are_a_question(one, other, name, load):
    with pytest.raises(InputError, match=f"'{name}' holds .* does not convert"):
        load(table(**{name: mixed(spell(one), spell(other))}))


@pytest.mark.parametrize("template", ["shop {}", "P-{}", "{}A", "Q{}"])
def test_numbered_labels_stay_categories(template, load):
    cells = mixed(spell(template, WHOLE % 15), spell(template.replace("A", "D"), WHOLE % 15))
    assert not read(load(table(value=cells)))[0].is_quantity


@pytest.mark.parametrize(
    "spelling",
    [
        "[%d/%b/%Y:%H:%M:%S +0000]",
        "%b %d %H:%M:%S",
        "%a %b %d %H:%M:%S UTC %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %Y %H:%M:%S GMT+0000 (Greenwich Mean Time)",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d %H:%M:%S +0000 UTC",
        "%Y%m%dT%H%M%SZ",
        "%Y-%m-%d_%H-%M-%S",
        "%d%b%Y:%H:%M:%S",
        "%m/%d/%y %I:%M:%S %p",
        "%y-%m-%d %H:%M:%S",
    ],
)
def test_log_timestamps(spelling, load, spec_for):
    frame = table(value=MOMENT.strftime(spelling))
    sample = load(frame)
    days = (MOMENT - pd.Timestamp(0)) / pd.Timedelta(days=1)
    np.testing.assert_allclose(read(sample)[1], days, rtol=0, atol=1e-6)
    np.testing.assert_array_equal(scored(spec_for(frame[:9]), sample.schema), sample.study.x[:9])


@pytest.mark.parametrize("spelling", ["%d/%m/%y", "%d-%b-%y", "%d.%m.%y"])
@pytest.mark.parametrize(
    ("name", "first", "last"),
    [("dob", 1935, 2005), ("birth", 1915, 1960), ("value", 1950, 2020), ("expiry", 2020, 2045)],
)
def test_two_digit_years(spelling, name, first, last, load, spec_for):
    dates = pd.date_range(f"{first}-01-13", f"{last}-12-25", periods=ROWS).normalize()
    frame = table(**{name: dates.strftime(spelling)})
    sample = load(frame)
    assert read(sample)[1].tolist() == (dates - pd.Timestamp(0)).days.tolist()
    np.testing.assert_array_equal(scored(spec_for(frame[:1]), sample.schema), sample.study.x[:1])


@pytest.mark.parametrize(
    ("cells", "odd", "kind"),
    [
        (WHOLE % 4, "two", "number"),
        (WHOLE % 4, "0003", "number"),
        (np.where(WHOLE % 2, "yes", "no"), "yse", "flag"),
        (np.where(WHOLE % 2, "2024-01-31", "2024-02-29"), "2024-02-30", "date"),
    ],
)
@pytest.mark.parametrize("rows", [30, ROWS])
def test_one_odd_cell_does_not_retype_a_column(cells, odd, kind, rows, load):
    assert read(load(table(value=with_cell(cells, odd))[:rows]))[0].kind == kind


def test_unique_text_is_a_question_unless_it_evidently_names_rows(spec_for):
    frame = table(value=[f"user{row}@example.org" for row in range(ROWS)])
    with pytest.raises(InputError, match=r"'value' .*'user0@example.org' in row 0.*data.exclude"):
        load_table(spec_for(frame))
    for spec in (spec_for(frame, exclude="value"), replace(spec_for(frame), features="all")):
        assert load_table(spec).sample.schema.columns.required == ["x"]
    with pytest.raises(InputError, match="differs in most rows"):
        prepare(table(value=spell("{0}/80", np.arange(ROWS))), treatment="t", outcome="y")


def test_a_named_counter_is_kept_whatever_it_is_called(spec_for):
    frame = table(order_no=np.arange(ROWS), ticket=spell("{:05}", np.arange(ROWS)))
    encoder = load_table(spec_for(frame)).sample.schema.columns
    assert encoder.numeric.tolist() == [True, True, True]
    assert prepare(frame, treatment="t", outcome="y").schema.columns.required == ["x"]


def test_sentinels_in_a_feature_leave_its_scale_alone(load):
    cells = np.where(EVERY_TENTH, np.resize([-99.0, 999.0, np.nan], ROWS), AMOUNT)
    sample = load(table(value=cells))
    x = pd.DataFrame(sample.study.x, columns=sample.schema.columns.feature_names)
    rest = AMOUNT[~EVERY_TENTH]
    np.testing.assert_allclose(x.value[~EVERY_TENTH], (rest - rest.mean()) / rest.std(), atol=1e-5)
    assert (x.value[EVERY_TENTH] == 0).all()
    assert (x["value (missing)"] > 0).tolist() == EVERY_TENTH.tolist()
    assert (x["value (= -99)"] > 0).tolist() == (cells == -99).tolist()


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (AMOUNT / 10, -99),
        (AMOUNT * 100, -9),
        (WHOLE % 7 + 1, 9),
        (WHOLE % 2, 9),
        (WHOLE % 5 + 1, -1),
        (WHOLE % 28, 99),
        (AMOUNT, 999),
        (Y * 80, -99),
    ],
)
def test_a_sentinel_in_the_outcome_is_a_question_with_two_answers(values, code, load):
    frame = table(y=np.where(EVERY_TENTH, code, values))
    with pytest.raises(InputError, match=rf"'y' holds {code} in 30 .*\[y:{code}\].*data.recode"):
        load(frame)
    dropped = load(frame, missing=[f"y:{code}"]).study.y
    np.testing.assert_allclose(dropped, np.where(EVERY_TENTH, np.nan, values))
    np.testing.assert_allclose(load(frame, recode={code: code}).study.y, frame.y)


@pytest.mark.parametrize(
    "values",
    [
        mixed(0, AMOUNT * 10),
        (AMOUNT + 10).clip(max=99),
        (WHOLE % 12).clip(max=9),
        WHOLE % 3 - 1,
        WHOLE % 19 - 9,
        mixed(AMOUNT * 2, 99),
        np.array([0, 19, 49, 99])[WHOLE % 4],
        np.array([0, 9.99, 19.99, 99.99])[WHOLE % 4],
        with_cell(WHOLE % 5, 9).astype(int),
    ],
)
def test_true_heaps_are_no_question(values, load):
    np.testing.assert_allclose(load(table(y=values)).study.y, values)


@pytest.mark.parametrize("cell", [" -   ", "\N{EN DASH}", "<40"])
def test_a_dash_or_a_limit_in_the_outcome_is_a_question_with_two_answers(cell, load):
    frame = table(y=mixed(spell("{}"), cell))
    with pytest.raises(InputError, match=r"'y' holds .* in row 0.*data.recode.*data.missing"):
        load(frame)
    np.testing.assert_array_equal(load(frame, recode={cell.strip(): 0}).study.y, mixed(AMOUNT, 0))
    np.testing.assert_array_equal(
        load(frame, missing=[cell.strip()]).study.y, mixed(AMOUNT, np.nan)
    )


def test_new_outcomes_are_held_to_the_same_questions(spec_for):
    schema = load_table(spec_for(table(y=AMOUNT))).sample.schema
    for cell in ("-", "-99"):
        spec = spec_for(table(y=mixed(spell("{}"), cell)))
        assert "data.recode" in next(stream_table(spec, schema)).problem
        chunk = next(stream_table(replace(spec, recode=f"{cell}:0"), schema))
        np.testing.assert_array_equal(chunk.sample.study.y, mixed(AMOUNT, 0))


@pytest.mark.parametrize("name", ["kg and lb", "k and M", "accounting", "thousands"])
def test_outcomes_are_read_like_features(name, load):
    cells, expected = AMOUNTS[name]
    np.testing.assert_allclose(load(table(y=cells)).study.y, expected, atol=1e-5)


def test_commas_that_show_thousands_need_no_other_column():
    frame = table(y=spell("{:,} kr", WHOLE * 10))
    assert prepare(frame, treatment="t", outcome="y").study.y.tolist() == list(WHOLE * 10)


def test_a_lone_point_among_hundreds_is_a_question(spec_for):
    frame = table(y=with_cell(spell("{}", WHOLE), "1.234"))
    with pytest.raises(InputError, match=r"'1.234' in row 7.*data.decimal"):
        load_table(spec_for(frame))
    for style, value in (("point", 1.234), ("comma", 1234)):
        assert load_table(spec_for(frame, decimal=style)).sample.study.y[7] == value


def test_a_slip_in_a_yes_or_no_outcome_makes_no_third_class(load):
    frame = table(y=with_cell(np.where(WHOLE % 2, "yes", "no"), "yse"))
    with pytest.raises(InputError, match="'yse' in row 7"):
        load(frame)
    assert load(frame, missing=["yse"]).study.classes == 2


def test_versions_stay_distinct(load):
    versions = np.array(["0", "2.1", "2.10", "00", "0.0"])
    sample = load(table(t=versions[WHOLE % 5], app=versions[RNG.integers(5, size=ROWS)]))
    arms = sample.schema.arms
    assert arms.labels == [0, "2.1", "2.10"]
    assert sample.study.arm.tolist() == (WHOLE % 5 % 3 * (WHOLE % 5 < 3)).tolist()
    assert (arms.index("2.10"), arms.index(2.1)) == (2, 1)
    assert sample.schema.columns.feature_names == ["x", "app=0", "app=2.1", "app=2.10"]
    alone = sample.schema.columns.transform(pd.DataFrame({"x": [0], "app": ["2.10"]}))
    assert (alone[0, 1:] > 0).tolist() == [False, False, True]
    assert load(table(t=versions[WHOLE % 5]), missing=["2.10"]).schema.arms.labels == [0, 2.1]


def test_versions_stay_distinct_as_ids_and_clusters():
    names = spell("2.{}", np.arange(1, ROWS + 1))
    roles = {"treatment": "t", "outcome": "y", "ids": "name"}
    frame = table(name=names, x=X > 0, y=Y > 0)
    assert len(set(prepare(frame, clusters=names, **roles).study.clusters)) == ROWS
    seen = Fingerprints.of(prepare(frame[50:], **roles))
    assert seen.contains(prepare(frame, **roles)).tolist() == [False] * 50 + [True] * 250


def test_padding_zeros_make_no_new_label():
    sample = prepare(
        table(t=np.array(["0.00", "2.50", "0.25"])[WHOLE % 3]), treatment="t", outcome="y"
    )
    assert sample.schema.arms.labels == [0, 0.25, 2.5]
    assert sample.schema.arms.encode(["2.5", "2.500"]).tolist() == [2, 2]


def test_many_arms_are_allowed_and_a_dose_is_a_question(load):
    assert (
        prepare(
            RNG.normal(size=(2000, 1)),
            treatment=np.arange(2000) % 100,
            outcome=RNG.normal(size=2000),
        ).study.arms
        == 100
    )
    frame = table(t=np.arange(ROWS) % 30 * 2.5)
    with pytest.raises(InputError, match=r"If it is a dose.*data.categorical"):
        load(frame)
    assert load(frame, categorical=["t"]).study.arms == 30


def test_a_model_from_before_extended_reading_keeps_its_reading(spec_for):
    frame = table(value=AMOUNT, born=MOMENT)
    state = prepare(frame, treatment="t", outcome="y").schema.to_state()
    for column in state["columns"]["columns"]:
        del column["unit"], column["last_year"], column["sentinels"]
    schema = Schema.from_state(state)
    new = frame[:3].assign(value=["<50", "60 kg", "70"], born="25/12/52")
    as_before = new.assign(value=[np.nan, np.nan, 70], born=pd.Timestamp("2052-12-25"))
    expected = schema.columns.transform(as_before)
    np.testing.assert_array_equal(schema.columns.transform(new), expected)
    np.testing.assert_array_equal(scored(spec_for(new), schema), expected)


@pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")
def test_onnx_agrees_or_refuses_a_column_by_name(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    def export(frame):
        model = ite_nets.create("tarnet", steps=8, folds=2)
        model.fit(frame, treatment="t", outcome="y").to_onnx(tmp_path / "model.onnx")
        return model

    app = np.array(["2.1", "2.10", "3.50"], dtype=object)[WHOLE % 3]
    coded = np.where(EVERY_TENTH, np.resize([-99, 999, np.nan], ROWS), AMOUNT)
    model = export(table(app=app, coded=coded, top=np.where(AMOUNT < 90, spell("{} kr"), "90+ kr")))
    app[:3] = "2.100", "3.5", "02,10"
    rows = {"x": X, "app": app, "coded": coded, "top": AMOUNT.clip(max=90)}
    [served] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["effects"], rows)
    np.testing.assert_allclose(served[:, 0], model.predict(pd.DataFrame(rows)), atol=2e-5)
    for cells in (AMOUNTS["kg and lb"][0], mixed(spell("{}"), "<40")):
        with pytest.raises(InputError, match=r"Column 'value' holds .* cannot read"):
            export(table(value=cells))


NOTED = table(note=np.where(WHOLE % 2, "two words", "one"))


@pytest.mark.parametrize(
    "text",
    [
        NOTED.to_csv(sep=" ", index=False),
        NOTED.to_csv(sep=" ", index=False).replace(" ", "   ").replace("\n", " \r\n "),
        NOTED.set_axis(spell("{}", np.arange(1, ROWS + 1))).to_csv(index_label=False, quoting=2),
        NOTED.set_axis(np.arange(1, ROWS + 1)).to_csv(index_label=False),
        NOTED.set_axis(spell("r{}", range(ROWS))).to_csv(sep=" ", index_label=False, quoting=2),
    ],
    ids=["spaces", "aligned", "quoted row names", "row numbers", "write.table"],
)
def test_spaces_and_row_names(text, tmp_path):
    (tmp_path / "table.txt").write_bytes(text.encode())
    study = load_table(TableSpec(str(tmp_path / "table.txt"), "t", "y", "all")).sample.study
    np.testing.assert_array_equal(study.x, prepare(NOTED, treatment="t", outcome="y").study.x)
    np.testing.assert_array_equal(study.y, Y)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,t,y\n1,0,2,5\n2,1,3,5\n", "has 4 cells"),
        ("x t y\n1 0 2\n1  3\n", "spaces do not show which"),
    ],
)
def test_cells_are_never_shifted(text, message, tmp_path):
    (tmp_path / "table.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        load_table(TableSpec(str(tmp_path / "table.txt"), "t", "y", "all"))
