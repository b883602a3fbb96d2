"""A server's folder: its settings, its certificate authority, its sites and its runs."""

from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Any, Self

import tomli_w
from pydantic import Field

from glaucofed_common.certificates import Authority, Credentials
from glaucofed_common.config import Strict, parse, read_toml
from glaucofed_common.contact import Contact, Host, Port, is_loopback
from glaucofed_common.errors import InputError
from glaucofed_common.files import private_folder, write_file

SETTINGS = "server.toml"
USUAL_PORT = 8443


class ServerSettings(Strict):
    hosts: tuple[Host, ...] = Field(("localhost",), min_length=1)  # as sites reach it; they are given the first
    port: Port = USUAL_PORT
    listen: IPv4Address | IPv6Address | None = None  # None: all addresses, or loopback if all hosts are loopback
    metrics_port: Port | None = None  # on loopback
    page: dict[str, Any] = Field(default_factory=dict)  # a `Listener`, read when the page starts

    @property
    def local(self) -> bool:
        """Whether this server is meant for sites on its own machine alone."""
        return all(map(is_loopback, self.hosts))


@dataclass(frozen=True)
class Server:
    folder: Path

    @classmethod
    def create(cls, folder: Path, **settings: object) -> Self:
        if (folder / SETTINGS).exists():
            raise InputError(
                f"{folder} is a server already; to add a name or change the port, edit {folder / SETTINGS}"
            )
        checked = parse(ServerSettings, settings, "server")
        server = cls(private_folder(folder).resolve())
        server.authority.serving("server", checked.hosts)
        written = checked.model_dump(mode="json", exclude_none=True, exclude={"page"})
        write_file(folder / SETTINGS, tomli_w.dumps(written))
        return server

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / SETTINGS).is_file():
            raise InputError(f"{folder} is not a server; create one with `glaucofed server init {folder}`")
        return cls(folder.resolve())

    @cached_property
    def settings(self) -> ServerSettings:
        return parse(ServerSettings, read_toml(self.folder / SETTINGS), self.folder / SETTINGS)

    @property
    def authority(self) -> Authority:
        return Authority.ensure(self.folder / "keys", "glaucofed server authority")

    def credentials(self) -> Credentials:
        """The gateway's certificate, renewed if a name was added or its time runs out."""
        return self.authority.serving("server", self.settings.hosts)

    @property
    def contact(self) -> Contact:
        authority = self.authority.certificate.read_text(encoding="ascii")
        return Contact(host=self.settings.hosts[0], port=self.settings.port, authority=authority)

    @property
    def runs(self) -> Path:
        return self.folder / "runs"

    @property
    def state(self) -> Path:
        """What the running processes say of themselves. It can be deleted while the server is stopped."""
        return private_folder(self.folder / "state")

    @property
    def lock(self) -> Path:
        return self.state / "lock"
