"""One simulated site's process: the agent alone."""

import logging
import os
import sys
import threading
from pathlib import Path

from glaucofed_clients.agent.connection import Connection
from glaucofed_clients.agent.loop import Agent
from glaucofed_clients.site import Site
from glaucofed_common.contact import Contact
from glaucofed_common.logs import start_logging
from glaucofed_common.processes import end_with_parent


def agent_for(folder: str, key: str, server: str) -> Agent:
    connection = Connection(Contact.model_validate_json(server), Path(key))
    return Agent(Site.open(Path(folder)), lambda: connection)


def serve(agent: Agent) -> None:
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # sites share cores here, so torch's idle threads must not spin
    end_with_parent()
    start_logging(logging.ERROR)
    with agent.running():
        threading.Event().wait()


if __name__ == "__main__":
    serve(agent_for(*sys.argv[1:]))
