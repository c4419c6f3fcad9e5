import csv
import hashlib
import io
import shlex
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from ite_nets.data.encoding.fingerprints import Fingerprints
from ite_nets.data.tables import delimited
from ite_nets.data.tables.export import write_csv
from ite_nets.data.tables.loading import TableSpec, load_table, stream_table
from ite_nets.errors import InputError

ROOT = Path(__file__).parents[2]
CAMPAIGN = TableSpec(
    str(ROOT / "examples/campaign.csv"), "group", "spend", "age..past_spend", id="customer_id"
)
FRAME = pd.read_csv(CAMPAIGN.path, dtype={"customer_id": str}, parse_dates=["signup_date"])[:150]
FRAME = FRAME.replace({"region": {"North": "Île-de-France", "South": "Köln, Süd", "East": "NA"}})
TEXT = FRAME.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def spec_for(tmp_path):
    def write(content, name="table.csv", **settings):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return replace(CAMPAIGN, path=str(path), **settings)

    return write


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "clean.csv"
    path.write_bytes(TEXT.encode())
    return load_table(replace(CAMPAIGN, path=str(path)))


def european(frame):
    return frame.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")


def workbook(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["An e-mail test"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)


VARIANTS = {
    "bom.csv": TEXT.encode("utf-8-sig"),
    "windows.csv": european(FRAME).replace("\n", "\r\n").encode("cp1252"),
    "unicode.txt": FRAME.to_csv(index=False, sep="\t", date_format="%m/%d/%Y").encode("utf-16"),
    "titled.csv": f'Spend by group\n\n"Exported\ntoday",1\n{TEXT},,,\n\nTotal,,,,,,9,,,9\n',
    "spaced.csv": TEXT.replace(",", ", ").replace(",  ", ", ").replace("email", " EMAIL "),
    "joined.csv": european(FRAME[:70]) + "\n" + european(FRAME[70:]),
    "ragged.csv": TEXT[:-1] + ",,\n",
    "table.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "table.csv.zip": lambda path: FRAME.to_csv(path, index=False),
    "table.parquet": FRAME.to_parquet,
    "table.dta": lambda path: FRAME.astype({"group": "category"}).to_stata(path, version=118),
    "table.XLSX": lambda path: (workbook(p := path.with_name("a.xlsx")), p.rename(path)),
}


@pytest.mark.filterwarnings("ignore:The default load_merged_cells")
@pytest.mark.parametrize("name", VARIANTS)
def test_every_format_and_dialect_reads_like_the_clean_file(name, spec_for, clean, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2000)
    spec = spec_for(VARIANTS[name], name)
    table = load_table(spec)
    assert table.ids.tolist() == FRAME.customer_id.tolist()
    assert table.sample.schema.columns.feature_names == clean.sample.schema.columns.feature_names
    np.testing.assert_array_equal(table.sample.study.x, clean.sample.study.x)
    assert table.sample.study.y.tolist() == FRAME.spend.tolist()
    assert table.sample.study.arm.tolist() == list(FRAME.group == "email")
    chunks = list(stream_table(replace(spec, id=None), clean.sample.schema, chunk_rows=64))
    x = np.concatenate([clean.sample.schema.columns.transform(chunk.features) for chunk in chunks])
    np.testing.assert_array_equal(x, clean.sample.study.x)
    assert all(Fingerprints.of(clean.sample).contains(chunk.sample).all() for chunk in chunks)


def test_words_for_nothing_stay_text(spec_for):
    spec = spec_for(TEXT.replace("control", "None"), id=None)
    table = load_table(spec)
    assert table.sample.schema.arms.labels == ["None", "email"]
    assert "region=na" in table.sample.schema.columns.feature_names
    assert (table.ids.name, table.ids.tolist()) == ("row", list(range(150)))
    assert table.checksum == hashlib.sha256(Path(spec.path).read_bytes()).hexdigest()


def test_an_accent_after_many_plain_rows_is_decoded(spec_for):
    plain = FRAME.assign(region="West")
    text = pd.concat([*[plain] * 30, FRAME]).to_csv(index=False)
    encoder = load_table(spec_for(text.encode("cp1252"))).sample.schema.columns
    assert "region=köln, süd" in encoder.feature_names


def test_ambiguous_spellings_wait_for_a_setting(spec_for):
    dates = np.resize(["01/02/2024", "01/03/2024", "01/04/2024"], 150)
    amounts = np.resize(["1.234", "2.000", "3.500"], 150)
    frame = FRAME.assign(signup_date=dates, past_spend=amounts, spend=np.arange(150))
    spec = spec_for(frame.astype({"age": "Int64"}).to_csv(sep=";", index=False))
    with pytest.raises(InputError, match=r"'01/02/2024' in row 0.*data.dates=dmy"):
        load_table(spec)
    with pytest.raises(InputError, match=r"'1.234' in row 0.*data.decimal=point"):
        load_table(replace(spec, dates="dmy"))
    first = load_table(replace(spec, dates="dmy", decimal="comma")).sample.frame.iloc[0]
    assert (first.signup_date, first.past_spend) == (pd.Timestamp("2024-02-01"), 1234)


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "is empty"),
        (TEXT.partition("\n")[0] + "\n", {}, "no rows"),
        (TEXT.replace("opened", "age"), {}, "Several columns are called 'age'"),
        (TEXT.replace("\n000003,", "\n000003,1,"), {}, "Line 4 .* has 11 cells"),
        (TEXT.replace('"Köln, Süd"', "K").replace(",57.57", ',"57.57'), {}, "Line 2 .* a quote"),
        (TEXT.replace(",57.57", ",lots"), {}, "'lots' in row 0"),
        (TEXT, {"outcome": "spent"}, "Did you mean 'spend'"),
        (TEXT, {"outcome": "group"}, "both the treatment and the outcome"),
        (TEXT, {"treatment": None}, "Set data.treatment"),
        (TEXT, {"features": "age,spend"}, "cannot be a feature"),
        (TEXT, {"features": "member..age"}, "runs backwards"),
        (TEXT, {"dates": "ymd"}, "dmy, mdy"),
        *((TEXT, {"name": f"a.{kind}"}, "cannot be read") for kind in ("gz", "pq", "xlsx", "dta")),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_bad_files_say_what_to_mend(spec_for, content, settings, message):
    with pytest.raises(InputError, match=message):
        load_table(spec_for(content, **settings))


