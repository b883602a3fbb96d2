"""The broker that needs no installation. It listens on loopback only, with one password and no access lists."""

from collections.abc import Iterator
from contextlib import contextmanager

import tomli_w
from iotcore import Broker

from glaucofed_clients.edge.contract import MAX_PAYLOAD
from glaucofed_clients.edge.registry import broker_settings, read_registry
from glaucofed_clients.edge.setup import LOCAL_HOST, LOCAL_USER
from glaucofed_clients.site import Site
from glaucofed_common.errors import Failure
from glaucofed_common.files import write_file


@contextmanager
def embedded_broker(site: Site) -> Iterator[Broker]:
    """Run the broker in a child process, which ends with this one even after a kill."""
    port = broker_settings(site).port
    router = {
        "id": 0,
        "max_connections": 1000,
        "max_outgoing_packet_count": 200,
        # The queue is a ring in memory: past this size, the oldest messages are dropped and devices send them again.
        "max_segment_size": MAX_PAYLOAD,
        "max_segment_count": 8,
    }
    connections = {
        "connection_timeout_ms": 10_000,
        "max_payload_size": MAX_PAYLOAD + 1024,
        "max_inflight_count": 100,
        "dynamic_filters": True,
        "auth": {LOCAL_USER: read_registry(site).local_password},
    }
    listener = {"name": "site", "listen": f"{LOCAL_HOST}:{port}", "next_connection_delay_ms": 1}
    path = site.keys / "embedded-broker.toml"
    write_file(path, tomli_w.dumps({"id": 0, "router": router, "v4": {"1": listener | {"connections": connections}}}))
    broker = Broker(listen=LOCAL_HOST, config_path=str(path))
    try:
        broker.start(timeout=60)
    except OSError:
        raise Failure(
            f"site '{site.name}': port {port} is in use; stop the site if it runs already, "
            f"or choose another with `glaucofed site broker {site.folder} --port N`"
        ) from None
    try:
        yield broker
    finally:
        broker.stop()
