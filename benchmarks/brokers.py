"""A site with a real Mosquitto on loopback, for the benchmarks and the tests of devices."""

import shutil
import subprocess
import time
from contextlib import suppress

from glaucofed_clients.edge import mosquitto, setup
from glaucofed_clients.edge.registry import BrokerSettings
from glaucofed_clients.site import Site
from glaucofed_common.errors import Failure


def broker_site(folder, broker="mosquitto", **settings) -> Site:
    site = Site.create(folder, "clinic", salt="clinic")
    setup.configure(site, BrokerSettings(broker=broker, **settings))
    return site


def wait_until(condition, seconds=30, what="the condition", pause=0.01):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return value


class Mosquitto:
    """The site's own configuration, as a context manager. `queue` shortens the queue, so that it can overflow."""

    def __init__(self, site: Site, queue: int | None = None) -> None:
        self.site, self.configuration = site, mosquitto.configuration_file(site)
        self.log = site.folder.with_name(f"{site.folder.name}-mosquitto.log")
        if queue:
            text = f"max_queued_messages {queue}\nmax_inflight_messages {min(queue, 1000)}\n"
            (self.configuration.parent / "conf.d" / "queue.conf").write_text(text)

    def start(self) -> None:
        program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([program, "-c", self.configuration], stderr=log)
        wait_until(self._answers, what="Mosquitto")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def overflows(self) -> int:
        """How often it has begun to drop messages that it had acknowledged to devices."""
        return self.log.read_text().count(f"Outgoing messages are being dropped for client {mosquitto.BRIDGE}")

    def _answers(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"Mosquitto ended:\n{self.log.read_text()[-2000:]}")
        with suppress(Failure):
            return bool(setup.check_broker(self.site))
        return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_) -> None:
        self.kill()
