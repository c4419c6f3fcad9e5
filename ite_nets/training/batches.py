"""Batches of a fixed shape, drawn for a block of steps at a time, where the rows are stored."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ite_nets.nn.batch import Batch
from ite_nets.nn.network import Network
from ite_nets.training.matching import Matcher
from ite_nets.training.member import Member, index_type
from ite_nets.training.store import Store

NORMAL_ROWS = 2**14
_LOW_BITS = 2**32 - 1
_MULTIPLIER = 0x45D9F3B
"""Small enough that its product with 32 bits fits an int64."""
# Each is prime and larger than any table, so (stride * i) % rows is a permutation for any rows.
_STRIDES = (
    2147483647, 2038074743, 1817312009, 1610612741, 1500450271, 1299709039,
    1190494759, 1073741827, 982451653, 961748941, 899809343, 805306457,
)  # fmt: skip
MAX_CHECKED_ROWS = 2048
BLOCK_BYTES = {"cpu": 2**24, "cuda": 2**27}
"""The batches of a block of steps are drawn together, and take about this much."""
BYTES_TO_DRAW_A_ROW = 64

Block = dict[str, Tensor]
"""What batches are made of, each (steps, members, rows, ...)."""


def scrambled(first: Tensor, *others: Tensor) -> Tensor:
    """Evenly spread whole numbers below 2^32, one for each combination of broadcast counters."""
    state = torch.zeros_like(first)
    for counter in (first, *others):
        state = (state + counter) & _LOW_BITS
        for _ in range(2):
            state = ((state ^ (state >> 16)) * _MULTIPLIER) & _LOW_BITS
        state = state ^ (state >> 16)
    return state


def normal_table(width: int) -> Tensor:
    """(NORMAL_ROWS, width) standard normal values. Looking up a row is cheaper than drawing it."""
    half = torch.randn(NORMAL_ROWS // 2, width, generator=torch.Generator().manual_seed(0))
    return torch.cat([half, -half])


class Pool:
    """Each member's training rows, or each member's held-out rows, shuffled within arms.

    A batch depends only on the member's seed and the step, not on the rest of the stack or on
    where training was interrupted.
    """

    def __init__(
        self, store: Store, members: Sequence[Member], network: Network, *, held_out: bool
    ) -> None:
        self.store, self.network = store, network
        self.counts, self.pair_counts = members[0].arm_counts()
        chosen = [member.held_out if held_out else member.train for member in members]
        # A spare row at the end gives an empty arm something to point at; its weight is zero.
        order: np.ndarray = np.zeros(sum(map(len, chosen)) + 1, index_type(store.rows))
        blocks = np.split(order, np.cumsum([len(rows) for rows in chosen]))[:-1]
        arm_sizes, totals = [], []
        for member, rows, block, start in zip(members, chosen, blocks, store.starts, strict=True):
            study = member.study
            totals.append(max(study.weights[rows].sum(), 1e-12))
            rows = np.random.default_rng(member.seed).permutation(rows)
            arm = study.arm[rows]
            by_arm = [rows[arm == each] for each in range(study.arms)]
            np.concatenate(by_arm, out=block)
            block += start
            arm_sizes.append([len(own) for own in by_arm])
        sizes = np.array(arm_sizes)
        self.largest = sizes.max(0)
        self.order = self._tensor(order)
        self.starts = self._tensor((sizes.cumsum() - sizes.ravel()).reshape(sizes.shape))
        self.sizes = self._tensor(sizes)
        self.totals = self._tensor(np.array(totals, dtype=np.float32))[:, None]
        self.keys = self._tensor(np.array([member.seed % 2**20 for member in members]))[:, None]
        self.strides = self._tensor(np.array(_STRIDES))
        self.arm, self.slot, self.count = self._layout(self.counts)
        self.seeds = self._tensor(np.array([member.seed for member in members]))[:, None]
        width = network.head.noise_width
        self.normals = normal_table(width).to(store.device) if width else None
        self.matcher, self.batch_counts = None, self.counts
        if (neighbours := members[0].stages[0].match_neighbours) and not held_out:
            own = [block - start for block, start in zip(blocks, store.starts, strict=True)]
            self.matcher = Matcher(members, own, neighbours, store.home)
            self.batch_counts = (sum(self.counts),) * len(self.counts)
        self.batch_layout = self._layout(self.batch_counts)[:2]
        self.batch_arm = self.batch_layout[0].to(store.device)
        step_bytes = len(members) * len(self.batch_arm) * (4 * store.width + BYTES_TO_DRAW_A_ROW)
        block_bytes = BLOCK_BYTES["cuda" if store.device.type == "cuda" else "cpu"]
        self.block_steps = max(block_bytes // step_bytes, 1)
        self.ahead: dict[range, Future[Block]] = {}

    def draw(self, steps: range) -> Iterator[Batch]:
        """Batches that walk through each arm's rows, in a new order on every pass."""
        block = self.ahead.pop(steps).result() if steps in self.ahead else self._walk(steps)
        return self._batches(block, self.batch_arm, self.batch_counts)

    def prefetch(self, steps: range) -> None:
        """Where rows are streamed, have a thread read those of the next `draw` meanwhile."""
        if self.store.streams and steps:
            reader = ThreadPoolExecutor(1)
            self.ahead = {steps: reader.submit(self._walk, steps)}
            reader.shutdown(wait=False)

    def _walk(self, steps: range) -> Block:
        step = torch.arange(steps.start, steps.stop, device=self.store.home)
        step = step[:, None, None]
        position = step * self.count + self.slot
        size = self.sizes[:, self.arm]
        period = size.clamp_min(1)
        lap = position // period
        stride = self.strides[(lap + self.keys) % len(_STRIDES)]
        place = (stride * (position - lap * period) + lap * self.keys) % period
        place, weights = self._locate(place, size / self.count, self.arm)
        if self.matcher is not None:
            place, weights = self._with_matches(self.matcher, place, weights, step)
        return self._gather(place, weights, step, *self.batch_layout)

    @cached_property
    def whole(self) -> Batch:
        """One batch of all rows (a sample, in large pools), padded with rows of no weight."""
        counts = tuple(int(n) for n in self.largest.clip(self.pair_counts, MAX_CHECKED_ROWS))
        arm, slot, _ = self._layout(counts)
        size = self.sizes[:, arm]
        represents = (slot < size) * (size / MAX_CHECKED_ROWS).clamp_min(1)
        place, weights = self._locate((slot % size.clamp_min(1))[None], represents, arm)
        block = self._gather(place, weights, arm.new_zeros(1, 1, 1), arm, slot)
        return next(self._batches(block, arm.to(self.store.device), counts))

    def _locate(self, place: Tensor, represents: Tensor, arm: Tensor) -> tuple[Tensor, Tensor]:
        """From places within arms to places in `order`, and those rows' weights."""
        place = self.starts[:, arm] + place
        return place, self.store.weights[self.order[place]] * (represents / self.totals)

    def _with_matches(
        self, matcher: Matcher, place: Tensor, weights: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A block for each arm, in which every row appears itself or through a match."""
        arms = len(self.counts)
        luck = scrambled(self.seeds, step, *self.batch_layout).unflatten(2, (arms, -1))
        matches, relative = matcher.match(place, luck)
        relative = relative * self.store.weights[self.order[matches]]
        is_own = self.arm == torch.arange(arms, device=place.device)[:, None]
        weights = weights[:, :, None] * torch.where(is_own, 1, relative) / arms
        return torch.where(is_own, place[:, :, None], matches).flatten(2), weights.flatten(2)

    def _gather(
        self, place: Tensor, weights: Tensor, step: Tensor, arm: Tensor, slot: Tensor
    ) -> Block:
        """`place` is (steps, members, rows). This reads nothing of the network."""
        store, rows = self.store, self.order[place].long()
        block = {
            "x": store.features(rows),
            "y": store.y[rows],
            "weights": weights,
            "propensity": store.propensity[rows],
        }
        if self.normals is not None:
            # Other counters than for a match's luck, so that the two are unrelated.
            block["draws"] = scrambled(self.seeds, step, slot, arm + len(self.counts)) % NORMAL_ROWS
        return {name: store.staged(values) for name, values in block.items()}

    def _batches(self, block: Block, arm: Tensor, counts: tuple[int, ...]) -> Iterator[Batch]:
        block = {name: v.to(self.store.device, non_blocking=True) for name, v in block.items()}
        weights, shares = block["weights"], self.network.shares
        y = self.network.likelihood.to_training_scale(block["y"])
        factual = weights * self.network.arm_weights()[:, arm]
        draws = block.get("draws", ())
        by_step = zip(block["x"], y, weights, factual, block["propensity"], strict=True)
        for k, values in enumerate(by_step):
            noise = None if self.normals is None else torch.embedding(self.normals, draws[k])
            yield Batch(*values, arm, counts, shares, noise)

    def _layout(self, counts: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
        """For each row of a batch: its arm, its place among that arm's rows, and their number."""
        arm = np.repeat(np.arange(len(counts)), counts)
        slot = np.concatenate([np.arange(count) for count in counts])
        return self._tensor(arm), self._tensor(slot), self._tensor(np.array(counts)[arm])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.store.home)
