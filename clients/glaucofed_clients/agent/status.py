"""A site's state, read from its folder."""

import json
from datetime import UTC, datetime

from pydantic import BaseModel

from glaucofed_clients.agent import enrolment
from glaucofed_clients.agent.state import AgentState, Services, agent_file, lock_file, services_file
from glaucofed_clients.site import Site
from glaucofed_common import __version__
from glaucofed_common.modelfolder import CARD
from glaucofed_common.processes import is_locked, read_state


class Status(AgentState, Services):
    name: str
    version: str = __version__
    running: bool
    enrolled: bool
    server: str | None  # also while an enrolment is pending
    models: dict[str, int]  # task: the version in use

    @property
    def ready(self) -> bool:
        """All its services are up, and it is connected if it has a server."""
        return self.process is not None and (self.connected or self.server is None)


def status(site: Site) -> Status:
    running = is_locked(lock_file(site))
    live = (read_state(AgentState, agent_file(site)), read_state(Services, services_file(site))) if running else ()
    connection = enrolment.connection(site)
    known = connection or enrolment.pending(site)
    return Status(
        name=site.name,
        running=running,
        enrolled=connection is not None,
        server=known.server.address if known else None,
        models={task: site.models.in_use(task) for task in site.models.tasks()},
        **{key: value for part in live for key, value in part},
    )


class Kept(BaseModel):
    task: str
    version: int
    in_use: bool
    kept: datetime
    hash: str
    synthetic: bool
    folder: str


def kept_models(site: Site) -> list[Kept]:
    shelf, kept = site.models, []
    for task in shelf.tasks():
        for version in shelf.versions(task):
            folder = (shelf.folder / task).resolve().with_name(str(version))
            card = json.loads((folder / CARD).read_bytes())
            kept.append(
                Kept(
                    task=task,
                    version=version,
                    in_use=version == shelf.in_use(task),
                    kept=datetime.fromtimestamp((folder / CARD).stat().st_mtime, UTC),
                    hash=card["hash"],
                    synthetic=card["synthetic"],
                    folder=str(folder),
                )
            )
    return kept
