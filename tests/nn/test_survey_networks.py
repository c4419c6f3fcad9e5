"""The survey's and CATENets' networks: known effects, and formulas against literal readings."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.special import expit, softmax
from torch.distributions import Bernoulli, Categorical, Normal, kl_divergence
from torch.nn.functional import elu

import ite_nets
from ite_nets import InputError
from ite_nets.data.encoding.schema import prepare
from ite_nets.models.networks.column_roles import column_roles
from ite_nets.models.networks.members import build_members, split_rows
from ite_nets.nn.likelihood import Categorical as CategoricalLikelihood
from ite_nets.training.batches import Pool
from ite_nets.training.member import stack
from ite_nets.training.stacks import train
from ite_nets.training.store import Store

NETWORKS = [
    "perfect_match", "deep_treat", "scrnet", "cevae", "ganite",
    "dr_cfr", "snet", "flextenet", "offsetnet",
]  # fmt: skip
CPU = torch.device("cpu")
PLAIN = {"folds": 2, "variants": {"plain": {}}}

pytestmark = pytest.mark.filterwarnings("ignore::ite_nets.DataWarning")


def fit(name, X, t, y, steps=400, **options):
    model = ite_nets.create(name, steps=steps, **PLAIN | options)
    return model.fit(X, treatment=t, outcome=y, control=0)


def rmse(estimate, truth):
    return np.sqrt(np.mean((estimate - truth) ** 2))


def study_of(X, t, y, **options):
    return prepare(X, treatment=t, outcome=y, control=0, **options).study


def members_of(name, study, **options):
    recipe = ite_nets.create(name, **PLAIN | options).resolved_recipe()
    return build_members(study, recipe.variants(study), split_rows(study, recipe, 0), 2, 0)


def pool_of(members):
    network = stack(members)
    return Pool(Store(members, CPU), members, network, held_out=False)


def one_pass(name, study, **options):
    """A single member whose weights are all unlike their start, and its pass over a batch."""
    pool = pool_of(members_of(name, study, **options)[:1])
    generator = torch.Generator().manual_seed(0)
    for parameter in pool.network.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    for module in pool.network.regularized():
        module.weight.data *= getattr(module, "mask", 1)
    return pool.network, pool.network.factual(next(pool.draw(range(1))))[1]


@pytest.fixture(scope="module")
def roles():
    """A column for each role, and an effect that only `modifier` changes."""
    rng = np.random.default_rng(0)
    names = ["instrument", "confounder", "adjuster", "modifier", "irrelevant"]
    X = pd.DataFrame(rng.normal(size=(1000, 5)), columns=names)
    t = 1 * (rng.random(1000) < expit(X.instrument + X.confounder))
    effect = 1 + X.modifier.to_numpy()
    y = 1.5 * X.confounder + X.adjuster + t * effect + 0.5 * rng.normal(size=1000)
    assert y[t == 1].mean() - y[t == 0].mean() > 2
    return X, t.to_numpy(), y.to_numpy(), effect


@pytest.fixture(scope="module")
def mixed():
    """Three arms; two quantities, an indicator and a category of many levels."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    X = X.assign(flag=rng.integers(2, size=300), town=[f"t{k % 40}" for k in range(300)])
    t = rng.choice(3, 300, p=[0.5, 0.3, 0.2])
    return study_of(X, t, X.a + t + rng.normal(size=300), weights=rng.uniform(0.5, 2, 300))


@pytest.mark.parametrize("name", ["scrnet", "dr_cfr", "snet", "deep_treat", "ganite"])
def test_the_effect_is_found_among_columns_of_every_role(name, roles):
    X, t, y, effect = roles
    # A joint head is slow to learn an interaction with the arm.
    estimate = fit(name, X, t, y, 1000 if name == "deep_treat" else 400).predict(X)
    assert estimate.mean() == pytest.approx(effect.mean(), abs=0.15)
    assert rmse(estimate, effect) < 0.3


