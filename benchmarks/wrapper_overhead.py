"""Time each wrapped baseline against its library called directly, cross-fitting aside.

Run from the repository's root: python -m benchmarks.wrapper_overhead
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from ite_nets.catalog import ESTIMATORS
from ite_nets.data.study import Study
from ite_nets.models.baselines.pseudo_outcomes import residuals
from ite_nets.nuisance.crossfit import fit_propensity, held_out_nuisances

Effects = Callable[[], np.ndarray]


def simulate(rows: int, features: int) -> Study:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, features)).astype(np.float32)
    arm = (rng.random(rows) < expit(x[:, 0])).astype(np.int64)
    y = x[:, 0] + arm * (x[:, 1] > 0) + rng.normal(size=rows)
    return Study(x, np.ones(features, bool), np.zeros(features, int), arm, y, 2, 0, np.ones(rows))


def pairs(
    study: Study, new: np.ndarray, trees: int, draws: int
) -> dict[str, tuple[Effects, Effects]]:
    """For each baseline, two ways to fit and then predict `new`: ours, and the library's."""
    x, t, y = study.x, study.arm, study.y
    nuisances = held_out_nuisances(study, 0)
    _, t_residual, y_residual = residuals(study, nuisances, 1, 0)
    boosting = HistGradientBoostingRegressor(max_iter=trees // 5, random_state=0)
    forest = RandomForestRegressor(
        200, min_samples_leaf=5, max_features=0.5, random_state=0, n_jobs=-1
    )
    causal_forest = ESTIMATORS["causal_forest"](trees=trees)
    chain = {"burn_in": draws // 2, "draws": draws}

    def ours(name: str, **settings: object) -> Effects:
        def effects() -> np.ndarray:
            model = ESTIMATORS[name](**settings)
            model.fit_study(study)
            return model.expected_effects(new)[:, 1, 0]

        return effects

    def second_stage(model: object) -> Effects:
        return lambda: model.fit_effect(study, nuisances, 1, 0).predict(new)

    def each_arm(model: object, dtype: type = np.float32) -> Effects:
        def predict(arm: int) -> np.ndarray:
            fitted = clone(model).fit(x[t == arm].astype(dtype), y[t == arm])
            return fitted.predict(new.astype(dtype))

        return lambda: predict(1) - predict(0)

    def contrast(predict: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        control, treated = (predict(np.c_[new, np.full(len(new), arm)]) for arm in (0.0, 1.0))
        return treated - control

    def joint(model: object) -> Effects:
        return lambda: contrast(clone(model).fit(np.c_[x, t], y).predict)

    def regress(target: np.ndarray, weights: np.ndarray | None = None) -> Effects:
        return lambda: clone(boosting).fit(x, target, weights).predict(new)

    def x_learner() -> np.ndarray:
        means = [clone(boosting).fit(x[t == arm], y[t == arm]) for arm in (0, 1)]
        on_controls = clone(boosting).fit(x[t == 0], means[1].predict(x[t == 0]) - y[t == 0])
        on_treated = clone(boosting).fit(x[t == 1], y[t == 1] - means[0].predict(x[t == 1]))
        e = fit_propensity(study, 0).predict(new)[:, 1]
        return e * on_controls.predict(new) + (1 - e) * on_treated.predict(new)

    def econml_forest() -> np.ndarray:
        scale = y_residual.std()
        fitted = causal_forest.library_forest(len(x)).fit(x, t_residual, y_residual / scale)
        return fitted.predict(new)[:, 0] * scale

    def bart() -> np.ndarray:
        from stochtree import BARTModel

        model = BARTModel()
        model.sample(np.c_[x, t], y, **ESTIMATORS["bart"](**chain).sampler_settings(study))
        return contrast(lambda rows: model.predict(rows, type="mean", terms="y_hat"))

    def bcf() -> np.ndarray:
        from stochtree import BCFModel

        model, propensity = BCFModel(), fit_propensity(study, 0)
        settings = ESTIMATORS["bcf"](**chain).sampler_settings(study)
        model.sample(x.astype(float), t.astype(float), y, propensity.predict(x)[:, 1], **settings)
        inputs = new.astype(float), np.ones(len(new)), propensity.predict(new)[:, 1]
        return model.predict(*inputs, type="mean", terms="cate")

    robust = np.diff(nuisances.doubly_robust_outcomes())[:, 0]
    return {
        "ols1": (ours("ols1"), joint(LinearRegression())),
        "ols2": (ours("ols2"), each_arm(LinearRegression(), np.float64)),
        "knn": (ours("knn", neighbors=5), each_arm(KNeighborsRegressor(5), np.float64)),
        "s_learner": (ours("s_learner", learner=boosting), joint(boosting)),
        "t_learner": (ours("t_learner", learner="forest"), each_arm(forest)),
        "x_learner": (ours("x_learner", learner=boosting, effect_learner=boosting), x_learner),
        "dr_learner": (
            second_stage(ESTIMATORS["dr_learner"](effect_learner=boosting)),
            regress(robust),
        ),
        "r_learner": (
            second_stage(ESTIMATORS["r_learner"](effect_learner=boosting)),
            regress(y_residual / t_residual, t_residual**2 / np.mean(t_residual**2)),
        ),
        "causal_forest": (second_stage(causal_forest), econml_forest),
        "bart": (ours("bart", **chain), bart),
        "bcf": (ours("bcf", **chain), bcf),
    }


def timed(effects: Effects) -> tuple[float, np.ndarray]:
    start = time.process_time()
    values = effects()
    return time.process_time() - start, values


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("names", nargs="*", help="baselines; all by default")
    options = parser.parse_args()
    study = simulate(options.rows, 25)
    print(f"{'baseline':15}{'ours, CPU s':>12}{'library':>10}{'ratio':>8}{'largest gap':>13}")
    for name, pair in pairs(study, study.x[: options.rows // 4] + 0.1, 500, 200).items():
        if name in options.names or not options.names:
            runs = [[timed(way) for way in pair] for _ in range(options.repeats)]
            ours, theirs = np.min([[seconds for seconds, _ in run] for run in runs], axis=0)
            gap = np.abs(runs[0][0][1] - runs[0][1][1]).max()
            print(f"{name:15}{ours:12.3f}{theirs:10.3f}{ours / theirs:8.2f}{gap:13.1e}", flush=True)


if __name__ == "__main__":
    main()
