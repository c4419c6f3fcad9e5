"""The survey's loop over repeats, on all cores, and the files that it writes."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from joblib import Parallel, cpu_count, delayed
from matplotlib.figure import Figure

from ite_nets.config import Config
from ite_nets.data.tables.export import write_csv
from ite_nets.errors import InputError
from ite_nets.experiments import comparison, terminal
from ite_nets.experiments.folder import RunFolder, claim
from ite_nets.experiments.plans import SurveyPlan
from ite_nets.experiments.settings import CommandOptions
from ite_nets.experiments.survey.repeat import RepeatScorer
from ite_nets.experiments.survey.tables import RMSE, TABLES, Results, scaling
from ite_nets.files import replacing, write_text
from ite_nets.registry import Registry
from ite_nets.report.figures import COLOURS, MARKERS

FEW_POINTS = 500
READING = (
    "Cells are means ± standard errors over repeats, on test rows. A method that fails comes last "
    "in that repeat's ranks and loses its pairs; other means leave the failure out."
)


@dataclass(frozen=True)
class Journal:
    """Finished repeats, one JSON line each, so that 11,000 of them are one file."""

    path: Path

    def recover(self) -> set[tuple[str, int]]:
        """The finished repeats. A line that a kill cut short is dropped, and will be redone."""
        if self.path.exists():
            os.truncate(self.path, self.path.read_bytes().rfind(b"\n") + 1)
        return {(record["data"], record["repeat"]) for record in self.records()}

    def add(self, record: Config) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def records(self) -> Iterator[Config]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                try:
                    yield json.loads(line)
                except ValueError:
                    raise InputError(
                        f"Line {number} of {self.path} is damaged. Delete it to redo that repeat."
                    ) from None


def run_survey(plan: SurveyPlan, options: CommandOptions) -> RunFolder:
    # Each worker trains one tiny network at a time, which a GPU would only slow down.
    device = "cpu" if options.device == "auto" else options.device
    scorers = [RepeatScorer(plan.kind, series, device) for series in plan.series]
    identity = {
        s.series.name: s.series.to_dict() | {"checksum": s.splits.checksum} for s in scorers
    }
    with claim(options.out, {"experiment": plan.name, **identity}, plan.name) as folder:
        journal = Journal(folder.path / "repeats.jsonl")
        finished = journal.recover()
        notes = []
        for scorer in scorers:
            series = scorer.series
            own = [*scorer.splits.notes, f"Repeats of {series.name}: {len(series.numbers):,}."]
            terminal.say(*own)
            notes += own
            if waiting := [n for n in series.numbers if (series.name, n) not in finished]:
                _score_repeats(scorer, waiting, journal)
        results = [Results.of(series, journal.records()) for series in plan.series]
        if lost := next((each for each in results if each.scores.empty), None):
            if all(each.scores.empty for each in results):
                # Nothing to keep, so a corrected command may have the folder.
                journal.path.unlink()
            raise InputError("\n".join(["No method could be scored.", *lost.describe_failures()]))
        page = _publish(folder.path, plan.kind, results, notes)
        with folder.writing_report() as path:
            title = f"Experiment {plan.name}"
            comparison.write_report(
                path, "survey.html", title=title, command=options.command, **page
            )
    return folder


def _score_repeats(scorer: RepeatScorer, waiting: Sequence[int], journal: Journal) -> None:
    # Batches of one, so that a repeat is on disk as soon as it is finished.
    options = {"return_as": "generator_unordered", "batch_size": 1, "max_nbytes": None}
    jobs = (delayed(_record)(scorer, number, Registry.added()) for number in waiting)
    records = Parallel(min(cpu_count(), len(waiting)), **options)(jobs)
    total = len(scorer.series.numbers)
    with terminal.progress(scorer.series.name) as advance:
        advance(1 - len(waiting) / total)
        for done, record in enumerate(records, start=total - len(waiting) + 1):
            journal.add(record)
            advance(done / total)


def _record(scorer: RepeatScorer, number: int, plugins: Mapping[str, Mapping[str, type]]) -> Config:
    Registry.adopt(plugins)
    return scorer.record(number)


def _publish(folder: Path, kind: str, series: Sequence[Results], notes: list[str]) -> Config:
    """Write and print the tables. Returns the parts of the report's page."""
    lines = pd.concat([results.lines() for results in series], ignore_index=True)
    write_csv(folder / "scores.csv", [lines[["data", *lines.columns.drop("data")]]])
    failed = [line for results in series for line in results.describe_failures()]
    failures = [results.failures.assign(data=results.series.name) for results in series]
    write_csv(folder / "failures.csv", [pd.concat(failures, ignore_index=True)])

    terminal.say("", READING, "")
    shown = []
    sections = [*notes, READING, *failed]
    for table in TABLES[kind](series):
        header, rows = table.text()
        write_csv(folder / f"{table.name}.csv", [table.cells])
        sections += [f"## {table.title}", comparison.markdown(header, rows).rstrip()]
        shown.append({"title": table.title, "header": header, "rows": rows})
        terminal.say(table.title)
        terminal.show_table(header, rows)
    terminal.say(*failed or ["No fit failed."])
    write_text(folder / "results.md", "\n\n".join(sections) + "\n")
    if kind == "synthetic":
        _write_scaling(folder, series[0])
    return {"notes": [*notes, READING], "failed": failed, "tables": shown}


def _write_scaling(folder: Path, results: Results) -> None:
    """The survey's Figure 6: random models that rank the models on all columns alike lie close."""
    errors = results.metric(RMSE)[list(results.series.config.models)].dropna(axis=1, how="all")
    if (points := scaling(errors)).empty:
        return
    points["best"] = errors.loc[points.index].idxmin(axis=1)
    write_csv(folder / "scaling.csv", [points.reset_index()])

    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    for number, method in enumerate(errors):
        own = points[points.best == method]
        lap, place = divmod(number, len(COLOURS))
        axes.scatter(
            own["first"],
            own["second"],
            s=36 if len(points) <= FEW_POINTS else 6,
            color=COLOURS[place],
            marker=MARKERS[(place + lap) % len(MARKERS)],
            alpha=0.75,
            linewidths=0,
            label=f"{method} ({len(own):,})",
        )
    axes.set(title="Random models, by the correlation of the methods' RMSE")
    axes.set_aspect("equal", adjustable="datalim")
    axes.set(xlabel="First coordinate", ylabel="Second coordinate")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(title="Best on all columns", loc="outside right center", frameon=False)
    with replacing(folder / "figure.png") as scratch:
        figure.savefig(scratch, format="png", dpi=110)
