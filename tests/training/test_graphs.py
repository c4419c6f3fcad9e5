"""Replayed steps give the eager ones' weights. On a CPU, a tape of operations plays the graph."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ite_nets
from ite_nets.config import choices, read_config
from ite_nets.nn import Penalty
from ite_nets.training import cuda_graphs, devices, module, stacks
from ite_nets.training.session import Session
from ite_nets.training.stacks import train

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
NETWORKS = [name for name in choices("model") if "head" in read_config("model", name)]
PAPER = {"recipe": "paper", "encoder_widths": [8], "head_widths": [4], "variants": {"paper": {}}}
WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "repeat_interleave")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Tape(TorchDispatchMode):
    """Like a CUDA graph, it keeps tensors' addresses and shapes and the values of Python numbers,
    refuses to talk to the host, and leaves no trace of the step that it records."""

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace != "aten":
            return func(*args, **kwargs)
        assert not any(name in str(func) for name in WAITING), f"{func} reads the device"
        if func is torch.ops.aten.lift_fresh.default:
            assert args[0].dim() == 0, "a tensor is built on the host"
        if func is torch.ops.aten.index.Tensor:
            assert all(i is None or i.dtype != torch.bool for i in args[1]), "a shape varies"
        arguments = func._schema.arguments
        given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
        for argument in arguments:
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(t, t.clone()) for t in tree_leaves(given[argument.name])]
        result = func(*args, **kwargs)
        if not func.is_view:
            self.calls.append((func, args, kwargs, result))
        return result

    @torch.no_grad()
    def undo(self):
        for tensor, before in reversed(self.overwritten):
            tensor.data.copy_(before)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for func, args, kwargs, result in self.calls:
            fresh = func(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if old is not new:
                    old.data.copy_(new)


class TapeRecorder:
    def __init__(self):
        self.tapes = []

    def run(self, work):
        work()

    def record(self, work):
        with Tape() as tape:
            work()
        tape.undo()
        self.tapes.append(tape)
        return tape.replay


@pytest.fixture
def recorder(monkeypatch):
    recorder = TapeRecorder()
    monkeypatch.setattr(module, "recorder_for", lambda device: recorder)
    return recorder


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_replayed_steps_equal_eager_ones(mixed_study, plan, assert_alike, recorder, name, recipe):
    study, options = mixed_study, {}
    if recipe == "paper":
        study, options = replace(study, y=1.0 * (study.y > 0), classes=2), PAPER
    eager, replayed = plan(study, name, **options), plan(study, name, **options)
    train(eager, CPU, Session(cuda_graphs=False))
    assert not recorder.tapes
    train(replayed, CPU)
    assert_alike(eager, replayed)
    has_pairs = any(penalty.pairwise for penalty in eager[0].network.penalties.values())
    stages = [stage for stage in eager[0].stages if stage.optimizer == "adam"]
    kinds = len(stages) * (1 + has_pairs)
    assert [tape.replays for tape in recorder.tapes] == kinds * [
        12 // (1 + has_pairs) - cuda_graphs.EAGER_STEPS
    ]


def interrupt_and_resume(members, device, folder):
    def interrupt(share):
        if share > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(members, device, Session(folder, 0, interrupt))
    train(members, device, Session(folder, 0))


def test_a_resumed_fit_is_captured_anew(mixed_study, plan, assert_alike, recorder, tmp_path):
    whole, resumed = (plan(mixed_study, "site", steps=30, keep_best=True) for _ in range(2))
    train(whole, CPU, Session(cuda_graphs=False))
    interrupt_and_resume(resumed, CPU, tmp_path)
    assert len(recorder.tapes) == 4
    assert_alike(whole, resumed)


@ite_nets.register_penalty("graph_test_spread")
class Spread(Penalty):
    def forward(self, forward):
        return forward.representation.square().mean((1, 2))


def test_other_optimisers_and_users_layers_run_eagerly(mixed_study, plan, recorder, monkeypatch):
    own = {"penalties": {"graph_test_spread": 0.1}}
    train(plan(mixed_study, "tarnet", optimizer="nesterov"), CPU)
    train(plan(mixed_study, "tarnet", **own), CPU)
    assert not recorder.tapes
    monkeypatch.setattr(Spread, "capturable", True, raising=False)
    train(plan(mixed_study, "tarnet", **own), CPU)
    assert recorder.tapes


def test_a_failed_capture_falls_back(mixed_study, plan, assert_alike, recorder):
    def refuse(work):
        raise RuntimeError("not permitted when stream is capturing")

    eager, fallen, recorder.record = plan(mixed_study), plan(mixed_study), refuse
    train(eager, CPU, Session(cuda_graphs=False))
    with pytest.warns(UserWarning, match="without a CUDA graph") as caught:
        train(fallen, CPU)
    assert len(caught) == 1
    assert_alike(eager, fallen)


def test_stacks_split_to_fit_free_memory(mixed_study, plan, monkeypatch):
    members = plan(mixed_study, folds=12)
    each = stacks.peak_bytes(members[0])
    monkeypatch.setattr(devices, "free_memory", lambda device: 100 * each)
    assert len(stacks.group_into_stacks(members, GPU)) == 1
    monkeypatch.setattr(devices, "free_memory", lambda device: 10 * each)
    sizes = [len(stack) for stack in stacks.group_into_stacks(members, GPU)]
    assert sum(sizes) == 12 and 1 < max(sizes) <= 5


@needs_gpu
@pytest.mark.filterwarnings("error:Training without a CUDA graph")
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("options", [{}, PAPER], ids=["default", "paper"])
def test_cuda_graphs_equal_eager_cuda(mixed_study, plan, assert_alike, name, options):
    eager, replayed = plan(mixed_study, name, **options), plan(mixed_study, name, **options)
    train(eager, GPU, Session(cuda_graphs=False))
    train(replayed, GPU)
    # Atomic additions in the backward pass leave the order of sums open.
    assert_alike(eager, replayed, 1e-3)


@needs_gpu
@pytest.mark.filterwarnings("error:Training without a CUDA graph")
def test_a_cuda_fit_resumes(mixed_study, plan, assert_alike, tmp_path):
    whole, resumed = plan(mixed_study, steps=30), plan(mixed_study, steps=30)
    train(whole, GPU)
    interrupt_and_resume(resumed, GPU, tmp_path)
    assert_alike(whole, resumed, 1e-3)
