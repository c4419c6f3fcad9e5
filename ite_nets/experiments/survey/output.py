"""The tables as files, in the terminal and on a page."""

import base64
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ite_nets.analysis.findings import versions
from ite_nets.data.tables.export import write_csv
from ite_nets.experiments import terminal
from ite_nets.experiments.comparison import markdown
from ite_nets.experiments.reports import REPORT
from ite_nets.experiments.survey.figure import draw_scaling
from ite_nets.experiments.survey.plan import Plan
from ite_nets.experiments.survey.results import Results
from ite_nets.experiments.survey.statistics import scaling
from ite_nets.experiments.survey.tables import RMSE, TABLES
from ite_nets.files import write_text
from ite_nets.report.page import write_page

READING = (
    "Cells are means ± standard errors over repeats, on test rows. A method that fails comes last "
    "in that repeat's ranks and loses its pairs; other means leave the failure out."
)


def publish(
    folder: Path, plan: Plan, series: Sequence[Results], notes: list[str], command: str | None
) -> None:
    lines = pd.concat([results.lines() for results in series], ignore_index=True)
    write_csv(folder / "scores.csv", [lines[["data", *lines.columns.drop("data")]]])
    failed = [line for results in series for line in results.describe_failures()]
    failures = [results.failures.assign(data=results.name) for results in series]
    write_csv(folder / "failures.csv", [pd.concat(failures, ignore_index=True)])

    terminal.say("", READING, "")
    shown, sections = [], [*notes, READING, *failed]
    for table in TABLES[plan.kind](series):
        header, rows = table.text()
        write_csv(folder / f"{table.name}.csv", [table.cells])
        sections += [f"## {table.title}", markdown(header, rows).rstrip()]
        shown.append({"title": table.title, "header": header, "rows": rows})
        terminal.say(table.title)
        terminal.show_table(header, rows)
    terminal.say(*failed or ["No fit failed."])
    write_text(folder / "results.md", "\n\n".join(sections) + "\n")
    write_page(
        folder / REPORT,
        "survey.html",
        title=f"Experiment {plan.name}",
        notes=[*notes, READING],
        failed=failed,
        tables=shown,
        figure=_write_scaling(folder, series[0]) if plan.kind == "synthetic" else None,
        command=command,
        versions=versions(),
    )


def _write_scaling(folder: Path, results: Results) -> str | None:
    """The picture in base 64. As in the survey, it compares the models on all columns."""
    errors = results.metric(RMSE)[list(results.config["models"])].dropna(axis=1, how="all")
    if (points := scaling(errors)).empty:
        return None
    points["best"] = errors.loc[points.index].idxmin(axis=1)
    write_csv(folder / "scaling.csv", [points.reset_index()])
    draw_scaling(points, list(errors), folder / "figure.png")
    return base64.b64encode((folder / "figure.png").read_bytes()).decode()
