"""Work on images side by side. Decoders, filters and networks release the interpreter's lock, so threads suffice."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

WORKERS = min(os.cpu_count() or 1, 8)  # each holds one image

Result = TypeVar("Result")


@contextmanager
def side_by_side(
    work: Callable[..., Result], *columns: Iterable[object], setup: Callable[[], None] | None = None
) -> Iterator[Iterator[Result]]:
    """Gives what `map` would. Each worker calls `setup` first. Leaving early drops the work that has not begun."""
    pool = ThreadPoolExecutor(WORKERS, initializer=setup)
    try:
        yield pool.map(work, *columns)
    finally:
        pool.shutdown(cancel_futures=True)
