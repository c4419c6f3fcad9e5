"""The simulated marketing trial on which policies and refreshes are measured."""

import numpy as np
import pandas as pd
from scipy.special import expit

AVERAGE_LIFT = 0.02
CUSTOMERS = {
    "recency": lambda rng, rows: np.minimum(rng.exponential(60, rows).round(), 365),
    "orders": lambda rng, rows: rng.poisson(3, rows),
    "past_spend": lambda rng, rows: rng.lognormal(4.5, 1, rows).round(2),
    "tenure": lambda rng, rows: rng.integers(1, 100, rows),
    "app": lambda rng, rows: rng.integers(0, 2, rows),
    "tier": lambda rng, rows: rng.choice(["basic", "silver", "gold"], rows, p=[0.6, 0.3, 0.1]),
    "channel": lambda rng, rows: rng.choice(["web", "store", "phone"], rows),
    "region": lambda rng, rows: rng.choice(list("ABCDEFGH"), rows),
}


def campaign(seed, rows=20_000, *, constant=False):
    """A 50/50 trial with 7% conversion. The lift `tau` has a mean of 2 points and an SD of 2.1."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: draw(rng, rows) for name, draw in CUSTOMERS.items()})
    is_gold = table.tier == "gold"
    drivers = np.column_stack(
        [table.recency, table.orders, np.log(table.past_spend) - 4.5, is_gold]
    )
    untreated = expit(drivers @ [-0.006, 0.15, 0.3, 0.5] - 2.8)
    modifiers = np.column_stack([table.recency > 60, table.app, is_gold]) - [0.37, 0.5, 0.1]
    lift = AVERAGE_LIFT + (0 if constant else modifiers @ [0.03, 0.025, -0.03])
    treated = np.clip(untreated + lift, 0.001, 1)
    table["t"] = 1 * (rng.random(rows) < 0.5)
    table["y"] = 1 * (rng.random(rows) < np.where(table.t, treated, untreated))
    return table.assign(tau=treated - untreated)
