"""Numbers such as -99 and 999 that stand for "not known", told from true heaps by their place."""

from itertools import product

import numpy as np

from ite_nets.data.encoding.identifiers import names_money

MIN_HEAP = 3
MAX_AT_AN_END = 5
"""Surveys have several codes side by side: 97 refused, 98 does not know, 99 not asked."""
VERY_FAR = 3.0
"""A distance, in ranges of the other values, at which even a price or a lone cell is suspect."""

_NINES = {float("9" * whole + "." + "9" * part) for whole in range(2, 11) for part in range(4)}
_REPEATED = {float(digit * count) for digit in "789" for count in range(1, 11)}
_NEAR_NINES = {10.0**count - less for count in range(2, 11) for less in range(2, 6)}
_POSITIVE = _NINES | _REPEATED | _NEAR_NINES | {66.0, 666.0, 6666.0, 9.9, 9.99}
_CODES = _POSITIVE | {-code for code in (*_POSITIVE, *range(1, 7))}
CODES = np.array(sorted(_CODES))
_NEGATIVE_NINES = np.array([-99.0, -999.0, -9999.0, -99999.0])


def is_code(value: float) -> bool:
    return float(spelled(value)) in _CODES


def spelled(value: float) -> str:
    # Fewer digits for fractions, which may have been stored in single precision.
    return f"{value:.15g}" if value % 1 == 0 else f"{value:.7g}"


def find_sentinels(name: str, values: np.ndarray, unique: np.ndarray) -> list[float]:
    """The likely codes among sorted `values`, of which `unique` are the distinct ones."""
    if len(unique) < 3:
        return []
    ends = product(range(_codes_at(unique), -1, -1), range(_codes_at(unique[::-1]), -1, -1))
    found: list[float] = []
    for low, high in sorted(ends, key=sum, reverse=True):
        rest = unique[low : len(unique) - high]
        heaps = [heap for heap in (unique[:low], unique[len(unique) - high :]) if len(heap)]
        if len(rest) > 1 and all(_stands_apart(name, heap, rest, values) for heap in heaps):
            found = [code for heap in heaps for code in heap.tolist()]
            break
    return sorted({*found, *_spikes(values, unique)})


def _codes_at(unique: np.ndarray) -> int:
    """How many of the first values look like codes."""
    first = unique[:MAX_AT_AN_END].tolist()
    return next((at for at, value in enumerate(first) if not is_code(value)), len(first))


def _counts(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return values.searchsorted(wanted, "right") - values.searchsorted(wanted)


def _stands_apart(name: str, heap: np.ndarray, rest: np.ndarray, values: np.ndarray) -> bool:
    is_below = heap[0] < rest[0]
    nearest = heap[-1] if is_below else heap[0]
    distance = rest[0] - nearest if is_below else nearest - rest[-1]
    ranges = distance / (rest[-1] - rest[0])
    rows = _counts(values, heap).sum()
    if distance < 2 or (is_below and nearest > 0 and ranges < VERY_FAR):
        return False
    if nearest > 0 and _is_price_list(rest):
        return ranges >= 10 * VERY_FAR
    if rows < MIN_HEAP:
        return ranges >= VERY_FAR and abs(float(spelled(nearest))) in _NINES
    if nearest < 0 and (rest[0] > 0 or (rest[0] == 0 and nearest <= -7)):
        return True  # The only negative numbers.
    if ranges >= VERY_FAR:
        return True
    if nearest > 0 and (names_money(name) or nearest % 1):
        return False
    is_scale = len(rest) <= 11 and bool((np.diff(rest) == 1).all())
    if is_scale:
        return ranges >= 0.3
    # A few far values that have nothing near them are the tail of a count.
    return ranges >= 0.5 and (len(rest) > 11 or nearest < -7 or abs(nearest) > 9)


def _is_price_list(rest: np.ndarray) -> bool:
    """Such as 0, 19 and 49, or 4.99 and 9.99, where 99 is one more price."""
    if len(rest) > 200 or rest[0] < 0:
        return False
    is_sparse = len(rest) <= 11 and bool((np.diff(rest) > 1).mean() > 0.5)
    end_in_nine = np.mean([spelled(value).endswith("9") for value in rest[rest > 0]]) > 0.5
    return bool(is_sparse or end_in_nine)


def _spikes(values: np.ndarray, unique: np.ndarray) -> list[float]:
    """A heap of -99 amid values on both sides, which are far rarer."""
    found = []
    for code, rows in zip(_NEGATIVE_NINES, _counts(values, _NEGATIVE_NINES), strict=True):
        if rows >= 10 and len(unique) > 20:
            at = int(unique.searchsorted(code))
            near = unique[max(at - 5, 0) : at + 6]
            if rows >= 10 * np.median(_counts(values, near)):
                found.append(float(code))
    return found
