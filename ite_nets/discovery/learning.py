"""An adjustment set from data: one search, and its repeats on halves of the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.study import Study
from ite_nets.discovery.boss import boss
from ite_nets.discovery.criterion import Links
from ite_nets.discovery.graph import Graph
from ite_nets.discovery.knowledge import Knowledge
from ite_nets.discovery.pattern import Pattern
from ite_nets.discovery.reading import from_endpoints
from ite_nets.discovery.result import AdjustmentSet
from ite_nets.discovery.score import GaussianScore
from ite_nets.discovery.selection import select
from ite_nets.discovery.settings import MOST_COLUMNS, Settings
from ite_nets.discovery.variables import Variables
from ite_nets.errors import InputError

MOST_ROWS = 50_000
"""More would cost memory, and turn every slight curvature into edges."""
FEWEST_ROWS_A_FEATURE = 4


def learn(
    study: Study,
    columns: Sequence[Column],
    names: Sequence[str],
    knowledge: Knowledge,
    settings: Settings,
    seed: int,
) -> AdjustmentSet:
    """`names` are those of the columns, the treatment and the outcome."""
    if len(columns) > (most := MOST_COLUMNS[settings.method]):
        raise InputError(
            f"The search {settings.method} takes up to {most} columns, not {len(columns):,}. "
            "Give a graph, or name fewer features."
        )
    rng, notes = np.random.default_rng(seed), []
    study = study.take(study.complete)
    if len(study) > MOST_ROWS:
        notes.append(f"The search saw a random {MOST_ROWS:,} of the {len(study):,} rows.")
        study = study.take(rng.choice(len(study), MOST_ROWS, replace=False))
    variables = Variables.of(study, columns, rng)
    if variables.rows < (least := FEWEST_ROWS_A_FEATURE * variables.values.shape[1]):
        raise InputError(
            f"Learning a graph of these columns needs {least:,} complete rows, and the data is "
            f"worth {variables.rows:,.0f}. Give a graph, or name fewer features."
        )

    def choose(seen: Variables, near: Links | None = None) -> AdjustmentSet:
        graph = _search(seen, names, knowledge, settings, rng, near)
        graph = replace(graph, treatment=names[-2], outcome=names[-1])
        return select(graph, settings.method, knowledge, seen)

    result = choose(variables)
    if not result.graph.ancestral:
        notes.append("The search assumes that no unmeasured variable causes two measured ones.")
    resamples = settings.halves(len(columns))
    if not resamples and settings.resamples is None:
        notes.append("This search is slow, so its stability is checked only if resamples is set.")
    result = replace(result, notes=result.notes + notes)
    if not resamples:
        return result
    dag, _ = Pattern.of(result.graph).extend(knowledge, last=len(names) - 1)
    halves = (variables.take(_half(study, rng)) for _ in range(resamples))
    again = [choose(half, dag).columns for half in halves]
    alike = {
        name: float(np.mean([(name in kept) == (name in result.columns) for kept in again]))
        for name in result.roles
    }
    return replace(result, stability=alike)


def _search(
    variables: Variables,
    names: Sequence[str],
    knowledge: Knowledge,
    settings: Settings,
    rng: np.random.Generator,
    near: Links | None,
) -> Graph:
    score = GaussianScore(variables, settings.penalty)
    if settings.method == "boss":
        dag = boss(score, knowledge, rng, near)
    else:
        from ite_nets.discovery.library import Search

        search = Search(score, knowledge, settings.alpha, int(rng.integers(2**31)))
        allows_hidden = settings.method in ("fci", "gfci")
        graph = from_endpoints(getattr(search, settings.method)(), names, ancestral=allows_hidden)
        if allows_hidden:
            return graph
        # Sampling error can leave cycles, or arrows against the knowledge.
        dag, _ = Pattern.of(graph).extend(knowledge, last=len(names) - 1)
    return Pattern.equivalent_to(dag, knowledge).to_graph(names)


def _half(study: Study, rng: np.random.Generator) -> np.ndarray:
    """Clusters stay whole. A bootstrap's repeated rows would pass for evidence of edges."""
    units = np.arange(len(study)) if study.clusters is None else study.clusters
    distinct = np.unique(units)
    return np.isin(units, rng.choice(distinct, (len(distinct) + 1) // 2, replace=False))
