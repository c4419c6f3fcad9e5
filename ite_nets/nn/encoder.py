"""From encoded columns to the representation that heads and penalties share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from ite_nets.nn.factors import Factor, FactoredMLP
from ite_nets.nn.layers import MLP, Gate, Regularized, take, unit_length

EMBEDDING_WIDTH = 4
LARGEST_INPUT = 10.0
"""In standard deviations. A stray value beyond it must not run through the network unbounded."""


@dataclass(frozen=True)
class Columns:
    """Which input features are what."""

    numeric: tuple[bool, ...]
    levels: tuple[int, ...]
    """Where positive, the feature holds category codes below it."""
    embedding_width: int = EMBEDDING_WIDTH
    largest_input: float = LARGEST_INPUT

    @property
    def quantities(self) -> list[int]:
        return [j for j, numeric in enumerate(self.numeric) if numeric]

    @property
    def coded(self) -> list[int]:
        return [j for j, count in enumerate(self.levels) if count]


class Ramps(nn.Module):
    """Piecewise-linear encoding (Gorishniy et al. 2022): a ramp from -1/2 to 1/2 in each bin."""

    index: Tensor
    slope: Tensor
    shift: Tensor

    def __init__(self, columns: Columns, bins: int) -> None:
        super().__init__()
        self.bins, self.width = bins, len(columns.quantities) * bins
        self.register_buffer("index", torch.tensor(columns.quantities).long(), persistent=False)
        self.register_buffer("slope", torch.zeros(1, 1, len(columns.quantities), bins))
        self.register_buffer("shift", torch.zeros_like(self.slope))

    @staticmethod
    def between(edges: Tensor) -> dict[str, Tensor]:
        """Values for the buffers, from (quantities, bins + 1) edges. Empty bins stay at zero."""
        widths = edges.diff()
        slope = torch.where(widths > 1e-6, 1 / widths, 0)
        return {"slope": slope, "shift": -(edges[:, :-1] + widths / 2) * slope}

    def forward(self, x: Tensor) -> Tensor:
        quantities = x.index_select(2, self.index).unsqueeze(3)
        return torch.addcmul(self.shift, quantities, self.slope).clamp_(-0.5, 0.5).flatten(2)

    def write(self, columns: Tensor, out: Tensor) -> None:
        """The same, transposed: (members, features, rows) into (members, width, rows)."""
        slope, shift = (values.permute(0, 2, 3, 1) for values in (self.slope, self.shift))
        quantities = columns.index_select(1, self.index).unsqueeze(2)
        ramps = out.unflatten(1, slope.shape[1:3])
        # `addcmul` does not vectorise with two broadcast arguments.
        torch.mul(quantities, slope, out=ramps).add_(shift).clamp_(-0.5, 0.5)


class Embedding(Regularized):
    """A short vector for each level of one column. Under its prior, it acts as a random effect."""

    def __init__(self, column: int, levels: int, width: int, strength: float) -> None:
        super().__init__(torch.zeros(1, levels, width), strength)
        self.column = column

    def forward(self, x: Tensor) -> Tensor:
        codes = x[..., self.column, None].long()
        return self.weight.gather(1, codes.expand(-1, -1, self.weight.shape[2]))


class Encoder(nn.Module):
    """(members, rows, features) -> (members, rows, width)

    The first layer reads the features, then their ramps, then the embeddings. `build_body` is told
    how many inputs that makes.
    """

    limit: Tensor

    def __init__(
        self,
        columns: Columns,
        build_body: Callable[[int], MLP],
        *,
        bins: int,
        gate_strength: float,
        embedding_decay: float,
        normalize: bool,
    ) -> None:
        super().__init__()
        self.columns, self.normalize = columns, normalize
        # Codes are not quantities: a limit of zero hides them from the first layer.
        limit = torch.tensor([0.0 if count else columns.largest_input for count in columns.levels])
        self.register_buffer("limit", limit, persistent=False)
        self.ramps = Ramps(columns, bins)
        self.embeddings = nn.ModuleList(
            Embedding(j, columns.levels[j], columns.embedding_width, embedding_decay)
            for j in columns.coded
        )
        embedded = columns.embedding_width * len(columns.coded)
        inputs = len(columns.levels) + self.ramps.width + embedded
        self.gate = Gate(inputs, gate_strength) if gate_strength else None
        self.body = build_body(inputs)
        self.width: int = self.body.layers[-1].weight.shape[2]
        self.factors: tuple[Factor, ...] = (
            self.body.factors if isinstance(self.body, FactoredMLP) else ()
        )

    def forward(self, x: Tensor) -> Tensor:
        is_cpu_training = self.training and x.is_cpu and not x.requires_grad
        parts = [self._by_column(x)] if self.ramps.width and is_cpu_training else self._by_row(x)
        parts += [embedding(x) for embedding in self.embeddings]
        inputs = torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]
        hidden = self.body(inputs, None if self.gate is None else self.gate.weight)
        representation = self.body.activation(hidden)
        if not self.normalize:
            return representation
        if not self.factors:
            return unit_length(representation)
        # A common length would let each factor carry news of the others.
        factors = representation.split([factor.width for factor in self.factors], dim=2)
        return torch.cat([unit_length(factor) for factor in factors], dim=2)

    def _by_row(self, x: Tensor) -> list[Tensor]:
        """The features and their ramps."""
        values = x.clamp(-self.limit, self.limit)
        return [values, self.ramps(x)] if self.ramps.width else [values]

    def _by_column(self, x: Tensor) -> Tensor:
        """The same in one tensor, stored column by column. A CPU's vectors then run along the rows,
        not along a few bins, and nothing is copied to join the parts."""
        members, rows, features = x.shape
        columns, limit = x.mT.contiguous(), self.limit[:, None]
        inputs = x.new_empty(members, features + self.ramps.width, rows)
        torch.clamp(columns, -limit, limit, out=inputs[:, :features])
        self.ramps.write(columns, inputs[:, features:])
        return inputs.mT

    def input_features(self) -> list[int]:
        """For each input of the first layer, the feature that it comes from."""
        return [feature for feature, _ in self._inputs()]

    def inherit(self, source: Self, features: Sequence[int]) -> dict[str, Tensor]:
        """Like `Head.inherit`. `features` has each feature's number in the source, or -1."""
        tensors = {k: v for k, v in source.state_dict().items() if not k.startswith("embeddings")}
        old_inputs = {name: row for row, name in enumerate(source._inputs())}
        rows = [old_inputs.get((features[j], part), -1) for j, part in self._inputs()]
        for name in tensors.keys() & {"gate.weight", "body.layers.0.weight", "body.layers.0.mask"}:
            tensors[name] = take(tensors[name], rows)
        old_ramps = {j: place for place, j in enumerate(source.columns.quantities)}
        ramps = [old_ramps.get(features[j], -1) for j in self.columns.quantities]
        for name in ("ramps.slope", "ramps.shift"):
            tensors[name] = take(tensors[name], ramps, dim=2)
        old_tables = dict(zip(source.columns.coded, source.embeddings.parameters(), strict=True))
        for place, j in enumerate(self.columns.coded):
            if (table := old_tables.get(features[j])) is not None:
                codes = [c if c < table.shape[1] else -1 for c in range(self.columns.levels[j])]
                tensors[f"embeddings.{place}.weight"] = take(table, codes)
        return tensors

    def _inputs(self) -> list[tuple[int, str]]:
        """For each input of the first layer: its feature, and which part of that it is."""
        columns, bins = self.columns, self.ramps.bins
        return [
            *((j, "value") for j in range(len(columns.levels))),
            *((j, f"ramp {k}") for j in columns.quantities for k in range(bins)),
            *((j, f"embedding {k}") for j in columns.coded for k in range(columns.embedding_width)),
        ]
