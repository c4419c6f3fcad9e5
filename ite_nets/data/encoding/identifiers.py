"""Telling columns that name rows from columns that describe them."""

import re
from collections.abc import Sequence

import numpy as np

_PERSON = (
    "customer|cust|client|user|patient|person|subject|participant|respondent|member|student"
    "|employee|account|visitor|record|row"
)
_NAMES_A_PERSON = re.compile(rf"(.* )?({_PERSON}) ?(id|key|no|nr|num|number)|id|uu?id|guid")
_NAMES_A_THING = re.compile(r"(.* )?(id|uuid|guid|key)|id \D.*")
_NAMES_A_ROW = re.compile(r"(.* )?(no|nr|number|code|ref)|seqn?|index|row|unnamed \d+|[pc]id|mrn")
_NAMES_A_COUNTER = re.compile(
    r"[ijkn]|x|v1|idx|obs|observation|case|line|serial|sequence|unit|sample|rownames?|rownum"
    rf"|level 0|[a-z]+id|{_PERSON}"
)
_NAMES_A_LABEL = re.compile(
    r"(name|mail|address|phone|mobile|url|link|path|file|hash|token|ssn|iban|\bip"
    r"|comments?|notes?|remarks?|description|text|title)$"
)
_NAMES_MONEY = re.compile(r"price|spen[dt]|revenue|sales|cost|paid|pay|fee\b|amount|order|donat")
_NAMES_A_BIRTH = re.compile(r"birth|born|\bdob\b|\bbday|geb|naiss|nacim")
_NAMES_A_DEADLINE = re.compile(r"expir|matur|\bdue\b|\bend|until|renew|retire|deadline")
# One word, a person's name, or a word and a number.
_LABEL = re.compile(r"\S+|[^\W\d]+(,? [^\W\d][\w.'-]*){1,2}|[^\W\d]+ \d+")
# A decimal, a ratio, a time or a date.
_MEASUREMENT = re.compile(
    r"\W{0,2}(\d+[.,]\d+(?![\d.])|\d{1,3}/\d|\d\d?:\d\d(?![\w:]{7})|\d{4}[-./]\d\d[-./]\d\d\D)[^@]*$"
)


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return " ".join(re.findall(r"[^\W_]+", spaced))


def names_a_person(name: str) -> bool:
    """Whether the name, such as customer_id or "patient no", says whose row it is."""
    return bool(_NAMES_A_PERSON.fullmatch(_words(name)))


def names_codes(name: str) -> bool:
    """Whether whole numbers under this name, such as store_id, are labels."""
    return bool(_NAMES_A_THING.fullmatch(_words(name)))


def names_rows(name: str) -> bool:
    """Whether values that never repeat under this name, such as order_no, only name rows."""
    return names_a_person(name) or names_codes(name) or bool(_NAMES_A_ROW.fullmatch(_words(name)))


def names_money(name: str) -> bool:
    return bool(_NAMES_MONEY.search(_words(name)))


def years_ahead(name: str) -> int:
    """How far into the future the dates under this name may well lie."""
    if _NAMES_A_BIRTH.search(_words(name)):
        return 0
    return 40 if _NAMES_A_DEADLINE.search(_words(name)) else 5


def rarely_repeats(rows: int, different: int) -> bool:
    return different >= max(10, 0.9 * rows)


def numbers_rows(name: str, rows: int, unique: np.ndarray) -> bool:
    """Whether whole numbers, of which `unique` are the distinct ones, evidently name rows."""
    if not rarely_repeats(rows, len(unique)):
        return False
    if names_rows(name):
        return True
    # A rank looks like a row's number too, so it takes a name that says nothing else.
    is_counter = len(unique) == rows and np.ptp(unique) < (2 * rows if rows >= 40 else rows)
    return bool(is_counter and _NAMES_A_COUNTER.fullmatch(_words(name)))


def are_measurements(texts: Sequence[str]) -> bool:
    some = texts[:: 1 + len(texts) // 500]
    return sum(bool(_MEASUREMENT.match(text)) for text in some) >= 0.8 * len(some)


def labels_rows(name: str, texts: Sequence[str]) -> bool:
    """Whether texts that rarely repeat evidently name rows, as e-mail addresses and keys do."""
    if names_rows(name) or _NAMES_A_LABEL.search(_words(name)):
        return True
    some = texts[:: 1 + len(texts) // 500]
    labels = sum(bool(_LABEL.fullmatch(text)) for text in some)
    return labels >= 0.8 * len(some) and not are_measurements(some)
