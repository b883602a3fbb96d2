"""What the tests of the gateway, the agent and the commands share."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from glaucofed.cli.main import app
from glaucofed_clients.agent.connection import Connection, make_key
from glaucofed_common.contact import Application
from glaucofed_server.hosting.enrolment import invite, redeem
from glaucofed_server.hosting.folder import Server

NUMBERS = itertools.count()


def new_name():
    return f"site{next(NUMBERS)}"


@dataclass(frozen=True)
class Link:
    server: Server
    socket: Path
    process: int

    def stranger(self, folder):
        connection = Connection(self.server.contact, folder / f"{new_name()}.key")
        make_key(connection.key)
        return connection

    def enrol(self, folder, name, renew=False):
        connection, token = self.stranger(folder), invite(self.server, name, renew=renew).token
        redeem(self.server, Application(token=token, key=connection.public_key()))
        return connection


def command(*arguments):
    """A `glaucofed` command in this process. Its errors are raised."""
    app([str(argument) for argument in arguments], standalone_mode=False)
