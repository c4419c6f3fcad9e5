from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import expit

import ite_nets
from ite_nets import InputError
from ite_nets.config import choices, read_config
from ite_nets.data.encoding.schema import prepare
from ite_nets.nn import Penalty
from ite_nets.nuisance.stacking import simplex_least_squares
from ite_nets.training.session import Session

NETWORKS = [
    name for name in choices("model") if read_config("model", name)["estimator"] == "neural"
]


def test_the_default_recipe_is_accurate_and_weighs_its_variants(simulate):
    problem = simulate(600)
    model = problem.fit(ite_nets.create("ace"))
    assert problem.error(model) < 0.2 * problem.effect.std()
    table = model.candidates()
    assert len(table) > 1
    assert table.weight.sum() == pytest.approx(1)
    assert table.held_out_error.min() == pytest.approx(0.25, rel=0.2)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_paper_recipe_trains_one_network(name, simulate):
    problem = simulate()
    model = problem.fit(ite_nets.create(name, recipe="paper", steps=200))
    assert [candidate.network.members for candidate in model.candidates_] == [1]
    effect = model.predict(problem.X)
    assert effect.mean() == pytest.approx(2, abs=0.5)
    # No constant can meet either. Some methods are far from converged after so few steps.
    assert problem.error(model) < 0.95 * problem.effect.std()
    assert np.corrcoef(effect, problem.effect)[0, 1] > 0.6


@pytest.mark.parametrize(
    "options", [{"steps": 400}, {"recipe": "paper", "steps": 600}], ids=["default", "paper"]
)
def test_ace_has_clearly_lower_balance_and_similarity_losses_than_tarnet(simulate, options):
    problem, last = simulate(), {}
    sample = prepare(problem.X, treatment=problem.t, outcome=problem.y)
    for name in ("ace", "tarnet"):
        model = ite_nets.create(name, **options)
        curves = last[name] = {}
        session = Session(
            on_scalar=lambda label, tag, v, _, to=curves: to.update({(label, tag): v})
        )
        model.fit_samples([model], [sample], session)
    for (label, tag), value in last["ace"].items():
        if tag in ("loss/balance", "loss/similarity"):
            assert value < 0.8 * last["tarnet"][label, tag], (label, tag)


def test_dragonnets_propensity_is_calibrated_at_five_percent_treated(simulate, quick):
    problem = simulate(3000, logit=-3.2)
    assert problem.t.mean() == pytest.approx(0.05, abs=0.01)
    model = problem.fit(quick("dragonnet", steps=500, batch_size=64))
    predicted, true = model.head_propensity(problem.X)[1], expit(-3.2 + 0.8 * problem.X.a)
    assert predicted.mean() == pytest.approx(problem.t.mean(), rel=0.1)
    thirds = pd.qcut(true, 3)
    np.testing.assert_allclose(
        predicted.groupby(thirds).mean(), true.groupby(thirds).mean(), atol=0.015
    )


@ite_nets.register_penalty("batch_recorder")
class BatchRecorder(Penalty):
    """Costs nothing, and keeps the batches that training shows it."""

    is_prior = False
    batches: ClassVar[list] = []

    def forward(self, forward):
        if self.training:
            self.batches.append(forward.batch)
        return 0 * forward.representation.sum((1, 2))


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("batch_size", [32, 100])
def test_no_batch_lacks_a_rare_arm(name, batch_size, simulate):
    problem = simulate(1000, logit=-3.75)
    assert problem.t.sum() <= 32
    options = {"encoder_widths": [8], "steps": 40, "batch_size": batch_size}
    model = ite_nets.create(name, recipe="paper", penalties={"batch_recorder": 1}, **options)
    BatchRecorder.batches.clear()
    # The outcome gives each row's arm away, whatever the batch says that it is.
    problem.fit(model, outcome=problem.y + 100 * problem.t)
    assert len(BatchRecorder.batches) >= 40
    for batch in BatchRecorder.batches:
        y, counts = batch.y[0, :, 0], batch.weights[0] > 0
        control, treated = (y[counts & (batch.arm == arm)] for arm in (0, 1))
        assert min(len(control), len(treated)) > 0
        assert treated.min() > control.max()
    assert np.isfinite(model.predict(problem.X)).all()


def test_the_outcomes_unit_does_not_matter(simulate, quick):
    problem = simulate()
    plain = problem.fit(quick("ace")).predict(problem.X)
    shifted = problem.fit(quick("ace"), outcome=1e9 + 1000 * problem.y).predict(problem.X)
    np.testing.assert_allclose(shifted / 1000, plain, atol=0.01)


def test_seeds_differ_and_the_global_random_state_is_untouched(simulate, quick):
    problem, state = simulate(), torch.get_rng_state()
    first, second = (problem.fit(quick("site", seed=seed)).predict(problem.X) for seed in (0, 1))
    assert not np.array_equal(first, second)
    assert torch.equal(state, torch.get_rng_state())


def test_a_category_of_many_levels_is_adjusted_for(quick):
    rng = np.random.default_rng(0)
    store, size = rng.integers(100, size=4000), rng.normal(size=100)
    t = rng.random(4000) < expit(size[store])
    X = pd.DataFrame({"store": [f"s{number}" for number in store], "age": rng.normal(size=4000)})
    y = 2 * size[store] + t + 0.5 * rng.normal(size=4000)
    assert y[t].mean() - y[~t].mean() > 2
    model = quick("ace", steps=400).fit(X, treatment=t, outcome=y)
    assert model.predict(X).mean() == pytest.approx(1, abs=0.15)


def test_a_diverged_variant_is_dropped(simulate, quick):
    problem, wild = simulate(), {"optimizer": "nesterov", "learning_rate": 1e9, "clip": 0.0}
    model = problem.fit(quick("tarnet", variants={"sound": {}, "wild": wild}))
    assert list(model.candidates().index) == ["sound"]
    with pytest.raises(InputError, match="diverged"):
        problem.fit(quick("tarnet", variants={"wild": wild}))


@pytest.mark.parametrize("seed", range(5))
def test_blend_weights_are_the_constrained_optimum(seed):
    rng = np.random.default_rng(seed)
    misses = rng.normal(size=50) + rng.normal(size=(4, 50)) * rng.uniform(0.1, 2, (4, 1))
    reference = minimize(
        lambda w: np.mean((w @ misses) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(simplex_least_squares(1e6 * misses), reference.x, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stepz": 5}, "Unknown option of ace 'stepz'"),
        ({"steps": 0}, "whole number above 0"),
        ({"learning_rate": "fast"}, "must be a number"),
        ({"encoder_widths": []}, "list of widths"),
        ({"head": "hydra"}, "per_arm, joint, dragonnet"),
        ({"penalties": {"wasserstein": -1}}, "weight of at least 0"),
        ({"penalties": {"mmd": {"weight": 1, "sigma": 2}}}, "weight, kernel, bandwidth"),
        ({"recipe": "papr"}, "default, paper"),
        ({"device": "tpu"}, "auto, cpu, cuda"),
    ],
)
def test_bad_settings_are_refused_at_once(options, message):
    with pytest.raises(InputError, match=message):
        ite_nets.create("ace", **options)
