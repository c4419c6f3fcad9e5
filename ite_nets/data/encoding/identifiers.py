"""Telling columns that name rows from columns that describe them."""

import re

import numpy as np

_PERSON = (
    "customer|cust|client|user|patient|person|subject|participant|respondent|member|student"
    "|employee|account|visitor|record|row"
)
_NAMES_A_PERSON = re.compile(rf"(.* )?({_PERSON}) ?(id|key|no|nr|num|number)|id|uu?id|guid")
_NAMES_A_THING = re.compile(r"(.* )?(id|uuid|guid|key)|id \D.*")
_NAMES_A_ROW = re.compile(r"(.* )?(no|nr|number|code|ref)|seqn?|index|row|unnamed \d+|[pc]id|mrn")


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return " ".join(re.findall(r"[^\W_]+", spaced))


def names_a_person(name: str) -> bool:
    """Whether the name, such as customer_id or "patient no", says whose row it is."""
    return bool(_NAMES_A_PERSON.fullmatch(_words(name)))


def names_codes(name: str) -> bool:
    """Whether whole numbers under this name, such as store_id, are labels."""
    return bool(_NAMES_A_THING.fullmatch(_words(name)))


def is_identifier(name: str, rows: int, different: int, whole: np.ndarray | None) -> bool:
    """`whole` holds the distinct values of a column of whole numbers, and is None for text."""
    words = _words(name)
    if different > 2 and names_a_person(name):
        return True
    if different < max(10, 0.9 * rows):
        return False
    if whole is None or names_codes(name) or _NAMES_A_ROW.fullmatch(words):
        return True
    # A measurement would hardly fill so narrow a range without one tie.
    return different == rows and np.ptp(whole) < (2 * rows if rows >= 40 else rows)
