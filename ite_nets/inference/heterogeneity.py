"""Whether the effect differs between rows: along a model's ranking, or along one column.

Both are score tests in the partially linear model. Under a constant effect b,
y - m(x) = b (t - e(x)) + noise (Robinson, 1988). A column's ranges or levels form groups, each with
its own slope, and its tests ask whether those slopes are all equal.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, ndtr, ndtri, stdtr, stdtrit

from ite_nets.errors import InputError
from ite_nets.inference.described import Binned
from ite_nets.inference.estimates import SMALLEST_CELL
from ite_nets.inference.held_out import SHARED_TRAINING_INFLATION, HonestEffects
from ite_nets.inference.nuisances import TINY, Nuisances

SIGNIFICANCE = 0.05
POWER = 0.8
MAX_RANGES = 20
ROWS_IN_A_RANGE = 50
MIN_ROWS_IN_AN_ARM = 3
"""On each side of a split."""


@dataclass(frozen=True)
class Interaction:
    """The column along which one contrast's effect differs most clearly."""

    column: str
    p_value: float
    """Corrected for every column and split that was tried."""
    comparisons: int
    """The largest factor by which that correction multiplied a split's p-value."""
    condition: str
    """The column's clearest split, in words."""
    effect_inside: float
    effect_outside: float
    """Where the condition holds, and elsewhere. Having been picked, they lie too far apart."""


Interactions = Mapping[tuple[int, int], Interaction]
"""By (arm, output), for the contrasts whose columns could be tested."""


@dataclass(frozen=True)
class HeterogeneityTest:
    p_value: float
    """For the hypothesis that every row has the same effect, as a difference in the outcome."""
    statistic: float
    """Of the test of the model's ranking."""
    rows: int
    ranking_p_value: float
    """For the model's ranking alone. Only if this is small do its row effects have support."""
    interaction: Interaction | None = None
    """The clearest of the tests column by column."""
    detectable_difference: float | None = None
    """Between the effects in two equal groups that a column marks, for a power of 80% or more."""


@dataclass(frozen=True)
class EarlierEvidence:
    """A test of other rows, as a normal deviate, for a fine-tuned model to build on."""

    statistic: float
    share: float = 1.0
    """Of the information in those rows and the present ones together."""

    @classmethod
    def of(cls, test: HeterogeneityTest) -> "EarlierEvidence":
        return cls(max(test.statistic, -float(ndtri(max(test.p_value, 1e-300)))))

    def pooled_with(self, test: HeterogeneityTest, contrasts: int) -> HeterogeneityTest:
        """Stouffer's combination, and the present rows' own test, by a weighted Bonferroni rule."""
        statistic = self.share**0.5 * self.statistic + (1 - self.share) ** 0.5 * test.statistic
        pooled = min(contrasts * float(ndtr(-statistic)) / self.share, 1.0)
        return replace(
            test,
            p_value=min(pooled, test.p_value / (1 - self.share)),
            statistic=statistic,
            ranking_p_value=min(pooled, test.ranking_p_value / (1 - self.share)),
        )


class Pair:
    """The complete rows of an arm and the control, as residuals from the nuisances."""

    def __init__(self, nuisances: Nuisances, rows: np.ndarray, arm: int, output: int) -> None:
        def columns(part: Nuisances) -> np.ndarray:
            pair = part.two_arms(arm, output)
            fitted = pair.outcomes[np.arange(len(pair)), pair.arm, 0]
            return np.column_stack([*pair.residuals(), fitted])

        self.treatment, self.outcome, self._fitted = nuisances.by_row(columns, rows).T
        self.rows = rows
        self.treated = nuisances.arm[rows] == arm
        self.weights = nuisances.weights[rows]
        self.units = nuisances.units(rows)
        self.clustered = nuisances.clusters is not None
        self.people = nuisances.people[rows]
        """How many each row stands for. The variance of their mean is that much smaller."""
        self._binary = nuisances.binary
        weighted = self.weights * self.treatment
        self.information = float(weighted @ self.treatment) + TINY
        self.slope = float(weighted @ self.outcome) / self.information
        self.errors = self.outcome - self.slope * self.treatment

    def variance(self, terms: np.ndarray) -> float:
        """Of the sum of (rows,) `terms`. Clusters never count as making it smaller."""
        by_row = float(terms @ (terms / self.people))
        sums = self.units.sums(terms)
        return max(by_row, float(sums @ sums)) if self.clustered else by_row

    def slope_se(self) -> float:
        terms = self.weights * self.treatment * self.errors
        return self.variance(terms) ** 0.5 / self.information

    def usual_noise(self) -> np.ndarray:
        """(rows,) each error's variance, judged from its whole arm and not from the row itself."""
        arm = self.treated.astype(np.intp)
        pooled = (np.bincount(arm, self.errors**2) / np.bincount(arm).clip(1))[arm]
        if not self._binary:
            return pooled
        risk = self._fitted.clip(0, 1)
        return np.maximum(pooled, risk * (1 - risk))


