"""The SuperLink's process. Its only port is the gateway's; the Runtime API is on a socket in an owner-only folder."""

import asyncio
import logging
import os
import socket
import ssl
import sys
import time
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from glaucofed_common.errors import Failure
from glaucofed_common.logs import start_logging
from glaucofed_common.processes import end_with_parent, read_state, write_state
from glaucofed_server.hosting.enrolment import Roll
from glaucofed_server.hosting.folder import Server
from glaucofed_server.hosting.gateway import Gateway
from glaucofed_server.hosting.link import SuperLink
from glaucofed_server.hosting.presence import PRESENCE, Presence, Seen
from glaucofed_server.hosting.sockets import listen

log = logging.getLogger("glaucofed_server.hosting.superlink")

TICK_SECONDS = 0.5
RENEWAL_SECONDS = 3600


async def serve(server: Server, private: Path) -> None:
    earlier = read_state(Presence, server.state / PRESENCE)
    gateway = Gateway(server, SuperLink(), Roll(server), earlier.model_copy(update={"superlink": os.getpid()}))
    credentials = server.credentials()
    outer = _web_server(gateway.for_sites, ssl_certfile=credentials.certificate, ssl_keyfile=credentials.key)
    assert outer.config.ssl
    outer.config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
    public = listen(server.settings)
    private.unlink(missing_ok=True)
    inner = socket.create_server(str(private), family=socket.AF_UNIX)
    serving = [outer.serve(public), _web_server(gateway.for_controller).serve([inner])]
    tasks = map(asyncio.create_task, [*serving, _keep_house(gateway, outer.config.ssl)])
    done, _ = await asyncio.wait(list(tasks), return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


def _web_server(app: ASGIApp, **tls: Any) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="h11",  # the other parser sets no limit on a request's headers
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=1,
        **tls,
    )
    config.load()
    return uvicorn.Server(config)


async def _keep_house(gateway: Gateway, tls: ssl.SSLContext) -> None:
    """Follow revocations, keep the run alive, write down who is online, and renew the certificate."""
    renewed, written = time.monotonic(), None
    while True:
        gateway.follow_roll()
        gateway.link.keep_running()
        _note_presence(gateway)
        if gateway.presence != written:
            written = gateway.presence.model_copy(deep=True)
            write_state(gateway.server.state / PRESENCE, written)
        if time.monotonic() - renewed > RENEWAL_SECONDS:
            credentials, renewed = gateway.server.credentials(), time.monotonic()
            tls.load_cert_chain(credentials.certificate, credentials.key)
        await asyncio.sleep(TICK_SECONDS)


def _note_presence(gateway: Gateway) -> None:
    nodes = {name: gateway.link.node(key) for key, name in gateway.roll.current.items()}
    online = gateway.link.online()
    for name in nodes.keys() | gateway.presence.sites.keys():
        seen, node = gateway.presence.sites.setdefault(name, Seen()), nodes.get(name, 0)
        if seen.online != (node in online):
            log.info("site went offline" if seen.online else "site is online", extra={"site": name})
        seen.online, seen.owes_reply = node in online, gateway.link.owes_reply(node)


def main(folder: str, private: str, level: str) -> None:
    end_with_parent()
    start_logging(int(level))
    try:
        asyncio.run(serve(Server.open(Path(folder)), Path(private)))
    except Failure as failure:
        log.error("%s", failure)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
