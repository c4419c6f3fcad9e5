"""The causal multi-task Gaussian process."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import linalg
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from ite_nets.data.indicators import OneHot
from ite_nets.data.memmap import blocks
from ite_nets.data.study import Study
from ite_nets.models.baselines.common import Baseline, normal_bounds

KERNELS = 2
BLOCK_ROWS = 700
MAX_BLOCKS = 4
ROWS_AT_ONCE = 500
MIN_NOISE = 1e-4
"""Of the outcome's variance. It keeps the covariance positive definite when rows repeat."""
PRIOR_SD = 2.0
"""Of each parameter about its start; most are logarithms."""


class CMGP(Baseline):
    """The causal multi-task Gaussian process (Alaa and van der Schaar 2017).

    Cov(f_t(x), f_s(x')) sums two terms A[t, s] k(x, x'). Each k is a Gaussian kernel with a length
    for every feature, each A is rank one plus a diagonal, and each arm has its own noise. The
    effect is the difference of the posterior means. Time is cubic in the rows, and memory square,
    so it takes up to 10,000 rows. The saved model holds their encoded features. With
    `own_intervals`, row intervals are the posterior's, and it holds their covariance too.

    Departures: as in the authors' code, hyperparameters maximise the marginal likelihood, not the
    paper's risk bound. They have a weak prior, and beyond 700 rows are learned from up to four
    random blocks that count as independent; the posterior uses every row. Each arm has an
    intercept. An event is modelled as a number and clipped, and clusters are not modelled.
    """

    is_its_rows = True
    handles_weights = False
    handles_many_classes = False
    max_rows = 10_000
    counts: ClassVar[dict[str, int]] = {"iterations": 1}

    def __init__(self, *, iterations: int = 60, own_intervals: bool = False, seed: int = 0) -> None:
        self.own_intervals = own_intervals
        self.iterations = iterations
        self.seed = seed

    def learn(self, study: Study) -> dict[str, Any]:
        spread, centre, scale = OneHot.of(study.x, study.levels), study.y.mean(), study.y.std() or 1
        x, y, arm = spread(study.x).astype(np.float64), (study.y - centre) / scale, study.arm
        samples = [(x[rows], arm[rows], y[rows]) for rows in _random_blocks(arm, self.seed)]
        prior = _most_likely(samples, study.arms, self.iterations)

        covariance = np.empty((len(x), len(x)))
        for rows in blocks(len(x), ROWS_AT_ONCE):
            kernels = [_kernel(x[rows], x, relevance) for relevance in prior.relevances]
            covariance[rows] = prior.covariance(kernels, arm[rows], arm)
        covariance[np.diag_indices(len(x))] += prior.noises[arm] + MIN_NOISE
        # The transpose is in LAPACK's order, which saves a copy.
        factor = linalg.cholesky(covariance.T, overwrite_a=True)
        dual = scale * linalg.cho_solve((factor, False), y)
        for_intervals = {"factor": factor, "arm": arm, "scale": scale, "prior": vars(prior)}
        return {
            **(for_intervals if self.own_intervals else {}),
            "spread": spread,
            "x": spread(study.x),
            "relevances": prior.relevances,
            "coefficients": prior.couplings[:, arm] * dual[:, None],
            "intercepts": centre + np.bincount(arm, dual),
        }

    def raw_outcomes(self, x: np.ndarray) -> np.ndarray:
        parts = self.parts_
        x, means = parts["spread"](x), np.tile(parts["intercepts"], (len(x), 1))
        for relevance, coefficients in zip(parts["relevances"], parts["coefficients"], strict=True):
            for rows in blocks(len(x), ROWS_AT_ONCE):
                means[rows] += _kernel(x[rows], parts["x"], relevance) @ coefficients
        return means[..., None]

    def raw_bounds(self, x: np.ndarray, level: float) -> np.ndarray:
        parts = self.parts_
        means = self.raw_outcomes(x)
        prior = Prior(**parts["prior"])
        x = parts["spread"](x)
        variances = np.empty_like(means[:, 1:])
        for rows in blocks(len(x), ROWS_AT_ONCE):
            kernels = [_kernel(x[rows], parts["x"], relevance) for relevance in prior.relevances]
            control, *treated = (
                prior.covariance(kernels, np.full(len(x[rows]), arm), parts["arm"])
                for arm in range(means.shape[1])
            )
            for arm, covariance in enumerate(treated, start=1):
                whitened = linalg.solve_triangular(parts["factor"], (covariance - control).T, "T")
                variances[rows, arm - 1, 0] = prior.effect_variance(arm) - (whitened**2).sum(axis=0)
        return normal_bounds(means[:, 1:] - means[:, :1], parts["scale"] ** 2 * variances, level)