def test_features_must_be_named_and_suspects_are_marked():
    with pytest.raises(InputError, match="suspect 'opened'") as stop:
        load_table(replace(CAMPAIGN, features=None))
    [pasted] = shlex.split(str(stop.value).splitlines()[3])
    assert pasted == "data.features=[age,region,member,signup_date,days_since_purchase,past_spend]"
    with pytest.raises(InputError, match=r"data.exclude=\[opened\]"):
        load_table(replace(CAMPAIGN, features="all"))
    load_table(replace(CAMPAIGN, features="all", exclude="[opened]"))
    notes = load_table(replace(CAMPAIGN, features="age,opened")).sample.notes
    assert notes[-1].startswith("Possible leak in 'opened'")


def test_a_source_supplies_the_columns(spec_for, clean):
    path = spec_for(FRAME.drop(columns="age").rename(columns=str.upper).to_csv()).path
    encoder = load_table(TableSpec(path), clean.sample.schema).sample.schema.columns
    assert encoder.required == clean.sample.schema.columns.required[1:]


@pytest.mark.parametrize("text", ["1/4", "0,25", "p", "[0.75,p]", "[email:p]", "{control: 0.75}"])
def test_ways_to_give_a_propensity(spec_for, text):
    group = np.resize(["email", "control", "control", "control"], 150)
    spec = spec_for(european(FRAME.assign(group=group, p=0.25)), propensity=text)
    assert load_table(spec).sample.study.propensity.tolist() == [[0.75, 0.25]] * 150


@pytest.mark.parametrize("chunk_rows", [7, 1000])
def test_chunks_add_up_to_the_whole_file(spec_for, chunk_rows):
    # Only the last row shows that days come first.
    dates = pd.to_datetime(["2024-02-01"] * 100 + ["2024-03-01"] * 49 + ["2024-03-25"])
    frame = FRAME.assign(signup_date=dates, w=np.arange(150) + 0.5, town=np.arange(150) % 13)
    frame = frame.astype({"age": object})
    frame.loc[[3, 4], "age"] = ["refused", -99]
    frame.loc[[5, 90], "town"] = None
    spec = spec_for(european(frame), weights="w", clusters="town", missing="-99")
    whole = load_table(spec).sample
    assert whole.study.x[4, 1] > 0
    chunks = list(stream_table(spec, whole.schema, chunk_rows))
    for part in ("x", "arm", "y", "weights", "clusters"):
        joined = np.concatenate([getattr(chunk.sample.study, part) for chunk in chunks])
        scale = joined.mean() if part == "weights" else 1
        np.testing.assert_allclose(joined / scale, getattr(whole.study, part))


def test_rows_without_outcomes_are_scored(spec_for, clean):
    spec = spec_for(FRAME.drop(columns=["group", "spend"]).to_csv(), weights="absent")
    [chunk] = stream_table(spec, clean.sample.schema)
    assert (chunk.sample, chunk.ids[0], len(chunk.features)) == (None, "000001", 150)
    with pytest.raises(InputError, match="missing here: 'age'"):
        next(stream_table(spec_for(FRAME.drop(columns="age").to_csv()), clean.sample.schema))


def test_new_rows_may_bring_their_own_missing_codes(spec_for, clean):
    spec = spec_for(TEXT.replace(",57.57", ",lost").replace(",193.07", ",-1"), missing="lost,-1")
    [chunk] = stream_table(spec, clean.sample.schema)
    assert np.isnan([chunk.sample.study.y[0], chunk.features.past_spend[0]]).all()


def test_a_level_called_total_is_data(spec_for):
    frame = FRAME.assign(region=["Total", "Basic", "Total"] * 50, age=None)
    text = frame.set_index("region").to_csv()
    assert len(load_table(spec_for(text, features="region")).ids) == 150


def test_the_config_lists_every_setting():
    config = yaml.safe_load((ROOT / "configs/data/table.yaml").read_text())
    assert config == {"name": "table"} | {field.name: None for field in fields(TableSpec)}


def test_no_written_cell_is_a_formula(tmp_path):
    cells = ["=1+1", " @SUM(A1)", "-2+3", "\tx", "+A1", "-5", "00123", 'a,"b"', None]
    frame = pd.DataFrame({"=id": cells, "effect": [-1.5] * 8 + [np.nan]})
    write_csv(tmp_path / "out.csv", [frame[:4], frame[4:]])
    header, *rows = csv.reader(io.StringIO((tmp_path / "out.csv").read_text()))
    assert header == ["'=id", "effect"]
    assert [row[0] for row in rows] == [*(f"'{cell}" for cell in cells[:5]), *cells[5:8], ""]
    assert [row[1] for row in rows] == ["-1.5"] * 8 + [""]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def chunks():
        yield FRAME
        raise InputError("a bad row")

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(InputError):
        write_csv(tmp_path / "out.csv", chunks())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
