"""The report's charts, as inline SVG. `Markup.format` escapes every label that enters one."""

import io
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

import numpy as np
from markupsafe import Markup

from ite_nets.inference.balance import Overlap
from ite_nets.inference.estimates import Estimate
from ite_nets.inference.policy import CurvePoint
from ite_nets.inference.ranking import CalibrationGroup, Curves
from ite_nets.report.wording import MINUS, Interval

MAX_RULER_CHARACTERS = 14
WIDTH, HEIGHT = 340, 230
LEFT, RIGHT, TOP, BOTTOM = 58, 14, 10, 42
FIRST_ROWS = "Rows taken, in the model's order (%)"


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]

    @classmethod
    def around(cls, values: Iterable[float], *, steps: int = 4, zero: bool = True) -> Self:
        finite = [value for value in values if math.isfinite(value)]
        if zero or not finite:
            finite.append(0.0)
        low, high = min(finite), max(finite)
        span = high - low if high - low > 1e-9 * max(abs(low), abs(high), 1e-3) else abs(high) or 1
        power = 10.0 ** math.floor(math.log10(span / steps))
        step = next(power * n for n in (1, 2, 5, 10) if span / (power * n) <= steps + 1)
        low, high = low - span / 20, high + span / 20
        ticks = range(math.ceil(low / step), math.floor(high / step) + 1)
        return cls(low, high, [step * tick for tick in ticks])

    def place(self, value: float) -> float:
        """From 0 to 1."""
        return min(max((value - self.low) / (self.high - self.low), 0), 1)

    def at(self, value: float) -> str:
        return f"{100 * self.place(value):.1f}%"


PERCENT = Axis(0, 100, [0, 25, 50, 75, 100])


