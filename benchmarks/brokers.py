"""A site with a real Mosquitto on loopback, for the benchmarks and the tests of devices."""

import logging
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from glaucofed_clients.edge import mosquitto, setup
from glaucofed_clients.edge.registry import BrokerSettings
from glaucofed_clients.site import Site
from glaucofed_common.errors import Failure
from glaucofed_common.processes import end, end_with_parent


def broker_site(folder, broker="mosquitto", **settings) -> Site:
    site = Site.create(folder, "clinic", salt="clinic")
    setup.configure(site, BrokerSettings(broker=broker, **settings))
    return site


def wait_until(condition, seconds=60, what="the condition", pause=0.01):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return value


def peak_mb(process="self") -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) // 1024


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


class Role:
    """`python -m module` as a context manager. It prints a line when it is at work, and ends with this process."""

    def __init__(self, module: str, *arguments) -> None:
        self.command = [sys.executable, "-m", module, *map(str, arguments)]

    def start(self) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(self.command, cwd=Path(__file__).parent.parent, **pipes)

    def listen(self) -> bytes:
        if line := self.process.stdout.readline():
            return line
        raise RuntimeError(f"{self.command} ended")

    def kill(self) -> None:
        end(self.process)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_) -> None:
        self.kill()


def bridge_process(site: Site) -> Role:
    return Role(__name__, site.folder)


if __name__ == "__main__":
    from glaucofed_clients.edge.service import running

    end_with_parent()
    logging.disable(logging.WARNING)  # outages are expected
    with running(Site.open(Path(sys.argv[1]))):
        print(flush=True)
        time.sleep(3600)
