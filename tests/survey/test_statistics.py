"""The survey's tables, against cases worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

from ite_nets.experiments.plans import plan_survey
from ite_nets.experiments.survey import tables as statistics
from ite_nets.experiments.survey.tables import TABLES, Results

NAN = np.nan


def frame(*rows):
    return pd.DataFrame(rows, columns=list("abcd")[: len(rows[0])], dtype=float)


def tables(words, records):
    plan = plan_survey(words)
    series = [Results.of(each, records) for each in plan.series]
    return {table.name: table for table in TABLES[plan.kind](series)}


def cell(table, row, column):
    line = table.cells.set_index(["row", "column"]).loc[row, column]
    return pytest.approx([line["mean"], line.se, line.repeats], nan_ok=True)


def record(number, scores, data="scm", **setting):
    usual = {"mediators": 0, "confounded": True, "modifiers": 1, "variables": 10}
    setting = usual | setting if data == "scm" else {}
    return {"data": data, "repeat": number, "setting": setting, "scores": scores, "failed": {}}


def test_ties_share_a_rank_and_failures_come_last():
    ranks = statistics.ranks(frame([3, 1, 1], [NAN, 5, 2], [NAN, 9, NAN], [NAN, NAN, NAN]))
    np.testing.assert_array_equal(ranks, [[3, 1.5, 1.5], [3, 2, 1], [2.5, 1, 2.5], [NAN] * 3])


def test_a_win_needs_five_percent_or_a_failed_rival():
    errors = frame([0.94, 0.96, 1], [NAN, 0.1, 1], [7, NAN, NAN], [0, 0, 0])
    wins = statistics.wins_against(errors, "c")
    np.testing.assert_array_equal(wins, [[100, 0, 0], [0, 100, 0], [100, 0, 0], [0, 0, 0]])


def test_spearman_by_repeat():
    true = frame([1, 2, 3, 4], [1, 2, 3, 4], [1, NAN, 3, 4], [1, 2, 3, 4])
    judged = frame([10, 30, 20, 99], [5, 5, 6, 7], [3, 0, 2, 1], [1, 1, 1, 1])
    expected = [1 - 6 * 2 / (4 * 15), 4.5 / (4.5 * 5) ** 0.5, -1, NAN]
    np.testing.assert_allclose(statistics.rank_correlation(judged, true), expected)
    np.testing.assert_allclose(statistics.error_of_choice(judged, true), [1, 1.5, NAN, 2.5])


def test_scaling_keeps_correlation_distances():
    # Centred rows of three methods lie in a plane, so two coordinates lose nothing.
    errors = frame([1, 2, 3], [30, 20, 10], [1, 5, 2], [2, 4, 6], [1, 1, 1], [1, NAN, 2])
    points = statistics.scaling(errors)
    assert points.index.tolist() == [0, 1, 2, 3]
    expected = pdist(errors[:4], "correlation")
    np.testing.assert_allclose(pdist(points, "sqeuclidean"), expected, atol=1e-12)


def test_tables_by_setting():
    names = ["ols1", "t_learner", "ols1+learned", "t_learner+learned", "t_learner+known"]

    def scores(*errors):
        given = zip(names, errors, strict=True)
        return {name: {"sqrt_pehe": e, "decision_accuracy": e / 10} for name, e in given if e}

    made = tables(
        {"experiment": "survey_synthetic", "model": "ols1,t_learner"},
        [
            record(3, scores(None, 2, 1, 4, 3), mediators=1, confounded=False),
            record(1, scores(5, 4, 3, 2, 1)),
            record(2, scores(7, 6, 1, 5.9, 2)),
        ],
    )
    assert cell(made["rmse"], "t_learner", "all") == [4, 2 / 3**0.5, 3]
    assert cell(made["rmse"], "ols1", "all") == [6, 1, 2]
    assert cell(made["rmse"], "t_learner", "unconfounded") == [2, NAN, 1]
    assert cell(made["decisions"], "t_learner", "mediators 0") == [0.5, 0.1, 2]
    assert cell(made["ranks"], "t_learner+known", "confounded") == [1, 0, 2]
    assert cell(made["ranks_all"], "t_learner+known", "confounded") == [1.5, 0.5, 2]
    assert cell(made["ranks_all"], "ols1", "mediators 1") == [5, NAN, 1]
    assert cell(made["wins"], "t_learner+learned", "t_learner") == [100 / 3, 100 / 3, 3]
    assert cell(made["search"], "ols1", "learned") == [2, 1, 2]
    assert cell(made["search"], "ols1", "change") == [-4, 2, 2]
    header, rows = made["rmse"].text()
    assert header[:4] == ["", "all", "mediators 0", "mediators 1"]
    assert rows[0][:4] == ["ols1", "6.000 ± 1.000", "6.000 ± 1.000", "n/a"]
    header, rows = made["wins"].text()
    assert (header[2], rows[1][0], rows[3][2]) == ("2", "2 t_learner", "33 ± 33")


def test_tables_of_metrics_and_of_ranks():
    def scores(*risks):
        given = enumerate(zip(("ols1", "ols2", "knn"), risks, strict=True), start=1)
        return {name: {"sqrt_pehe": error, "tau_risk": risk} for error, (name, risk) in given}

    records = [
        record(1, scores(1, 2, 3)),
        record(2, scores(3, 2, 1), mediators=2),
        record(1, scores(5, 4, 6), "ihdp"),
        record(2, scores(1, 2, 3), "ihdp"),
    ]
    words = {"model": "ols1,ols2,knn", "learned": "none"}
    made = tables(words | {"experiment": "survey_metrics"}, records)
    assert cell(made["correlations"], "tau_risk", "scm") == [0, 1, 2]
    assert cell(made["correlations"], "tau_risk", "mediators") == [-1, NAN, 1]
    assert cell(made["correlations"], "tau_risk", "ihdp") == [0.75, 0.25, 2]
    assert cell(made["choices"], "tau_risk", "scm") == [2, 1, 2]
    assert cell(made["choices"], "at random", "ihdp") == [2, 0, 2]
    made = tables(words | {"experiment": "survey_ihdp"}, records)
    assert cell(made["ranks"], "ols2", "ihdp RMSE") == [2, 0, 2]
    assert cell(made["ranks"], "ols2", "ihdp tau-risk") == [1.5, 0.5, 2]
    assert cell(made["errors"], "knn", "ihdp tau-risk above the best") == [1.5, 0.5, 2]
