"""A report never repeats a note that quotes a cell."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import ite_nets
from ite_nets.data.encoding.cells import Note, public_notes
from ite_nets.data.tables.loading import TableSpec, load_table
from ite_nets.storage import files

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


def test_only_notes_that_say_they_quote_no_cell_are_public():
    notes = [Note("Read 9 rows."), Note("Saw 'Ann'.", quotes_cell=True), "Saw 'Bob'."]
    assert public_notes(notes) == public_notes(pickle.loads(pickle.dumps(notes))) == [notes[0]]


def test_cells_stay_out_of_the_report_also_after_loading(tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{1 + n % 9}/{1 + n % 7}/1990,{n % 2},{rng.normal():.4f}" for n in range(80)]
    (tmp_path / "a.csv").write_text("\n".join(["born,t,y", *rows, "Checked by Ann Lee,,"]))
    sample = load_table(TableSpec(str(tmp_path / "a.csv"), "t", "y", "born", dates="dmy")).sample
    model = ite_nets.create("ols2")
    model.fit_samples([model], [sample])
    model.save(tmp_path / "model")
    for each in (model, ite_nets.load(tmp_path / "model")):
        notes, shown = each.records_.notes, each.findings().provenance.notes
        closing_row, date = (note for note in notes if note not in shown)
        assert "Ann Lee" in closing_row and "/1990" in date
        assert shown[0] == "Read 80 rows from a.csv."


def test_the_notes_of_an_older_file_stay_filtered(monkeypatch):
    added = ["Column 'born': read '1/2/1990' day first.", "Skipped the closing row 'Ann Lee'."]
    migrate = files.migrate

    def with_added_notes(state, version):
        state["records"]["notes"] += added
        return migrate(state, version)

    monkeypatch.setattr(files, "migrate", with_added_notes)
    model = ite_nets.load(Path(__file__).parents[1] / "format_2/ct_l.safetensors")
    *own, first, second = model.records_.notes
    assert [first, second] == added
    assert own and model.findings().provenance.notes == own
