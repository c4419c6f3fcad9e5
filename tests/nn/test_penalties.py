"""Each penalty against a slow, literal reading of its formula."""

import itertools

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from ite_nets.nn import HEADS, PENALTIES, Batch, Forward, HeadShape
from ite_nets.nn.layers import LayerStyle, with_members

WIDTH, MEMBERS = 6, 2


def stack(modules):
    states = [module.state_dict() for module in modules]
    return with_members(modules[0], {k: torch.cat([s[k] for s in states]) for k in states[0]})


def shape(arms=2):
    return HeadShape(WIDTH, (4,), arms, 1, LayerStyle())


def make_pass(seed, counts=(14, 6)):
    torch.manual_seed(seed)
    rows, arms = sum(counts), len(counts)
    arm = torch.arange(arms).repeat_interleave(torch.tensor(counts))
    weights = torch.rand(MEMBERS, rows) + 0.5
    weights /= weights.sum(1, keepdim=True)
    batch = Batch(
        x=torch.zeros(MEMBERS, rows, 1),
        y=torch.zeros(MEMBERS, rows, 1),
        weights=weights,
        factual_weights=weights,
        balanced_propensity=torch.rand(MEMBERS, rows, arms - 1),
        arm=arm,
        counts=counts,
        shares=(torch.rand(MEMBERS, arms) + 0.2).softmax(1),
    )
    representation = (0.4 * torch.randn(MEMBERS, rows, WIDTH) + 0.3 * arm[:, None]).requires_grad_()
    head = stack([HEADS["dragonnet"](shape(arms)) for _ in range(MEMBERS)])
    return Forward(batch, representation, torch.randn(MEMBERS, rows, 1), head)


def build(name, arms=2, **options):
    return stack([PENALTIES[name](shape(arms), **options) for _ in range(MEMBERS)])


def numbers(tensor):
    return tensor.detach().double().numpy()


def clouds(forward, member, arm=1):
    r, w = numbers(forward.representation[member]), numbers(forward.batch.weights[member])
    control, treated = (forward.batch.arm.numpy() == k for k in (0, arm))
    return w[control] / w[control].sum(), r[control], w[treated] / w[treated].sum(), r[treated]


def assert_matches(penalty, forward, reference, rel=1e-4):
    expected = [reference(member) for member in range(MEMBERS)]
    assert numbers(penalty(forward)) == pytest.approx(expected, rel=rel, abs=1e-6)


def similarity(a, b):
    return 0.75 * abs((a + b) / 2 - 0.5) - 0.5 * abs(a - b) + 0.5


def converged_sinkhorn(a, x, b, y):
    """The entropic cost and its plan."""
    cost, centre = cdist(x, y), a @ x
    blur = 0.1 * np.sqrt(a @ ((x - centre) ** 2).sum(1) + b @ ((y - centre) ** 2).sum(1))
    g = np.zeros(len(y))
    for _ in range(300):
        f = -blur * logsumexp((g - cost) / blur, b=b, axis=1)
        g = -blur * logsumexp((f - cost.T) / blur, b=a, axis=1)
    return a @ f + b @ g, np.outer(a, b) * np.exp((f[:, None] + g - cost) / blur)


@pytest.fixture(params=range(3))
def forward(request):
    return make_pass(request.param)


def test_wasserstein_is_the_entropic_transport_cost(forward):
    assert_matches(
        build("wasserstein"), forward, lambda m: converged_sinkhorn(*clouds(forward, m))[0], 0.01
    )


def test_wasserstein_is_just_above_exact_transport(forward):
    a, x, b, y = clouds(forward, 0)
    marginals = np.vstack(
        [np.kron(np.eye(len(a)), np.ones(len(b))), np.kron(np.ones(len(a)), np.eye(len(b)))]
    )
    exact = linprog(cdist(x, y).ravel(), A_eq=marginals, b_eq=np.r_[a, b]).fun
    assert exact < build("wasserstein")(forward)[0] < 1.2 * exact


def test_wasserstein_gradient_moves_points_along_the_plan(forward):
    a, x, b, y = clouds(forward, 0)
    pull = converged_sinkhorn(a, x, b, y)[1][..., None] * (x[:, None] - y) / cdist(x, y)[..., None]
    expected = np.vstack([pull.sum(1), -pull.sum(0)])
    build("wasserstein")(forward)[0].backward()
    gap = numbers(forward.representation.grad[0]) - expected
    assert np.linalg.norm(gap) < 0.15 * np.linalg.norm(expected)


def test_wasserstein_leaves_autograd_off(forward):
    with torch.no_grad():
        build("wasserstein")(forward)
        assert not torch.is_grad_enabled()


@pytest.mark.parametrize("counts", [(14, 6), (8, 5, 7)])
def test_linear_mmd_is_the_mean_squared_gap_from_the_control(counts):
    forward = make_pass(0, counts)

    def reference(member):
        pairs = [clouds(forward, member, arm) for arm in range(1, len(counts))]
        return np.mean([((a @ x - b @ y) ** 2).sum() for a, x, b, y in pairs])

    assert_matches(build("mmd", len(counts)), forward, reference)


@pytest.mark.parametrize("bandwidth", [0.8, None])
def test_rbf_mmd(forward, bandwidth):
    def reference(member):
        a, x, b, y = clouds(forward, member)
        sigma = bandwidth or np.quantile(cdist(x, y), 0.5, method="lower")

        def mean(u, p, v, q):
            pairs = [(i, j) for i in range(len(p)) for j in range(len(q)) if p is not q or i != j]
            kernel = [np.exp(-((p[i] - q[j]) ** 2).sum() / sigma**2) for i, j in pairs]
            return np.average(kernel, weights=[u[i] * v[j] for i, j in pairs])

        return mean(a, x, a, x) + mean(b, y, b, y) - 2 * mean(a, x, b, y)

    assert_matches(build("mmd", kernel="rbf", bandwidth=bandwidth), forward, reference)


