"""A run's `report.html`. A fault in writing it costs only the page."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ite_nets.analysis.findings import gather_findings, versions
from ite_nets.analysis.policy import Policy
from ite_nets.config import Config
from ite_nets.data.tables.loading import Table
from ite_nets.errors import attempt
from ite_nets.estimator import Estimator
from ite_nets.experiments import comparison, terminal
from ite_nets.inference.estimates import Averager
from ite_nets.report.page import write_page, write_report

REPORT = "report.html"
MAX_PAIRED_PLOTS = 6


def table_report(
    folder: Path,
    model: Estimator,
    policy: Policy | None,
    table: Table,
    config: Config,
    metrics: Config,
    command: str | None,
) -> None:
    """`model` is the first in `metrics`."""
    label, results = next(iter(metrics["models"].items()))
    with _harmless(folder):
        findings = gather_findings(model.analysis_, policy, table.sample.frame)
        if policy is None and "policy" in results:
            findings.omitted["policy"] = results["policy"]["note"]
        origin = {"checksum": table.checksum, "command": command, "source": config["init"]}
        findings.provenance = replace(findings.provenance, model=label, **origin)
        write_report(folder / REPORT, findings, metrics)


def benchmark_report(
    folder: Path,
    title: str,
    runs: Mapping[str, Config],
    command: str | None,
    checksum: str | None = None,
) -> None:
    """`runs` holds each run's `metrics.json`. An experiment's figure joins the page."""
    with _harmless(folder):
        figure = folder / "figure.png"
        write_page(
            folder / REPORT,
            "benchmark.html",
            title=title,
            runs=[_compared(name, metrics) for name, metrics in runs.items()],
            figure=base64.b64encode(figure.read_bytes()).decode() if figure.exists() else None,
            command=command,
            checksum=checksum,
            versions=versions(),
        )


@contextmanager
def _harmless(folder: Path) -> Iterator[None]:
    # An earlier page may rest on other terms.
    (folder / REPORT).unlink(missing_ok=True)
    faults: dict[str, str] = {}
    with attempt(faults, REPORT):
        yield
    terminal.say(*(f"The run is saved, but {name} is not. {why}" for name, why in faults.items()))


def _compared(name: str, metrics: Config) -> Config:
    models = metrics["models"]
    metric, (header, rows) = comparison.headline(models), comparison.headline_table(models)
    scores = {row[0]: np.array(models[row[0]]["out"][metric]["values"], float) for row in rows}
    best, *others = scores
    repeats, title = len(scores[best]), comparison.HEADLINES[metric]
    averager = Averager(np.ones(repeats), None, repeats)
    gaps = {other: averager.mean(scores[other] - scores[best]) for other in others if repeats > 1}
    close = [other for other, gap in gaps.items() if not gap.low > 0]
    if not gaps:
        rivals = "One repeat cannot tell the models apart." if others else ""
    elif close:
        rivals = f"Not clearly behind it, when paired by repeat: {', '.join(close)}."
    else:
        rivals = "Every other model is clearly behind it, when paired by repeat."
    return {
        "name": name,
        "description": metrics["data"]["description"],
        "metric": title,
        "verdict": f"{best}{' leads' if others else ''}: {title} {rows[0][2]} out of sample.",
        "rivals": rivals,
        "header": header,
        "rows": rows,
        "failed": metrics["failed"],
        "adjustment": models[best]["selection"][0].get("adjustment"),
        "best": best,
        "gaps": gaps,
        "pairs": {
            other: (scores[best].tolist(), scores[other].tolist())
            for other in list(gaps)[:MAX_PAIRED_PLOTS]
        },
        "wins": {other: int((scores[other] < scores[best]).sum()) for other in others},
    }