def tick_label(value: float) -> str:
    for size, letter in ((1e9, "bn"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return tick_label(value / (1e3 if letter == "k" else size)) + letter
    return f"{value:,.6g}".replace("-", MINUS)


def axis_of(intervals: Iterable[Interval | None], scale: float = 1, *more: float) -> Axis:
    limits = [limit for each in intervals if each for limit in (each.low, each.high)]
    return Axis.around(scale * value for value in (*limits, *more))


def ruler(axis: Axis) -> Markup:
    """The scale for a table's column of strips."""
    text = Markup('<text x="{}" y="12" text-anchor="middle">{}</text>')
    shown = axis.ticks
    if sum(len(tick_label(tick)) for tick in shown) > MAX_RULER_CHARACTERS:
        shown = shown[shown.index(0) % 2 :: 2]
    labels = [text.format(axis.at(tick), tick_label(tick)) for tick in shown]
    return Markup('<svg class="ruler" aria-hidden="true">{}</svg>').format(Markup().join(labels))


def strip(
    axis: Axis,
    dot: float | None = None,
    span: tuple[float, float] | None = None,
    *,
    ring: float | None = None,
    bar: float | None = None,
    guides: Sequence[float] = (),
) -> Markup:
    """One table row's marks. The numbers are in the cells beside it."""
    upright = Markup('<line class="{0}" x1="{1}" x2="{1}" y2="100%"/>')
    level = Markup('<line class="{}" x1="{}" x2="{}" y1="50%" y2="50%"/>')
    circle = Markup('<circle class="{}" cx="{}" cy="50%" r="4.5"/>')
    marks = [upright.format("grid" if tick else "zero", axis.at(tick)) for tick in axis.ticks]
    marks += [upright.format("guide", axis.at(guide)) for guide in guides]
    if bar is not None:
        marks.append(level.format("bar", axis.at(0), axis.at(bar)))
    if span is not None:
        marks.append(level.format("span", *map(axis.at, span)))
    marks += [
        circle.format(kind, axis.at(value))
        for kind, value in (("ring", ring), ("dot", dot))
        if value is not None
    ]
    return Markup('<svg class="strip" aria-hidden="true">{}</svg>').format(Markup().join(marks))


def interval_strip(
    axis: Axis, found: Interval | None, scale: float = 1, ring: float | None = None
) -> Markup:
    ring = None if ring is None else scale * ring
    if found is None:
        return strip(axis, ring=ring)
    return strip(axis, scale * found.estimate, (scale * found.low, scale * found.high), ring=ring)


class Plot:
    def __init__(self, x: Axis, y: Axis) -> None:
        self.x, self.y = x, y
        self.marks: list[Markup] = []

    def path(self, kind: str, xs: Sequence[float], ys: Sequence[float]) -> None:
        points = " ".join(f"{self._x(x)},{self._y(y)}" for x, y in zip(xs, ys, strict=True))
        self.marks.append(Markup('<polyline class="{}" points="{}"/>').format(kind, points))

    def dot(self, x: float, y: float) -> None:
        mark = Markup('<circle class="dot" cx="{}" cy="{}" r="4"/>')
        self.marks.append(mark.format(self._x(x), self._y(y)))

    def svg(self, title: str, x_label: str, y_label: str, *, mirrored: bool = False) -> Markup:
        line = Markup('<line class="{}" x1="{}" x2="{}" y1="{}" y2="{}"/>')
        text = Markup('<text x="{}" y="{}" text-anchor="{}">{}</text>')
        floor, frame = HEIGHT - BOTTOM, []
        for tick in self.y.ticks:
            y, label = self._y(tick), tick_label(abs(tick) if mirrored else tick)
            frame.append(line.format("grid" if tick else "zero", LEFT, WIDTH - RIGHT, y, y))
            frame.append(text.format(LEFT - 6, y + 4, "end", label))
        for tick in self.x.ticks:
            frame.append(line.format("grid", self._x(tick), self._x(tick), TOP, floor))
            frame.append(text.format(self._x(tick), floor + 15, "middle", tick_label(tick)))
        frame.append(text.format((LEFT + WIDTH - RIGHT) / 2, HEIGHT - 7, "middle", x_label))
        upright = text.format(-(TOP + floor) / 2, 12, "middle", y_label)
        frame.append(Markup('<g transform="rotate(-90)">{}</g>').format(upright))
        whole = Markup('<svg class="plot" viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>')
        return whole.format(WIDTH, HEIGHT, title, Markup().join([*frame, *self.marks]))

    def _x(self, value: float) -> float:
        return round(LEFT + self.x.place(value) * (WIDTH - LEFT - RIGHT), 1)

    def _y(self, value: float) -> float:
        return round(HEIGHT - BOTTOM - self.y.place(value) * (HEIGHT - TOP - BOTTOM), 1)


def overlap(found: Overlap) -> Markup:
    """The arm above the line and the control below it, each as shares of its own rows."""
    sides = [
        [sign * 100 * count / (sum(counts) or 1) for count in counts]
        for sign, counts in zip((-1, 1), found.histogram, strict=True)
    ]
    plot, width = Plot(PERCENT, Axis.around([*sides[0], *sides[1]])), 100 / len(sides[0])
    for kind, heights in zip(("control", "treated"), sides, strict=True):
        for at, height in enumerate(heights):
            left, right = at * width, (at + 1) * width
            if height:
                plot.path(kind, [left, left, right, right], [0, height, height, 0])
    labels = "Chance of this arm, not the control (%)", "Share of the arm's rows (%)"
    return plot.svg("Overlap of the two arms", *labels, mirrored=True)


def calibration(groups: Sequence[CalibrationGroup], scale: float) -> Markup:
    predicted = [group.predicted for group in groups]
    y = axis_of([group.measured for group in groups], scale, *predicted)
    plot = Plot(Axis.around([scale * value for value in predicted]), y)
    diagonal = [max(plot.x.low, y.low), min(plot.x.high, y.high)]
    plot.path("guide", diagonal, diagonal)
    for group in groups:
        if found := group.measured:
            x = scale * group.predicted
            plot.path("span", [x, x], [scale * found.low, scale * found.high])
            plot.dot(x, scale * found.estimate)
    return plot.svg("Measured against predicted effects", "Predicted effect", "Measured effect")


def qini(curves: Curves, scale: float) -> Markup:
    plot = _band([0, *curves.fractions], [Estimate(0, 0, 0, 0), *curves.qini], scale)
    plot.path("guide", [0, 100], [0, scale * curves.qini[-1].estimate])
    return plot.svg("Qini curve", FIRST_ROWS, "Change in the overall mean")


def toc(curves: Curves, scale: float) -> Markup:
    plot = _band(curves.fractions, curves.toc, scale)
    return plot.svg("TOC curve", FIRST_ROWS, "Their effect, less the average")


def spend_curve(points: Sequence[CurvePoint], spend: float) -> Markup:
    """The dot marks the recommended total `spend`."""
    xs = [point.spend for point in points]
    expected = [point.expected_gain for point in points]
    gains = [point.gain for point in points]
    plot = Plot(Axis.around(xs), axis_of(gains, 1, *expected))
    _draw_band(plot, xs, gains, 1)
    plot.path("guide", xs, expected)
    plot.dot(spend, float(np.interp(spend, xs, expected)))
    return plot.svg("Spend against gain", "Total spend", "Total gain, net of cost")


def paired(best: Sequence[float], other: Sequence[float], names: tuple[str, str]) -> Markup:
    axis = Axis.around([*best, *other], zero=False)
    plot = Plot(axis, axis)
    plot.path("guide", [axis.low, axis.high], [axis.low, axis.high])
    for x, y in zip(best, other, strict=True):
        plot.dot(x, y)
    return plot.svg(f"{names[1]} against {names[0]}", *names)


def graph(adjustment: Mapping[str, Any]) -> Markup:
    """As an image, inside which a browser runs and fetches nothing."""
    from matplotlib import rc_context

    from ite_nets.report.graph_figure import draw_graph

    drawing = io.StringIO()
    # The browser's fonts know more scripts than matplotlib's, and a fixed salt repeats the ids.
    with (
        rc_context({"svg.fonttype": "none", "svg.hashsalt": "ite_nets"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw_graph(adjustment["graph"], adjustment["columns"])
        figure.savefig(drawing, format="svg", metadata={"Date": None})
    image = Markup('<img alt="The causal graph" src="data:image/svg+xml,{}">')
    return image.format(quote(drawing.getvalue()))


def _band(fractions: Sequence[float], points: Sequence[Estimate], scale: float) -> Plot:
    plot = Plot(PERCENT, axis_of(points, scale))
    _draw_band(plot, [100 * each for each in fractions], points, scale)
    return plot


def _draw_band(plot: Plot, xs: Sequence[float], points: Sequence[Estimate], scale: float) -> None:
    outline = [*(each.low for each in points), *(each.high for each in reversed(points))]
    plot.path("band", [*xs, *reversed(xs)], [scale * value for value in outline])
    plot.path("curve", xs, [scale * each.estimate for each in points])
