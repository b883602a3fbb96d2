"""Starting the clinic page and the gRPC service."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from glaucofed_clients.clinic import GRPC_PORT, PAGE_PORT, rpc
from glaucofed_clients.clinic.followup import FollowUp
from glaucofed_clients.clinic.page import ClinicPage
from glaucofed_clients.clinic.worklist import Worklist
from glaucofed_clients.site import Site
from glaucofed_common.web.serving import Listener, load_token, serving

TOKEN = "clinic.token"


@dataclass(frozen=True)
class Clinic:
    url: str
    grpc: str  # HOST:PORT
    token: str = field(repr=False)

    @property
    def link(self) -> str:
        return f"{self.url}/?token={self.token}"


@contextmanager
def running(site: Site) -> Iterator[Clinic]:
    page, calls = (site.section(name, Listener).within(site.folder) for name in ("clinic", "grpc"))
    site.section("follow_up", FollowUp)  # a mistake shows now, not at the first request
    token, worklist = load_token(site.keys / TOKEN), Worklist(site)
    with (
        worklist.following(),
        serving(ClinicPage(site, worklist).app(), page, token, PAGE_PORT) as url,
        rpc.serving(site, calls, token, GRPC_PORT) as address,
    ):
        yield Clinic(url, address, token)
