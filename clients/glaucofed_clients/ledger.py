"""The privacy that a site has spent, over all rounds, runs and restarts. It is kept in the site's store."""

from glaucofed_clients.site import Site
from glaucofed_common.config import Strict
from glaucofed_common.errors import Refusal

KEY = "privacy_ledger"


class BudgetSpent(Refusal):
    """The next steps would take the site past its budget."""


class Ledger(Strict):
    history: tuple[tuple[float, float, int], ...] = ()  # noise multiplier, sampling rate, steps
    epsilon: float = 0
    delta: float | None = None


def read_ledger(site: Site) -> Ledger:
    return Ledger.model_validate(site.store.note(KEY) or {})


def write_ledger(site: Site, ledger: Ledger) -> None:
    site.store.set_note(KEY, ledger.model_dump(mode="json"))
