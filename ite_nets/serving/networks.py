"""The weighted networks, traced from their torch code so that any head is covered."""

import io
import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ite_nets.errors import InputError
from ite_nets.models.networks.ensemble import TrainedVariant
from ite_nets.serving.graph import OPSET, Value


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """The exporter's own translation fixes the number of rows."""
    dim %= x.dim()
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


_REWRITES: dict[str, Callable[..., Tensor]] = {
    "unflatten": _unflatten,
    "mT": lambda x: x.transpose(-1, -2),
    "expm1": lambda x: (x.double().exp() - 1).to(x.dtype),
    "log1p": lambda x: (x.double() + 1).log().to(x.dtype),
    "special_ndtr": lambda x: (1 + (x * 0.5**0.5).erf()) / 2,
}


class _Exportable(TorchFunctionMode):
    """Replaces what ONNX lacks. Seeded noise, such as CEVAE's, is stored as it was drawn."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if name == "__get__":  # A property, such as `mT`.
            name = getattr(func.__self__, "__name__", "")
        if name in _REWRITES:
            return _REWRITES[name](*args, **kwargs)
        result = func(*args, **kwargs)
        is_noise = kwargs.get("generator") is not None or name == "special_ndtri"
        return torch.tensor(result.numpy()) if is_noise else result


class _Ensemble(nn.Module):
    def __init__(self, candidates: Sequence[TrainedVariant]) -> None:
        super().__init__()
        self.candidates = [deepcopy(candidate) for candidate in candidates if candidate.weight]
        self.networks = nn.ModuleList(candidate.network for candidate in self.candidates)

    def forward(self, x: Tensor) -> Tensor:
        with _Exportable():
            parts = [
                c.network(x.unsqueeze(0).repeat(int(c.network.members), 1, 1)).mean(0) * c.weight
                for c in self.candidates
            ]
        return torch.stack(parts).sum(0)


def network_outcomes(candidates: Sequence[TrainedVariant], x: Value, features: int) -> Value:
    """(rows, features) float32 -> (rows, arms, outputs) doubles, averaged over the members."""
    file: Any = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            # The `torch.export` route needs onnxscript, and takes 30 times as long.
            torch.onnx.export(
                _Ensemble(candidates).eval().requires_grad_(False),
                (torch.zeros(7, features),),
                file,
                input_names=["x"],
                dynamic_axes={"x": {0: "rows"}},
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The network cannot be traced to ONNX: {reason}") from error
    # Traced reshapes fail on no rows at all, so the networks get one more, which is then dropped.
    integers = partial(x.graph.constant, dtype=np.int64)
    padded = x.op("Pad", integers([0, 0, 1, 0]))
    outcomes = x.graph.inline(onnx.load_from_string(file.getvalue()).graph, padded)
    return outcomes.op("Slice", integers([0]), integers([-1]))
