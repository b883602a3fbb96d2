"""What the gateway lets through: which routes, how large and how often."""

import asyncio
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from http import HTTPStatus

from starlette.requests import Request

SMALL = 16 * 2**10
MAX_REPLY = 512 * 2**20
ROUTES = {  # Flower's routes that the site agent uses, with the most bytes that a request may have
    "/v1/fleet/activate-node": SMALL,
    "/v1/fleet/deactivate-node": SMALL,
    "/v1/fleet/send-node-heartbeat": SMALL,
    "/v1/fleet/pull-messages": SMALL,
    "/v1/fleet/pull-object": SMALL,
    "/v1/fleet/push-messages": 4 * SMALL,
    "/v1/fleet/push-object": MAX_REPLY,
}
SITE_RATE = 500, 2000  # requests per second and in one burst, for each enrolled site
STRANGER_RATE = 2, 60  # the same for each address, over all requests that no enrolled key signed
STALL_SECONDS = 60
MAX_CALLERS = 10_000


@dataclass
class Refused(Exception):
    status: HTTPStatus
    kind: str
    reason: str
    site: str | None = None


@dataclass
class Rates:
    """A token bucket for each caller."""

    per_second: float
    burst: float
    _buckets: OrderedDict[str, tuple[float, float]] = field(default_factory=OrderedDict)  # tokens, and as of when

    def charge(self, caller: str, site: str | None = None) -> None:
        now = time.monotonic()
        tokens, then = self._buckets.pop(caller, (self.burst, now))
        tokens = min(self.burst, tokens + (now - then) * self.per_second)
        self._buckets[caller] = (tokens - 1 if tokens >= 1 else tokens, now)
        if len(self._buckets) > MAX_CALLERS:
            self._buckets.popitem(last=False)
        if tokens < 1:
            raise Refused(HTTPStatus.TOO_MANY_REQUESTS, "rate", "too many requests; wait a moment", site)


async def read_body(request: Request, limit: int, site: str | None = None) -> bytes:
    """A request's body. One that is too large is refused unread, and one that stalls is given up."""
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > limit:
        reason = f"a request here must state its length, which is at most {limit:,} bytes"
        raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "size", reason, site)
    parts = []
    try:
        async with asyncio.timeout(STALL_SECONDS) as timeout:
            async for part in request.stream():
                parts.append(part)
                if site:  # a hospital's line may be slow; a stranger gets no more time
                    timeout.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)
    except TimeoutError:
        raise Refused(HTTPStatus.REQUEST_TIMEOUT, "stall", "the request stalled", site) from None
    return b"".join(parts)