def test_discrepancy(forward):
    def reference(member):
        a, x, b, y = clouds(forward, member)
        u = forward.batch.shares[member, 1].item()
        return abs(u - 0.5) + np.sqrt((u - 0.5) ** 2 + ((u * b @ y - (1 - u) * a @ x) ** 2).sum())

    assert_matches(build("discrepancy"), forward, reference)


@pytest.mark.parametrize("uniform", [False, True])
def test_similarity_kl_and_its_gradient(forward, uniform):
    penalty = build("similarity_kl", uniform=uniform)
    r = forward.representation.detach().double().requires_grad_()
    i, j = np.array(list(itertools.permutations(range(r.shape[1]), 2))).T
    e = numbers(forward.batch.balanced_propensity[..., 0])
    p = torch.tensor(softmax(similarity(e[:, i], e[:, j]) * (not uniform), axis=1))
    q = (-((r[:, i] - r[:, j]) ** 2).sum(2)).softmax(1)
    expected = (p * (p / q).log()).sum(1)
    assert_matches(penalty, forward, lambda member: expected[member].item())

    upstream = torch.tensor([1.0, 3.0])
    (expected * upstream).sum().backward()
    (penalty(forward) * upstream).sum().backward()
    np.testing.assert_allclose(forward.representation.grad, r.grad, atol=1e-6)


def mined(forward, member):
    e = numbers(forward.batch.balanced_propensity[member, :, 0])
    controls, treated = (np.flatnonzero(forward.batch.arm.numpy() == k) for k in (0, 1))
    i, j = (min(rows, key=lambda row: abs(e[row] - 0.5)) for rows in (treated, controls))
    k = max(controls, key=lambda row: abs(e[row] - e[i]))
    m = max(treated, key=lambda row: abs(e[row] - e[j]))
    near_k = min((row for row in controls if e[row] != e[k]), key=lambda row: abs(e[row] - e[k]))
    near_m = min((row for row in treated if e[row] != e[m]), key=lambda row: abs(e[row] - e[m]))
    return numbers(forward.representation[member]), e, (i, j, k, near_k, m, near_m)


def test_mpdm(forward):
    def reference(member):
        r, _, (i, j, k, _, m, _) = mined(forward, member)
        return (((r[i] + r[m]) / 2 - (r[j] + r[k]) / 2) ** 2).sum()

    assert_matches(build("mpdm"), forward, reference)


def test_pddm(forward):
    penalty = build("pddm")

    def reference(member):
        def dense(layer, v, elu=True):
            z = v @ numbers(layer.weight[member]) + numbers(layer.bias[member, 0])
            return np.where(z > 0, z, np.expm1(z)) if elu else z

        r, e, (i, j, k, near_k, m, near_m) = mined(forward, member)
        total = 0
        for a, b in [(k, near_k), (m, near_m), (k, m), (i, k), (j, m)]:
            d, c = (
                dense(penalty.difference, abs(r[a] - r[b])),
                dense(penalty.position, (r[a] + r[b]) / 2),
            )
            hidden = dense(penalty.joint, np.r_[d / np.linalg.norm(d), c / np.linalg.norm(c)])
            total += (dense(penalty.output, hidden, elu=False)[0] - similarity(e[a], e[b])) ** 2
        return total

    assert_matches(penalty, forward, reference)


def treated_chance(forward, member):
    layer = forward.head.treatment
    logits = numbers(forward.representation[member] @ layer.weight[member] + layer.bias[member])
    return softmax(logits + np.log(numbers(forward.batch.shares[member])), axis=1)[:, 1]


def test_propensity_loss(forward):
    def reference(member):
        g, t = treated_chance(forward, member), forward.batch.arm.numpy()
        return -numbers(forward.batch.weights[member]) @ (t * np.log(g) + (1 - t) * np.log(1 - g))

    assert_matches(build("propensity"), forward, reference)


def test_targeted_regularization(forward):
    penalty = build("targeted")
    penalty.epsilon.data[:, 0, 0] = torch.tensor([0.1, -0.2])

    def reference(member):
        g, t = (treated_chance(forward, member) + 0.01) / 1.02, forward.batch.arm.numpy()
        clever = t / g - (1 - t) / (1 - g)
        error = numbers(forward.residual[member, :, 0]) - penalty.epsilon[member].item() * clever
        return numbers(forward.batch.weights[member]) @ error**2

    assert_matches(penalty, forward, reference)


BUILT_IN = [
    "wasserstein",
    "mmd",
    "discrepancy",
    "similarity_kl",
    "pddm",
    "mpdm",
    "propensity",
    "targeted",
]


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_broken_member_leaves_the_other_alone(name):
    forward, penalty = make_pass(0, (8, 5, 7)), build(name, arms=3)
    before = penalty(forward)[0]
    forward.representation.data[1] = torch.nan
    assert penalty(forward)[0] == before


@pytest.mark.parametrize("name", BUILT_IN)
def test_coincident_points_have_finite_gradients(name):
    forward = make_pass(0)
    forward.representation.data.fill_(1.0)
    build(name)(forward).sum().backward()
    assert forward.representation.grad.isfinite().all()
