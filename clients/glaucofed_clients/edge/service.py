"""What a running site does for its devices."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from iotcore import Broker

from glaucofed_clients.edge.bridge import run_bridge
from glaucofed_clients.edge.embedded import embedded_broker
from glaucofed_clients.edge.registry import broker_settings
from glaucofed_clients.edge.setup import configure
from glaucofed_clients.site import Site
from glaucofed_common.errors import Failure
from glaucofed_common.processes import locked

log = logging.getLogger(__name__)

RENEW_SECONDS = 24 * 3600


@contextmanager
def running(site: Site) -> Iterator[None]:
    """Run the bridge, which also sends models to devices, and the embedded broker unless the site uses Mosquitto."""
    configure(site)
    stop, ready = threading.Event(), threading.Event()
    with ExitStack() as stack:
        stack.enter_context(locked(site.keys / "bridge.lock", f"site '{site.name}' is running already"))
        embedded = broker_settings(site).broker == "embedded"
        broker = stack.enter_context(embedded_broker(site)) if embedded else None
        site.store.revision()  # a store that cannot be opened fails here, not in a thread
        for thread in (
            threading.Thread(target=run_bridge, args=(site, stop, ready), name="bridge", daemon=True),
            threading.Thread(target=_tend, args=(site, broker, stop), name="broker", daemon=True),
        ):
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)
        ready.wait()
        yield


def _tend(site: Site, broker: Broker | None, stop: threading.Event) -> None:
    """Start the embedded broker again if it dies, and renew Mosquitto's certificate before it runs out."""
    renewed = time.monotonic()
    while not stop.wait(1):
        try:
            if broker and not broker.is_running:
                log.warning("the embedded broker has ended; starting it again")
                broker.start()
            if time.monotonic() - renewed > RENEW_SECONDS:
                renewed = time.monotonic()
                configure(site)
        except (OSError, RuntimeError, Failure) as error:
            log.error("broker: %s", error)
