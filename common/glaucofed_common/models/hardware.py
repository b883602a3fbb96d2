"""Where a network runs, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock, Thread

import torch

_SETTING_CORES = Lock()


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


@cache
def has_int8() -> bool:
    """Whether the processor multiplies 8-bit integers itself. Where oneDNN may not use that, its sums overflow."""
    if device().type != "cpu" or not (torch.backends.mkldnn.is_available() and torch.cpu._is_vnni_supported()):
        return False
    largest = torch.full((64, 64), 127, dtype=torch.int8)
    return bool((torch._int_mm(largest, largest.T) == 64 * 127**2).all())


def fast_precision() -> torch.autocast:
    """A context for forward passes: bfloat16 where the device has it. Weights and gradients stay float32."""
    return torch.autocast(device().type, torch.bfloat16, enabled=has_bfloat16())


def keep_to_one_core() -> None:
    """For a worker thread, and for no other. Its rounding then does not depend on the number of cores."""
    with _SETTING_CORES:
        # torch takes the number for all later threads too, so another thread puts that back
        restoring = Thread(target=torch.set_num_threads, args=(torch.get_num_threads(),))
        torch.set_num_threads(1)
        restoring.start()
        restoring.join()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fix torch's randomness and cuDNN's algorithms inside the context, and leave them as they were outside it."""
    with torch.random.fork_rng(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
        torch.manual_seed(seed)
        yield
