"""Telling apart DAGs that imply the same independences, by the shapes of the distributions.

A discrete treatment breaks the symmetry of a linear model: it splits its effects into one cluster
for each arm, whereas its causes only tilt its odds. Here discrete variables are logistic in their
parents, and the others are linear with additive noise, Gaussian or not.
"""

from collections.abc import Sequence
from collections.abc import Set as AbstractSet

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, xlogy

from ite_nets.discovery.criterion import Links
from ite_nets.discovery.knowledge import Knowledge
from ite_nets.discovery.variables import RIDGE, Variables

BANDWIDTH = 0.15
"""Of the noise's density, in standard deviations."""
BIN = BANDWIDTH / 5
SHAPE_PARAMETERS = 6
"""What a noise distribution that is not Gaussian is charged for."""
MAX_STEPS = 50
"""A number with no more values than this is a count or a rating."""


class MixedLikelihood:
    def __init__(self, variables: Variables) -> None:
        self.variables, self.treatment = variables, len(variables.blocks) - 2
        self.price = np.log(variables.rows) / 2
        self._families: dict[tuple[int, frozenset[int]], float] = {}

    def best_like(self, dag: Links, unsettled: AbstractSet[int], knowledge: Knowledge) -> float:
        """The log likelihood of the `unsettled` nodes, after turning any edges among them that
        gain from it and can be turned without changing the independences or the treatment's edges.
        """
        parents = [frozenset(own) for own in dag]
        movable = unsettled - {self.treatment}
        while edge := self._worth_turning(parents, movable, knowledge):
            cause, effect = edge
            parents[cause], parents[effect] = parents[cause] | {effect}, parents[cause]
        return sum(self._family(node, parents[node]) for node in sorted(unsettled))

    def _worth_turning(
        self, parents: list[frozenset[int]], movable: AbstractSet[int], knowledge: Knowledge
    ) -> tuple[int, int] | None:
        for effect in sorted(movable):
            for cause in sorted(parents[effect] & movable):
                shared = parents[cause]
                if parents[effect] == shared | {cause} and effect not in knowledge.forbidden[cause]:
                    now = self._family(cause, shared) + self._family(effect, parents[effect])
                    turned = self._family(effect, shared) + self._family(cause, shared | {effect})
                    if turned > now + 1:
                        return cause, effect
        return None

    def _family(self, node: int, parents: frozenset[int]) -> float:
        if (node, parents) not in self._families:
            data = self.variables
            inputs = data.standardised[:, data.features(sorted(parents))]
            design = np.column_stack([np.ones(len(inputs)), inputs])
            fit = self._discrete if data.discrete[node] else self._continuous
            score = fit(node, design)
            if self.treatment in parents and len(parents) > 1:
                arms = data.standardised[:, data.blocks[self.treatment]]
                others = data.standardised[:, data.features(sorted(parents - {self.treatment}))]
                products = (arms[:, :, None] * others[:, None]).reshape(len(arms), -1)
                extra = self.price * products.shape[1] * len(data.blocks[node])
                score = max(score, fit(node, np.hstack([design, products])) - extra)
            self._families[node, parents] = score
        return self._families[node, parents]

    def _discrete(self, node: int, design: np.ndarray) -> float:
        """Each level against those that remain after it."""
        data, total = self.variables, 0.0
        shares = data.shares
        for feature in data.blocks[node]:
            label = data.values[:, feature] > 0.5
            total += _logistic_fit(design, label, shares)
            shares = shares * ~label
        return data.rows * total

    def _continuous(self, node: int, design: np.ndarray) -> float:
        data, total = self.variables, 0.0
        for feature in data.blocks[node]:
            target = _spread_out(data.standardised[:, feature], feature)
            weighted = design.T * data.shares
            gram = weighted @ design + RIDGE * np.eye(len(weighted))
            noise = target - design @ np.linalg.solve(gram, weighted @ target)
            spread = np.sqrt(data.shares @ noise**2 + RIDGE)
            shape = data.rows * _negentropy(noise / spread, data.shares)
            total += max(shape - SHAPE_PARAMETERS * self.price, 0) - data.rows * np.log(spread)
            design = np.column_stack([design, target])
        return total


def threshold_gain(variables: Variables, parents: Sequence[int]) -> float:
    """How much more a logistic curve along the parents' linear index says about the treatment
    than the line itself does. Causes can gain much; effects, which it splits in two, lose.

    A loss counts as zero, because causes with light tails, such as indicators, lose too.
    """
    own, given = variables.blocks[-2], variables.features(parents)
    if len(own) > 1 or not parents:
        return 0.0
    links = variables.correlations[given, own[0]]
    slopes = np.linalg.solve(variables.correlations[np.ix_(given, given)], links)
    explained = float(np.clip(slopes @ links, RIDGE, 1 - RIDGE))
    index = variables.standardised[:, given] @ (slopes / np.sqrt(explained))
    # Binned, since a search asks this of thousands of sets.
    place = np.rint((index.clip(-5, 5) + 5) / BIN).astype(int)
    mass = np.bincount(2 * place + (variables.values[:, own[0]] > 0.5), variables.shares)
    cells = np.flatnonzero(mass)
    design = np.column_stack([np.ones(len(cells)), cells // 2 * BIN - 5])
    arm_shares = np.bincount(cells % 2, mass[cells])
    curve = _logistic_fit(design, cells % 2 == 1, mass[cells]) - xlogy(arm_shares, arm_shares).sum()
    return max(variables.rows * float(curve + np.log1p(-explained) / 2), 0.0)


def _spread_out(values: np.ndarray, seed: int) -> np.ndarray:
    """Fill the space between a count's values, whose spikes would favour giving it no parents."""
    steps = np.unique(values[:1000])
    if not 1 < len(steps) <= min(MAX_STEPS, len(values) // 4):
        return values
    jitter = np.random.default_rng(seed).uniform(-0.5, 0.5, len(values))
    return values + np.median(np.diff(steps)) * jitter


def _negentropy(noise: np.ndarray, shares: np.ndarray) -> float:
    """How much less entropy a smoothed histogram has than a Gaussian of its variance."""
    margin = 5 * BANDWIDTH
    position = (noise - noise.min() + margin) / BIN
    low = position.astype(int)
    size, upper = int(position.max() + margin / BIN) + 2, shares * (position - low)
    mass = np.bincount(low, shares - upper, size) + np.bincount(low + 1, upper, size)
    mass = gaussian_filter1d(mass, BANDWIDTH / BIN, mode="constant")
    entropy = np.log(BIN) - xlogy(mass, mass).sum()
    return float(np.log(2 * np.pi * np.e * (1 + BANDWIDTH**2 + BIN**2 / 6)) / 2 - entropy)


def _logistic_fit(design: np.ndarray, label: np.ndarray, shares: np.ndarray) -> float:
    """The largest mean log likelihood, by Newton's method."""
    slopes, best = np.zeros(design.shape[1]), -np.inf
    for _ in range(30):
        logit = design @ slopes
        fit = -float(shares @ np.logaddexp(0, np.where(label, -logit, logit)))
        if fit < best + 1e-6:
            break
        best, probability = fit, expit(logit)
        curvature = (design.T * (shares * probability * (1 - probability))) @ design
        gradient = design.T @ (shares * (label - probability))
        slopes += np.linalg.solve(curvature + RIDGE * np.eye(len(slopes)), gradient)
    return max(best, fit)
