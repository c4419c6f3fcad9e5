"""What the default policy earns against the known truth, beside thresholds on other models.

`python -m benchmarks.profit --help` lists the options. Fits are kept in `--cache`.
"""

import argparse
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

import ite_nets
from benchmarks.campaigns import AVERAGE_LIFT, campaign
from ite_nets.estimator import Estimator

ROWS = 20_000
VALUE = 50
COSTS = (0.7, 1.0, 1.3)
NEW_SEEDS = 10_000
"""Added to a study's seed, for the rows on which its policy is judged."""
GRF = """
words <- commandArgs(TRUE)
train <- as.matrix(read.csv(words[1]))
forest <- grf::causal_forest(train[, -(1:2)], train[, 2], train[, 1], W.hat = 0.5,
                             num.trees = as.integer(words[3]), num.threads = 1, seed = 1)
cat(predict(forest, as.matrix(read.csv(words[2])), num.threads = 1)$predictions)
"""


def rare_harm(seed: int) -> pd.DataFrame:
    """Of 4,000 rows, 20 lose three noise SDs by the treatment, and the others gain one."""
    rng = np.random.default_rng(seed)
    renal = (np.arange(4000) < 20).astype(int)
    table = pd.DataFrame({"x": rng.normal(size=4000), "renal": renal})
    t = rng.integers(2, size=4000)
    tau = np.where(renal, -3, 1)
    return table.assign(t=t, y=t * tau + rng.normal(size=4000), tau=tau)


STUDIES: dict[str, Callable[[int], pd.DataFrame]] = {
    "campaign": campaign,
    "constant": partial(campaign, constant=True),
    "rare_harm": rare_harm,
}