@pytest.mark.parametrize("name", ["offsetnet", "flextenet"])
def test_a_simple_effect_on_a_wavy_baseline_is_found_from_few_treated_rows(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    t, effect = 1 * (rng.random(2000) < expit(X[:, 0] / 2 - 2.5)), 1 + X[:, 1] / 2
    y = 2 * np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + t * effect + 0.3 * rng.normal(size=2000)
    assert t.mean() < 0.1
    model = fit(name, X, t, y, 600, bins=8, encoder_decay=4.0, head_decay=2.0)
    assert rmse(model.predict(X), effect) < effect.std() / 2


def test_perfect_match_finds_the_effects_of_three_confounded_arms():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2))
    t = (X[:, :1] * [0, 1, -1] + rng.gumbel(size=(900, 3))).argmax(1)
    effects = np.column_stack([np.zeros(900), 1 + X[:, 1], np.full(900, -2)])
    y = 2 * X[:, 0] + effects[np.arange(900), t] + 0.3 * rng.normal(size=900)
    model = fit("perfect_match", X, t, y)
    assert max(rmse(model.predict(X, arm=arm), effects[:, arm]) for arm in (1, 2)) < 0.25


def test_cevae_removes_bias_that_adjusting_for_noisy_proxies_leaves():
    rng = np.random.default_rng(0)
    z = rng.normal(size=3000)
    X = z[:, None] + 1.2 * rng.normal(size=(3000, 5))
    t = 1 * (rng.random(3000) < expit(1.5 * z))
    y = 2 * z + t + 0.5 * rng.normal(size=3000)
    one_factor = {"head_options": {"latent": 1, "column_spread": 0.7}}
    cevae = fit("cevae", X, t, y, 600, settings=one_factor).predict(X).mean()
    tarnet = fit("tarnet", X, t, y, 200).predict(X).mean()
    assert tarnet - 1 > 0.45
    assert abs(cevae - 1) < 0.25


def test_matches_are_training_rows_near_in_propensity_and_balance_the_batch(roles):
    X, t, y, _ = roles
    member = members_of("perfect_match", study_of(X, t, y))[0]
    member.study = replace(member.study, x=np.float32(np.arange(1000))[:, None])
    batches = list(pool_of([member]).draw(range(30)))
    rows = torch.cat([batch.x[..., 0] for batch in batches]).long().numpy().reshape(30, 2, -1)
    assert set(rows.ravel()) <= set(member.train)
    assert (t[rows] == np.arange(2)[:, None]).all()
    propensity = member.balanced_propensity[:, 0]
    controls = member.arm_counts()[0][0]
    for called, arm in ((rows[:, 0, :controls], 1), (rows[:, 1, controls:], 0)):
        matches = rows[:, 1, :controls] if arm else rows[:, 0, controls:]
        pool = propensity[member.train[t[member.train] == arm]]
        low, high = np.sort([propensity[called].ravel(), propensity[matches].ravel()], axis=0)
        between = ((pool > low[:, None]) & (pool < high[:, None])).sum(1)
        # Beyond the ends of the other arm, all six neighbours lie on one side.
        assert np.mean(between < 3) > 0.8
        assert between.max() < 6
    confounder = X.confounder.to_numpy()
    assert confounder[t == 1].mean() - confounder[t == 0].mean() > 0.6
    assert abs(confounder[rows[:, 1]].mean() - confounder[rows[:, 0]].mean()) < 0.15


def test_matching_spreads_over_rows_that_tie_in_propensity():
    rng = np.random.default_rng(0)
    t = np.arange(1000) % 5 == 0
    study = study_of(rng.integers(2, size=(1000, 1)), 1 * t, np.arange(1000.0))
    batches = pool_of(members_of("perfect_match", study)[:1]).draw(range(100))
    uses = np.unique([batch.by_arm(batch.y)[1] for batch in batches], return_counts=True)[1]
    assert uses.max() < 2.5 * uses.mean()


def test_columns_get_their_roles_and_scrnet_ignores_the_dropped_ones(roles):
    X, t, y, _ = roles
    found = column_roles(study_of(X, t, y), np.arange(1000), 0.01)
    assert list(X.columns[found.confounders]) == ["confounder"]
    assert list(X.columns[found.adjusters]) == ["adjuster", "modifier"]
    strict = {"encoder_options": {"significance": 0.001}}
    model = fit("scrnet", X, t, y, 30, bins=4, settings=strict)
    changed = X.assign(instrument=-X.instrument, irrelevant=0.0)
    np.testing.assert_array_equal(model.predict(changed), model.predict(X))


def test_copied_bent_and_multiplied_columns_are_kept_and_noise_at_the_tests_level():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 105))
    X[:, 1] = X[:, 0] + 1e-3 * rng.normal(size=1000)
    t = 1 * (rng.random(1000) < expit(X[:, 0]))
    y = X[:, 0] + X[:, 2] ** 2 + 2 * X[:, 3] * X[:, 4] + 0.5 * rng.normal(size=1000)
    confounders, adjusters = column_roles(study_of(X, t, y), np.arange(1000), 0.05)
    assert confounders[:2].any()
    assert (confounders | adjusters)[2:5].all()
    assert (confounders | adjusters)[5:].mean() < 0.2


