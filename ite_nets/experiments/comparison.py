"""Scores over repeats, summarised and set side by side: as files, in the terminal and on a page."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ite_nets.analysis.findings import versions
from ite_nets.config import Config
from ite_nets.data.tables.export import write_csv
from ite_nets.experiments import terminal
from ite_nets.experiments.scoring import HIGHER_IS_BETTER
from ite_nets.files import write_text
from ite_nets.inference.estimates import Averager
from ite_nets.report.page import write_page

PARTS = ("within", "out")
HEADLINES = {"sqrt_pehe": "Root PEHE", "policy_risk": "Policy risk"}
MAX_PAIRED_PLOTS = 6

Models = Mapping[str, Mapping[str, Any]]
"""The `models` entry of `metrics.json`."""


def summarize_scores(repeats: Sequence[Mapping[str, float | None]]) -> Config:
    """Each metric's mean, standard error and values over the repeats."""
    summary = {}
    for name in repeats[0]:
        values = np.array([scores.get(name) for scores in repeats], dtype=float)
        se = float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else None
        summary[name] = {"mean": float(values.mean()), "se": se, "values": values.tolist()}
    return summary


def headline(models: Models) -> str:
    """The metric that ranks the models: root PEHE, or policy risk without true effects."""
    return next(name for name in HEADLINES if name in next(iter(models.values()))["out"])


def compare(models: Models) -> pd.DataFrame:
    """A row for each model, part and metric. Differences from the best are paired by repeat."""
    tables = []
    for part in PARTS:
        for metric in next(iter(models.values()))[part]:
            values = {name: scores[part][metric]["values"] for name, scores in models.items()}
            frame = pd.DataFrame(values, dtype=float)
            mean = frame.mean(skipna=False)
            rank = mean.rank(method="min", ascending=metric not in HIGHER_IS_BETTER)
            differences = frame.sub(frame[rank.fillna(np.inf).idxmin()], axis=0)
            columns = {
                "part": part,
                "metric": metric,
                "mean": mean,
                "se": frame.sem(),
                "median": frame.median(),
                "rank": rank,
                "from_best": differences.mean(),
                "from_best_se": differences.sem(),
                "seconds": {name: scores["seconds"] for name, scores in models.items()},
            }
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables).rename_axis("model").reset_index()


def with_error(mean: float, se: float | None) -> str:
    if se is None or np.isnan(se):
        return f"{mean:.3f}"
    places = 4 if se < 0.001 else 3
    return f"{mean:.{places}f} ± {se:.{places}f}"


def headline_table(models: Models) -> tuple[list[str], list[list[str]]]:
    """The header and the rows, best first by the out-of-sample headline metric."""
    table = compare(models)
    table = table[table.metric == headline(models)].set_index("model")
    within, out = (table[table.part == part] for part in PARTS)
    rows = [
        [
            str(name),
            with_error(within.at[name, "mean"], within.at[name, "se"]),
            with_error(row["mean"], row["se"]),
            f"{row['median']:.3f}",
            f"{row['rank']:.0f}",
            "best" if row["rank"] == 1 else "+" + with_error(row.from_best, row.from_best_se),
            f"{row.seconds:.1f}",
        ]
        for name, row in out.sort_values("rank", kind="stable").iterrows()
    ]
    return ["model", "within", "out", "median", "rank", "from best", "seconds"], rows


def show(models: Models) -> None:
    title = f"{HEADLINES[headline(models)]} within and out of sample, mean ± standard error"
    terminal.say("", f"{title} (lower is better)")
    terminal.show_table(*headline_table(models))


def describe_choice(label: str, grid: list[Config]) -> str:
    *settings, _ = grid[0].items()
    return f"{label} chose {', '.join(f'{key}={value}' for key, value in settings)}"


def write_tables(path: Path, lines: pd.DataFrame, header: list[str], rows: list[list[str]]) -> None:
    """The `lines` as CSV, and the table in Markdown and LaTeX. `path` has no suffix."""
    write_csv(path.with_suffix(".csv"), [lines])
    write_text(path.with_suffix(".md"), markdown(header, rows))
    write_text(path.with_suffix(".tex"), latex(header, rows))


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, [":--", *("--:" for _ in header[1:])], *rows]
    escapes = str.maketrans({"|": r"\|", "<": "&lt;"})
    return "".join(
        f"| {' | '.join(cell.translate(escapes) for cell in line)} |\n" for line in lines
    )


def latex(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    escapes = {character: f"\\{character}" for character in "&%$#_{}"}
    escapes |= {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "±": r"$\pm$"}
    table = str.maketrans(escapes)
    first, *rest = (" & ".join(c.translate(table) for c in row) + r" \\" for row in (header, *rows))
    begin = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join([begin, r"\hline", first, r"\hline", *rest, r"\hline", r"\end{tabular}", ""])


def write_report(path: Path, template: str, **values: Any) -> None:
    """A `figure.png` beside the page joins it."""
    figure = path.with_name("figure.png")
    encoded = base64.b64encode(figure.read_bytes()).decode() if figure.exists() else None
    write_page(path, template, figure=encoded, versions=versions(), **values)


def report_section(name: str, metrics: Config) -> Config:
    """One run's part of `benchmark.html`, from its `metrics.json`."""
    models = metrics["models"]
    metric = headline(models)
    header, rows = headline_table(models)
    scores = {row[0]: np.array(models[row[0]]["out"][metric]["values"], float) for row in rows}
    best, *others = scores
    repeats = len(scores[best])
    title = HEADLINES[metric]
    averager = Averager(np.ones(repeats), None, repeats)
    differences = {
        other: averager.mean(scores[other] - scores[best]) for other in others if repeats > 1
    }
    close = [other for other, behind in differences.items() if not behind.low > 0]
    if not differences:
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
        "gaps": differences,
        "pairs": {
            other: (scores[best].tolist(), scores[other].tolist())
            for other in list(differences)[:MAX_PAIRED_PLOTS]
        },
        "wins": {other: int((scores[other] < scores[best]).sum()) for other in others},
    }
