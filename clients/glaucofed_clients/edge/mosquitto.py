"""Mosquitto's configuration for a site: TLS only, a password for each device, and access to its own topics only."""

import base64
import hashlib
import os
import pwd
import secrets
import shlex
import signal
import time
from contextlib import suppress
from pathlib import Path

from glaucofed_clients.edge.contract import MAX_PAYLOAD, READINGS, RECEIPTS, STATUS, device_topic, model_topic
from glaucofed_clients.edge.link import BATCH_BYTES, BATCH_MESSAGES
from glaucofed_clients.edge.registry import BrokerSettings, Registry
from glaucofed_clients.site import Site
from glaucofed_common.certificates import LOOPBACK, Authority
from glaucofed_common.files import private_folder, write_file

BRIDGE, CHECK = "_bridge", "_check"  # no device's name starts with an underscore
HASH_ROUNDS = 101  # Mosquitto's own number; the passwords are random, so more would add nothing
QUEUED_MESSAGES, QUEUED_BYTES = 100_000, 1 << 30  # what waits for the bridge; beyond it, devices send again

_CONFIGURATION = """\
# Written by glaucofed from [devices] in site.toml. Put settings of your own in conf.d/*.conf.
user {user}
pid_file {folder}/mosquitto.pid
log_dest stderr

# Readings hold patients' ids, so the queue stays off the disk. Devices keep each reading until its receipt.
persistence false
max_queued_messages {queued_messages}
max_queued_bytes {queued_bytes}
max_inflight_messages {inflight_messages}
max_inflight_bytes {inflight_bytes}
max_packet_size {packet_bytes}
set_tcp_nodelay true

listener {listener}
certfile {certificate}
keyfile {key}
allow_anonymous false
password_file {folder}/passwords
acl_file {folder}/acl
# Otherwise a device could take over the session of another, or of the bridge, by using its client id.
use_username_as_clientid true

include_dir {folder}/conf.d
"""


def configuration_file(site: Site) -> Path:
    return site.folder / "mosquitto" / "mosquitto.conf"


def start_command(site: Site) -> str:
    return shlex.join(["mosquitto", "-c", str(configuration_file(site))])


def authority(site: Site) -> Authority:
    return Authority.ensure(site.keys / "broker", f"{site.name} devices")


def hash_password(password: str) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, HASH_ROUNDS)
    return f"$7${HASH_ROUNDS}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


def write_configuration(site: Site, settings: BrokerSettings, registry: Registry) -> None:
    folder = private_folder(configuration_file(site).parent)
    private_folder(folder / "conf.d")
    credentials = authority(site).serving("broker", settings.hosts)
    hashes = {name: hash_password(registry.site_password) for name in (BRIDGE, CHECK)}
    hashes |= {name: registry.devices[name].password_hash for name in registry.active()}
    write_file(folder / "passwords", "".join(f"{name}:{hashed}\n" for name, hashed in hashes.items()))
    write_file(folder / "acl", _access_list(registry.active()))
    text = _CONFIGURATION.format(
        user=_user(),
        folder=folder,
        queued_messages=QUEUED_MESSAGES,
        queued_bytes=QUEUED_BYTES,
        inflight_messages=2 * BATCH_MESSAGES,  # the next batch travels while one is stored
        inflight_bytes=2 * BATCH_BYTES,
        packet_bytes=MAX_PAYLOAD + 1024,
        listener=settings.port if set(settings.hosts) - set(LOOPBACK) else f"{settings.port} 127.0.0.1",
        certificate=credentials.certificate,
        key=credentials.key,
    )
    write_file(configuration_file(site), text)


def reload(site: Site) -> bool:
    """Have the site's Mosquitto read its passwords and certificate again. False if none is seen to run here."""
    pid_file = configuration_file(site).with_name("mosquitto.pid")
    with suppress(OSError, ValueError):
        pid = int(pid_file.read_text())
        for _ in range(100):
            status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
            # A killed broker leaves its file behind, and the number may belong to another program by now.
            if status["Name"].strip() != "mosquitto" or status["State"].split()[0] == "Z":
                break
            # One that is still starting has no handler yet, and would die of the signal.
            if int(status["SigCgt"], 16) & 1 << (signal.SIGHUP - 1):
                os.kill(pid, signal.SIGHUP)
                return True
            time.sleep(0.02)
    return False


def _user() -> str:
    """Started by root, Mosquitto becomes this user, who alone can read the site's keys."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # a container's user may have no name; it is not root, so Mosquitto ignores the setting
        return "mosquitto"


def _access_list(devices: list[str]) -> str:
    lines = [
        f"user {BRIDGE}",
        f"topic read {device_topic('+', READINGS)}",
        f"topic read {device_topic('+', STATUS)}",
        f"topic write {device_topic('+', RECEIPTS)}",
        f"topic write {model_topic('+')}",
    ]
    for device in devices:
        lines += [
            f"\nuser {device}",
            f"topic write {device_topic(device, READINGS)}",
            f"topic write {device_topic(device, STATUS)}",
            f"topic read {device_topic(device, RECEIPTS)}",
            f"topic read {model_topic('+')}",
        ]
    return "\n".join(lines) + "\n"
