"""Lists of columns and values as typed on a command line, resolved against the real header."""

import re
import shlex
from collections.abc import Sequence
from fractions import Fraction

from ite_nets.data.encoding.cells import find_name, match_name
from ite_nets.errors import InputError

_ITEM = re.compile(r"""\s*(?:"((?:[^"]|"")*)"\s*|'([^']*)'\s*|([^,]*))(?:,|$)""")


def split_list(text: str | None) -> list[str]:
    """The items of `a,b` or `[a,b c,"d,e"]`."""
    text = (text or "").strip()
    return _items(text[1:-1] if text.startswith("[") and text.endswith("]") else text)


def _items(text: str) -> list[str]:
    found = (a.replace('""', '"') or b or c.strip() for a, b, c in _ITEM.findall(text))
    return [item for item in found if item]


def select_columns(text: str | None, names: Sequence[str], setting: str) -> dict[str, bool]:
    """The columns that a list names, and whether each was spelled out rather than in a range."""
    if text is None:
        return {}
    if (whole := match_name(text, names)) is not None:
        return {whole: True}
    items = _items(text)
    if not all(match_name(item, names) for item in items):  # Else any brackets belong to names.
        items = split_list(text)
    with_commas = {_comma_key(name): name for name in names if "," in name}
    chosen: dict[str, bool] = {}
    while items:
        joined = (
            (count, with_commas.get(_comma_key(",".join(items[:count]))))
            for count in range(min(len(items), 10), 1, -1)
        )
        count, item = next(((n, name) for n, name in joined if name), (1, items[0]))
        items = items[count:]
        if ".." in item and match_name(item, names) is None:
            chosen = chosen | dict.fromkeys(_span(item, names, setting), False) | chosen
        else:
            chosen[find_name(item, names, setting)] = True
    return chosen


def _comma_key(name: str) -> str:
    return re.sub(r"\s*,\s*", ",", name.casefold())


def _span(item: str, names: Sequence[str], setting: str) -> Sequence[str]:
    first, last = (find_name(end.strip(), names, setting) for end in item.rsplit("..", 1))
    if names.index(first) > names.index(last):
        raise InputError(f"In data.{setting}, {item} runs backwards. Write {last}..{first}.")
    return names[names.index(first) : names.index(last) + 1]


def constant_or_column(text: str, names: Sequence[str], setting: str) -> float | str:
    if (name := match_name(text, names)) is not None:
        return name
    try:
        return float(Fraction(text.replace(",", ".")))
    except (ValueError, ZeroDivisionError):
        return find_name(text, names, setting)


def paste_list(setting: str, names: Sequence[str]) -> str:
    """The argument that selects these columns, quoted for a shell."""
    items = ('"{}"'.format(n.replace('"', '""')) if re.search("[,\"']", n) else n for n in names)
    return shlex.quote(f"data.{setting}=[{','.join(items)}]")
