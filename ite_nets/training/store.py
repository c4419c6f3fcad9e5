"""The rows of a stack's studies: on the device if they fit, and otherwise streamed to it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ite_nets.training.devices import CPU, data_budget
from ite_nets.training.member import Member

ROWS_COPIED_AT_ONCE = 2**16


class Store:
    """The studies end to end, each once. `x` may be a memory map, so the host never copies it
    whole. A store that `streams` keeps all on the host, which then draws the batches."""

    def __init__(self, members: Sequence[Member], device: torch.device) -> None:
        owners = {id(member.study): member for member in members}
        self.tables = [member.study.x for member in owners.values()]
        self.edges = np.cumsum([0, *map(len, self.tables)])
        start_of = dict(zip(owners, self.edges.tolist(), strict=False))
        self.starts = [start_of[id(member.study)] for member in members]
        self.rows, self.width = int(self.edges[-1]), self.tables[0].shape[1]
        first, study = self.tables[0], members[0].study
        is_in_place = device.type == "cpu" and len(self.tables) == 1 and _is_shareable(first)
        # Beside x: the outcome, the weight, the propensities and each member's order of rows.
        words = self.rows * (self.width + 2 * study.outputs + study.arms)
        words += sum(len(member.study) for member in members)
        self.streams = not is_in_place and 4 * words > data_budget(device)
        self.device = device
        self.home = CPU if self.streams else device

        def join(arrays: list[np.ndarray], dtype: type) -> Tensor:
            joined = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
            return torch.from_numpy(np.require(joined, dtype, ["C", "W"])).to(self.home)

        self.y = join([member.study.targets for member in owners.values()], np.float64)
        self.weights = join([member.study.weights for member in owners.values()], np.float32)
        self.propensity = join([m.balanced_propensity for m in owners.values()], np.float32)
        self.x: Tensor | None = None
        if not self.streams:
            self.x = torch.from_numpy(first) if is_in_place else self._upload()

    def features(self, rows: Tensor) -> Tensor:
        """(..., width) for rows in any shape."""
        if self.x is not None:
            return torch.embedding(self.x, rows)
        # In order, each table's rows lie together, and a file is read from front to back.
        wanted = rows.numpy().ravel()
        places = wanted.argsort()
        parts = np.split(places, np.searchsorted(wanted[places], self.edges[1:-1]))
        x = np.empty((len(wanted), self.width), np.float32)
        for table, start, part in zip(self.tables, self.edges, parts, strict=False):
            x[part] = table[wanted[part] - start]
        return torch.from_numpy(x).view(*rows.shape, self.width)

    def staged(self, values: Tensor) -> Tensor:
        """Ready for a copy to the device that does not make the host wait."""
        if not (self.streams and self.device.type == "cuda"):
            return values
        with torch.cuda.device(self.device):
            return values.pin_memory()

    def _upload(self) -> Tensor:
        x = torch.empty(self.rows, self.width, device=self.device)
        for table, start in zip(self.tables, self.edges, strict=False):
            for first in range(0, len(table), ROWS_COPIED_AT_ONCE):
                part = np.array(table[first : first + ROWS_COPIED_AT_ONCE], np.float32)
                x[start + first : start + first + len(part)] = torch.from_numpy(part)
        return x


def _is_shareable(x: np.ndarray) -> bool:
    return x.dtype == np.float32 and x.flags.c_contiguous and x.flags.writeable
