import numpy as np
import pytest

import ite_nets
from ite_nets import InputError
from ite_nets.training import stacks


@pytest.mark.parametrize("criterion", ["tau_risk", "factual_rmse"])
def test_a_grid_rejects_too_few_and_too_many_neighbours(simulate, criterion, tmp_path):
    problem = simulate(800)
    grid = {"neighbors": [1, 10, 250]}
    model = problem.fit(ite_nets.create("knn", grid=grid, criterion=criterion))
    assert model.results().neighbors.iloc[0] == model.best_.neighbors == 10
    model.save(tmp_path / "model")
    chosen = problem.fit(ite_nets.create("knn", neighbors=10)).predict(problem.X)
    np.testing.assert_array_equal(ite_nets.load(tmp_path / "model").predict(problem.X), chosen)


def test_a_networks_grid_trains_as_one_stack(simulate, quick, monkeypatch):
    sizes, train_stack = [], stacks._train_stack
    monkeypatch.setattr(
        stacks, "_train_stack", lambda m, *rest: (sizes.append(len(m)), train_stack(m, *rest))
    )
    grid = {"penalties.wasserstein.weight": [0.01, 300.0], "head_decay": [3.0, 3000.0]}
    model = simulate().fit(quick("cfr_wass", grid=grid))
    assert sizes == [8]
    assert model.results().iloc[0, :2].tolist() == [0.01, 3.0]


def test_a_bad_grid_is_refused_at_once():
    with pytest.raises(InputError, match="list of values"):
        ite_nets.create("knn", grid={"neighbors": 3})
    with pytest.raises(InputError, match="Unknown option"):
        ite_nets.create("knn", grid={"k": [3]})
