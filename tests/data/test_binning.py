import numpy as np
import pytest

from ite_nets.data.binning import cut_points


@pytest.mark.parametrize(
    ("values", "bins", "ranks", "expected"),
    [
        ([3, 3, 3], 4, None, []),
        ([0, 0, 0, 0, 0, 1, 5], 3, None, [0.5, 3]),
        (range(12), 4, None, [2.5, 5.5, 8.5]),
        ([0, 1, 2, 9, 9, 9, 9, 9], 2, None, [5.5]),
        ([0, 1, 1, 1, 2, 3, 9, 9], 4, [1, 2, 6], [1.5]),
    ],
)
def test_cuts_lie_between_values_and_never_split_a_tie(values, bins, ranks, expected):
    ranks = None if ranks is None else np.array(ranks)
    assert cut_points(np.array(values, float), bins, ranks).tolist() == expected
