"""How often the verdict raises a false alarm, and the power and size of the heterogeneity test.

Run from the repository's root: python -m benchmarks.verdicts --model ols2
"""

import argparse
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import ite_nets
from ite_nets.report.findings import differs


def features(rng, rows):
    return pd.DataFrame(
        {
            "a": rng.normal(size=rows),
            "b": rng.normal(size=rows),
            "skewed": rng.lognormal(size=rows),
            "visits": rng.poisson(2, rows),
            "member": rng.integers(2, size=rows),
            "region": rng.choice(list("ABCDEF"), rows, p=[0.4, 0.25, 0.15, 0.1, 0.07, 0.03]),
        }
    )


def choose_arms(rng, probabilities):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


def clean(rng):
    """A trial or a confounded study with good overlap, of a random size and kind."""
    rows = round(200 * 25 ** rng.random())
    arms = rng.integers(2, 5)
    X = features(rng, rows)
    design = rng.choice(["trial", "stated trial", "confounded", "confounded"])
    driver = (0.5 * X.a + 0.4 * (X.member - 0.5)).to_numpy() * (design == "confounded")
    arm = choose_arms(rng, softmax(np.outer(driver, np.linspace(0, 1, arms)), axis=1))
    options = {"propensity": 1 / arms} if design == "stated trial" else {}
    level = (0.6 * X.a + 0.3 * X.b**2 + 0.3 * X.member + 0.3 * (X.region == "B")).to_numpy()
    if rng.random() < 0.3:
        count = max(rows // 20, 10 * arms)
        options["clusters"] = cluster = rng.integers(count, size=rows)
        level = level + 0.3 * rng.normal(size=count)[cluster]
        if design != "confounded":
            arm = (np.arange(count) % arms)[cluster]
    level = level + (arm > 0) * (0.3 + 0.2 * X.member.to_numpy())
    outcomes = {
        "continuous": level + rng.normal(size=rows),
        "skewed": np.exp(level / 2 + rng.normal(size=rows)),
        "binary": 1.0 * (rng.random(rows) < expit(level - 2)),
    }
    y = outcomes[rng.choice(list(outcomes))]
    if rng.random() < 0.3:
        y[rng.random(rows) < 2 * rng.uniform(0.01, 0.06) * expit(X.a)] = np.nan
    return X, {"treatment": arm, "outcome": y, **options}


def attrition(rng, rows=2000):
    """No effect, but the treated arm loses its 40% worst outcomes."""
    x, arm, noise = rng.normal(size=rows), rng.integers(2, size=rows), rng.normal(size=rows)
    y = np.where((arm == 1) & (noise < -0.25), np.nan, x + noise)
    return pd.DataFrame({"x": x}), {"treatment": arm, "outcome": y, "propensity": 0.5}


def null_arms(rng, rows=2000):
    X = pd.DataFrame({"x": rng.normal(size=rows)})
    arm = np.arange(rows) % 20
    return X, {"treatment": arm, "outcome": rng.normal(size=rows), "propensity": 0.05}


def subgroup(rng, rows=2000):
    """An effect of one noise SD, except in a tenth of the rows."""
    X = pd.DataFrame({"old": 1 * (rng.random(rows) < 0.1), "x": rng.normal(size=rows)})
    arm = rng.integers(2, size=rows)
    return X, {"treatment": arm, "outcome": arm * (1 - X.old) + rng.normal(size=rows)}


def constant(rng, trait=None, rows=1000):
    """A confounded study whose effect is the same in every row."""
    X = features(rng, rows)
    rare = (X.region == "F").to_numpy()
    arm = 1 * (rng.random(rows) < expit(0.8 * X.a + 0.5 * X.member + 1.2 * rare - 0.3))
    noise, options = rng.normal(size=rows), {}
    if trait == "weights":
        options["weights"] = rng.lognormal(0, 0.7, rows)
        noise *= np.exp(0.5 * X.b) * (1 + arm)
    if trait == "clusters":
        options["clusters"] = cluster = rng.integers(24, size=rows)
        X["funding"] = rng.normal(size=24)[cluster]
        X["urban"] = rng.integers(2, size=24)[cluster]
        arm = cluster % 2
        noise += 0.5 * rng.normal(size=24)[cluster]
    y = X.a + 0.5 * X.b**2 + 0.5 * X.member + 2 * rare + arm + noise
    return X, {"treatment": arm, "outcome": y, **options}


def rare_events(rng, rows=5000):
    """85% are treated, which adds half a point to a risk of about 1%."""
    X = features(rng, rows)
    arm = 1 * (rng.random(rows) < 0.85)
    y = 1 * (rng.random(rows) < expit(0.7 * X.a + 0.5 * X.member - 5) + 0.005 * arm)
    return X, {"treatment": arm, "outcome": y}


def cautioned(model):
    kinds = {concern.kind for concern in model.concerns()}
    return {"a caution": bool(kinds)} | {f"of the kind {kind}": True for kind in kinds}


def bounded(model):
    bounds = [each.bounds for each in model.concerns() if each.kind == "attrition"]
    return {"a caution whose bounds hold 0": any(low <= 0 <= high for low, high in bounds)}


def claimed(model):
    contrasts = model.analysis_.summarise().contrasts
    return {"a claim": any(each.clear for each in contrasts)} | cautioned(model)


def rejected(model):
    test = model.heterogeneity_test()
    return {"differences found": differs(test), "by the ranking alone": test.ranking_p_value < 0.05}


STUDIES = {
    "clean": (clean, cautioned),
    "attrition": (attrition, bounded),
    "null_arms": (null_arms, claimed),
    "subgroup": (subgroup, rejected),
    "constant": (constant, rejected),
    "constant_weights": (partial(constant, trait="weights"), rejected),
    "constant_clusters": (partial(constant, trait="clusters"), rejected),
    "constant_rare_events": (rare_events, rejected),
}


def measure(study, seed, name, settings):
    simulate, judge = STUDIES[study]
    X, arguments = simulate(np.random.default_rng([seed, list(STUDIES).index(study)]))
    try:
        model = ite_nets.create(name, seed=seed, **settings).fit(X, **arguments)
    except ite_nets.InputError:
        return {"stopped": True}
    return {"stopped": False} | judge(model)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ols2")
    parser.add_argument("--budget", default="fast", help="for auto")
    parser.add_argument("--studies", nargs="+", default=list(STUDIES), choices=list(STUDIES))
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    settings = {"budget": options.budget} if options.model == "auto" else {}
    warnings.simplefilter("ignore", ite_nets.DataWarning)
    for study in options.studies:
        counts = Counter()
        for seed in range(options.first_seed, options.first_seed + options.draws):
            found = measure(study, seed, options.model, settings)
            counts.update({event: int(happened) for event, happened in found.items()})
        parts = []
        for event, count in counts.items():
            rate = count / options.draws
            error = (rate * (1 - rate) / options.draws) ** 0.5
            parts.append(f"{event} {100 * rate:.1f} ± {100 * error:.1f}%")
        print(f"{study}, {options.model}, {options.draws} draws:", "; ".join(parts), flush=True)


if __name__ == "__main__":
    main()
