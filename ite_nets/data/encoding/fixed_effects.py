"""Which groups of rows get fixed effects: the strata, and categories that the data singles out.

A category needs them where a model could not learn its levels well: they are small, or many, or
whole clusters that no other fold sees, or spelled as numbers whose order means nothing. Such
numbers stay quantities among the features, since a measurement of a group looks just the same.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ite_nets.data import groups as grouping
from ite_nets.data.encoding.cells import Note
from ite_nets.data.encoding.column_kinds import Column
from ite_nets.data.encoding.columns import ColumnEncoder, feature_spans
from ite_nets.data.encoding.frames import at_most
from ite_nets.data.memmap import by_blocks, take_rows
from ite_nets.data.study import Study

MIN_LEVELS = 5
ENOUGH_ROWS_IN_A_LEVEL = 30
MAX_FACTORS = 4
SAMPLE_ROWS = 100_000
MAX_TESTED_ARMS = 4
LIKELY_Z, CLEAR_Z = 2.0, 4.0
"""A needless fixed effect costs little, so a known category needs only the first."""
MAX_SQUARE = 6.0
"""A level's squared z-score counts up to this, so that a step in a quantity is not roughness."""
SQUARE_MEAN, SQUARE_VARIANCE = 0.974, 1.64
"""Of a chi-square with one degree of freedom, capped there."""
NEIGHBOUR_INFLATION = 1.94
"""Second differences share their levels, which raises the variance of their summed squares."""
MIN_ROUGHNESS = 0.4
MIN_SHARED = 0.7
"""Of the rows, those whose code some other row has too."""
MIN_WITHIN_SHARE, MIN_WITHIN_SHARE_OF_CLUSTERS = 0.05, 0.25
"""Of the treatment's variance. Within an assigned cluster, only non-compliers differ."""
MAX_COPIES = 0.05
MAX_CONTROLS = 100


@dataclass(frozen=True)
class FixedEffect:
    column: str | None
    """None for the strata or the clusters."""
    groups: np.ndarray
    confounds: bool
    """Whether the arms' shares differ between its groups. If not, it only takes out noise."""


def find_factors(study: Study, encoder: ColumnEncoder) -> list[FixedEffect]:
    """Those among the features and the clusters, the finest first."""
    if study.propensity is not None or study.assigned_by_cluster:
        return []
    found = []
    for column, span, rows, groups in repeated_values(study, encoder):
        levels = groups.max() + 1
        if column.is_quantity:
            suits = _is_whole(column, study.x[rows[:1000], span[0]]) and levels >= MIN_LEVELS
            suits = suits and _are_codes(study, rows, groups)
        else:
            is_small = study.complete.sum() < ENOUGH_ROWS_IN_A_LEVEL * levels
            is_hard = is_small or column.kind == "codes" or study.clusters is not None
            suits = is_hard and levels >= MIN_LEVELS
        if suits and (confounds := _test_category(study, rows, groups)) is not None:
            everywhere = grouping.renumber(_all_level_values(study, column, span))
            found.append(FixedEffect(column.name, everywhere, confounds))
    if study.clusters is not None and _clusters_confound(study, study.clusters):
        found.append(FixedEffect(None, study.clusters, confounds=True))
    found.sort(key=lambda factor: (not factor.confounds, -factor.groups.max()))
    kept: list[FixedEffect] = []
    for factor in found:
        finer = [each.groups for each in kept] + ([] if study.strata is None else [study.strata])
        if not any(grouping.is_constant_within(groups, factor.groups) for groups in finer):
            kept.append(factor)
    return kept[:MAX_FACTORS]


def with_fixed_effects(study: Study, factors: list[FixedEffect]) -> Study:
    """The study with its strata and `factors` as fixed effects, and all that follows from them."""
    if study.strata is not None:
        factors = [FixedEffect(None, study.strata, confounds=True), *factors]
    if not factors:
        return study
    clusters, balancing = study.clusters, np.ones(len(study))
    weights = study.weights * study.complete
    for factor in factors:
        clusters = grouping.join_small_groups(clusters, factor.groups)
        if factor.confounds:
            balancing *= grouping.balancing_weights(
                factor.groups, study.arm, weights * balancing, study.arms
            )
    return replace(
        study,
        clusters=clusters,
        blocked=study.clusters is None and clusters is not None,
        fixed_effects=np.column_stack([factor.groups for factor in factors]),
        balancing=None if np.allclose(balancing[study.complete], 1) else balancing,
    )


def describe_factors(study: Study, factors: list[FixedEffect]) -> list[Note]:
    parts = [] if study.strata is None else [f"{study.strata.max() + 1:,} strata"]
    for factor in factors:
        kind = "clusters" if factor.column is None else f"levels of {factor.column!r}"
        parts.append(f"the {factor.groups.max() + 1:,} {kind}")
    return [Note(f"Arms are compared within {' and '.join(parts)}.")] if parts else []


