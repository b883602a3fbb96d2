"""Setting up a site's broker, and letting devices in or out."""

import secrets
import time
from contextlib import suppress
from pathlib import Path

from glaucofed_clients.edge import credentials, mosquitto
from glaucofed_clients.edge.link import Access, Link
from glaucofed_clients.edge.registry import (
    SECTION,
    BrokerSettings,
    Enrolled,
    Registry,
    broker_settings,
    editing,
    read_registry,
    write_registry,
)
from glaucofed_clients.site import Site
from glaucofed_common.certificates import check_host
from glaucofed_common.config import check_name
from glaucofed_common.errors import Failure, InputError, suggest
from glaucofed_common.processes import free_port

LOCAL_HOST, LOCAL_USER = "127.0.0.1", "local"
RELOAD_SECONDS = 10


def configure(site: Site, settings: BrokerSettings | None = None) -> None:
    """Write all that either broker needs, with new `settings` if given. Mosquitto need not be installed."""
    with editing(site) as registry:
        _apply(site, registry, settings)


def add_device(site: Site, name: str, folder: Path, *, local: bool = False) -> bool:
    """Let a device in, and write its credentials to `folder`.

    A `local` one is a program on this machine: it connects over loopback, and gets new credentials each time.
    Returns whether the broker knows already; if not, Mosquitto learns it when it next starts or reloads.
    """
    try:
        check_name(name)
    except ValueError as error:
        raise InputError(f"device: {error}") from None
    _check_folder(folder, name)
    password = secrets.token_hex(24)
    with editing(site) as registry:
        if name in registry.active() and not local:
            raise InputError(f"device '{name}' is at this site already; to give it new credentials, revoke it first")
        _write(site, registry)
        hosts = broker_settings(site).hosts
        access = _access(site, name, password, hosts[0] if hosts and not local else LOCAL_HOST)
        credentials.write_access(folder, access)
        registry.devices[name] = Enrolled(password_hash=mosquitto.hash_password(password))
        in_force = _apply(site, registry)
    if in_force and access.authority:
        _await_login(_access(site, name, password))
    return in_force


def revoke_device(site: Site, name: str) -> bool:
    """Shut a device out; what it sent before stays. Returns whether the broker knows already."""
    with editing(site) as registry:
        if name not in registry.devices:
            raise InputError(f"this site has no device '{name}'; {suggest(name, registry.devices)}")
        registry.devices[name] = registry.devices[name].model_copy(update={"revoked": True})
        return _apply(site, registry)


def site_access(site: Site, client: str = mosquitto.BRIDGE) -> Access:
    return _access(site, client, read_registry(site).site_password)


def check_broker(site: Site) -> str:
    """Log in to the site's broker, and say which it is. `Failure` gives the cause and the fix."""
    settings = broker_settings(site)
    if settings.port is None:
        raise Failure(f"site '{site.name}' has no broker yet; run `glaucofed site broker {site.folder}`")
    if settings.broker == "embedded":
        name, fix = "the embedded broker", f"It starts with `glaucofed site start {site.folder}`"
    else:
        name, fix = "Mosquitto, with TLS,", f"Start it with `{mosquitto.start_command(site)}`"
    try:
        with Link(site_access(site, mosquitto.CHECK)).connected():
            return f"{name} answers on port {settings.port}"
    except Failure as error:
        raise Failure(f"{str(error).partition('; ')[0]}. {fix}") from None


def _apply(site: Site, registry: Registry, settings: BrokerSettings | None = None) -> bool:
    """Returns whether the broker knows of the change. The embedded one has no need to: the bridge checks names."""
    return _write(site, registry, settings).broker == "embedded" or mosquitto.reload(site)


def _write(site: Site, registry: Registry, settings: BrokerSettings | None = None) -> BrokerSettings:
    saved = broker_settings(site)
    settings = settings or saved
    hosts = tuple(map(check_host, settings.hosts))
    if hosts and settings.broker == "embedded":
        raise InputError("hosts: the embedded broker serves this machine only; for other hosts, use Mosquitto")
    settings = settings.model_copy(update={"hosts": hosts, "port": settings.port or free_port()})
    if settings != saved:
        site.save_section(SECTION, settings)
    write_registry(site, registry)
    mosquitto.write_configuration(site, settings, registry)
    return settings


def _access(site: Site, client: str, password: str, host: str = LOCAL_HOST) -> Access:
    settings = broker_settings(site)
    assert settings.port is not None
    if settings.broker == "embedded":
        return Access(LOCAL_HOST, settings.port, client, LOCAL_USER, read_registry(site).local_password)
    return Access(host, settings.port, client, client, password, mosquitto.authority(site).certificate)


def _check_folder(folder: Path, name: str) -> None:
    """A device's own folder is used again, so that its outbox survives new credentials."""
    if (folder / credentials.SETTINGS).exists():
        if (owner := credentials.read_access(folder).client) != name:
            raise InputError(f"{folder} belongs to device '{owner}'; name a new folder")
    elif folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not a device's folder; name a new one")


def _await_login(access: Access) -> None:
    """Mosquitto reloads a moment after it is told to."""
    deadline = time.monotonic() + RELOAD_SECONDS
    while time.monotonic() < deadline:
        with suppress(Failure), Link(access).connected():
            return
        time.sleep(0.02)
