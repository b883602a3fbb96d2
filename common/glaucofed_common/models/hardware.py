"""Where a network runs, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


@cache
def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def has_bfloat16() -> bool:
    """Whether the device computes in bfloat16 itself. Emulated, it is slower than float32."""
    if device().type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    allowed = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return bool(allowed and torch.cpu._is_avx512_bf16_supported())  # ONEDNN_MAX_CPU_ISA can forbid what a processor has


def fast_precision() -> torch.autocast:
    """A context for forward passes: bfloat16 where the device has it. Weights and gradients stay float32."""
    return torch.autocast(device().type, torch.bfloat16, enabled=has_bfloat16())


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fix torch's randomness and cuDNN's algorithms inside the context, and leave them as they were outside it."""
    with torch.random.fork_rng(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        torch.manual_seed(seed)
        yield