@dataclass(frozen=True)
class Prior:
    relevances: np.ndarray
    """(KERNELS, features) inverse lengths."""
    loadings: np.ndarray
    """(KERNELS, arms) on the function that the arms share."""
    own_variances: np.ndarray
    """(KERNELS, arms)."""
    noises: np.ndarray
    """(arms,) variances."""

    @classmethod
    def of(cls, parameters: np.ndarray, arms: int) -> "Prior":
        """From the fields in a row, all but the loadings as logarithms."""
        ends = [-(2 * KERNELS + 1) * arms, -(KERNELS + 1) * arms, -arms]
        *by_kernel, noises = np.split(parameters, ends)
        relevances, loadings, own = (part.reshape(KERNELS, -1) for part in by_kernel)
        return cls(np.exp(relevances), loadings, np.exp(own), np.exp(noises))

    @staticmethod
    def start(features: int, arms: int) -> np.ndarray:
        """A smooth kernel and a rougher one; equal starts would keep the two equal."""
        relevances = np.repeat([0.4, 0.8], features) / np.sqrt(features)
        loadings, own = np.repeat([1.0, 0.4], arms), np.repeat([0.2, 0.03], arms)
        return np.r_[np.log(relevances), loadings, np.log(own), np.log(np.full(arms, 0.2))]

    @property
    def couplings(self) -> np.ndarray:
        """(KERNELS, arms, arms) the matrices A."""
        shared = self.loadings[:, :, None] * self.loadings[:, None]
        return shared + self.own_variances[:, :, None] * np.eye(len(self.noises))

    def effect_variance(self, arm: int) -> float:
        """Before any data. The two intercepts add one each."""
        coupling = self.couplings.sum(axis=0)
        return float(2 + coupling[arm, arm] + coupling[0, 0] - 2 * coupling[arm, 0])

    def covariance(
        self, kernels: list[np.ndarray], arm: np.ndarray, other_arm: np.ndarray
    ) -> np.ndarray:
        """Without the noise. The intercepts add one between rows of the same arm."""
        covariance = np.equal.outer(arm, other_arm).astype(np.float64)
        for coupling, kernel in zip(self.couplings, kernels, strict=True):
            covariance += coupling[:, other_arm][arm] * kernel
        return covariance

    def surprise(self, x: np.ndarray, arm: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log marginal likelihood, and its gradient by the parameters of `of`."""
        kernels = [_kernel(x, x, relevance) for relevance in self.relevances]
        covariance = self.covariance(kernels, arm, arm)
        covariance[np.diag_indices(len(x))] += self.noises[arm] + MIN_NOISE
        factor = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        dual = linalg.cho_solve((factor, True), y, check_finite=False)
        loss = y @ dual / 2 + np.log(factor.diagonal()).sum()

        # Twice the gradient by the covariance is its inverse, less the dual's outer product.
        triangle = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        slope = triangle + triangle.T
        slope[np.diag_indices(len(x))] /= 2
        slope -= np.outer(dual, dual)
        in_arm, by_relevance, by_coupling = np.eye(len(self.noises))[arm], [], []
        for kernel, coupling, relevance in zip(
            kernels, self.couplings, self.relevances, strict=True
        ):
            kernel *= slope
            by_coupling.append(in_arm.T @ kernel @ in_arm / 2)
            kernel *= coupling[:, arm][arm]
            spread = kernel.sum(axis=1) @ x**2 - (x * (kernel @ x)).sum(axis=0)
            by_relevance.append(-spread * relevance**2)
        gradient = [
            by_relevance,
            2 * np.einsum("kts,ks->kt", by_coupling, self.loadings),
            np.einsum("ktt->kt", by_coupling) * self.own_variances,
            slope.diagonal() @ in_arm / 2 * self.noises,
        ]
        return loss, np.concatenate([np.ravel(part) for part in gradient])


def _most_likely(
    samples: list[tuple[np.ndarray, np.ndarray, np.ndarray]], arms: int, iterations: int
) -> Prior:
    start = Prior.start(samples[0][0].shape[1], arms)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        prior, away = Prior.of(parameters, arms), (parameters - start) / PRIOR_SD
        losses, gradients = zip(*(prior.surprise(*sample) for sample in samples), strict=True)
        return sum(losses) + away @ away / 2, sum(gradients) + away / PRIOR_SD

    # Bounds keep a line search away from covariances that cannot be factorised.
    bounds = np.column_stack([start - 4 * PRIOR_SD, start + 4 * PRIOR_SD])
    options = {"maxiter": iterations, "ftol": 1e-6}
    with threadpool_limits(1, "blas"):
        found = minimize(objective, start, jac=True, bounds=bounds, options=options)
    return Prior.of(found.x, arms)


def _random_blocks(arm: np.ndarray, seed: int) -> list[np.ndarray]:
    """Row numbers. If not all rows fit, those of the commonest arms are the ones left out."""
    rng, place_in_arm = np.random.default_rng(seed), np.empty(len(arm))
    for own, size in enumerate(np.bincount(arm)):
        place_in_arm[arm == own] = rng.permutation(size)
    chosen = place_in_arm.argsort(kind="stable")[: BLOCK_ROWS * MAX_BLOCKS]
    return np.array_split(rng.permutation(chosen), -(-len(chosen) // BLOCK_ROWS))


def _kernel(x: np.ndarray, other: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    x, other = x * relevance, other * relevance
    exponent = x @ other.T
    exponent -= (x**2).sum(axis=1)[:, None] / 2
    exponent -= (other**2).sum(axis=1) / 2
    # Products with denormal numbers are very slow.
    return np.exp(exponent.clip(-100, 0, out=exponent), out=exponent)
