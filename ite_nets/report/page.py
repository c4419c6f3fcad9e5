"""Self-contained HTML pages: no script, and nothing fetched."""

from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ite_nets.errors import InputError
from ite_nets.files import write_text
from ite_nets.inference.balance import USUAL_LIMIT
from ite_nets.inference.estimates import SMALLEST_CELL
from ite_nets.inference.heterogeneity import SIGNIFICANCE
from ite_nets.report import charts, headline, wording
from ite_nets.report.findings import Findings


def write_report(
    path: str | PathLike[str], findings: Findings, others: Mapping[str, Any] | None = None
) -> None:
    """`others` is a comparison's `metrics.json`."""
    scale, answers = wording.scale_of(findings), headline.answers(findings)
    write_page(path, "table.html", f=findings, scale=scale, answers=answers, run=others)


def write_page(path: str | PathLike[str], template: str, **values: Any) -> None:
    page = _environment().get_template(template).render(**values)
    try:
        write_text(Path(path).expanduser(), page)
    except OSError as error:
        raise InputError(f"Cannot write the report to {path}: {error.strerror}.") from error


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ite_nets.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, words=wording)
    environment.globals.update(USUAL_LIMIT=USUAL_LIMIT, SMALLEST_CELL=SMALLEST_CELL)
    environment.globals.update(SIGNIFICANCE=SIGNIFICANCE)
    filters = ("number", "amount", "point", "bounds", "interval", "percent", "p_value")
    environment.filters.update({name: getattr(wording, name) for name in filters})
    environment.filters["whole"] = lambda value: f"{value:,.0f}"
    return environment
