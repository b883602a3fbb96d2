"""The bridge between a site's broker and its store: store first, then acknowledge."""

import threading
import time
from functools import lru_cache

from glaucofed_clients.edge.contract import READINGS, RECEIPTS, STATUS, device_topic, model_topic
from glaucofed_clients.edge.intake import Intake
from glaucofed_clients.edge.ledger import Arrival
from glaucofed_clients.edge.link import Link, Message, keep_trying
from glaucofed_clients.edge.publisher import Publisher
from glaucofed_clients.edge.setup import site_access
from glaucofed_clients.site import Site
from glaucofed_common.config import check_name

TICK = 0.25  # seconds between looks at the site's models
SUBSCRIPTIONS = device_topic("+", READINGS), device_topic("+", STATUS)


def run_bridge(site: Site, stop: threading.Event, ready: threading.Event) -> None:
    """Work until `stop`, through any outage of the broker or the store.

    `ready` is set once it has subscribed and sent the models, or has failed to: a site also starts without Mosquitto.
    """

    def attempt() -> None:
        try:
            _session(site, stop, ready)
        finally:
            ready.set()

    try:
        keep_trying(attempt, stop, "bridge")
    finally:
        site.store.close()


def _session(site: Site, stop: threading.Event, ready: threading.Event) -> None:
    """Whatever has arrived while one batch was stored is the next batch, so no reading waits for a timer."""
    intake, publisher, next_look = Intake(site), Publisher(site), 0.0
    with Link(site_access(site), lasting=True).connected(SUBSCRIPTIONS) as link:
        while not stop.is_set():
            if time.monotonic() >= next_look:
                for task, payload in publisher.changes().items():
                    link.publish(model_topic(task), payload, retain=True)
                link.drain()
                ready.set()
                next_look = time.monotonic() + TICK
            if messages := link.receive(TICK):
                # A reading that was retained by mistake returns with every subscription, even once it is erased.
                arrivals = [arrival for arrival in map(_arrival, messages) if arrival.fresh or arrival.kind == STATUS]
                receipts = intake.take(arrivals)
                link.acknowledge(messages)
                for device, receipt in receipts.items():
                    # A device that misses its receipt asks again with a status.
                    link.publish(device_topic(device, RECEIPTS), receipt, qos=0, retain=True)


def _arrival(message: Message) -> Arrival:
    device, kind = _sender(message.topic)
    return Arrival(device, kind, message.payload, not message.retained)


@lru_cache(maxsize=4096)
def _sender(topic: str) -> tuple[str, str]:
    """Where the topic names no possible device, the name is one that none has."""
    *_, device, kind = topic.split("/")
    try:
        return check_name(device), kind
    except ValueError:
        return "_unnamed", kind
