"""Write campaign.csv and campaign_next.csv: a simulated e-mail test with a known effect.

The e-mail adds 2 to a customer's spend, 8 more for a member, and 4 more for a purchase within
the last 60 days. `opened` is recorded after the e-mail, so it must not be a feature.
"""

from pathlib import Path

import numpy as np
import pandas as pd


def simulate(rows: int, first_id: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    age = rng.normal(44, 13, rows).clip(18, 85).round()
    member = rng.random(rows) < 0.4
    recency = rng.integers(1, 240, rows)
    past_spend = rng.lognormal(4.6, 0.6, rows).round(2)
    region = rng.choice(["North", "South", "East", "West"], rows)
    signup = np.datetime64("2021-01-01") + rng.integers(0, 1400, rows)
    emailed = rng.random(rows) < 0.5
    baseline = 20 + 0.12 * past_spend + 0.1 * age + 4 * (region == "West")
    effect = 2 + 8 * member + 4 * (recency <= 60)
    spend = baseline + emailed * effect + rng.normal(0, 5, rows)
    return pd.DataFrame(
        {
            "customer_id": [f"{first_id + row:06d}" for row in range(rows)],
            "age": pd.Series(age, dtype="Int64").mask(rng.random(rows) < 0.06),
            "region": pd.Series(region).mask(rng.random(rows) < 0.03),
            "member": np.where(member, "yes", "no"),
            "signup_date": signup,
            "days_since_purchase": recency,
            "past_spend": past_spend,
            "group": np.where(emailed, "email", "control"),
            "opened": (emailed & (rng.random(rows) < 0.6)).astype(int),
            "spend": spend.clip(min=0).round(2),
        }
    )


if __name__ == "__main__":
    folder = Path(__file__).parent
    simulate(1500, 1, seed=0).to_csv(folder / "campaign.csv", index=False, lineterminator="\n")
    later = simulate(400, 1501, seed=1)
    later.to_csv(folder / "campaign_next.csv", index=False, lineterminator="\n")
