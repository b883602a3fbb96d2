"""What a running site writes down for `site status` and the metrics."""

from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from glaucofed_clients.site import Site
from glaucofed_common.config import Strict
from glaucofed_common.contact import Port
from glaucofed_common.files import private_folder


class AgentState(BaseModel):
    connected: bool = False
    problem: str | None = None  # why it is not
    working_on: str | None = None
    last_answer: datetime | None = None
    answers: int = 0
    connections: int = 0


class AgentSettings(Strict):
    """The table `[agent]` of `site.toml`."""

    metrics_port: Port | None = None  # on loopback


class Services(BaseModel):
    process: int | None = None
    clinic: str | None = None
    grpc: str | None = None
    metrics: str | None = None


def lock_file(site: Site) -> Path:
    return private_folder(site.folder / "state") / "lock"


def agent_file(site: Site) -> Path:
    return site.folder / "state" / "agent.json"


def services_file(site: Site) -> Path:
    return site.folder / "state" / "services.json"
