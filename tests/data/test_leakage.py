import numpy as np
import pandas as pd
import pytest

from ite_nets.data.encoding.leakage import find_leaks
from ite_nets.data.encoding.schema import prepare

ROWS = 1000
rng = np.random.default_rng(0)
A, B, NOISE = rng.normal(size=(3, ROWS))
CHANCE = rng.random(ROWS)
ARM = rng.integers(2, size=ROWS)
Y = A + ARM + rng.normal(size=ROWS)
EVENT = Y > 0.5
SPEND = np.where(Y > 1.5, np.exp(Y), 0)


def suspects(outcome, **columns):
    frame = pd.DataFrame({"a": A, "b": B, **columns})
    leaks = find_leaks(prepare(frame, treatment=ARM, outcome=outcome))
    return {name for leak in leaks for name in leak.columns}


@pytest.mark.parametrize(
    ("outcome", "column"),
    [
        (Y, 3 * Y + 0.1 * NOISE),
        (Y, np.exp(2 * Y)),
        (Y, np.where(CHANCE < 0.05, NOISE, Y)),
        (Y, Y > 1),
        (Y, np.where(ARM ^ (CHANCE < 0.03), "sent", "held")),
        (Y, ARM * (CHANCE < 0.2)),
        (Y, np.where(ARM * (CHANCE < 0.3), NOISE, np.nan)),
        (EVENT, Y),
        (EVENT, EVENT * (CHANCE < 0.1) * np.exp(NOISE)),
        (SPEND, (SPEND > 0) | (CHANCE < 0.3)),
    ],
)
def test_a_column_that_gives_the_game_away_is_found(outcome, column):
    assert suspects(outcome, later=column) == {"later"}


@pytest.mark.parametrize(
    ("outcome", "column"),
    [
        (Y, Y + 0.3 * NOISE),
        (Y, ARM + 0.5 * NOISE),
        (Y, np.where(CHANCE < 0.3, Y + 2 * NOISE, Y)),
        (EVENT, EVENT ^ (CHANCE < 0.07)),
        (EVENT, Y + 0.4 * NOISE),
        (SPEND, np.where(Y + 0.5 * NOISE > 1.5, np.exp(Y + 0.5 * NOISE), 0)),
        (CHANCE < 0.01, rng.integers(300, size=ROWS).astype(str) + "x"),
    ],
)
def test_a_strong_honest_predictor_passes(outcome, column):
    assert suspects(outcome, earlier=column) == set()


def test_an_identity_names_all_its_columns_despite_gaps_and_rounding():
    before = 70 + 15 * NOISE
    after = np.where(CHANCE < 0.1, np.nan, before + 5 * Y).round(2)
    assert suspects(5 * Y, before=before, after=after, total=A + B) == {"before", "after"}


def test_a_product_is_an_identity():
    price, units = np.exp(NOISE), 1 + 9 * CHANCE
    assert suspects(price * units, price=price, units=units) == {"price", "units"}


@pytest.mark.parametrize("rows", [12, 40, 300])
def test_noise_is_never_suspect(rows):
    for seed in range(4):
        random = np.random.default_rng(seed)
        x = np.c_[random.normal(size=(rows, 20)), random.random((rows, 20)) < 0.2]
        y = random.normal(size=rows) if seed % 2 else np.arange(rows) % 3 == 0
        assert not find_leaks(prepare(x, treatment=np.arange(rows) % 2, outcome=y))
