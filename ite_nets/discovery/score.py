"""BIC and independence tests for blocks of features, from one correlation matrix.

A discrete variable enters as its indicators: the degenerate Gaussian model of Andrews, Ramsey and
Cooper (2019). Sets of nodes are bit masks, which are quick to hash.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf
from scipy.special import chdtrc

from ite_nets.discovery.likelihood import threshold_gain
from ite_nets.discovery.variables import RIDGE, Variables

MIN_GAIN = 1e-3
"""Equivalent graphs score alike only up to rounding."""


def mask_of(nodes: Iterable[int]) -> int:
    return sum(1 << int(node) for node in set(nodes))


def nodes_of(mask: int) -> list[int]:
    return [node for node in range(mask.bit_length()) if mask >> node & 1]


class GaussianScore:
    def __init__(self, variables: Variables, penalty: float) -> None:
        self.variables, self.matrix, self.rows = variables, variables.correlations, variables.rows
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
        variances on its diagonal. How far these move on sweeping the node too is the evidence.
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
        evidence = self.rows / 2 * (self._block_volumes(swept) - self._block_volumes(further))
        return evidence + self.price * self._widths[node] * self._widths * (2 * member - 1)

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
