"""The roles that a column can have besides being a feature, and the options for reading cells.

Each is a keyword of `fit` and a `data.*` setting. docs/tables.md explains them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Role:
    setting: str
    """Its name after `data.` on the command line."""
    holds: Literal["observations", "ids", "groups", "amounts", "probabilities"]
    """Observations are required, and share their column with no other role. Groups become codes in
    the `Study` field of the role's name. Probabilities may be constants, or a column for each arm.
    """
    may_be_feature: bool = False
    """Whether a column of X stays a feature when its values, and not its name, are passed."""
    inherited: bool = False
    """Whether fine-tuning takes the source run's column, where the new file has it."""


ROLES = {
    "treatment": Role("treatment", "observations"),
    "outcome": Role("outcome", "observations"),
    "ids": Role("id", "ids", inherited=True),
    "weights": Role("weights", "amounts", may_be_feature=True, inherited=True),
    "clusters": Role("clusters", "groups", may_be_feature=True, inherited=True),
    "strata": Role("strata", "groups", may_be_feature=True, inherited=True),
    "counts": Role("counts", "amounts", inherited=True),
    "propensity": Role("propensity", "probabilities", may_be_feature=True),
}
READING_OPTIONS = ("control", "event", "categorical", "missing", "recode")

KEYWORDS = (*ROLES, *READING_OPTIONS)
REQUIRED = [name for name, role in ROLES.items() if role.holds == "observations"]
COLUMN_SETTINGS = {
    role.setting: name for name, role in ROLES.items() if role.holds != "probabilities"
}
"""The settings that name one column, each with its keyword."""
INHERITED_SETTINGS = [role.setting for role in ROLES.values() if role.inherited]


def all_keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    """With None for those that were not given."""
    if unknown := [name for name in given if name not in KEYWORDS]:
        raise TypeError(f"Unexpected keyword {unknown[0]!r}. Choose from: {', '.join(KEYWORDS)}.")
    return dict.fromkeys(KEYWORDS) | dict(given)
