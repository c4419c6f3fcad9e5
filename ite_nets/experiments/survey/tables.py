"""The survey's tables, and a few that it lacks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ite_nets.experiments.comparison import with_error
from ite_nets.experiments.survey import statistics
from ite_nets.experiments.survey.methods import LEARNED, Method, survey_rows
from ite_nets.experiments.survey.results import Results
from ite_nets.experiments.survey.statistics import ranks, summarize

RMSE, TAU_RISK = "sqrt_pehe", "tau_risk"
SURROGATES = ("ipw_risk", "tau_risk", "plugin_risk", "cfcv", "nn_pehe", "auto_r_loss")
LARGE = 10_000
"""From here on, as with squared dollars, decimals only get in the way."""


@dataclass(frozen=True)
class ResultTable:
    name: str
    title: str
    cells: pd.DataFrame
    """As `summarize` gives them."""
    places: int | None = None
    """Decimals, where the usual three are too many."""
    numbered: bool = False
    """Whether the columns are the rows again, and so go by their numbers."""

    def text(self) -> tuple[list[str], list[list[str]]]:
        """The header and the rows."""
        cells = self.cells.assign(text=list(map(self._cell, self.cells["mean"], self.cells.se)))
        wide = cells.pivot_table("text", "row", "column", aggfunc="first", sort=False).fillna("")
        header, names = list(wide.columns), list(wide.index)
        if self.numbered:
            header = [str(number) for number in range(1, len(names) + 1)]
            names = [f"{number} {name}" for number, name in zip(header, names, strict=True)]
        rows = [[name, *row] for name, row in zip(names, wide.to_numpy().tolist(), strict=True)]
        return ["", *header], rows

    def _cell(self, mean: float, se: float) -> str:
        if np.isnan(mean):
            return "n/a"
        if self.places is None and abs(mean) < LARGE:
            return with_error(mean, se)
        style = ",.0f" if self.places is None else f".{self.places}f"
        return " ± ".join(format(value, style) for value in (mean, se) if not np.isnan(value))


def synthetic_tables(series: Sequence[Results]) -> Iterator[ResultTable]:
    (results,) = series
    errors, groups = results.metric(RMSE), _by_setting(results.settings)

    def by_setting(values: pd.DataFrame) -> pd.DataFrame:
        return summarize({name: values[rows] for name, rows in groups.items()})

    wins = summarize({rival: statistics.wins_against(errors, rival) for rival in errors})
    title = "Table 2. Percent of models on which the row's RMSE is over 5% below the column's"
    yield ResultTable("wins", title, wins, places=0, numbered=True)
    for name, among, methods in _fields(results):
        title = f"Table 3. Rank by RMSE {among}"
        yield ResultTable(name, title, by_setting(ranks(errors[methods])), places=1)
    yield ResultTable("rmse", "Table 4. RMSE of the effects", by_setting(errors))
    accuracy = by_setting(results.metric("decision_accuracy"))
    yield ResultTable(
        "decisions", "Table 5. Share of effects with the right sign", accuracy, places=2
    )
    yield from _gain_from_search(results)


def metrics_tables(series: Sequence[Results]) -> Iterator[ResultTable]:
    correlations, choices = {}, {}
    for results in series:
        true, judged = results.metric(RMSE), {name: results.metric(name) for name in SURROGATES}
        agreement = {name: statistics.rank_correlation(own, true) for name, own in judged.items()}
        chosen = {name: statistics.error_of_choice(own, true) for name, own in judged.items()}
        chosen |= {"at random": true.mean(axis=1), "true RMSE": true.min(axis=1)}
        for column, rows in _by_presence(results).items():
            correlations[column] = pd.DataFrame(agreement)[rows]
            choices[column] = pd.DataFrame(chosen)[rows]
    title = "Table 6. Spearman correlation of each metric with the methods' true RMSE"
    yield ResultTable("correlations", title, summarize(correlations), places=2)
    yield ResultTable(
        "choices", "True RMSE of the method that each metric chooses", summarize(choices)
    )


def ranking_tables(series: Sequence[Results]) -> Iterator[ResultTable]:
    titles = {RMSE: "RMSE", TAU_RISK: "tau-risk"}
    errors = {
        f"{results.name} {title}": results.metric(metric)
        for results in series
        for metric, title in titles.items()
        if metric == TAU_RISK or results.name != "table"
    }
    for name, among, methods in _fields(series[0]):
        cells = summarize({column: ranks(own[methods]) for column, own in errors.items()})
        yield ResultTable(name, f"Table 7. Rank {among}", cells, places=2)
    # Most of a tau-risk is noise that no method can remove, and that varies among the repeats.
    gaps = {
        f"{column} above the best": own.sub(own[own.mean().fillna(np.inf).idxmin()], axis=0)
        for column, own in errors.items()
    }
    title = "Errors, and their distance from the best method's, paired by repeat"
    yield ResultTable("errors", title, summarize(errors | gaps))


TABLES: Mapping[str, Callable[[Sequence[Results]], Iterator[ResultTable]]] = {
    "synthetic": synthetic_tables,
    "metrics": metrics_tables,
    "ranking": ranking_tables,
}


def _fields(results: Results) -> Iterator[tuple[str, str, list[str]]]:
    """A rank depends on the field, so the survey's own rows get a table to themselves."""
    few, everyone = survey_rows(results.config), list(results.scores.index.unique("method"))
    yield "ranks", f"among {len(few)} methods", few
    if everyone != few:
        yield "ranks_all", f"among all {len(everyone)} methods", everyone


def _gain_from_search(results: Results) -> Iterator[ResultTable]:
    if labels := results.config["survey"]["learned"]:
        errors = results.metric(RMSE)
        before = errors[labels]
        after = errors[[Method(label, LEARNED).name for label in labels]].set_axis(labels, axis=1)
        change = after - before
        paired = {"all columns": before, LEARNED: after, "change": change}
        cells = summarize({name: own.where(change.notna()) for name, own in paired.items()})
        yield ResultTable("search", "RMSE without and with the search, paired by model", cells)


def _by_setting(settings: pd.DataFrame) -> dict[str, pd.Series]:
    groups = {"all": pd.Series(True, settings.index)}
    for parameter in ("mediators", "confounded", "modifiers", "variables"):
        values = settings[parameter]
        for value in sorted(values.dropna().unique()):
            name = f"{parameter} {value:g}"
            if parameter == "confounded":
                name = "confounded" if value else "unconfounded"
            groups[name] = values == value
    return groups


def _by_presence(results: Results) -> dict[str, pd.Series]:
    settings = results.settings
    groups = {results.name: pd.Series(True, settings.index)}
    names = {"mediators": "mediators", "confounded": "confounding", "modifiers": "modifiers"}
    for parameter, name in names.items():
        if parameter in settings:
            amount = settings[parameter].astype(float)
            groups |= {name: amount > 0, f"no {name}": amount == 0}
    return {name: rows for name, rows in groups.items() if rows.any()}
