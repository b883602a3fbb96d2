"""All of `site.toml`, checked at once. Each part of a site checks the keys of its own table only."""

from glaucofed_clients.agent.state import AgentSettings
from glaucofed_clients.checks.values import Reliability
from glaucofed_clients.clinic.followup import FollowUp
from glaucofed_clients.edge.registry import BrokerSettings
from glaucofed_clients.site import SETTINGS, Identity, Site
from glaucofed_common.config import Strict, load
from glaucofed_common.contact import Contact
from glaucofed_common.web.serving import Listener


class SiteFile(Strict):
    site: Identity
    server: Contact | None = None
    agent: AgentSettings = AgentSettings()
    devices: BrokerSettings = BrokerSettings()
    reliability: Reliability = Reliability()
    clinic: Listener = Listener()
    grpc: Listener = Listener()
    follow_up: FollowUp = FollowUp()


def read_settings(site: Site) -> SiteFile:
    return load(SiteFile, site.folder / SETTINGS)
