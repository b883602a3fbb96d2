"""A device's folder: how it reaches its site's broker."""

from pathlib import Path

import tomli_w
from pydantic import Field

from glaucofed_clients.edge.link import Access
from glaucofed_common.config import Name, Strict, load
from glaucofed_common.errors import InputError
from glaucofed_common.files import private_folder, write_file

SETTINGS, AUTHORITY = "device.toml", "ca.crt"


class DeviceFile(Strict):
    name: Name
    host: str
    port: int = Field(ge=1, le=65535)
    username: str
    password: str
    tls: bool = True


def read_access(folder: Path) -> Access:
    if not (folder / SETTINGS).is_file():
        raise InputError(f"{folder} is not a device's folder; make one with `glaucofed site device add DIR NAME`")
    device = load(DeviceFile, folder / SETTINGS)
    authority = folder / AUTHORITY if device.tls else None
    if authority and not authority.is_file():
        raise InputError(f"{authority} is missing; copy the device's whole folder")
    return Access(device.host, device.port, device.name, device.username, device.password, authority)


def write_access(folder: Path, access: Access) -> None:
    """Also write the option files of Mosquitto's clients, which read them from `$XDG_CONFIG_HOME`."""
    private_folder(folder)
    device = DeviceFile(
        name=access.client,
        host=access.host,
        port=access.port,
        username=access.username,
        password=access.password,
        tls=access.authority is not None,
    )
    options = [f"-h {device.host}", f"-p {device.port}", f"-u {device.username}", f"-P {device.password}", "-q 1"]
    if access.authority:
        write_file(folder / AUTHORITY, access.authority.read_bytes())
        options.append(f"--cafile {folder.resolve() / AUTHORITY}")
    for program in "mosquitto_pub", "mosquitto_sub":
        write_file(folder / program, "\n".join(options) + "\n")
    write_file(folder / SETTINGS, tomli_w.dumps(device.model_dump()))
