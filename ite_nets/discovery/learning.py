"""An adjustment set from data: one search, and its repeats on halves of the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.study import Study
from ite_nets.discovery.boss import boss
from ite_nets.discovery.criterion import Links
from ite_nets.discovery.ges import ges
from ite_nets.discovery.graph import Graph
from ite_nets.discovery.knowledge import Knowledge
from ite_nets.discovery.pattern import Pattern
from ite_nets.discovery.reading import from_endpoints
from ite_nets.discovery.result import AdjustmentSet
from ite_nets.discovery.score import GaussianScore
from ite_nets.discovery.selection import select
from ite_nets.discovery.settings import MAX_COLUMNS, Settings
from ite_nets.discovery.variables import Variables
from ite_nets.errors import InputError

MAX_ROWS = 50_000
"""More would cost memory, and turn every slight curvature into edges."""
MIN_ROWS_A_FEATURE = 4
USUAL_RESAMPLES = 10
LONG_SEARCH = 750_000
"""Of `GaussianScore.work`: several seconds."""


def learn(
    study: Study,
    columns: Sequence[Column],
    names: Sequence[str],
    knowledge: Knowledge,
    settings: Settings,
    seed: int,
) -> AdjustmentSet:
    """`names` are those of the columns, the treatment and the outcome."""
    if len(columns) > (most := MAX_COLUMNS[settings.method]):
        raise InputError(
            f"The search {settings.method} takes up to {most} columns, not {len(columns):,}. "
            "Give a graph, or name fewer features."
        )
    rng, notes = np.random.default_rng(seed), []
    if len(rows := np.flatnonzero(study.complete)) > MAX_ROWS:
        notes.append(f"The search saw a random {MAX_ROWS:,} of the {len(rows):,} rows.")
        rows = rng.choice(rows, MAX_ROWS, replace=False)
    study = study.take(rows)
    variables = Variables.of(study, columns, rng)
    if variables.rows < (least := MIN_ROWS_A_FEATURE * variables.values.shape[1]):
        raise InputError(
            f"Learning a graph of these columns needs {least:,} complete rows, and the data is "
            f"worth {variables.rows:,.0f}. Give a graph, or name fewer features."
        )

    def choose(score: GaussianScore, near: Links | None = None) -> AdjustmentSet:
        graph = _search(score, names, knowledge, settings, rng, near)
        graph = replace(graph, treatment=names[-2], outcome=names[-1])
        return select(graph, settings.method, knowledge, score.variables)

    result = choose(score := GaussianScore(variables, settings.penalty))
    if not result.graph.ancestral:
        notes.append("The search assumes that no unmeasured variable causes two measured ones.")
    resamples = USUAL_RESAMPLES if settings.resamples is None else settings.resamples
    if settings.resamples is None and score.work > LONG_SEARCH:
        resamples = 0
        notes.append("This search was long, so its stability is checked only if resamples is set.")
    result = replace(result, notes=result.notes + notes)
    if not resamples:
        return result
    dag, _ = Pattern.of(result.graph).extend(knowledge, last=len(names) - 1)
    halves = (variables.take(_half(study, rng)) for _ in range(resamples))
    again = [choose(GaussianScore(half, settings.penalty), dag).columns for half in halves]
    alike = {
        name: float(np.mean([(name in kept) == (name in result.columns) for kept in again]))
        for name in result.roles
    }
    return replace(result, stability=alike)


def _search(
    score: GaussianScore,
    names: Sequence[str],
    knowledge: Knowledge,
    settings: Settings,
    rng: np.random.Generator,
    near: Links | None,
) -> Graph:
    if settings.method == "boss":
        return Pattern.equivalent_to(boss(score, knowledge, rng, near), knowledge).to_graph(names)
    if settings.method == "ges":
        pattern = Pattern.equivalent_to(ges(score), Knowledge.empty(len(names)))
    else:
        from ite_nets.discovery.library import Search

        search = Search(score, knowledge, settings.alpha, int(rng.integers(2**31)))
        allows_hidden = settings.method in ("fci", "gfci")
        graph = from_endpoints(getattr(search, settings.method)(), names, ancestral=allows_hidden)
        if allows_hidden:
            return graph
        pattern = Pattern.of(graph)
    # Sampling error can leave cycles, or arrows against the knowledge.
    dag, _ = pattern.extend(knowledge, last=len(names) - 1)
    return Pattern.equivalent_to(dag, knowledge).to_graph(names)


def _half(study: Study, rng: np.random.Generator) -> np.ndarray:
    """Clusters stay whole. A bootstrap's repeated rows would pass for evidence of edges."""
    units = np.arange(len(study)) if study.clusters is None else study.clusters
    distinct = np.unique(units)
    return np.isin(units, rng.choice(distinct, (len(distinct) + 1) // 2, replace=False))
