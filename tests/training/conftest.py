import numpy as np
import pytest
import torch

import ite_nets
from ite_nets.data.encoding.schema import prepare
from ite_nets.models.networks.members import build_members, split_rows


@pytest.fixture(scope="package")
def mixed_study():
    """Three arms, row weights, and numeric, binary and coded columns."""
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(300, 4)), rng.integers(3, size=300)
    y, weights = x[:, 0] + t * x[:, 1] + rng.normal(size=300), rng.uniform(0.5, 2, 300)
    study = prepare(x, treatment=t, outcome=y, weights=weights).study
    study.x[:, 2], study.x[:, 3] = study.x[:, 2] > 0, rng.integers(5, size=300)
    study.numeric[2:], study.levels[3] = False, 5
    return study


@pytest.fixture(scope="package")
def plan():
    """A few small members, untrained."""

    def members(study, name="ace", **options):
        small = {"steps": 12, "check_every": 5, "folds": 2, "pair_interval": 2, "prior_ramp": 0.9}
        small["variants"] = {"only": {"bins": 3, "link": True}}
        recipe = ite_nets.create(name, **small | options).resolved_recipe()
        fold = split_rows(study, recipe, 0)
        return build_members(study, recipe.variants(study), fold, recipe.folds, 0)

    return members


@pytest.fixture(scope="package")
def assert_alike():
    def check(first, second, tolerance=0.0):
        states = ([member.network.state_dict() for member in fit] for fit in (first, second))
        torch.testing.assert_close(*states, atol=tolerance, rtol=tolerance)

    return check