def test_no_outcome_moves_deep_treats_encoder(mixed):
    shuffled = replace(mixed, y=mixed.y[::-1].copy())
    first, second = (members_of("deep_treat", s, steps=20, clip=0.0)[0] for s in (mixed, shuffled))
    train([first, second], CPU)
    torch.testing.assert_close(*(m.network.encoder.state_dict() for m in (first, second)))


def test_deep_treats_confusion_moves_only_the_code_and_its_classifier_only_learns(mixed):
    network, forward = one_pass("deep_treat", mixed)
    batch, penalty = forward.batch, network.penalties["treatment_confusion"]
    code, weight = forward.representation, penalty.classifier.weight
    probabilities = Categorical(logits=(penalty.classifier(code) + batch.shares.log())[0])
    confusion = -batch.weights[0] @ probabilities.logits @ batch.shares[0]
    cross_entropy = -batch.weights[0] @ probabilities.log_prob(batch.arm)
    value = penalty(forward)[0]
    torch.testing.assert_close(value, confusion)
    assert_same_gradient(value, confusion, code)
    assert_same_gradient(value, cross_entropy, weight)


def assert_same_gradient(first, second, tensor):
    gradients = (torch.autograd.grad(v, tensor, retain_graph=True) for v in (first, second))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_cevaes_bound_is_the_sum_of_its_log_densities(mixed):
    network, forward = one_pass("cevae", mixed)
    head, batch, rows = network.head, forward.batch, torch.arange(len(forward.batch.arm))
    x, y = batch.x[0], batch.y[0]
    hidden = elu(head.evidence(torch.cat([forward.representation, batch.y], 2)))
    mean, raw = head.posterior(hidden)[0, rows, batch.arm].chunk(2, 1)
    z = mean[None] + raw.sigmoid() * batch.noise
    quantities, flag, town = head.decoder.body(z)[0].split([2, 1, 41], 1)
    outcome = head.outcomes(z)[0, rows, batch.arm]
    bound = (
        Normal(quantities, head.decoder.log_spread[0].exp()).log_prob(x[:, :2]).sum(1)
        + Bernoulli(logits=flag[:, 0]).log_prob((x[:, 2] > 0).float())
        + Categorical(logits=town).log_prob(x[:, 3].long())
        + Categorical(logits=head.assignment(z)[0] + batch.shares.log()).log_prob(batch.arm)
        + Normal(outcome, (head.log_unexplained / 2).exp()).log_prob(y)[:, 0]
        - kl_divergence(Normal(mean, raw.sigmoid()), Normal(0.0, 1.0)).sum(1)
    )
    three_gaussians = 3 * np.log(2 * np.pi)
    expected = batch.weights @ (-2 * bound - three_gaussians)
    torch.testing.assert_close(network.penalties["evidence_bound"](forward), expected)


@torch.no_grad()
def test_cevae_predicts_the_mean_over_sampled_arms_outcomes_and_latents(mixed):
    network, forward = one_pass("cevae", mixed, settings={"head_options": {"draws": 100}})
    head, draws = network.head, torch.arange(20_000)
    code = forward.representation[:, :1].expand(-1, len(draws), -1)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        arm = Categorical(logits=head.log_propensity(code, network.shares)[0]).sample()
        y = Normal(head(code)[:, draws, arm], 1.0).sample()
        posterior = head.posterior(elu(head.evidence(torch.cat([code, y], 2))))
        mean, raw = posterior[:, draws, arm].chunk(2, 2)
        sampled = head.outcomes(Normal(mean, raw.sigmoid()).sample()).mean(1)
    predicted = head.expected(code[:, :1], network.likelihood, network.shares)[:, 0]
    torch.testing.assert_close(predicted, sampled, atol=0.05, rtol=0)


