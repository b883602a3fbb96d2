"""How a site finds its server and enrols: what both sides must agree on."""

import ipaddress
import ssl
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from glaucofed_common.certificates import check_host
from glaucofed_common.config import Name, Strict
from glaucofed_common.errors import InputError

FORMAT = 1
HELLO, ENROL, PROBE = "/glaucofed/hello", "/glaucofed/enrol", "/glaucofed/probe"
VERSION_HEADER, PROTOCOL_HEADER = "glaucofed-version", "glaucofed-protocol"
HOLD_SECONDS = 15  # the longest that the gateway holds a poll open
AHEAD_SECONDS, BEHIND_SECONDS = 5, 300  # how far off Flower lets a site's clock be


def _host(host: str) -> str:
    try:
        return check_host(host)
    except InputError as error:
        raise ValueError(str(error)) from None


def _certificate(text: str) -> str:
    try:
        trusting(text)
    except (ssl.SSLError, TypeError):
        raise ValueError("this is not a PEM certificate; ask the operator for the file again") from None
    return text


Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]


class Contact(Strict):
    """Where the server is, and the one authority that may vouch for it."""

    host: Host
    port: Port
    authority: Annotated[str, AfterValidator(_certificate)]

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Invitation(Strict):
    """An enrolment file. Its token lets one key in, once."""

    format: int = FORMAT
    site: Name
    token: str
    server: Contact


class Application(Strict):
    """What a site sends to enrol. The private half of the key stays at the site."""

    token: str
    key: str


class Hello(BaseModel):
    """What the server tells anyone. Later releases may add keys."""

    version: str
    protocol: int
    time: float  # seconds since 1970


def trusting(authority: str) -> ssl.SSLContext:
    """A client's TLS settings that trust this authority and no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_verify_locations(cadata=authority)
    return context


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def clock_fault(ahead: float) -> str | None:
    """Why a site whose clock is `ahead` of the server's, in seconds, cannot sign in."""
    if -BEHIND_SECONDS < ahead < AHEAD_SECONDS:
        return None
    side = "ahead of" if ahead > 0 else "behind"
    return f"the site's clock is {abs(ahead):.0f} s {side} the server's; set both by NTP (timedatectl set-ntp true)"


def version_fault(site: tuple[str, str], server: tuple[str, str]) -> str | None:
    """Why two releases, each given as (version, protocol), cannot work together."""
    if site[1] == server[1]:
        return None
    return (
        f"the site runs glaucofed {site[0]} (protocol {site[1]}) and the server {server[0]} (protocol {server[1]}), "
        "which cannot work together; install the same release on both"
    )
