"""TF32 for a layer's products alone. Distances subtract large products, so they need float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


@contextmanager
def product_precision(backend: Any, precision: str) -> Iterator[None]:
    """The setting is process-wide, and Lightning fails to start on CUDA while TF32 is set so."""
    before, backend.matmul.fp32_precision = backend.matmul.fp32_precision, precision
    try:
        yield
    finally:
        backend.matmul.fp32_precision = before


class TF32Linear(torch.autograd.Function):
    """`baddbmm`. Autograd's own backward pass would run after the precision has been restored."""

    @staticmethod
    def forward(context: Any, bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        with product_precision(torch.backends.cuda, "tf32"):
            return torch.baddbmm(bias, x, weight)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        x, weight = context.saved_tensors
        with product_precision(torch.backends.cuda, "tf32"):
            for_x = upstream @ weight.mT if context.needs_input_grad[1] else None
            return upstream.sum(1, keepdim=True), for_x, x.mT @ upstream
