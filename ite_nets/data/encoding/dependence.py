"""Rows that are not independent, though no clusters were named."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ite_nets.data import groups as grouping
from ite_nets.data.encoding.cells import Note, option
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.design import ClusterCodes
from ite_nets.data.encoding.fixed_effects import repeated_values
from ite_nets.data.encoding.identifiers import names_a_person
from ite_nets.data.memmap import by_blocks
from ite_nets.data.study import Study
from ite_nets.errors import InputError

MIN_PEOPLE = 20
MIN_DUPLICATED_SHARE = 0.01
"""With fewer, an interval is too narrow by under a hundredth."""
MIN_COPIES = 5
MIN_AGREEMENT = 0.9
MIN_EXCESS = 3
MAX_MEAN_COPIES = 20
MIN_OUTCOME_VALUES = 20
LOG_SIGNIFICANCE = np.log(1e-6)
LARGE_GROUP = 10
MIN_PURE_SHARE = 0.6


def repeating_people(frame: pd.DataFrame) -> Iterator[pd.Series]:
    """Columns such as `customer_id` in which somebody has several rows."""
    for name in filter(names_a_person, frame.columns):
        if MIN_PEOPLE <= frame[name].nunique() < frame[name].count():
            yield frame[name]


def join_repeated_ids(
    clusters: np.ndarray | None, ids: pd.Series | None, frame: pd.DataFrame
) -> tuple[np.ndarray | None, list[Note]]:
    """Clusters that hold all the rows of an id, or of a person whom a column of `frame` names."""
    notes = []
    repeating = [] if ids is None or ids.dropna().is_unique else [ids]
    for column in [*repeating, *repeating_people(frame)]:
        codes = ClusterCodes()(column)
        joined = codes if clusters is None else grouping.join(clusters, codes)
        before = len(codes) if clusters is None else clusters.max() + 1
        if joined is not None and joined.max() + 1 < before:
            clusters = joined
            rows = f"the rows of each of its {codes.max() + 1:,} values"
            notes.append(Note(f"{column.name!r} repeats, so {rows} share a cluster."))
    return clusters, notes


def find_duplicates(study: Study) -> np.ndarray | None:
    """(rows,) codes of identical rows, if there are far more of those than chance would give."""
    complete = study.complete
    hashes = by_blocks(lambda rows: grouping.row_hashes(study.x[rows]), len(study))[complete]
    ordered = np.sort(hashes)
    if np.mean(ordered[1:] == ordered[:-1]) < MIN_DUPLICATED_SHARE:
        return None
    features, arm = grouping.renumber(hashes), study.arm[complete]
    outcome = np.unique(study.y[complete], return_inverse=True)[1]
    labels = grouping.cross(arm, outcome)
    rows = grouping.cross(features, labels)
    copies = len(rows) - rows.max() - 1
    if copies < max(MIN_DUPLICATED_SHARE * len(rows), MIN_COPIES) or rows.max() < MIN_PEOPLE:
        return None
    if not (_labels_agree(rows, features, labels) or _outcomes_tie(features, arm, outcome)):
        return None
    codes = -1 - np.arange(len(study))
    codes[complete] = rows
    return grouping.renumber(codes)


def _labels_agree(rows: np.ndarray, features: np.ndarray, labels: np.ndarray) -> bool:
    """Whether rows with equal features nearly always agree in arm and outcome too."""
    copies = len(rows) - rows.max() - 1
    probability = grouping.pairs(labels) / (len(rows) * (len(rows) - 1) / 2)
    is_usual = grouping.pairs(rows) >= MIN_AGREEMENT * grouping.pairs(features)
    return bool(is_usual and copies * np.log(probability) < LOG_SIGNIFICANCE)


def _outcomes_tie(features: np.ndarray, arm: np.ndarray, rank: np.ndarray) -> bool:
    """Whether like rows have equal outcomes far more often than neighbouring ones."""
    totals = np.bincount(rank).astype(float)
    alike = grouping.cross(features, arm)
    cells, sizes = np.unique(alike * (len(totals) + 1) + rank, return_counts=True)
    identical = sizes @ (sizes - 1) / 2
    is_coarse = len(totals) < MIN_OUTCOME_VALUES or identical > MAX_MEAN_COPIES * len(rank) / 2
    if is_coarse or identical == grouping.pairs(alike):
        return False
    neighbours = (sizes[1:] * sizes[:-1]) @ (np.diff(cells) == 1)
    expected = grouping.pairs(rank) * (neighbours + 1) / (totals[1:] @ totals[:-1])
    # A common value, such as zero, can follow from the features. Copies spread over many.
    tied_values = len(np.unique(cells[sizes > 1] % (len(totals) + 1)))
    is_excess = identical > MIN_EXCESS * expected + MIN_COPIES
    # Where only the arm tells rows apart, half of all ties agree by chance.
    ties = grouping.pairs(rank)
    always_agree = identical >= MIN_AGREEMENT * ties and identical - expected > 3 * ties**0.5
    return bool((is_excess or always_agree) and tied_values >= MIN_COPIES)


def check_features_vary_in_arm(
    study: Study, encoder: ColumnEncoder, frame: pd.DataFrame, units: np.ndarray | None
) -> None:
    """Ask about a feature whose groups, of several `units`, each got a single arm."""
    for column, _, rows, groups in repeated_values(study, encoder):
        check_assignment(
            frame[column.name].iloc[rows],
            groups,
            study.arm[rows],
            None if units is None else units[rows],
            ordered=column.is_quantity and study.propensity is None,
            otherwise="take it out of the features",
        )


def check_assignment(
    cells: pd.Series,
    groups: np.ndarray,
    arm: np.ndarray,
    clusters: np.ndarray | None,
    *,
    ordered: bool,
    otherwise: str,
    min_groups: int = 2,
) -> None:
    """Raise if the treatment seems to have been given to whole groups, `min_groups` to each arm."""
    units = np.arange(len(groups)) if clusters is None else clusters
    sizes = grouping.count_within(groups, units)
    is_pure = grouping.count_within(groups, arm) == 1
    shared = sizes > 1
    if sizes[shared].sum() < sizes.sum() / 2:
        return
    # Two groups can share a number, such as their size, by chance.
    large = sizes >= LARGE_GROUP
    mostly = ordered and sizes[large & is_pure].sum() > MIN_PURE_SHARE * sizes.sum()
    if not (is_pure.all() or mostly):
        return
    group_arm = np.empty(len(sizes), np.int64)
    group_arm[groups] = arm
    arms = group_arm[is_pure]
    shares = np.bincount(arm) / len(arm)
    if np.sum((sizes[is_pure] - 1) * np.log(shares[arms])) > LOG_SIGNIFICANCE:
        return
    if np.count_nonzero(np.bincount(arms) >= min_groups) < 2:
        return
    # A threshold on a quantity is a rule of assignment, which the check of overlap finds.
    if ordered and np.count_nonzero(np.diff(arms)) < max(2 * len(shares), len(arms) / 5):
        return
    example = np.flatnonzero(groups == np.argmax(sizes * is_pure))
    value = cells.iloc[example[:1]].tolist()[0]
    raise InputError(
        f"Rows with the same {cells.name!r} have the same treatment: for one, the "
        f"{len(example):,} with {value!r} are all in one arm. Were whole groups assigned? Then "
        f"their rows are not independent: set {option('clusters')} to {cells.name!r}, or to the "
        f"column that names the groups. If {cells.name!r} follows from the treatment instead, "
        f"{otherwise}."
    )
