"""The inverse of `data.cells.key`: RE2 patterns for the texts that have a given key.

ONNX cannot rewrite text as `key` does, but it can match it.
"""

import re
import sys
import unicodedata
from collections.abc import Collection, Iterable
from functools import cache

_SPACE = r"[\s\pZ\v\x1c-\x1f\x85]"
_NUMBER = re.compile(r"(-?)(0|[1-9][0-9]*)(?:\.([0-9]*[1-9])(0*))?")
_ALIKE = {" ": f"{_SPACE}+", "'": "['\N{RIGHT SINGLE QUOTATION MARK}]", "ss": "(?:ss|ß)"}


def any_spelling(keys: Iterable[str], exact: Collection[str] = ()) -> str:
    """For the `exact` keys, the zeros that end a fraction count, as in 2.1 and 2.10."""
    spellings = "|".join(_spellings(key, key in exact) for key in keys)
    return f"(?i){_SPACE}*(?:{spellings}){_SPACE}*"


def _spellings(key: str, exact: bool) -> str:
    if not key:
        return ""
    text = "".join(_ALIKE.get(part) or _literal(part) for part in re.findall("ss|.", key))
    text += f"(?:{_SPACE}+00:00:00)?"
    if not (number := _NUMBER.fullmatch(key)):
        return text
    sign, whole, fraction, ending = number.groups("")
    # A comma before exactly three digits is not a decimal mark.
    if exact and fraction:
        marks = r"\." if len(fraction + ending) == 3 else "[.,]"
        return rf"{text}|\+?{sign}0*{whole}{marks}{fraction}{ending}"
    spare = 3 - len(fraction)
    zeros = "|".join([*("0" * count for count in range(spare)), f"0{{{max(spare + 1, 0)},}}"])
    decimals = rf"(?:\.{fraction}0*|,{fraction}(?:{zeros})){'' if fraction else '?'}"
    return rf"{text}|\+?{'-?' if key == '0' else sign}0*{whole}{decimals}"


def _literal(character: str) -> str:
    return character if character.isalnum() else rf"\x{{{ord(character):x}}}"


@cache
def beyond_matching() -> str:
    """Texts with a character that `key` may rewrite in a way that `any_spelling` does not know."""
    rewritten = "".join(
        character
        for character in map(chr, range(0x80, sys.maxunicode + 1))
        if character.isprintable()
        and (
            not unicodedata.is_normalized("NFKC", character)
            or len(character.casefold()) > 1
            or character.isdecimal()
        )
    )
    # Marks and Hangul's vowels and finals merge with the character before them.
    return rf"(?s).*[{rewritten}\pM\x{{1161}}-\x{{11c2}}].*"
