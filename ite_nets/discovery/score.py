"""How well a graph fits the rows. Sets of nodes are bit masks, which are quick to hash."""

from collections.abc import Iterable, Sequence
from collections.abc import Set as AbstractSet

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf
from scipy.ndimage import gaussian_filter1d
from scipy.special import chdtrc, expit, xlogy

from ite_nets.discovery.graph import Links
from ite_nets.discovery.settings import Knowledge
from ite_nets.discovery.variables import RIDGE, Variables

MIN_GAIN = 1e-3
"""Equivalent graphs score alike only up to rounding."""
BANDWIDTH = 0.15
"""Of the noise's density, in standard deviations."""
BIN = BANDWIDTH / 5
SHAPE_PARAMETERS = 6
"""What a noise distribution that is not Gaussian is charged for."""
MAX_STEPS = 50
"""A number with no more values than this is a count or a rating."""


def mask_of(nodes: Iterable[int]) -> int:
    return sum(1 << int(node) for node in set(nodes))


def nodes_of(mask: int) -> list[int]:
    return [node for node in range(mask.bit_length()) if mask >> node & 1]


class GaussianScore:
    """BIC and independence tests for blocks of features, from one correlation matrix.

    A discrete variable enters as its indicators: the degenerate Gaussian model of Andrews, Ramsey
    and Cooper (2019).
    """

    def __init__(self, variables: Variables, penalty: float) -> None:
        self.variables = variables
        self.matrix = variables.correlations
        self.rows = variables.rows
        self.size = len(variables.blocks)
        self.price = penalty * np.log(self.rows) / 2
        self._widths = np.array([len(block) for block in variables.blocks])
        self._starts = np.array([block[0] for block in variables.blocks])
        self._spans = [slice(block[0], block[-1] + 1) for block in variables.blocks]
        self._wide = np.flatnonzero(self._widths > 1).tolist()
        self._identity = np.eye(len(self.matrix))
        self._log_volumes = {0: (0.0, 0)}
        self._gains: dict[int, float] = {}
        self.work = 0
        """In look-ups of a determinant. Unlike a clock, it keeps results repeatable."""

    def local(self, node: int, parents: int) -> float:
        """The family's log likelihood, less the price of its parameters."""
        family, _ = self._log_volume(parents | 1 << node)
        others, features = self._log_volume(parents)
        return self.rows / 2 * (others - family) - self.price * features * self._widths[node]

    def order_score(self, node: int, parents: int) -> float:
        """`local` with two terms that tell equivalent graphs apart, and so do not suit GES.

        The treatment gains from being a threshold of its parents. An edge out of the outcome costs
        double: under a weak average effect, the outcome's causes fit as well as its effects.
        """
        if node != self.size - 2:
            return self.local(node, parents) - self.price * (parents >> self.size - 1)
        if parents not in self._gains:
            self._gains[parents] = threshold_gain(self.variables, nodes_of(parents))
        return self.local(node, parents) + self._gains[parents]

    def p_value(self, a: int, b: int, given: int) -> float:
        """The likelihood-ratio test of independence, with Bartlett's correction."""
        sets = given, given | 1 << a, given | 1 << b, given | 1 << a | 1 << b
        (base, features), (with_a, _), (with_b, _), (both, _) = map(self._log_volume, sets)
        first, second = self._widths[a], self._widths[b]
        rows = self.rows - features - (first + second + 3) / 2
        return float(chdtrc(first * second, max(rows * (with_a + with_b - base - both), 0)))

    def changes(self, node: int, parents: int) -> np.ndarray:
        """For every other node at once, what `local` gains if it joins or leaves the parents.

        Sweeping the matrix on the parents leaves their precisions and the others' conditional
        variances on its diagonal. How far these move on sweeping the node too is the gain.
        """
        self.work += 5
        member = self._members(parents)
        swept = self.matrix
        if parents:
            given = self._features(member)
            across, units = self.matrix.take(given, 0), self._identity.take(given, 0)
            difference = across - units
            slopes = dposv(across.take(given, 1), difference)[1]
            swept = self.matrix - difference.T @ slopes
            swept[given, given] -= 2
        own = self._spans[node]
        link = swept[own]
        further = swept - link.T @ dposv(link[:, own], link)[1]
        gains = self.rows / 2 * (self._block_volumes(swept) - self._block_volumes(further))
        return gains + self.price * self._widths[node] * self._widths * (2 * member - 1)

    def _block_volumes(self, matrix: np.ndarray) -> np.ndarray:
        volumes = np.log(np.abs(matrix.diagonal().take(self._starts)) + RIDGE**2)
        for node in self._wide:
            span = self._spans[node]
            volumes[node] = max(np.linalg.slogdet(matrix[span, span])[1], -1e4)
        return volumes

    def _members(self, mask: int) -> np.ndarray:
        packed = np.frombuffer(mask.to_bytes(self.size // 8 + 1, "little"), dtype=np.uint8)
        return np.unpackbits(packed, count=self.size, bitorder="little").astype(np.int64)

    def _features(self, member: np.ndarray) -> np.ndarray:
        return member.repeat(self._widths).nonzero()[0]

    def _log_volume(self, mask: int) -> tuple[float, int]:
        """The log determinant of some nodes' correlations, and their number of features."""
        self.work += 1
        if mask not in self._log_volumes:
            features = self._features(self._members(mask))
            root = dpotrf(self.matrix.take(features, 0).take(features, 1))[0]
            self._log_volumes[mask] = 2 * float(np.log(root.diagonal()).sum()), len(features)
        return self._log_volumes[mask]


class MixedLikelihood:
    """Tells apart DAGs that imply the same independences, by the shapes of the distributions.

    A discrete treatment breaks the symmetry of a linear model: it splits its effects into one
    cluster for each arm, whereas its causes only tilt its odds. Here discrete variables are
    logistic in their parents, and the others are linear with additive noise, Gaussian or not.
    """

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