def repeated_values(
    study: Study, encoder: ColumnEncoder
) -> Iterator[tuple[Column, np.ndarray, np.ndarray, np.ndarray]]:
    """Each column whose values form groups, with its features, rows to test and their groups.

    A sample serves where it keeps several rows of a level. A quantity's groups are in its order.
    """
    complete = np.flatnonzero(study.complete)
    sample = at_most(complete, SAMPLE_ROWS)
    x = take_rows(study.x, sample)
    for column, span in zip(encoder.columns, feature_spans(encoder.columns), strict=True):
        if column.two_valued:
            continue
        values = _level_values(column, x[:, span])
        ties = len(values) - len(np.unique(values))
        # With two rows a level, this many would meet in the sample.
        if ties < len(sample) ** 2 / len(complete) / 8:
            continue
        rows = sample
        if len(sample) < len(complete) and ties < 0.8 * len(sample):
            rows, values = complete, _all_level_values(study, column, span)[complete]
        yield column, span, rows, np.unique(values, return_inverse=True)[1]


def _level_values(column: Column, features: np.ndarray) -> np.ndarray:
    """(rows,) equal where the encoded rows had the same value. Missing values form one level."""
    if column.kind == "category":
        return (features > 0) @ np.arange(1, features.shape[1] + 1)
    if column.is_quantity:
        return features[:, 0]
    missing = features[:, -1] > 0 if column.gap_rate else False
    # Levels of a single row have no code, and are not one group for that.
    alone = (features[:, 0] == 0) & ~np.asarray(missing)
    return np.where(alone, -np.cumsum(alone), features[:, 0])


def _all_level_values(study: Study, column: Column, span: np.ndarray) -> np.ndarray:
    return _level_values(column, by_blocks(lambda rows: study.x[rows, span], len(study)))


def _is_whole(column: Column, encoded: np.ndarray) -> bool:
    """Within single precision. A missing value is encoded as zero."""
    values = encoded[encoded != 0].astype(float) * column.scale + column.center
    tolerance = 1e-6 * (abs(values - column.center) + 1)
    return column.kind == "number" and bool(np.mean(abs(values - values.round()) < tolerance) > 0.9)


def _test_category(study: Study, rows: np.ndarray, groups: np.ndarray) -> bool | None:
    """Whether it confounds, or None if it does not even predict the outcome."""
    treatments, outcomes = _centred(study, rows)
    if _within_share(groups, treatments) < MIN_WITHIN_SHARE:
        return None
    if max(_dispersion(groups, treatments), _covariation(groups, treatments, outcomes)) > LIKELY_Z:
        return True
    return False if _dispersion(groups, outcomes) > LIKELY_Z else None


def _are_codes(study: Study, rows: np.ndarray, groups: np.ndarray) -> bool:
    """Whether rows with the same number are alike in a way that its order does not explain."""
    sizes = np.bincount(groups)
    effective_levels = len(rows) ** 2 / (sizes @ sizes)
    if effective_levels < MIN_LEVELS - 1 or sizes[sizes > 1].sum() < MIN_SHARED * len(rows):
        return False
    # A number that several clusters share is rough for that reason alone.
    if study.clusters is not None:
        clusters = study.clusters[rows]
        if grouping.is_constant_within(clusters, groups) and len(np.unique(clusters)) > len(sizes):
            return False
    treatments, outcomes = _centred(study, rows)
    if _within_share(groups, treatments) < MIN_WITHIN_SHARE:
        return False
    if not any(_is_rough(groups, values) for values in np.hstack([treatments, outcomes]).T):
        return False
    # Where whole rows of features repeat, every column's ties are alike.
    x = take_rows(study.x, rows)
    patterns = grouping.renumber(grouping.row_hashes(x))
    has_copies = patterns.max() < 0.75 * len(rows) and np.count_nonzero(study.numeric) > MAX_FACTORS
    if has_copies and grouping.pairs(patterns) > MAX_COPIES * grouping.pairs(groups):
        return False
    treatments, outcomes = _less_linear_part(study, rows, treatments, outcomes)
    if any(_is_rough(groups, values) for values in outcomes.T):
        return True
    is_rough = any(_is_rough(groups, values) for values in treatments.T)
    return is_rough and _covariation(groups, treatments, outcomes) > LIKELY_Z


