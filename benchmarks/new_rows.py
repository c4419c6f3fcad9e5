"""How often drift is reported, and how often the intervals on new rows cover the truth.

python -m benchmarks.new_rows
"""

import warnings

import numpy as np
import pandas as pd
from scipy.stats import norm

import ite_nets

ROLES = {"treatment": "t", "outcome": "y", "propensity": 0.5}
TRAINING_ROWS = 2_000
STUDIES = 100
rng = np.random.default_rng(0)


def features(rows, columns, levels=(0.6, 0.3, 0.09, 0.01)):
    """In turn: a normal, a category, a lognormal, a rare flag and a count with missing values."""
    draws = [
        lambda: rng.normal(size=rows),
        lambda: pd.Categorical.from_codes(rng.choice(4, rows, p=levels), list("abcd")),
        lambda: rng.lognormal(size=rows),
        lambda: 1 * (rng.random(rows) < 0.05),
        lambda: np.where(rng.random(rows) < 0.03, np.nan, rng.poisson(1, rows)),
    ]
    return pd.DataFrame({f"c{j}": draws[j % len(draws)]() for j in range(columns)})


def trial(X):
    t = rng.integers(2, size=len(X))
    return X.assign(t=t, y=t * (1 + X.c0) + rng.normal(size=len(X)))


def fitted(columns):
    return ite_nets.create("ols2").fit(trial(features(TRAINING_ROWS, columns)), **ROLES)


def drift_rates(columns, rows, studies):
    found = []
    for _ in range(studies):
        model = fitted(columns)
        new = features(rows, columns)
        variants = {
            "none": new,
            "shift": new.assign(c0=new.c0 + 1 / 3),
            "mix": new.assign(c1=features(rows, 2, (0.45, 0.45, 0.09, 0.01)).c1),
            "missing": new.assign(c2=new.c2.mask(rng.random(rows) < 0.05)),
        }
        found.append({name: bool(model.concerns(X)) for name, X in variants.items()})
    return pd.DataFrame(found).mean().to_dict()


def coverage():
    """Net of a cost of 1, the effect is the standard normal `c0`. `c2` is a useless score."""
    model = fitted(3)
    policy = model.policy("higher", cost=1)
    population = features(400_000, 3)
    gain = np.mean(population.c0 * (policy.recommend(population) == 1))
    ranks = pd.Series(model.predict(population)).rank(pct=True)
    area = np.mean((ranks - 0.5) * population.c0)
    print(f"true gain {gain:.3f} of a possible {norm.pdf(0):.3f}")
    covered = []
    for _ in range(STUDIES):
        new = trial(features(500, 3))
        tested = policy.backtest(new, **ROLES).gain
        lead = model.compare("c2", X=new, **ROLES).qini.difference
        covered.append([tested.low < gain < tested.high, lead.low < area < lead.high])
    return dict(zip(["back-test", "Qini difference"], np.mean(covered, axis=0), strict=True))


if __name__ == "__main__":
    warnings.simplefilter("ignore", ite_nets.DataWarning)
    for setting in [(3, 50, 100), (3, 500, 100), (3, 500_000, 20), (200, 50, 20), (200, 500, 20)]:
        print("columns, new rows, studies:", setting, drift_rates(*setting), flush=True)
    print(coverage())
