"""Dates as logs write them, and years of two digits."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ite_nets.data.encoding.identifiers import years_ahead

MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_SHORT_YEAR = (
    r"^(?P<before>\d\d?[/-]\d\d?[/-]|\d\d?\.\d\d?\.|"
    rf"(?:[a-z]+,? )?\d\d?(?:st|nd|rd|th)?\W* ?{MONTH}\W*|"
    rf"{MONTH}\W+\d\d?(?:st|nd|rd|th)?(?:, |[/-]))"
    r"(?P<year>YEARS)(?P<after>$|,? )"
)
_THREE_PAIRS = r"^(?P<first>\d\d)[/.-](?P<month>0[1-9]|1[0-2])[/.-](?P<last>\d\d)(?P<after>$| )"
_ZONES = {
    "+0000": "utc|gmt|wet",
    "+0100": "cet|bst|west",
    "+0200": "cest|eet",
    "+0300": "eest|msk",
    "+0900": "jst|kst",
    "+1000": "aest",
    "+1100": "aedt",
    "-0400": "edt",
    "-0500": "est|cdt",
    "-0600": "cst|mdt",
    "-0700": "mst|pdt",
    "-0800": "pst",
}
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
LOG_RULES = {
    r"^\[(.*)\]$": r"\1",
    r"\s+": " ",
    r" ?\([a-z ]+\)$|\[[a-z_/]+\]$": "",
    r"(:\d\d)[,:](\d{3,})": r"\1.\2",
    r"(?:gmt|utc)([+-]\d)": r"\1",
    r"([+-]\d{4}) [a-z]+$": r"\1",
    **{rf"(\d|[ap]m) ?(?:{names})\b": rf"\1 {offset}" for offset, names in _ZONES.items()},
    r"(:\d\d) (?:[a-z]{3,4}|h|uhr)$": r"\1",  # A zone that is not listed shifts all rows alike.
    r"(\d),? (?:at|-) (\d)": r"\1 \2",
    # Apache and SAS: 10/Oct/2000:13:55:36.
    rf"^(\d\d?)[/-]?({MONTH})[/-]?(\d{{4}}):": r"\1 \2 \3 ",
    # ctime: Mon Jan 4 14:44:10 2027.
    rf"^{_WEEKDAY}({MONTH}) (\d\d?) ({_TIME}(?: [+-]\d{{4}})?) (\d{{4}})$": r"\2 \1 \4 \3",
    # syslog has no year. 2000 has a 29 February.
    rf"^{_WEEKDAY}({MONTH}) (\d\d?),? ({_TIME}(?: ?[ap]m)?)$": r"\2 \1 2000 \3",
    rf"^(\d\d?) ({MONTH}),? ({_TIME})$": r"\1 \2 2000 \3",
    rf"^(\d\d-\d\d {_TIME})$": r"2000-\1",
    r"^(\d{4})\.(\d\d)\.(\d\d)": r"\1-\2-\3",
    r"^((?:19|20)\d\d)-?(\d\d)-?(\d\d)[t_ :-](\d\d)[:.-]?(\d\d)[:.-]?(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"^((?:19|20)\d\d):(\d\d):(\d\d) ": r"\1-\2-\3 ",
    rf"^(\d{{4}})[ /-]({MONTH})[ /-](\d\d?)($| )": r"\3 \2 \1\4",
    r"^(0?[1-9]|1[0-2])/((?:19|20)\d\d)$": r"\2-\1-01",
    r"^(\d{4})年(\d\d?)月(\d\d?)日": r"\1-\2-\3",
}
"""Rewrite lower-case text into forms that pandas reads."""


def short_years(texts: pa.Array) -> set[int]:
    """The two-digit years that occur."""
    found = pc.extract_regex(texts, _SHORT_YEAR.replace("YEARS", r"\d\d")).drop_null()
    return {int(year) for year in pc.unique(found.field("year")).to_pylist()}


def with_centuries(texts: pa.Array, last_year: int) -> pa.Array:
    """Two-digit years written out, within the hundred years that end with `last_year`."""
    century, last = divmod(last_year, 100)
    for prefix, years in ((century, range(last + 1)), (century - 1, range(last + 1, 100))):
        if years:
            pattern = _SHORT_YEAR.replace("YEARS", "|".join(f"{year:02}" for year in years))
            texts = pc.replace_substring_regex(texts, pattern, rf"\1{prefix}\2\3")
    return texts


def outer_pairs(texts: pa.Array) -> set[tuple[int, int]]:
    """The first and last numbers of dates such as 24-01-31."""
    found = pc.extract_regex(texts, _THREE_PAIRS).drop_null()
    first, last = (map(int, found.field(name).to_pylist()) for name in ("first", "last"))
    return set(zip(first, last, strict=True))


def starts_with_year(pairs: set[tuple[int, int]]) -> bool:
    """Whether the last numbers run through a month's days, and the first ones do not."""
    first, last = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    if len(last) < 20 or not last <= set(range(1, 32)) or max(last) < 29:
        return False
    return 0 in first or sum(n > 31 for n in first) > 1 or (len(first) < 15 and first != {1})


def day_first(texts: pa.Array) -> pa.Array:
    """24-01-31 as 31-01-24."""
    return pc.replace_substring_regex(texts, _THREE_PAIRS, r"\3-\2-\1\4")


def last_year_for_short(name: str, years: set[int]) -> int:
    """The end of the century that keeps two-digit `years` together, and out of the future."""
    latest = date.today().year + years_ahead(name)
    placed = np.sort([latest - (latest - year) % 100 for year in years] or [latest])
    steps = np.diff(placed, append=placed[0] + 100)
    # Births from 1920 to 1960 would otherwise be cut in two, with the eldest born last.
    if steps[-1] < 5 and steps.max() >= 15:
        return int(placed[steps.argmax()] + steps.max() // 2)
    return latest


def last_year_for(name: str, first_day: float, last_day: float) -> int:
    """The same for later rows, given the span of the training rows in days since 1970."""
    first, last = (pd.Timestamp(int(day), unit="D").year for day in (first_day, last_day))
    return max(last, min(date.today().year + years_ahead(name), first + 90))
