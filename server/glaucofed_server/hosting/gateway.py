"""The two ways into the SuperLink: the gateway for sites, and a private socket for the controller."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glaucofed_common import PROTOCOL, __version__, contact
from glaucofed_common.errors import InputError
from glaucofed_server.hosting.enrolment import Roll, redeem
from glaucofed_server.hosting.folder import Server
from glaucofed_server.hosting.limits import (
    MAX_REPLY,
    ROUTES,
    SITE_RATE,
    SMALL,
    STRANGER_RATE,
    Rates,
    Refused,
    read_body,
)
from glaucofed_server.hosting.link import SuperLink, read_signature
from glaucofed_server.hosting.presence import Presence, Seen
from glaucofed_server.hosting.sockets import BEGIN

log = logging.getLogger(__name__)

CONTROLLER_HOLD_SECONDS = 0.25


class Bell:
    """Wakes held polls when something may have come for them."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()
        self._rung = asyncio.Event()

    async def wait_for(self, ready: Callable[[], object], seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not ready():
                    await self._rung.wait()
                return True
        return False


@dataclass
class Forward:
    """Hands the SuperLink a request whose body has been read, and rings a bell when it is done."""

    link: SuperLink
    body: bytes | None
    bell: Bell | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def replay() -> Message:
            body, self.body = self.body, None
            return await receive() if body is None else {"type": "http.request", "body": body}

        await self.link.app(scope, replay, send)
        if self.bell:
            self.bell.ring()


@dataclass
class Gateway:
    server: Server
    link: SuperLink
    roll: Roll
    presence: Presence
    instructions: Bell = field(default_factory=Bell)
    replies: Bell = field(default_factory=Bell)
    site_rates: Rates = field(default_factory=lambda: Rates(*SITE_RATE))
    stranger_rates: Rates = field(default_factory=lambda: Rates(*STRANGER_RATE))
    reply_bytes: dict[str, int] = field(default_factory=dict)

    def follow_roll(self) -> None:
        if self.roll.refresh():
            self.link.admit(self.roll.current)

    async def for_sites(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The ASGI app on the public port."""
        request = Request(scope, receive)
        try:
            answer = await self._answer(request)
        except ClientDisconnect:
            return
        except Refused as refusal:
            answer = self._refuse(refusal, _address(request))
        await answer(scope, receive, send)

    async def for_controller(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The ASGI app on the private socket."""
        try:
            answer = await self._answer_controller(scope["path"], await Request(scope, receive).body())
        except ClientDisconnect:
            return
        await answer(scope, receive, send)

    async def _answer_controller(self, path: str, body: bytes) -> ASGIApp:
        if path == BEGIN:
            return JSONResponse(self.link.begin().model_dump())
        if path == "/v1/runtime/pull-messages":
            if not await self.replies.wait_for(lambda: self.link.settled(body), CONTROLLER_HOLD_SECONDS):
                return Response()
            body = self.link.settled(body)
        elif path == "/v1/runtime/push-messages":
            self.link.make_room(body)
        return Forward(self.link, body, self.instructions if "/push-" in path else None)

    async def _answer(self, request: Request) -> ASGIApp:
        path = request.scope["path"]
        if request.method == "POST" and path in ROUTES:
            return await self._answer_site(request, path)
        if (request.method, path) == ("POST", contact.PROBE):
            self._identify(request)
            return Response()
        self.stranger_rates.charge(_address(request))
        if (request.method, path) == ("GET", contact.HELLO):
            return JSONResponse(contact.Hello(version=__version__, protocol=PROTOCOL, time=time.time()).model_dump())
        if (request.method, path) == ("POST", contact.ENROL):
            return self._enrol(await read_body(request, SMALL), _address(request))
        raise Refused(HTTPStatus.NOT_FOUND, "route", "this gateway serves enrolled sites, and nothing else")

    def _enrol(self, body: bytes, address: str) -> Response:
        try:
            name = redeem(self.server, contact.Application.model_validate_json(body))
        except ValidationError:
            raise Refused(HTTPStatus.BAD_REQUEST, "enrolment", "send JSON with `token` and `key`") from None
        except InputError as error:
            raise Refused(HTTPStatus.FORBIDDEN, "enrolment", str(error)) from None
        log.info("site enrolled", extra={"site": name, "address": address})
        self.presence.sites.setdefault(name, Seen()).problem = None
        return JSONResponse({"site": name})

    async def _answer_site(self, request: Request, path: str) -> ASGIApp:
        name, node = self._identify(request)
        body = await read_body(request, ROUTES[path], name)
        seen = self.presence.sites[name]
        seen.requests += 1
        seen.bytes_received += len(body)
        match path.removeprefix("/v1/fleet/"):
            case "activate-node":
                self.link.sign_out(node)
            case "pull-messages":
                if not await self.instructions.wait_for(lambda: self.link.owes_reply(node), contact.HOLD_SECONDS):
                    return Response()
                self.link.offer_again(node)
            case "push-messages":
                if not self.link.expects(node, body):
                    raise Refused(HTTPStatus.CONFLICT, "late", "the server no longer waits for this reply", name)
                self.reply_bytes[name] = 0
            case "push-object":
                self.reply_bytes[name] = self.reply_bytes.get(name, 0) + len(body)
                if self.reply_bytes[name] > MAX_REPLY:
                    reason = f"a reply may have at most {MAX_REPLY:,} bytes"
                    raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "size", reason, name)
        return Forward(self.link, body, self.replies if "/push-" in path else None)

    def _identify(self, request: Request) -> tuple[str, int]:
        """The site and node behind a request, before any of its body is read. The SuperLink checks again."""
        self.follow_roll()
        signature, address = read_signature(request.headers), _address(request)
        if signature is None or signature.key not in self.roll.current:
            self.stranger_rates.charge(address)
            former = self.roll.former.get(signature.key) if signature else None
            state = "has been revoked or replaced" if former else "is not known to the server"
            reason = f"this site's key {state}; ask the operator for a new enrolment file"
            raise Refused(HTTPStatus.UNAUTHORIZED, "key", reason, former)
        name = self.roll.current[signature.key]
        seen = self.presence.sites.setdefault(name, Seen())
        version, protocol = (
            request.headers.get(key, "?")[:32] for key in (contact.VERSION_HEADER, contact.PROTOCOL_HEADER)
        )
        seen.last_seen, seen.address, seen.version = datetime.now(UTC), address, version
        self.site_rates.charge(name, name)
        if fault := contact.clock_fault(signature.time - time.time()):
            raise Refused(HTTPStatus.UNAUTHORIZED, "clock", fault, name)
        if fault := contact.version_fault((version, protocol), (__version__, str(PROTOCOL))):
            raise Refused(HTTPStatus.UPGRADE_REQUIRED, "version", fault, name)
        seen.problem = None
        return name, self.link.node(signature.key)

    def _refuse(self, refusal: Refused, address: str) -> Response:
        """Count a refusal, and log it unless it repeats the one before or comes in a flood."""
        self.presence.refusals[refusal.kind] = self.presence.refusals.get(refusal.kind, 0) + 1
        seen = self.presence.sites.setdefault(refusal.site, Seen()) if refusal.site else Seen()
        if refusal.kind != "rate" and seen.problem != refusal.reason:
            log.warning("refused: %s", refusal.reason, extra={"site": refusal.site, "address": address})
        seen.problem = refusal.reason
        return JSONResponse({"detail": refusal.reason, "kind": refusal.kind}, refusal.status, {"connection": "close"})


def _address(request: Request) -> str:
    return request.client.host.removeprefix("::ffff:") if request.client else ""
