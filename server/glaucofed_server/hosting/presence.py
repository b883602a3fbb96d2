"""What the running processes write down for `server status`, the page and the metrics."""

from datetime import datetime

from pydantic import BaseModel

PRESENCE, PROCESSES = "presence.json", "processes.json"


class Seen(BaseModel):
    """One site, as the gateway last saw it."""

    online: bool = False
    owes_reply: bool = False
    last_seen: datetime | None = None
    address: str | None = None
    version: str | None = None
    problem: str | None = None  # why its last request was refused
    requests: int = 0
    bytes_received: int = 0


class Presence(BaseModel):
    superlink: int | None = None  # the process that wrote this
    sites: dict[str, Seen] = {}
    refusals: dict[str, int] = {}  # by kind


class Processes(BaseModel):
    """The supervisor's children, by process id, and its addresses."""

    supervisor: int | None = None
    superlink: int | None = None
    controller: int | None = None
    run: str | None = None
    restarts: dict[str, int] = {"superlink": 0, "controller": 0}
    page: str | None = None
    metrics: str | None = None
