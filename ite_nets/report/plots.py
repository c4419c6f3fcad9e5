"""The report's plots, from its findings."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from ite_nets.inference.estimates import Estimate
from ite_nets.inference.overlap_diagnostics import Overlap
from ite_nets.inference.ranking import CalibrationGroup, Curves
from ite_nets.report.charts import Axis, Plot, axis_of

PERCENT = Axis(0, 100, [0, 25, 50, 75, 100])
FIRST_ROWS = "Rows taken, in the model's order (%)"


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
    plot, xs = Plot(PERCENT, axis_of(points, scale)), [100 * each for each in fractions]
    outline = [*(each.low for each in points), *(each.high for each in reversed(points))]
    plot.path("band", [*xs, *reversed(xs)], [scale * value for value in outline])
    plot.path("curve", xs, [scale * each.estimate for each in points])
    return plot
