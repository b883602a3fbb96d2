"""A simulation as it would be deployed: a SuperLink behind its gateway, TLS, and one process per site."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from glaucofed_clients.agent.connection import Connection, make_key
from glaucofed_clients.site import Site
from glaucofed_common.contact import Application
from glaucofed_common.errors import Failure
from glaucofed_common.processes import Child, end, free_port, spawn
from glaucofed_common.runfile import Run
from glaucofed_server.controller import execute
from glaucofed_server.hosting.enrolment import invite, redeem
from glaucofed_server.hosting.folder import Server
from glaucofed_server.hosting.link import LinkGrid

START_SECONDS = 300
SUPERLINK = "the SuperLink"


def run_on_superlink(run: Run, sites: list[Site], out: Path) -> None:
    with consortium(sites) as (grid, check):

        def name(node: int) -> str:
            check()  # a simulated site that died will not return, so the round need not wait for it
            return grid.name(node)

        execute(run, grid, out, name, report=False)


@contextmanager
def consortium(
    sites: Sequence[Site], module: str = "glaucofed.simulation.flower_site"
) -> Iterator[tuple[LinkGrid, Callable[[], None]]]:
    """A Grid with all sites online, and a check that their processes live. Keys go in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="glaucofed-") as scratch, ExitStack() as stack:
        server = Server.create(Path(scratch, "server"), hosts=["127.0.0.1"], port=free_port())
        socket = Path(scratch, "link.sock")
        children = {SUPERLINK: spawn("glaucofed_server.hosting.superlink", server.folder, socket, logging.WARNING)}
        stack.callback(end, children[SUPERLINK])
        for site in sites:
            connection = Connection(server.contact, Path(scratch, f"{site.name}.key"))
            make_key(connection.key)
            redeem(server, Application(token=invite(server, site.name).token, key=connection.public_key()))
            child = spawn(module, site.folder, connection.key, connection.server.model_dump_json())
            children[f"site '{site.name}'"] = child
            stack.callback(end, child)
        try:
            _wait(socket.exists, children)
            grid = LinkGrid(socket)
            stack.callback(grid.close)
            _wait(lambda: len(grid.get_node_ids()) == len(sites), children)
            yield grid, lambda: _check(children)
        except (httpx.HTTPError, ProcessLookupError) as error:
            raise Failure(f"the simulation stopped: {error}") from None


def _check(children: Mapping[str, Child]) -> None:
    """Not a `Failure`, which the controller would take for that of one task."""
    for name, child in children.items():
        if child.poll() is not None:
            raise ProcessLookupError(f"the process of {name} ended with code {child.returncode}")


def _wait(ready: Callable[[], bool], children: Mapping[str, Child]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not ready():
        _check(children)
        if time.monotonic() > deadline:
            raise Failure(f"the SuperLink and the sites did not start within {START_SECONDS} s")
        time.sleep(0.05)
