"""Rows that are not independent, though no clusters were named."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ite_nets.data import groups as grouping
from ite_nets.data.encoding.cells import option
from ite_nets.data.encoding.columns import ColumnEncoder
from ite_nets.data.encoding.design import ClusterCodes
from ite_nets.data.encoding.fixed_effects import repeated_values
from ite_nets.data.encoding.identifiers import names_a_person
from ite_nets.data.scratch import by_blocks
from ite_nets.data.study import Study
from ite_nets.errors import InputError

MIN_PEOPLE = 20
MIN_DUPLICATED_SHARE = 0.01
"""With fewer, an interval is too narrow by under a hundredth."""
MIN_AGREEMENT = 0.9
MIN_EXCESS = 20
LOG_CHANCE = np.log(1e-6)
LARGE_GROUP = 10
MIN_PURE_SHARE = 0.6


def repeating_people(frame: pd.DataFrame) -> Iterator[pd.Series]:
    """Columns such as `customer_id` in which somebody has several rows."""
    for name in filter(names_a_person, frame.columns):
        if MIN_PEOPLE <= frame[name].nunique() < frame[name].count():
            yield frame[name]


def join_repeated_ids(
    clusters: np.ndarray | None, ids: pd.Series | None, frame: pd.DataFrame
) -> tuple[np.ndarray | None, list[str]]:
    """Clusters that hold all the rows of an id, or of a person whom a column of `frame` names."""
    notes = []
    repeating = [] if ids is None or ids.dropna().is_unique else [ids]
    for column in [*repeating, *repeating_people(frame)]:
        codes = ClusterCodes()(column)
        joined = codes if clusters is None else grouping.join(clusters, codes)
        before = len(codes) if clusters is None else clusters.max() + 1
        if joined is not None and joined.max() + 1 < before:
            clusters = joined
            notes.append(
                f"{column.name!r} repeats, so the rows of each of its {codes.max() + 1:,} values "
                "share a cluster."
            )
    return clusters, notes


def find_duplicates(study: Study) -> np.ndarray | None:
    """(rows,) codes of identical rows, if there are far more of those than chance would give."""
    multipliers = np.random.default_rng(0).integers(2**63, size=study.x.shape[1], dtype=np.uint64)

    def feature_hashes(rows: slice) -> np.ndarray:
        return np.ascontiguousarray(study.x[rows]).view(np.uint32) @ (2 * multipliers + 1)

    hashes = by_blocks(feature_hashes, len(study))
    ordered = np.sort(hashes)
    if np.mean(ordered[1:] == ordered[:-1]) < MIN_DUPLICATED_SHARE:
        return None
    features = grouping.renumber(hashes)
    outcome = grouping.renumber(study.y)
    labels = grouping.cross(study.arm + 1, outcome)
    rows = grouping.cross(features, labels)
    copies = len(rows) - rows.max() - 1
    if copies < max(MIN_DUPLICATED_SHARE * len(rows), 5) or rows.max() < MIN_PEOPLE:
        return None
    identical = _pairs(rows)
    # Either rows with equal features nearly always agree in arm and outcome too,
    agree = identical >= MIN_AGREEMENT * _pairs(features)
    if agree and copies * np.log(_pairs(labels) / _pairs(0 * labels)) < LOG_CHANCE:
        return rows
    # or the outcome is too finely measured to agree so often.
    alike = grouping.cross(features, study.arm + 1)
    expected = _pairs(alike) * _pairs(outcome) / _pairs(0 * outcome)
    is_noisy = _pairs(alike) > identical
    return rows if is_noisy and identical > MIN_EXCESS * expected else None


def _pairs(groups: np.ndarray) -> float:
    sizes = np.bincount(groups).astype(float)
    return float(sizes @ (sizes - 1) / 2)


def check_features_vary_in_arm(
    study: Study, encoder: ColumnEncoder, frame: pd.DataFrame, units: np.ndarray | None
) -> None:
    """Ask about a feature whose groups, of several `units`, each got a single arm."""
    for column, rows, groups in repeated_values(study, encoder):
        check_assignment(
            frame[column.name].iloc[rows],
            groups,
            study.arm[rows],
            None if units is None else units[rows],
            ordered=column.is_quantity,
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
    if np.sum((sizes[is_pure] - 1) * np.log(shares[arms])) > LOG_CHANCE:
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
