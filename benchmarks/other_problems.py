"""Problems that are no sum of a few curves and products, as those of the development suite are."""

import numpy as np
import pandas as pd
from scipy.special import expit

from ite_nets.data import ihdp
from ite_nets.data.simulated import standardized
from ite_nets.data.study import reveal

COLUMNS, TEST_ROWS = 12, 1000


def network(x, inputs, rng):
    chosen = x[:, rng.permutation(COLUMNS)[:inputs]]
    hidden = np.tanh(
        1.5 * chosen @ rng.normal(size=(inputs, 16)) / inputs**0.5 + 0.7 * rng.normal(size=16)
    )
    return standardized(np.tanh(hidden @ rng.normal(size=(16, 8)) / 3) @ rng.normal(size=8))


def tree(x, depth, rng):
    if not depth:
        return np.full(len(x), rng.normal())
    above = x[:, rng.integers(COLUMNS)] > rng.normal() / 2
    return np.where(above, tree(x, depth - 1, rng), tree(x, depth - 1, rng))


# Each gives the control's mean, the effect and the propensity.
def hinges(x, rng):
    first, second = x[:, :3].sum(1).clip(0), x[:, 3:5].sum(1).clip(0)
    return second, first - second, 1 / (1 + np.exp(-x[:, 0]) + np.exp(-x[:, 1]))


def random_network(x, rng):
    control = 2 * network(x, 8, rng)
    return control, network(x, 4, rng), expit(network(x, 4, rng) + control / 4)


def deep_trees(x, rng):
    control = 2 * standardized(tree(x, 3, rng) + tree(x, 4, rng))
    probability = expit(0.7 * standardized(tree(x, 2, rng)) + control / 4)
    return control, standardized(tree(x, 3, rng)), probability


def exponential(x, rng):
    index = standardized(x[:, 0] + (x[:, 1] > 0) * x[:, 2] + x[:, 3] ** 2 / 2 + x[:, 4])
    modified = standardized(index + x[:, 5] + 2 * (x[:, 6] > 0.5))
    control, effect = (standardized(np.exp(each / 2)) for each in (index, modified))
    return 3 * control, 1 + 2 * effect, expit(0.6 * index.clip(-3, 3) - 1)


def common_event(x, rng):
    odds = 1.2 * network(x, 6, rng) - 0.5
    treated = expit(odds + 0.5 + 0.7 * standardized(x[:, 0] + (x[:, 1] > 0)))
    return expit(odds), treated - expit(odds), expit(0.6 * odds)


ROWS = {hinges: 1500, random_network: 3000, deep_trees: 4000, exponential: 3000, common_event: 3000}
PROBLEMS = {problem.__name__: problem for problem in ROWS}
NAMES = [*PROBLEMS, "ihdp"]


def draw(name, number):
    if name == "ihdp":
        return ihdp.load(None, [number], 0).repeats[0]
    problem, rng = PROBLEMS[name], np.random.default_rng([number, *name.encode()])
    x = rng.normal(size=(ROWS[problem] + TEST_ROWS, COLUMNS))
    control, effect, probability = problem(x, rng)
    means, arm = (
        np.column_stack([control, control + effect]),
        1 * (rng.random(len(x)) < probability),
    )
    is_event = problem is common_event
    y = (
        1.0 * (rng.random(means.shape) < means)
        if is_event
        else means + rng.normal(size=means.shape)
    )
    is_test = np.arange(len(x)) >= ROWS[problem]
    return reveal(number, pd.DataFrame(x).add_prefix("x"), arm, y, effect, is_test)