def contrast_tests(
    nuisances: Nuisances,
    scores: HonestEffects,
    contrasts: Sequence[tuple[int, int]],
    interactions: Interactions | None = None,
) -> list[HeterogeneityTest]:
    """One for each contrast, corrected for their number.

    Each joins two tests, again by Bonferroni's correction: whether rows ranked higher by `scores`
    show larger effects, and whether the effect differs along any one column.
    """
    found = interactions or {}
    return [
        _one_contrast(nuisances, scores, *contrast, found.get(contrast), len(contrasts))
        for contrast in contrasts
    ]


def clearest(tests: Sequence[HeterogeneityTest]) -> HeterogeneityTest:
    """With the largest difference that any of the tests could have missed."""
    best = min(tests, key=lambda test: test.p_value)
    sizes = [test.detectable_difference for test in tests if test.detectable_difference]
    return replace(best, detectable_difference=max(sizes, default=None))


def _one_contrast(
    nuisances: Nuisances,
    scores: HonestEffects,
    arm: int,
    output: int,
    interaction: Interaction | None,
    contrasts: int,
) -> HeterogeneityTest:
    rows = nuisances.seen_in(0, arm) & (scores.fold >= 0)
    if not rows.any():
        raise InputError("No row could be held out, so differences in the effect cannot be tested.")
    pair = Pair(nuisances, rows, arm, output)
    terms = _terms(pair, scores, arm, output)
    freedom = max(pair.units.count(rows[rows]) - 1, 1)
    statistic, ranking = 0.0, 1.0
    if variance := pair.variance(terms):
        statistic = float(terms.sum() / np.sqrt(SHARED_TRAINING_INFLATION * variance))
        ranking = min(contrasts * float(stdtr(freedom, -statistic)), 1.0)
    if interaction is None:
        return HeterogeneityTest(ranking, statistic, len(terms), ranking)

    interaction = replace(interaction, p_value=min(contrasts * interaction.p_value, 1.0))
    level = SIGNIFICANCE / 2 / contrasts / interaction.comparisons
    errors = float(stdtrit(freedom, 1 - level / 2) + stdtrit(freedom, POWER))
    return HeterogeneityTest(
        p_value=min(2 * ranking, 2 * interaction.p_value, 1.0),
        statistic=statistic,
        rows=len(terms),
        ranking_p_value=ranking,
        interaction=interaction,
        # The difference between two halves has twice the standard error of the whole.
        detectable_difference=errors * 2 * pair.slope_se(),
    )


def _terms(pair: Pair, scores: HonestEffects, arm: int, output: int) -> np.ndarray:
    """Each row's part in the slope of the effect on its rank, centred within folds."""
    ranks = scores.take(pair.rows).ranks(arm, output) - 0.5
    fold = scores.fold[pair.rows]
    weighted = pair.weights * pair.treatment
    information = np.bincount(fold, weighted * pair.treatment) + 1e-300

    def fold_slope(values: np.ndarray) -> np.ndarray:
        return (np.bincount(fold, weighted * values) / information)[fold]

    ranks -= fold_slope(pair.treatment * ranks)
    return weighted * (pair.outcome - pair.treatment * fold_slope(pair.outcome)) * ranks


def clearest_interaction(
    columns: Sequence[Binned], nuisances: Nuisances, arm: int, output: int
) -> Interaction | None:
    """None if no column splits the rows into two parts that each hold both arms."""
    rows = nuisances.seen_in(0, arm)
    if not columns or not rows.any():
        return None
    pair = Pair(nuisances, rows, arm, output)
    noise = pair.usual_noise()
    tests = [test for column in columns if (test := _test(column, pair, noise))]
    if not tests:
        return None
    best = min(tests, key=lambda test: test.p_value)
    comparisons = len(tests) * max(test.comparisons for test in tests)
    return replace(best, p_value=min(best.p_value * len(tests), 1.0), comparisons=comparisons)


