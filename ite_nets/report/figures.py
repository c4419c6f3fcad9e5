"""The figure of an experiment: a panel for each data set, with standard errors."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ite_nets.files import replacing

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
MARKERS = "osD^v<>"
LOG_SCALE_RATIO = 4


def draw_experiment(results: pd.DataFrame, titles: Mapping[str, str], path: Path) -> None:
    """`results` has data, setting, level, model, part, metric, mean and se."""
    panels = results.groupby("data", sort=False)
    height = max(3.6, 1.2 + 0.3 * results.model.nunique())
    figure = Figure(figsize=(4.6 * len(panels), height), layout="constrained")
    for axes, (data, rows) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
    ):
        draw = _lines if rows.level.notna().all() else _dots
        draw(axes, rows, titles[rows.metric.iloc[0]])
        axes.set_title(str(data))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=110)


def _dots(axes: Axes, rows: pd.DataFrame, title: str) -> None:
    place = {model: number for number, model in enumerate(rows.model.unique())}
    for style, (part, own) in enumerate(rows.groupby("part", sort=False)):
        label = "within sample" if part == "within" else "out of sample"
        height = own.model.map(place) + 0.3 * style - 0.15
        options = {"fmt": MARKERS[style], "color": COLOURS[style], "markersize": 4, "label": label}
        axes.errorbar(own["mean"], height, xerr=own.se, **options)  # type: ignore[arg-type]
    axes.set_yticks(list(place.values()), list(place), parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel(f"{title} (lower is better)")
    if _spans_widely(rows):
        axes.set_xscale("log")


def _lines(axes: Axes, rows: pd.DataFrame, title: str) -> None:
    rows = rows[rows.part == "out"]
    styles = cycle(zip(COLOURS, MARKERS, strict=True))
    for (model, own), (colour, marker) in zip(
        rows.groupby("model", sort=False), styles, strict=False
    ):
        options = {"marker": marker, "color": colour, "capsize": 3, "label": model}
        axes.errorbar(own.level, own["mean"], own.se, **options)
    axes.set(xlabel=rows.setting.iloc[0], ylabel=f"{title}, out of sample")
    if _spans_widely(rows):
        axes.set_yscale("log")


def _spans_widely(rows: pd.DataFrame) -> bool:
    return rows["mean"].max() > LOG_SCALE_RATIO * rows["mean"].min() > 0
