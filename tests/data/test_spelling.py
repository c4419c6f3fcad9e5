import shlex

import numpy as np
import pandas as pd
import pytest

from ite_nets.data.encoding.parsing import kind_of, quantities, style_of
from ite_nets.data.tables.selection import paste_list, select_columns, split_list
from ite_nets.errors import InputError


def read(*cells):
    column = pd.Series(cells, name="column")
    kind = kind_of(column)
    return quantities(column, kind, style_of(column, kind))[0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (("1.234", "2.500"), (1.234, 2.5)),
        (("1.234", "2,5", "NA"), (1234, 2.5, np.nan)),
        (("1,234", "2.5", " - "), (1234, 2.5, np.nan)),
        (("1.234.567", "2.000"), (1234567, 2000)),
        (("1\xa0234,5 €", "-0,25", "1,5E3"), (1234.5, -0.25, 1500)),
        (("$1,234.50", "(12)", "\N{MINUS SIGN}3", "+4", "50%"), (1234.5, -12, -3, 4, 0.5)),
    ],
)
def test_numbers(cells, expected):
    np.testing.assert_array_equal(read(*cells), expected)


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%d-%b-%y", "%B %d, %Y"],
)
def test_dates(spelling):
    days = np.random.default_rng(0).integers(10_000, 20_000, 50)
    np.testing.assert_array_equal(read(*pd.to_datetime(days, unit="D").strftime(spelling)), days)


@pytest.mark.parametrize(
    "cells", [("1,234", "5"), ("01/02/2024",), ("13/01/2024", "01/13/2024", "01/02/2024")]
)
def test_doubt_is_an_error(cells):
    with pytest.raises(InputError, match="which may have"):
        read(*cells)


@pytest.mark.parametrize("cells", [("01234", "98765"), ("1-5", "6-10"), ("May", "June", "NA")])
def test_codes_stay_text(cells):
    assert kind_of(pd.Series(cells)) == "text"


NAMES = ["AGE", "annual income", "city, state", "x[0]", "[kg]", "2024", "âge", 'o\'k "x"', "a..b"]


@pytest.mark.parametrize(
    ("text", "positions"),
    [
        ("[age, Annual Income]", [0, 1]),
        ('["city, state",2024]', [2, 5]),
        ("age,city, state,x[0]", [0, 2, 3]),
        ("[kg]", [4]),
        ("[[kg],x[0]]", [4, 3]),
        ("[age..x[0],ÂGE,a..b]", [0, 1, 2, 3, 6, 8]),
    ],
)
def test_column_lists(text, positions):
    assert list(select_columns(text, NAMES, "features")) == [NAMES[at] for at in positions]


def test_a_printed_list_can_be_pasted():
    [argument] = shlex.split(paste_list("features", NAMES))
    assert list(select_columns(argument.partition("=")[2], NAMES, "features")) == NAMES
    assert split_list('[1, b c,"d,e"]') == ["1", "b c", "d,e"]
