"""Members are independent of each other, of held-out outcomes and of interruptions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ite_nets
from ite_nets.data.encoding.schema import prepare
from ite_nets.models.networks import ensemble
from ite_nets.models.networks.members import build_members, split_rows
from ite_nets.nn.heads import PerArmHead
from ite_nets.training.batches import Pool
from ite_nets.training.devices import fastest_products
from ite_nets.training.member import stack
from ite_nets.training.module import StackModule
from ite_nets.training.session import Session
from ite_nets.training.stacks import group_into_stacks, train
from ite_nets.training.store import Store

CPU = torch.device("cpu")
METHODS = [
    "ace", "site", "dragonnet", "bnn", "cfr_mmd", "perfect_match", "deep_treat", "scrnet", "cevae",
    "ganite", "dr_cfr", "snet", "flextenet", "offsetnet",
]  # fmt: skip
SMALL_PAPER = {"recipe": "paper", "encoder_widths": [8], "head_widths": [4], "check_every": 10}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def study(simulate):
    problem = simulate(200, logit=-1)
    weights = np.random.default_rng(0).uniform(0.5, 2, 200)
    return prepare(problem.X, treatment=problem.t, outcome=problem.y, weights=weights).study


def members_of(study, name="ace", seed=0, **options):
    recipe = ite_nets.create(name, **{"steps": 30, **options}).resolved_recipe()
    fold = split_rows(study, recipe, seed)
    return build_members(study, recipe.variants(study), fold, recipe.folds, seed)


def assert_same(first, second, atol=0.0):
    torch.testing.assert_close(
        first.network.state_dict(), second.network.state_dict(), atol=atol, rtol=atol
    )


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("options", [{}, SMALL_PAPER], ids=["default", "paper"])
def test_a_member_trains_the_same_alone_as_in_a_stack(study, name, options):
    other = replace(study, y=100 * study.y**2)
    together = [*members_of(other, name, 1, **options), *members_of(study, name, **options)]
    alone = members_of(study, name, **options)[-1]
    assert all(len(stack) > 1 for stack in group_into_stacks(together, CPU))
    train([m for m in together if m.label == alone.label], CPU)
    train([alone], CPU)
    x = torch.tensor(study.x)[None]
    torch.testing.assert_close(alone.network(x), together[-1].network(x), atol=2e-3, rtol=0)


def test_a_diverging_member_harms_no_other(study):
    healthy, harmed = members_of(study)[:2], members_of(study)[:2]
    harmed[1].network.encoder.body.layers[0].weight.data.fill_(torch.nan)
    train(healthy, CPU)
    train(harmed, CPU)
    assert_same(healthy[0], harmed[0])


def test_no_held_out_outcome_reaches_a_member_or_its_scaling(study):
    before = members_of(study)
    y = study.y.copy()
    y[before[0].held_out] = 1e6
    after = members_of(replace(study, y=y))
    train(before, CPU)
    train(after, CPU)
    for old, new in zip(before, after, strict=True):
        if np.array_equal(old.held_out, before[0].held_out):
            assert_same(old, new)
        else:
            assert new.network.likelihood.scale > 1000


def test_penalty_weights_differ_within_one_stack(study):
    weak, strong = (members_of(study, penalties={"wasserstein": w})[0] for w in (0.01, 30.0))
    assert len(group_into_stacks([weak, strong], CPU)) == 1
    train([weak, strong], CPU)
    x = torch.tensor(study.x)[None]
    spreads = [member.network.encoder(x).std(1).norm() for member in (weak, strong)]
    assert spreads[1] < spreads[0] / 2


def test_a_penalty_scale_of_zero_builds_only_the_terms_that_fit_data(study):
    variants = {"off": {"penalty_scale": 0.0}, "on": {}}
    members = members_of(study, "dragonnet", penalties={"pddm": 1.0}, variants=variants)
    assert list(members[0].network.penalties) == ["propensity", "targeted"]
    assert list(members[-1].network.penalties) == ["propensity", "targeted", "pddm"]


def test_repeats_share_a_start_but_not_its_values(study):
    first, second, untouched = (members_of(replace(study, y=k * study.y))[0] for k in (1, 9, 1))
    assert first.template is second.template
    assert second.network.likelihood.scale == pytest.approx(9 * first.network.likelihood.scale)
    first.network.encoder.gate.weight.data.zero_()
    train([second], CPU)
    assert_same(untouched, members_of(study)[0])
    assert untouched.network.encoder.gate.weight.all()


def test_a_head_registered_again_is_built_anew(study):
    held = []
    for _ in range(2):
        head = ite_nets.register_head("registered_twice")(type("Own", (PerArmHead,), {}))
        held += members_of(study, head="registered_twice")
        assert type(held[-1].network.head) is head


def pools(members, device=CPU):
    network = stack(members).to(device)
    store = Store(members, device)
    return network, *(Pool(store, members, network, held_out=h) for h in (False, True))


def test_batches_visit_every_row_equally_and_weigh_to_population_means(study):
    member = members_of(replace(study, x=np.float32(np.arange(200))[:, None].repeat(3, 1)))[0]
    batches = list(pools([member])[1].draw(range(400)))
    rows = torch.cat([batch.x[0, :, 0] for batch in batches]).long().numpy()
    assert set(rows) == set(member.train)
    for arm in (0, 1):
        assert np.ptp(np.unique(rows[study.arm[rows] == arm], return_counts=True)[1]) <= 1
    treated_share = np.mean([batch.weights[0] @ batch.arm.float() for batch in batches])
    expected = np.average(study.arm[member.train], weights=study.weights[member.train])
    assert treated_share == pytest.approx(expected, rel=0.01)


def test_the_paper_recipe_keeps_natural_arm_shares_and_cfr_weights(study):
    member = members_of(study, recipe="paper")[0]
    assert len(member.held_out) == 60
    pool = pools([member])[1]
    assert pool.counts[1] == round(100 * study.arm.mean()) == 100 - pool.counts[0]
    whole = pool.whole
    assert [block.sum().item() for block in whole.by_arm(whole.factual_weights)] == pytest.approx(
        [0.5, 0.5], abs=1e-4
    )


def test_priors_added_by_hand_are_the_gradients_of_the_priors(study):
    for module in members_of(study)[0].network.regularized():
        by_hand = torch.zeros_like(module.weight)
        module.add_prior_gradient(by_hand)
        torch.testing.assert_close(by_hand, *torch.autograd.grad(module.prior(), module.weight))


def test_keep_best_ends_on_the_lowest_held_out_objective(study):
    noise = replace(study, y=np.random.default_rng(0).normal(size=200))
    options = {"encoder_widths": [64, 64], "steps": 400, "learning_rate": 0.01, "check_every": 100}
    [member], curve = members_of(noise, "tarnet", recipe="paper", **options), {}

    def record(label, tag, value, step):
        if tag == "held_out/factual" and step:
            curve[step] = value

    train([member], CPU, Session(on_scalar=record))
    network, _, held_out = pools([member])
    assert min(curve.values()) < curve[400]
    assert network.factual(held_out.whole)[0].item() == pytest.approx(min(curve.values()), rel=1e-4)


def test_the_look_at_held_out_rows_is_not_in_training_mode(study):
    @ite_nets.register_head("counting")
    class Counting(PerArmHead):
        def __init__(self, shape):
            super().__init__(shape)
            self.register_buffer("passes", torch.zeros(1))

        def factual(self, representation, batch):
            self.passes += self.training
            return super().factual(representation, batch)

    [member] = members_of(study, "tarnet", head="counting", **SMALL_PAPER)
    train([member], CPU)
    assert member.network.head.passes == 30


@pytest.mark.parametrize("options", [{"check_every": 10}, SMALL_PAPER], ids=["default", "paper"])
def test_an_interrupted_fit_resumes_to_the_same_weights(study, tmp_path, options, monkeypatch):
    whole, shares = members_of(study, **options), []
    train(whole, CPU)

    def interrupt(share):
        if share > 0.75:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(members_of(study, **options), CPU, Session(tmp_path, 0, interrupt))
    resumed, steps, step = members_of(study, **options), [], StackModule.step
    monkeypatch.setattr(StackModule, "step", lambda *arguments: steps.append(step(*arguments)))
    session = Session(tmp_path, 0, shares.append)
    assert session.seconds() >= float((tmp_path / "seconds.txt").read_text()) > 0
    train(resumed, CPU, session)
    assert len(steps) < 30 * len({member.label for member in whole}) / 2
    assert shares[-1] == 1
    for first, second in zip(whole, resumed, strict=True):
        assert_same(first, second)


def test_a_surrounding_slurm_job_is_ignored(study, monkeypatch):
    alone, in_job = members_of(study, steps=2)[:1], members_of(study, steps=2)[:1]
    train(alone, CPU)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    train(in_job, CPU)
    assert_same(*alone, *in_job)


class OneDevice(TorchDispatchMode):
    """Meta tensors have no values to read back. This also keeps them from the CPU's, but for the
    scalars, copies and indices that CUDA takes from it. Within a step, it takes only scalars."""

    MAY_MIX = (torch.ops.aten.copy_.default, torch.ops.aten.index.Tensor)

    def __init__(self, *, is_step):
        super().__init__()
        self.is_step = is_step

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        if any(tensor.is_cpu and tensor.dim() for tensor in tensors):
            assert not self.is_step, f"{func} runs on the host"
            assert func in self.MAY_MIX or all(t.is_cpu for t in tensors), f"{func} mixes devices"
        if func is torch.ops.aten._fused_adam_.tensor_lr:
            # It has no meta kernel. CUDA's needs one layout for weights, gradients and moments.
            assert all(tensor.is_meta and tensor.is_contiguous() for tensor in tensors)
            return None
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", METHODS)
def test_training_and_prediction_stay_on_the_device(mixed_study, plan, name):
    members = plan(mixed_study, name, keep_best=True)
    network, train_pool, held_out = pools(members, torch.device("meta"))
    module = StackModule(network.train(), members[0].stages[0], train_pool, held_out)
    with OneDevice(is_step=True):
        module.training_step(range(1))
    assert module.optimizer.state
    with OneDevice(is_step=False), torch.no_grad():
        module.on_train_epoch_end()
        if name in ("ace", "cevae"):  # What follows is slow, and differs little between methods.
            assert all(value.is_meta for value in module.measure().values())
        assert network.eval()(held_out.whole.x).is_meta


@pytest.mark.parametrize("tf32", [False, True])
def test_tf32_reaches_the_layers_but_no_distance(study, tf32):
    precisions, before = [], torch.backends.cuda.matmul.fp32_precision

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "bmm" in str(func):
                precisions.append(torch.backends.cuda.matmul.fp32_precision)
            return func(*args, **(kwargs or {}))

    members = members_of(study, tf32=tf32, optimizer="nesterov")[:2]
    network, train_pool, held_out = pools(members, torch.device("meta"))
    module = StackModule(network, members[0].stages[0], train_pool, held_out)
    with Products():
        module.training_step(range(1))
    # Three products a layer, but the first needs no gradient for its inputs.
    assert precisions.count("tf32") == tf32 * (3 * len(module.layers) - 1)
    assert precisions.count(before) > 4
    assert torch.backends.cuda.matmul.fp32_precision == before


@needs_gpu
@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("options", [{}, SMALL_PAPER], ids=["default", "paper"])
def test_cuda_agrees_with_the_cpu(study, name, options, tmp_path):
    on_cpu, on_gpu = members_of(study, name, **options), members_of(study, name, **options)
    train(on_cpu, CPU)
    train(on_gpu, torch.device("cuda", 0), Session(tmp_path, 0, on_scalar=lambda *_: None))
    x = torch.tensor(study.x)[None]
    torch.testing.assert_close(on_cpu[0].network(x), on_gpu[0].network(x), atol=0.05, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("name", ["ace", "auto"])
def test_a_fine_tuned_model_moves_to_the_cpu(name, device, simulate, tmp_path, monkeypatch):
    monkeypatch.setattr(ensemble, "ROWS_WORTH_A_GPU", 0)
    problem, small = simulate(300), {"steps": 12, "folds": 2, "variants": {"only": {"bins": 3}}}
    model = problem.fit(ite_nets.create(name, device=device, **small))
    tuned = model.finetune(problem.X + 0.1, treatment=problem.t, outcome=problem.y)
    tuned.save(tmp_path / "model", records=False)
    loaded = ite_nets.load(tmp_path / "model").set_params(device="cpu")
    # Rounding can move a row across one of auto's thresholds.
    assert np.sum(abs(loaded.predict(problem.X) - tuned.predict(problem.X)) < 1e-4) >= 298


def test_the_fastest_products_are_still_float32():
    a, b = torch.randn(2, 4, 100, 100)
    with fastest_products():
        product = a @ b
    torch.testing.assert_close(product.double(), a.double() @ b.double(), atol=1e-4, rtol=0)
