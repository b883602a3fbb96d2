import logging
import tempfile
from pathlib import Path

import pytest

from glaucofed_common.processes import end, spawn
from glaucofed_server.hosting.folder import Server
from tests.deploy.parts import Link
from tests.guides import free_port, wait_for


@pytest.fixture(scope="session")
def link():
    """A SuperLink behind its gateway, in its own process on loopback."""
    with tempfile.TemporaryDirectory() as scratch:
        server, socket = Server.create(Path(scratch, "server"), port=free_port()), Path(scratch, "link.sock")
        child = spawn("glaucofed_server.hosting.superlink", server.folder, socket, logging.INFO)
        try:
            wait_for(socket.exists, what="the SuperLink")
            yield Link(server, socket, child.pid)
        finally:
            end(child)