def features(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(columns=["t", "y", "tau"])


def fitted(study: str, seed: int, options: argparse.Namespace) -> Estimator:
    path = options.cache / f"{study}_{options.model}_{options.budget}_{seed}.safetensors"
    if not path.exists():
        table = STUDIES[study](seed)
        settings = {"budget": options.budget} if options.model == "auto" else {}
        model = ite_nets.create(options.model, **settings)
        model.fit(features(table), treatment=table.t, outcome=table.y).save(path)
    return ite_nets.load(path)


def x_learner(train: pd.DataFrame, new: pd.DataFrame, options: argparse.Namespace) -> np.ndarray:
    model = ite_nets.create("x_learner", learner="lightgbm")
    return model.fit(features(train), treatment=train.t, outcome=train.y).predict(new)


def plain_x_learner(
    train: pd.DataFrame, new: pd.DataFrame, options: argparse.Namespace
) -> np.ndarray:
    """With LightGBM's own defaults, for the outcomes and for the effects."""
    x, x_new = (pd.get_dummies(features(each), dtype=float) for each in (train, new))
    effects = []
    for arm, sign in ((0, -1), (1, 1)):
        own = train.t == arm
        other = LGBMRegressor(verbose=-1, n_jobs=1).fit(x[~own], train.y[~own])
        imputed = sign * (train.y[own] - other.predict(x[own]))
        effects.append(LGBMRegressor(verbose=-1, n_jobs=1).fit(x[own], imputed).predict(x_new))
    return np.mean(effects, axis=0)


def grf(train: pd.DataFrame, new: pd.DataFrame, options: argparse.Namespace) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/train.csv", f"{folder}/new.csv"]
        columns = pd.get_dummies(features(train), dtype=int)
        pd.concat([train[["t", "y"]], columns], axis=1).to_csv(paths[0], index=False)
        pd.get_dummies(features(new), dtype=int).to_csv(paths[1], index=False)
        command = [options.rscript, "-e", GRF.strip(), *paths, str(options.trees)]
        return np.array(subprocess.check_output(command).split(), dtype=float)


def peer_effects(peer: Callable, seed: int, options: argparse.Namespace) -> np.ndarray:
    path = options.cache / f"{peer.__name__}_{options.trees}_{seed}.npy"
    if not path.exists():
        np.save(path, peer(campaign(seed), campaign(NEW_SEEDS + seed), options))
    return np.load(path)


def mean(values: pd.Series, places: int = 0) -> str:
    return f"{values.mean():,.{places}f} ± {values.sem():,.{places}f}"


def ratio(above: pd.Series, below: pd.Series) -> str:
    """Of two paired means, with the delta method's standard error."""
    value = above.mean() / below.mean()
    return f"{value:.3f} ± {(above - value * below).sem() / abs(below.mean()):.3f}"


def show_campaigns(options: argparse.Namespace) -> None:
    peers = [x_learner, plain_x_learner, *([grf] if options.rscript else [])]
    lines = []
    for seed in options.seeds:
        model = fitted("campaign", seed, options)
        new = campaign(NEW_SEEDS + seed)
        effects = {peer.__name__: peer_effects(peer, seed, options) for peer in peers}
        effects |= {"own": model.predict(new), "best": new.tau}
        for cost in COSTS:
            net = VALUE * new.tau - cost
            line = {name: net[VALUE * each > cost].sum() for name, each in effects.items()}
            for name, proof in (("proof", True), ("policy", False)):
                policy = model.policy("higher", value=VALUE, cost=cost, require_proof=proof)
                line[name] = net[policy.recommend(new) == 1].sum()
            gain = policy.gain
            line["covered"] = gain.low <= line["policy"] / ROWS <= gain.high
            line["measured"] = gain.estimate * ROWS
            lines.append(line | {"cost": cost, "expected": policy.expected_gain * ROWS})
    for cost, found in pd.DataFrame(lines).groupby("cost"):
        print(f"Campaigns at a cost of {cost}")
        for name in found.columns.drop(["cost", "covered"]):
            print(f"  {name:16} {mean(found[name])}")
        print(f"  The gain's interval covers in {found.covered.mean():.0%}")
        print(f"  Profit against our own effects: {ratio(found.policy, found.own)}")
        for name in (peer.__name__ for peer in peers):
            regrets = ratio(found.best - found.policy, found.best - found[name])
            print(f"  Regret against {name}: {regrets}")


def show_constant(options: argparse.Namespace) -> None:
    lines = []
    for seed in options.seeds:
        model = fitted("constant", seed, options)
        new = campaign(NEW_SEEDS + seed, constant=True)
        effects = {"average": model.average_effect().estimate, "own": model.predict(new)}
        for multiple in (0.8, 1.2):
            cost = VALUE * AVERAGE_LIFT / multiple
            treated = {name: VALUE * each > cost for name, each in effects.items()}
            treated["policy"] = model.policy("higher", value=VALUE, cost=cost).recommend(new) == 1
            wrong = {name: np.mean(each != (multiple > 1)) for name, each in treated.items()}
            regrets = {name: 100 * abs(multiple - 1) * share for name, share in wrong.items()}
            lines.append(regrets | {"multiple": multiple})
    for multiple, found in pd.DataFrame(lines).groupby("multiple"):
        print(f"A constant effect of {multiple} times the cost: regret, in % of the cost")
        found = found.assign(excess=found.policy - found.average).drop(columns="multiple")
        for name, values in found.items():
            print(f"  {name:10} {mean(values, 1)}")


def show_rare_harm(options: argparse.Namespace) -> None:
    lines = []
    for seed in options.seeds:
        model = fitted("rare_harm", seed, options)
        new = rare_harm(NEW_SEEDS + seed)
        treated = {"own": model.predict(new) > 0}
        for name, proof in (("proof", True), ("policy", False)):
            treated[name] = model.policy("higher", require_proof=proof).recommend(new) == 1
        lines.append({name: 100 * each[new.renal == 1].mean() for name, each in treated.items()})
    print("Rare harm: the harmed rows that are treated, in %")
    for name, values in pd.DataFrame(lines).items():
        print(f"  {name:10} {mean(values, 1)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--budget", default="default")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=101)
    parser.add_argument("--studies", nargs="+", default=list(STUDIES), choices=list(STUDIES))
    parser.add_argument("--rscript", help="the path of an Rscript that has grf")
    parser.add_argument("--trees", type=int, default=2000, help="of grf's causal forest")
    parser.add_argument("--cache", type=Path, default=Path("runs/profit"))
    options = parser.parse_args()
    options.seeds = range(options.first_seed, options.first_seed + options.repeats)
    options.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", ite_nets.DataWarning)
    shows = {"campaign": show_campaigns, "constant": show_constant, "rare_harm": show_rare_harm}
    for study in options.studies:
        shows[study](options)


if __name__ == "__main__":
    main()
