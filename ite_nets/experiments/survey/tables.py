"""The survey's tables, a few that it lacks, and the statistics that they average.

Errors come as (repeats, methods) frames, with NaN for a failure.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ite_nets.config import Config
from ite_nets.experiments.comparison import with_error
from ite_nets.experiments.plans import LEARNED, Method, Series

RMSE = "sqrt_pehe"
TAU_RISK = "tau_risk"
WINNING_MARGIN = 0.05
SURROGATES = ("ipw_risk", "tau_risk", "plugin_risk", "cfcv", "nn_pehe", "auto_r_loss")
LARGE = 10_000
"""From here on, as with squared dollars, decimals only get in the way."""


@dataclass(frozen=True)
class Results:
    """The records of one data set, as frames with a row for each repeat."""

    series: Series
    settings: pd.DataFrame
    """By repeat: the parameters of a random model."""
    scores: pd.DataFrame
    """By repeat and method: each metric."""
    failures: pd.DataFrame
    """repeat, part and reason."""

    @classmethod
    def of(cls, series: Series, records: Iterable[Config]) -> Self:
        own = [record for record in records if record["data"] == series.name]
        # Workers finish in any order.
        own.sort(key=lambda record: record["repeat"])
        numbers = pd.Index([record["repeat"] for record in own], name="repeat")
        names = [method.name for method in series.methods]
        cells = pd.MultiIndex.from_product([numbers, names], names=["repeat", "method"])
        failed = [(r["repeat"], *failure) for r in own for failure in r["failed"].items()]
        return cls(
            series,
            pd.DataFrame([record["setting"] for record in own], numbers),
            pd.DataFrame([r["scores"].get(name, {}) for r in own for name in names], cells),
            pd.DataFrame(failed, columns=["repeat", "part", "reason"]),
        )

    def metric(self, name: str) -> pd.DataFrame:
        """(repeats, methods), with NaN for a failure."""
        methods = [method.name for method in self.series.methods]
        values = self.scores.reindex(columns=[name]).to_numpy(float).reshape(-1, len(methods))
        return pd.DataFrame(values, self.settings.index, methods)

    def lines(self) -> pd.DataFrame:
        """A line for each repeat and method."""
        return self.settings.join(self.scores).reset_index().assign(data=self.series.name)

    def describe_failures(self) -> list[str]:
        return [
            f"{part} failed on {len(own):,} of {len(self.settings):,} repeats of "
            f"{self.series.name}. The first reason: {own.reason.iloc[0]}"
            for part, own in self.failures.groupby("part", sort=False)
        ]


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
        header = list(wide.columns)
        names = list(wide.index)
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
    errors = results.metric(RMSE)
    groups = _by_setting(results.settings)

    def by_setting(values: pd.DataFrame) -> pd.DataFrame:
        return summarize({name: values[rows] for name, rows in groups.items()})

    wins = summarize({rival: wins_against(errors, rival) for rival in errors})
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
    correlations = {}
    choices = {}
    for results in series:
        true = results.metric(RMSE)
        surrogate = {name: results.metric(name) for name in SURROGATES}
        agreement = {name: rank_correlation(own, true) for name, own in surrogate.items()}
        chosen = {name: error_of_choice(own, true) for name, own in surrogate.items()}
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
        f"{results.series.name} {title}": results.metric(metric)
        for results in series
        for metric, title in titles.items()
        if metric == TAU_RISK or results.series.name != "table"
    }
    for name, among, methods in _fields(series[0]):
        cells = summarize({column: ranks(own[methods]) for column, own in errors.items()})
        yield ResultTable(name, f"Table 7. Rank {among}", cells, places=2)
    # Most of a tau-risk is noise that no method can remove, and that varies among the repeats.
    excess = {
        f"{column} above the best": own.sub(own[own.mean().fillna(np.inf).idxmin()], axis=0)
        for column, own in errors.items()
    }
    title = "Errors, and their distance from the best method's, paired by repeat"
    yield ResultTable("errors", title, summarize(errors | excess))


TABLES: Mapping[str, Callable[[Sequence[Results]], Iterator[ResultTable]]] = {
    "synthetic": synthetic_tables,
    "metrics": metrics_tables,
    "ranking": ranking_tables,
}


def _fields(results: Results) -> Iterator[tuple[str, str, list[str]]]:
    """A rank depends on the field. The survey's own puts only one model behind a graph."""
    methods = results.series.methods
    reference = results.series.protocol.reference
    everyone = [method.name for method in methods]
    few = [m.name for m in methods if m.columns is None or m.model == reference]
    yield "ranks", f"among {len(few)} methods", few
    if everyone != few:
        yield "ranks_all", f"among all {len(everyone)} methods", everyone


