"""A site's broker settings, and the devices that may use the broker."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from glaucofed_clients.site import Site
from glaucofed_common.config import Name, Strict, parse
from glaucofed_common.files import check_format, write_json
from glaucofed_common.processes import locked

FORMAT = 1
SECTION = "devices"


class BrokerSettings(Strict):
    """The `[devices]` table of site.toml."""

    broker: Literal["embedded", "mosquitto"] = "embedded"
    port: int | None = Field(default=None, ge=1, le=65535)  # a free one is chosen when the site is set up
    hosts: tuple[str, ...] = ()  # the names by which devices reach Mosquitto; with none, it listens on loopback only
    timezone: str | None = None  # where a visit's day begins and ends; by default this machine's zone

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        try:
            return name and ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone; use a name such as 'Europe/Madrid'") from None


class Enrolled(Strict):
    password_hash: str  # in Mosquitto's form
    revoked: bool = False


class Registry(Strict):
    """Passwords are hexadecimal, so that none needs quoting or looks like an option."""

    site_password: str = Field(default_factory=lambda: secrets.token_hex(24))  # the bridge's, at Mosquitto
    local_password: str = Field(default_factory=lambda: secrets.token_hex(24))  # everyone's, at the embedded broker
    devices: dict[Name, Enrolled] = Field(default_factory=dict)

    def active(self) -> list[str]:
        return sorted(name for name, device in self.devices.items() if not device.revoked)


def broker_settings(site: Site) -> BrokerSettings:
    return site.section(SECTION, BrokerSettings)


def registry_file(site: Site) -> Path:
    return site.folder / "keys" / "devices.json"


def read_registry(site: Site) -> Registry:
    path = registry_file(site)
    if not path.exists():
        return Registry()
    stored = json.loads(path.read_bytes())
    check_format(stored.pop("format", None), FORMAT, path)
    return parse(Registry, stored, path)


def write_registry(site: Site, registry: Registry) -> None:
    write_json(registry_file(site), {"format": FORMAT, **registry.model_dump()})


@contextmanager
def editing(site: Site) -> Iterator[Registry]:
    """The registry, with other commands that would change it held back."""
    with locked(site.keys / "devices.lock", "another command is changing this site's devices; try again", 30):
        yield read_registry(site)


class Roster:
    """The names of the devices that are let in, read again whenever the registry has changed."""

    def __init__(self, site: Site) -> None:
        self._site, self._path = site, registry_file(site)
        self._version: tuple[int, ...] = ()
        self._active: frozenset[str] = frozenset()

    def active(self) -> frozenset[str]:
        status = self._path.stat()
        if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._version:
            self._active, self._version = frozenset(read_registry(self._site).active()), version
        return self._active
