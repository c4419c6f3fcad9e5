"""Coverage of the 95% interval of the average effect under designs other than independent rows.

Run from the repository's root: python -m benchmarks.designs [DESIGN ...] [--model auto]
Every model but `auto` shares the cross-fitter's estimate, so `ols1` stands for them all.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import ite_nets


@dataclass
class Draw:
    features: pd.DataFrame
    keywords: dict
    truth: float
    classical: tuple[float, float]
    """The estimate and the interval's width from the analysis that a textbook gives the design."""


def least_squares(y, t, controls=(), clusters=None, absorb=None):
    """The coefficient of t, with CR1 errors, and fixed effects for the groups in `absorb`."""
    table = pd.DataFrame(np.column_stack([y, t, *controls]).astype(float))
    table -= table.groupby(np.zeros(len(y)) if absorb is None else absorb).transform("mean")
    y, design = table[0].to_numpy(), table.drop(columns=0).to_numpy()
    projection = np.linalg.pinv(design)
    parts = projection[0] * (y - design @ (projection @ y))
    sums = parts if clusters is None else np.bincount(clusters, parts)
    error = np.sqrt(sums @ sums * len(sums) / (len(sums) - 1))
    return projection[0] @ y, 2 * error * stats.t.ppf(0.975, len(sums) - 1)


def schools(rng, count, size):
    share = rng.choice([0.2, 0.8], count)
    school = np.repeat(np.arange(count), size)
    t = np.concatenate([rng.permutation(np.arange(size) < size * each) for each in share])
    age = rng.normal(size=len(t))
    level = 5 * (share > 0.5) + rng.normal(size=count)
    y = level[school] + 0.5 * age + 0.3 * t + rng.normal(size=len(t))
    keywords = {"treatment": t, "outcome": y}
    frame = pd.DataFrame({"age": age, "site": school})
    return frame, keywords, least_squares(y, t, [age], school, school)


def blocks(rng):
    frame, keywords, classical = schools(rng, 60, 20)
    return Draw(frame, keywords | {"strata": "site"}, 0.3, classical)


def centres(rng):
    frame, keywords, _ = schools(rng, 6, 100)
    y, t = keywords["outcome"], keywords["treatment"]
    classical = least_squares(y, t, [frame.age], absorb=frame.site)
    return Draw(frame, keywords | {"strata": "site"}, 0.3, classical)


def cluster_feature(rng):
    frame, keywords, classical = schools(rng, 24, 40)
    return Draw(frame, keywords | {"clusters": frame.site, "categorical": "site"}, 0.3, classical)


def codes(rng):
    frame, keywords, classical = schools(rng, 60, 20)
    return Draw(frame, keywords, 0.3, classical)


def pairs(rng):
    pair = np.repeat(np.arange(200), 2)
    t = np.concatenate([rng.permutation(2) for _ in range(200)])
    y = 3 * rng.normal(size=200)[pair] + 0.4 * t + rng.normal(size=400)
    paired = stats.ttest_rel(y[t == 1], y[t == 0]).confidence_interval()
    classical = np.mean(paired), paired.high - paired.low
    features = pd.DataFrame({"x": rng.normal(size=400)})
    return Draw(features, {"treatment": t, "outcome": y, "strata": pair}, 0.4, classical)


def repeated_ids(rng):
    person = np.repeat(np.arange(200), 5)
    age, t = rng.integers(18, 80, 200)[person], rng.integers(2, size=200)[person]
    y = 0.1 * age + t + 10 * rng.normal(size=200)[person] + 5 * rng.normal(size=1000)
    features = pd.DataFrame({"age": age, "week": np.tile(np.arange(5), 200)})
    keywords = {"treatment": t, "outcome": y, "ids": person}
    return Draw(features, keywords, 1.0, least_squares(y, t, features.T.values, person))


def cluster_trial(rng, confounding=0.0):
    size = rng.lognormal(3.2, 0.8, 30).clip(5, 200).astype(int)
    school = np.repeat(np.arange(30), size)
    funding, distance, level, luck = rng.normal(size=(4, 30))
    drive = confounding * funding + luck
    t = (drive > np.median(drive))[school]
    score = rng.normal(size=len(school))
    y = 0.5 * score + 0.3 * t + (0.3 * level + confounding * funding / 2)[school]
    y += rng.normal(size=len(school))
    features = pd.DataFrame({"score": score, "funding": funding[school]})
    features = features.assign(distance=distance[school], enrolment=size[school])
    keywords = {"treatment": t, "outcome": y, "clusters": school}
    return Draw(features, keywords, 0.3, least_squares(y, t, features.T.values, school))


def confounded_clusters(rng):
    return cluster_trial(rng, confounding=0.7)


def counts(rng):
    band = rng.integers(12, size=2000)
    t = rng.random(2000) < expit((band - 6) / 6)
    y = rng.random(2000) < 0.1 + 0.02 * band + 0.1 * t
    table = pd.DataFrame({"band": band, "t": t, "y": y}).value_counts().rename("n").reset_index()
    keywords = {"treatment": "t", "outcome": "y", "counts": "n"}
    return Draw(table, keywords, 0.1, least_squares(y, t, [band]))


def small_levels(rng, confounding=1.0):
    level = rng.integers(400, size=1200)
    hidden, x = rng.normal(size=400)[level], rng.normal(size=1200)
    t = rng.random(1200) < expit(confounding * hidden + 0.5 * x)
    y = hidden + x + 0.5 * t + rng.normal(size=1200)
    features = pd.DataFrame({"x": x, "postcode": [f"P{each}" for each in level]})
    classical = least_squares(y, t, [x], level, level)
    return Draw(features, {"treatment": t, "outcome": y}, 0.5, classical)


def weakly_confounding_levels(rng):
    return small_levels(rng, confounding=0.3)


DESIGNS: dict[str, Callable[[np.random.Generator], Draw]] = {
    design.__name__: design
    for design in (
        *(blocks, centres, cluster_feature, codes, pairs, repeated_ids, cluster_trial),
        *(confounded_clusters, counts, small_levels, weakly_confounding_levels),
    )
}


def measure(design: str, model: str, options: dict, seeds: range) -> str:
    results = []
    for seed in seeds:
        draw = DESIGNS[design](np.random.default_rng(seed))
        fitted = ite_nets.create(model, seed=seed, **options).fit(draw.features, **draw.keywords)
        effect = fitted.average_effect()
        estimates = effect.estimate, draw.classical[0], fitted.predict(draw.features).mean()
        covers = effect.low <= draw.truth <= effect.high
        width = (effect.high - effect.low) / draw.classical[1]
        results.append([covers, width, *(np.array(estimates) - draw.truth)])
    covers, width, *errors = np.array(results).T
    own, classical, rows = np.sqrt(np.mean(np.square(errors), axis=1))
    coverage = f"{covers.mean():.1%} ± {covers.std() / len(seeds) ** 0.5:.1%}"
    ratios = f"{own / classical:.2f} | {width.mean():.2f} | {rows / classical:.2f}"
    return f"| {design} | {coverage} | {errors[0].mean():+.3f} | {own:.3f} | {ratios} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--model", default="ols1")
    parser.add_argument("--budget", help="for auto")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    options = {"budget": arguments.budget} if arguments.budget else {}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.draws)
    warnings.simplefilter("ignore", ite_nets.DataWarning)
    print("The last three columns are ratios to the classical analysis.")
    print("| Design | Coverage | Bias | RMSE | RMSE | Width | RMSE of the mean row effect |")
    for design in arguments.designs:
        print(measure(design, arguments.model, options, seeds), flush=True)


if __name__ == "__main__":
    main()