class _Groups:
    """Each group's score for a slope of its own, and the covariance of those scores."""

    def __init__(self, group: np.ndarray, count: int, pair: Pair, noise: np.ndarray) -> None:
        def sums(values: np.ndarray) -> np.ndarray:
            return np.bincount(group, values, count)

        mass = sums(pair.weights) + TINY

        def centred(values: np.ndarray) -> np.ndarray:
            return values - (sums(pair.weights * values) / mass)[group]

        # Centring within groups removes whatever the nuisances missed of the column's own part.
        treatment = centred(pair.treatment)
        outcome = centred(pair.outcome)
        weighted = pair.weights * treatment
        self.information = sums(weighted * treatment)
        self.slope = float(weighted @ outcome) / (self.information.sum() + TINY)
        terms = weighted * (outcome - self.slope * treatment)
        self.scores = sums(terms)
        self.sizes = np.array([sums(pair.people * (pair.treated == side)) for side in (0, 1)])

        # A group in which a rare event happens not to occur would otherwise look free of noise.
        variances = np.maximum(
            sums(terms**2 / pair.people), sums(weighted**2 * noise / pair.people)
        )
        self.covariance = np.diag(variances)
        self.units = int(pair.people.sum())
        if pair.clustered:
            self.units = pair.units.count(np.ones(len(terms), dtype=bool))
            cluster = pair.units.spread(np.arange(self.units))
            by_cluster = sparse.csr_array((terms, (cluster, group)), (self.units, count))
            shared = (by_cluster.T @ by_cluster).toarray()
            self.covariance = shared + np.diag((variances - shared.diagonal()).clip(0))

    def _against_the_mean(self, contrasts: np.ndarray) -> np.ndarray:
        """The common slope was estimated, so only departures from it carry evidence."""
        means = contrasts @ self.information / (self.information.sum() + TINY)
        return contrasts - means[:, None]

    def p_values(self, contrasts: np.ndarray) -> np.ndarray:
        """Two-sided, for each of the (contrasts, groups) weightings of the slopes."""
        contrasts = self._against_the_mean(contrasts)
        variances = ((contrasts @ self.covariance) * contrasts).sum(axis=1)
        statistics = np.abs(contrasts @ self.scores) / np.sqrt(np.maximum(variances, 1e-300))
        return 2 * stdtr(max(self.units - 1, 1), -statistics)

    def joint_p_value(self, contrasts: np.ndarray) -> float:
        contrasts = self._against_the_mean(contrasts)
        covariance = contrasts @ self.covariance @ contrasts.T
        scores = contrasts @ self.scores
        solution, _, rank, _ = np.linalg.lstsq(covariance, scores, rcond=1e-9)
        return float(chdtrc(rank, scores @ solution)) if rank else 1.0

    def usable(self, splits: np.ndarray) -> np.ndarray:
        """Those of the (splits, groups) masks that leave enough rows on both sides."""
        sides = np.array([splits @ self.sizes.T, ~splits @ self.sizes.T])
        has_both_arms = (sides >= MIN_ROWS_IN_AN_ARM).all(axis=(0, 2))
        return splits[has_both_arms & (sides.sum(axis=2) >= SMALLEST_CELL).all(axis=0)]

    def effect(self, chosen: np.ndarray) -> float:
        return float(self.slope + self.scores @ chosen / (self.information @ chosen + TINY))


def _test(column: Binned, pair: Pair, noise: np.ndarray) -> Interaction | None:
    """Corrected for this column's own splits only."""
    is_ordered = column.values is not None
    ranges = int(np.clip(len(noise) // ROWS_IN_A_RANGE, 4, MAX_RANGES))
    group_of_bin = column.coarse(ranges if is_ordered else column.size)
    count = int(group_of_bin.max()) + 1
    groups = _Groups(group_of_bin[column.codes[pair.rows]], count, pair, noise)
    occupied = groups.sizes.sum(axis=0) > 0
    singles = np.eye(count, dtype=bool)[occupied]
    splits = singles
    if len(singles) == 2:
        splits = singles[[(singles @ groups.sizes.sum(axis=0)).argmin()]]
    elif is_ordered:
        # Missing values are the last group, so the last cut parts them from all the others.
        splits = np.tri(count, dtype=bool)[:-1][occupied[:-1]]
    splits = groups.usable(splits)
    if not len(splits):
        return None
    by_split = groups.p_values(splits)
    p_values = [by_split.min() * len(splits)]
    if len(splits) > 1:
        p_values += _spread_out(groups, groups.usable(singles), is_ordered)
    best = splits[by_split.argmin()]
    return Interaction(
        column=column.name,
        p_value=float(min(p_values) * len(p_values)),
        comparisons=len(splits) * len(p_values),
        condition=column.describe(best[group_of_bin]),
        effect_inside=groups.effect(best),
        effect_outside=groups.effect(~best),
    )


def _spread_out(groups: _Groups, singles: np.ndarray, is_ordered: bool) -> Iterator[float]:
    """P-values for differences that no one split captures: among all groups, and as a trend."""
    if len(singles) > 1:
        yield groups.joint_p_value(singles)
    if is_ordered:
        sizes = groups.sizes.sum(axis=0)[:-1]
        ranks = (sizes.cumsum() - sizes / 2) / sizes.sum()
        yield float(groups.p_values(np.append(ranks, 0.5)[None])[0])
