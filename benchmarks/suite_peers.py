"""The peers of `benchmarks.suite`. Each returns effects, then its library's own 90% intervals."""

import numpy as np

import ite_nets
from ite_nets.data.encoding.schema import prepare
from ite_nets.models.baselines.pseudo_outcomes import residuals
from ite_nets.nuisance.crossfit import held_out_nuisances


def fitted(name, train):
    return ite_nets.create(name).fit(
        train.features, treatment=train.treatment, outcome=train.outcome
    )


def x_learner(repeat):
    return {"x_learner": [fitted("x_learner", repeat.train).predict(repeat.test.features)]}


def bcf(repeat):
    model = fitted("bcf", repeat.train)
    x, parts = model.encode(repeat.test.features), model.parts_
    propensity, x = parts["propensity"].predict(x)[:, 1], parts["spread"](x).astype(float)
    scale = "probability" if model.classes_ else "linear"
    control, treated = (
        parts["posterior"].model.predict(
            x, np.full(len(x), t), propensity, type="posterior", terms="y_hat", scale=scale
        )
        for t in (0.0, 1.0)
    )
    draws = treated - control
    return {"bcf": [draws.mean(1), *np.quantile(draws, [0.05, 0.95], axis=1)]}


def residual_learners(repeat):
    """The causal forest and linear DML, on the same cross-fitted residuals."""
    train = repeat.train
    sample = prepare(train.features, treatment=train.treatment, outcome=train.outcome)
    study, x = sample.study, sample.schema.columns.transform(repeat.test.features)
    nuisances = held_out_nuisances(study, 0)
    _, t, y = residuals(study, nuisances, 1, 0)
    forest = ite_nets.create("causal_forest").library_forest(len(study))
    forest.set_params(inference=True).fit(study.x, t, y / y.std())
    with_interval = [y.std() * v.ravel() for v in forest.predict(x, interval=True, alpha=0.1)]
    slopes = np.linalg.lstsq(t[:, None] * np.c_[np.ones(len(t)), study.x], y, rcond=1e-6)[0]
    return {"causal_forest": with_interval, "linear_dml": [slopes[0] + x @ slopes[1:]]}


PEERS = (bcf, residual_learners, x_learner)