def test_ganites_three_networks_each_follow_their_own_loss(mixed):
    options = {
        "settings": {"head_options": {"anchored": False}},
        "penalties": {"adversarial_imputation": {"alpha": 0.3}},
    }
    network, forward = one_pass("ganite", mixed, **options)
    head, batch, code = network.head, forward.batch, forward.representation
    weights, y, is_real = batch.weights[0], batch.y[0], torch.eye(3, dtype=torch.bool)[batch.arm]
    generated = head.generate(code, batch, network.likelihood)[0][0, ..., 0]
    completed = torch.where(is_real, y, generated)
    logits = head.discriminator(torch.cat([code[..., head.judging.units], completed[None]], 2))
    guessing = -weights @ Categorical(logits=logits[0] + batch.shares.log()).log_prob(batch.arm)
    supervised = weights @ (generated[is_real] - y[:, 0]).square()
    inference = weights @ (head(code)[0, ..., 0] - completed.detach()).square().sum(1)
    total = (network.factual(batch)[0] + network.penalties["adversarial_imputation"](forward))[0]
    assert_same_gradient(total, guessing, head.discriminator.layers[0].weight)
    assert_same_gradient(total, supervised - 0.3 * guessing, head.correction.layers[0].weight)
    assert_same_gradient(total, inference, head.arms[1].layers[0].weight)


@pytest.mark.parametrize("probabilities", [[0.3], [0.2, 0.5, 0.3]])
def test_sampled_classes_have_their_probabilities(probabilities):
    likelihood = CategoricalLikelihood(len(probabilities), posterior=True)
    normal = torch.tensor(stats.norm.ppf((np.arange(1000) + 0.5) / 1000))[None, :, None]
    drawn = likelihood.sample(torch.tensor(probabilities).expand(1, 1000, -1), normal)
    assert drawn.mean(1)[0].tolist() == pytest.approx(probabilities, abs=1e-3)


def test_noise_is_normal_and_fixed_by_the_member_and_the_step(mixed):
    members = members_of("cevae", mixed)
    noise = torch.stack([batch.noise for batch in pool_of(members).draw(range(40))])
    assert torch.equal(next(pool_of(members[1:]).draw(range(7, 8))).noise[0], noise[7, 1])
    assert stats.kstest(noise[..., 0].ravel(), "norm").pvalue > 0.01
    for axis in range(3):
        first, second = noise.movedim(axis, 0)[:2].flatten(1)
        assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_dr_cfrs_row_weights_follow_the_formula(roles):
    network, forward = one_pass("dr_cfr", study_of(*roles[:3]))
    batch, head, code = forward.batch, network.head, forward.representation
    t, shares = batch.arm.numpy(), batch.shares[0].numpy()
    logits = head.density_ratios(code[..., head.confounders.units])[0].detach().numpy()
    own = softmax(logits + np.log(shares), axis=1)[np.arange(len(t)), t]
    omega = 1 + shares[t] / shares[1 - t] * (1 - own) / own
    weights = head.factual_weights(code, batch) / batch.weights
    np.testing.assert_allclose(weights[0], np.minimum(omega / 2, 10), rtol=1e-4)


def factors_read(output, network, code):
    gradient = torch.autograd.grad(output.square().sum(), code)[0]
    return {(f.name, f.arm) for f in network.encoder.factors if gradient[..., f.units].any()}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dr_cfr", {("confounding", None), ("outcome", None)}),
        ("snet", {("confounding", None), ("outcome", None), ("private", 2)}),
        ("offsetnet", {("outcome", None), ("offset", 2)}),
        ("flextenet", {("shared", None), ("private", 2)}),
        ("ganite", {("outcome", None)}),
    ],
)
def test_heads_read_only_their_factors(name, expected, mixed):
    network, forward = one_pass(name, mixed)
    head, code = network.head, forward.representation
    assert factors_read(head(code)[:, :, 2], network, code) == expected
    if name in ("dr_cfr", "snet"):
        read = factors_read(head.log_propensity(code, network.shares), network, code)
        assert read == {("confounding", None), ("treatment", None)}


def test_snets_factors_are_separate_networks_and_its_penalty_follows_the_formula(mixed):
    network, forward = one_pass("snet", mixed, normalize=True)
    body, gate = network.encoder.body, network.encoder.gate.weight
    first = body.layers[0].weight
    for factor, inner in zip(body.factors, body.layouts[0], strict=True):
        output = forward.representation[..., factor.units].sum()
        used = torch.autograd.grad(output, first, retain_graph=True)[0].any(1)[0]
        assert used[inner.units].sum() == used.sum() == inner.width
    uses = [(first * gate)[0, :, factor.units].abs().sum(1) for factor in body.layouts[0]]
    expected = sum(a @ b for a, b in itertools.combinations(uses, 2))
    torch.testing.assert_close(network.penalties["input_orthogonality"](forward)[0], expected)