def _gain_from_search(results: Results) -> Iterator[ResultTable]:
    if labels := results.series.protocol.learned:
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
    groups = {results.series.name: pd.Series(True, settings.index)}
    names = {"mediators": "mediators", "confounded": "confounding", "modifiers": "modifiers"}
    for parameter, name in names.items():
        if parameter in settings:
            amount = settings[parameter].astype(float)
            groups |= {name: amount > 0, f"no {name}": amount == 0}
    return {name: rows for name, rows in groups.items() if rows.any()}


def summarize(columns: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """A line for each cell of a table, whose columns each come as a (repeats, rows) frame."""
    parts = [
        pd.DataFrame({"column": name, "mean": own.mean(), "se": own.sem(), "repeats": own.count()})
        for name, own in columns.items()
    ]
    return pd.concat(parts).rename_axis("row").reset_index()


def ranks(errors: pd.DataFrame) -> pd.DataFrame:
    """1 is best, and ties share their mean. A failure comes last, or failing would pay."""
    return errors.rank(axis=1, na_option="bottom").where(errors.notna().any(axis=1), axis=0)


def wins_against(errors: pd.DataFrame, rival: str) -> pd.DataFrame:
    """100 where a method's error is over 5% below the rival's, or only the rival failed; else 0."""
    bar = (1 - WINNING_MARGIN) * errors[rival].fillna(np.inf)
    return (100.0 * errors.lt(bar, axis=0)).where(errors.notna().any(axis=1), axis=0)


def rank_correlation(surrogate: pd.DataFrame, true: pd.DataFrame) -> pd.Series:
    """Spearman's for each repeat, among the methods that have both; NaN if either ties them all."""
    both = surrogate.notna() & true.notna()
    ranked = (errors.where(both).rank(axis=1) for errors in (surrogate, true))
    first, second = (each.sub(each.mean(axis=1), axis=0) for each in ranked)
    spread = ((first**2).sum(axis=1) * (second**2).sum(axis=1)) ** 0.5
    return (first * second).sum(axis=1) / spread.where(spread > 0)


def error_of_choice(surrogate: pd.DataFrame, true: pd.DataFrame) -> pd.Series:
    """For each repeat, the true error of the method that looks best; the mean where several tie."""
    return true.where(surrogate.eq(surrogate.min(axis=1), axis=0)).mean(axis=1)


def scaling(errors: pd.DataFrame) -> pd.DataFrame:
    """(repeats, 2) classical multidimensional scaling, with 1 - correlation as squared distance.

    That distance is Euclidean between centred and normalised rows, so their principal components
    give the map without a matrix of all pairs. Repeats with a failure or no spread are left out.
    """
    errors = errors.dropna()
    errors = errors[errors.max(axis=1) > errors.min(axis=1)]
    points = np.zeros((len(errors), 2))
    if len(errors):
        rows = errors.sub(errors.mean(axis=1), axis=0).to_numpy()
        rows = rows / np.sqrt(2 * (rows**2).sum(axis=1, keepdims=True))
        axes, lengths, _ = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
        points[:, : len(lengths)] = (axes * lengths)[:, :2]
    return pd.DataFrame(points, errors.index, ["first", "second"])
