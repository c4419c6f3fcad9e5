"""Choosing a device, its fastest exact kernels, and how much of its memory to use."""

import gc
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from ite_nets.config import checked_device
from ite_nets.errors import InputError
from ite_nets.nn.layers import product_precision

CPU = torch.device("cpu")
SMALLEST_ONEDNN_PRODUCT = 800_000
"""A call to oneDNN costs 10 microseconds more than one to MKL, which fewer do not win back."""
HOST_COPY_BYTES = 2**28
"""A CPU joins tables up to this size into one copy, and reads larger ones where they lie."""


def resolve_device(name: str) -> torch.device:
    if checked_device(name) == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CPU
    if not torch.cuda.is_available():
        raise InputError("device=cuda, but PyTorch sees no CUDA device. Use device=cpu.")
    return torch.device("cuda", torch.cuda.current_device())


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """The caller's random state is left as it was. `torch.manual_seed` would reach every GPU."""
    gpus = [device.index] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for index in gpus:
            torch.cuda.default_generators[index].manual_seed(seed)
        yield


def free_memory(device: torch.device) -> int:
    """Bytes of a GPU."""
    gc.collect()  # Lightning's reference cycles hold the tensors of earlier stacks.
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def data_budget(device: torch.device) -> float:
    """Bytes for a stack's rows. Any more are streamed."""
    return 0.4 * free_memory(device) if device.type == "cuda" else HOST_COPY_BYTES


def stack_budget(device: torch.device) -> int:
    """Bytes for a stack on a GPU: a quarter to a half of what is free. It is a power of two, so
    that a resumed fit most likely finds the same stacks, and so their checkpoints."""
    return 2 ** (free_memory(device).bit_length() - 2)


def fastest_products(multiplications: float = math.inf) -> AbstractContextManager[None]:
    """Multiply through oneDNN on AMD's AVX-512 CPUs, where MKL reaches half of its rate.

    PyTorch's only switch for that is the permission to round to bfloat16. oneDNN takes it up only
    with AMX, so without AMX the products stay in float32. `multiplications` is the size of a
    typical product.
    """
    suits = torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()
    if not suits or multiplications < SMALLEST_ONEDNN_PRODUCT:
        return nullcontext()
    return product_precision(torch.backends.mkldnn, "bf16")