def _clusters_confound(study: Study, clusters: np.ndarray) -> bool:
    """Whether clusters differ in treatment and in outcome by more than the features explain.

    Where they do not, fixed effects could bias a panel whose treatment follows past outcomes.
    """
    rows = np.flatnonzero(study.complete)
    rows = rows[clusters[rows] % (1 + len(rows) // SAMPLE_ROWS) == 0]
    if not len(rows):
        return False
    groups = grouping.renumber(clusters[rows])
    treatments, outcomes = _centred(study, rows)
    if _within_share(groups, treatments) < MIN_WITHIN_SHARE_OF_CLUSTERS:
        return False
    treatments, outcomes = _less_linear_part(study, rows, treatments, outcomes)
    return min(_dispersion(groups, treatments), _dispersion(groups, outcomes)) > CLEAR_Z


def _less_linear_part(
    study: Study, rows: np.ndarray, treatments: np.ndarray, outcomes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    quantities = np.flatnonzero(study.levels == 0)[: min(MAX_CONTROLS, len(rows) // 10)]
    x = np.column_stack([np.ones(len(rows)), take_rows(study.x, rows)[:, quantities]])
    treatments = treatments - x @ np.linalg.lstsq(x, treatments, rcond=None)[0]
    x = np.hstack([x, treatments])
    return treatments, outcomes - x @ np.linalg.lstsq(x, outcomes, rcond=None)[0]


def _centred(study: Study, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indicators of the largest arms, and outcomes less their arm's mean."""
    arm = study.arm[rows]
    largest = np.argsort(-np.bincount(arm))[: min(study.arms - 1, MAX_TESTED_ARMS)]
    treatments = 1.0 * (arm[:, None] == largest)
    y = study.y[rows]
    outcomes = 1.0 * (y[:, None] == np.arange(study.classes - 1)) if study.classes else y[:, None]
    outcomes = outcomes.clip(*np.quantile(outcomes, [0.001, 0.999], axis=0))
    means = [grouping.group_means(arm, values, np.ones(len(arm)))[arm] for values in outcomes.T]
    return treatments - treatments.mean(axis=0), outcomes - np.column_stack(means)


def _anova(groups: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The groups' sizes and means, and the variance within them."""
    sizes = np.bincount(groups)
    means = np.bincount(groups, values) / sizes
    squares = ((values - means[groups]) ** 2).sum()
    return sizes, means, float(squares / max(len(groups) - len(sizes), 1))


def _within_share(groups: np.ndarray, treatments: np.ndarray) -> float:
    within = sum(_anova(groups, values)[2] for values in treatments.T)
    return within / (treatments.var(axis=0).sum() or 1)


def _mate_products(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(groups,) products between different rows, which have mean zero if those are independent."""
    products = np.bincount(groups, first) * np.bincount(groups, second)
    return (products - np.bincount(groups, first * second)) / np.bincount(groups)


def _z_score(terms: np.ndarray) -> float:
    """Self-normalised, so that neither unequal variances nor a few odd groups can raise it."""
    return float(terms.sum() / (np.linalg.norm(terms) or np.inf))


def _dispersion(groups: np.ndarray, columns: np.ndarray) -> float:
    """The largest z-score, among centred columns, for rows of one group being alike."""
    error = np.sqrt(2 * (1 - 1 / np.bincount(groups)).sum())
    return max(
        _mate_products(groups, values, values).sum() / (error * values.var() or np.inf)
        for values in columns.T
    )


def _covariation(groups: np.ndarray, treatments: np.ndarray, outcomes: np.ndarray) -> float:
    """The largest z-score for a row's outcome following its group mates' arms (Mundlak 1978)."""
    return max(
        abs(_z_score(_mate_products(groups, t, y))) for t in treatments.T for y in outcomes.T
    )


def _is_rough(groups: np.ndarray, values: np.ndarray) -> bool:
    """Whether ordered groups clearly differ, and their neighbours predict little of that."""
    sizes, means, noise = _anova(groups, values)
    terms = _mate_products(groups, values, values)
    if noise <= 1e-12 * values.var() or _z_score(terms) < min(CLEAR_Z, len(sizes) ** 0.5 / 3):
        return False
    differences = means[1:-1] - (means[:-2] + means[2:]) / 2
    variances = 1 / sizes[1:-1] + (1 / sizes[:-2] + 1 / sizes[2:]) / 4
    squares = differences**2 / (noise * variances)
    # The noise is itself estimated, from few rows where groups are small.
    noise_error = 2 / max(len(groups) - len(sizes), 1)
    error = np.sqrt(NEIGHBOUR_INFLATION * SQUARE_VARIANCE / len(squares) + noise_error)
    z_score = (squares.clip(max=MAX_SQUARE).mean() - SQUARE_MEAN) / error
    # For unordered levels, a second difference has 1.5 times their variance.
    rough = noise * (squares - 1).sum() / (1.5 / variances).sum()
    return bool(z_score > CLEAR_Z and rough > MIN_ROUGHNESS * (values.var() - noise))
