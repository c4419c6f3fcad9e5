"""Which candidates got weight, and why, in words."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ite_nets.auto.budget import NETWORKS, RELATIVE
from ite_nets.auto.effect import Effect
from ite_nets.auto.sparse import FOUND, Sparse

MAX_TERMS_NAMED = 6
MEANINGS = {
    "constant": "One effect for all rows",
    "linear": "A line in every column",
    "sparse": "A few curves, steps and products",
    "source": "The source model's terms, and any new ones",
    "trees": "Boosted trees",
}


def describe_candidates(
    effects: Sequence[Effect], variants: Mapping[str, float], columns: Sequence[str]
) -> pd.DataFrame:
    """Averaged over the arms and classes. `columns` names each feature's column."""
    priors, weights, errors, gaps = (
        pd.DataFrame([getattr(effect, part) for effect in effects])
        for part in ("priors", "weights", "errors", "gaps")
    )
    priors = priors.fillna(0).mean()
    names = [*columns, "the expected outcome"]
    why = {
        name: f"{_meaning(name, effects, variants, names)}. It started with {priors[name]:.0%} "
        f"and {_verdict(gap)}."
        for name, gap in gaps.mean().items()
    }
    table = {"weight": weights.fillna(0).mean(), "held_out_error": errors.mean(), "why": why}
    return pd.DataFrame(table).sort_values("weight", ascending=False, kind="stable")


def _meaning(
    name: str, effects: Sequence[Effect], variants: Mapping[str, float], columns: Sequence[str]
) -> str:
    if name == NETWORKS:
        return "Networks: " + ", ".join(
            f"{v} {share:.0%}" for v, share in variants.items() if share
        )
    meaning = MEANINGS[name.removeprefix(RELATIVE)]
    if name.startswith(RELATIVE):
        meaning += ", scaled by the outcome's size"
    models = [effect.models[name].whole for effect in effects if name in effect.models]
    if not (sparse := [model for model in models if isinstance(model, Sparse)]):
        return meaning
    terms = list(dict.fromkeys(term for model in sparse for term in _terms(model, columns)))
    more = f" and {len(terms) - MAX_TERMS_NAMED} more" * (len(terms) > MAX_TERMS_NAMED)
    return f"{meaning}: {', '.join(terms[:MAX_TERMS_NAMED]) or 'none is clear'}{more}"


def _terms(model: Sparse, columns: Sequence[str]) -> list[str]:
    found: dict[str, float] = {}
    for block in np.argsort(-model.tables.std(1)):
        own = {model.blocks.column[block], model.blocks.parent[block]} - {-1}
        term = " by ".join(dict.fromkeys(columns[j] for j in sorted(own)))
        found[term] = found.get(term, 0) + model.inclusion[block]
    return [term for term, inclusion in found.items() if inclusion > FOUND]


def _verdict(gap: float) -> str:
    if gap < 0.05:
        return "did best on held-out rows"
    kind = "too little to rule it out" if round(gap, 1) < 2 else "a clear gap"
    return f"trailed the best by {gap:.1f} standard errors, {kind}"
