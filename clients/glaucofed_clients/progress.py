"""How far a long job at a site has come. It goes to the site's own log or terminal, and never to the server."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

LOGGER = logging.getLogger(__name__)
SECONDS = 5  # between two lines, and before the first

Item = TypeVar("Item")


def counted(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    told = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - told >= SECONDS:
            LOGGER.info("%s: %d of %d", what, done, total)
            told = time.monotonic()
