"""The SuperLink's sockets: the gateway's, and the private one."""

import os
import socket
from pathlib import Path

import httpx

from glaucofed_common.errors import Failure
from glaucofed_server.hosting.folder import SETTINGS, ServerSettings

BACKLOG = 1024
PRIVATE = "http://superlink"
BEGIN = "/glaucofed/begin"  # on the private socket: end the run in the SuperLink, and start an empty one


def private_client(path: Path, timeout: float) -> httpx.Client:
    return httpx.Client(base_url=PRIVATE, transport=httpx.HTTPTransport(uds=str(path)), timeout=timeout)


def listen(settings: ServerSettings) -> list[socket.socket]:
    """Both IPv4 and IPv6 where the machine has them, unless `listen` names one address."""
    if settings.listen:
        return [_bind(str(settings.listen), settings.port)]
    four, six = ("127.0.0.1", "::1") if settings.local else ("0.0.0.0", "::")
    return [_bind(address, settings.port) for address in ([four, six] if _has_ipv6() else [four])]


def _has_ipv6() -> bool:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def _bind(address: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise Failure(f"cannot listen on {address}, port {port}: {cause}; free it, or change {SETTINGS}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # inherited; without it each answer waits 40 ms
    return listener
