"""A stock SuperLink and stock SuperNodes on loopback, with TLS and node authentication."""

import json
import shlex
import socket
from contextlib import contextmanager

import tomli_w
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from glaucofed_common.certificates import Authority
from tests.guides import Terminal, free_port, wait_for


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def write_ssh_keys(path):
    key, forms = ec.generate_private_key(ec.SECP384R1()), serialization
    path.write_bytes(key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()))
    path.with_suffix(".pub").write_bytes(
        key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    )


@contextmanager
def stock_flower(folder, sites):
    """A terminal in which `flwr run APP fed` reaches one SuperNode per site."""
    authority, port = Authority.ensure(folder / "keys", "stock"), free_port()
    server, home = authority.serving("server", []), folder / "flwr"
    home.mkdir()
    (home / "config.toml").write_text(
        f'[superlink.fed]\naddress = "127.0.0.1:{port}"\nroot-certificates = "{authority.certificate}"\n'
    )
    with Terminal(folder, env={"FLWR_HOME": str(home)}) as terminal:
        terminal.run(
            f"flower-superlink --host 127.0.0.1 --port {port} --ssl-ca-certfile {authority.certificate} "
            f"--ssl-certfile {server.certificate} --ssl-keyfile {server.key} --enable-supernode-auth "
            "--disable-runtime-dependency-installation > superlink.log 2>&1 &"
        )
        wait_for(lambda: listening(port), what="the SuperLink")
        for site in sites:
            write_ssh_keys(folder / f"{site.name}.key")
            config = shlex.quote(f"site={json.dumps(str(site.folder))}")
            terminal.run(
                f"flwr supernode register {site.name}.pub fed\n"
                f"flower-supernode --superlink 127.0.0.1:{port} --root-certificates {authority.certificate} "
                f"--auth-supernode-private-key {site.name}.key --host 127.0.0.1 --port {free_port()} "
                f"--node-config {config} > {site.name}.log 2>&1 &"
            )
        yield terminal


def flwr_run(terminal, app, config):
    (terminal.folder / "config.toml").write_text(tomli_w.dumps(config))
    return terminal.run(f"flwr run {app} fed --stream --run-config config.toml", seconds=480)