def test_flextenet_and_its_penalty_follow_the_formulas(roles):
    study, options = study_of(*roles[:3]), {"gate": 0.0, "head_widths": [16]}
    start = members_of("flextenet", study, **options)[0].network(torch.tensor(study.x)[None])
    torch.testing.assert_close(start[:, :, 0], start[:, :, 1], atol=1e-5, rtol=0)

    network, forward = one_pass("flextenet", study, **options)
    layers = [*network.encoder.body.layers, network.head.output]
    layouts = [[f.units for f in fs] for fs in [*network.encoder.body.layouts, network.head.parts]]
    shared, private, penalty, before = forward.batch.x[0], None, 0, [slice(None)]
    for layer, units in zip(layers, layouts, strict=True):
        weight, bias = layer.weight[0], layer.bias[0]
        from_shared = [weight[before[0], part] for part in units]
        parts = [shared @ w + bias[:, part] for w, part in zip(from_shared, units, strict=True)]
        for arm in (1, 2):
            penalty += (from_shared[0].T @ from_shared[arm]).square().sum()
            if private is not None:
                parts[arm] = parts[arm] + private[arm - 1] @ weight[before[arm], units[arm]]
        if private is None:
            penalty += (from_shared[1].T @ from_shared[2]).square().sum()
        (shared, *private), before = map(elu, parts), units
    scores = torch.stack([parts[0] + parts[1], parts[0] + parts[2]], dim=1)
    torch.testing.assert_close(network.head(forward.representation)[0], scores)
    torch.testing.assert_close(network.penalties["subspace_orthogonality"](forward)[0], penalty)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_saved_model_is_fine_tuned_on_few_rows_with_other_columns(name, simulate, tmp_path):
    large, small = simulate(800), simulate(80, seed=1)
    source = fit(name, large.X, large.t, large.y, 250, bins=2)
    source.save(tmp_path / "model", records=False)
    loaded = ite_nets.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(large.X), source.predict(large.X))
    loaded.set_params(steps=100)
    X = small.X.assign(extra=np.random.default_rng(0).normal(size=80))
    tuned = loaded.finetune(X, treatment=small.t, outcome=small.y + small.t)
    assert tuned.best_.candidates().weight.drop("plain").sum() > 0.5
    error = rmse(tuned.predict(large.X.assign(extra=0.0)), large.effect + 1)
    assert error < large.error(source) + 0.3
    tuned.save(tmp_path / "tuned", records=False)
    np.testing.assert_array_equal(ite_nets.load(tmp_path / "tuned").predict(X), tuned.predict(X))


@pytest.mark.parametrize("name", NETWORKS)
def test_fine_tuning_takes_a_new_arm_or_says_why_not(name, simulate):
    old, new = simulate(100), simulate(100, seed=1)
    source = fit(name, old.X, old.t, old.y, 3)
    options = {"treatment": np.arange(100) % 3, "outcome": new.y}
    if name in ("snet", "flextenet", "offsetnet"):
        with pytest.raises(InputError, match="same arms and control"):
            source.finetune(new.X, **options)
    else:
        assert np.isfinite(source.finetune(new.X, **options).predict(new.X, arm=2)).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tarnet", {"head": "snet"}, "encoder with the factor confounding"),
        ("tarnet", {"head": "cevae"}, "needs the option latent"),
        ("tarnet", {"penalties": {"evidence_bound": 1}}, "needs the cevae head"),
        ("tarnet", {"settings": {"encoder_options": {"shares": {}}}}, "plain encoder"),
        ("dr_cfr", {"penalties": {"mmd": {"factor": "noise"}}}, "has confounding, outcome"),
        ("snet", {"settings": {"encoder_options": {"shares": {"private": 0}}}}, "above 0"),
        ("snet", {"settings": {"encoder_options": {"widths": 3}}}, "shares, decays"),
        ("scrnet", {"settings": {"encoder_options": {"significance": 2}}}, "significance"),
        ("cevae", {"settings": {"head_options": {"latent": 0}}}, "latent must be"),
        ("ganite", {"penalties": {"adversarial_imputation": {"alpha": -1}}}, "alpha must be"),
        ("perfect_match", {"settings": {"match_neighbours": 1.5}}, "whole number"),
    ],
)
def test_parts_that_do_not_fit_are_refused_at_once(name, options, message):
    with pytest.raises(InputError, match=message):
        ite_nets.create(name, **options)
