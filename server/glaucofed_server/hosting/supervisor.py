"""Keeps the SuperLink running, and a controller for the oldest unfinished run. Whichever dies is started again."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import httpx

from glaucofed_common.monitoring import serving_metrics
from glaucofed_common.processes import Child, end, locked, spawn, write_state
from glaucofed_server.events import read_events
from glaucofed_server.hosting import jobs, page
from glaucofed_server.hosting.folder import Server
from glaucofed_server.hosting.jobs import Job
from glaucofed_server.hosting.presence import PROCESSES, Processes
from glaucofed_server.hosting.sockets import BEGIN, listen, private_client
from glaucofed_server.hosting.status import metrics

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2
PAUSE_SECONDS = 1.0  # before a restart
MOST_DEATHS = 5  # of controllers that finished no round in between


@dataclass
class Supervisor:
    server: Server
    socket: Path
    processes: Processes
    _superlink: Child | None = None
    _controller: tuple[Child, Job] | None = None
    _not_before: float = 0
    _deaths: list[tuple[str, int]] = field(default_factory=list)  # the run, and how many rounds it had finished

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(TICK_SECONDS):
            self.tick()

    def tick(self) -> None:
        before = self.processes.model_copy(deep=True)
        self._bury()
        if time.monotonic() >= self._not_before:
            self._start()
        self.processes.superlink = self._superlink.pid if self._superlink else None
        self.processes.controller = self._controller[0].pid if self._controller else None
        self.processes.run = self._controller[1].name if self._controller else None
        if self.processes != before:
            write_state(self.server.state / PROCESSES, self.processes)

    def close(self) -> None:
        self._end_controller()
        if self._superlink:
            end(self._superlink)
            self._superlink = None
        self.socket.unlink(missing_ok=True)

    def _start(self) -> None:
        if self._superlink is None:
            self._superlink = spawn(f"{__package__}.superlink", self.server.folder, self.socket, logging.INFO)
        elif self._controller is None and self.socket.exists() and (waiting := jobs.unfinished(self.server)):
            log.info("starting a controller", extra={"run": waiting[0].name})
            self._controller = spawn(f"{__package__}.controller", waiting[0].folder, self.socket), waiting[0]

    def _bury(self) -> None:
        if self._superlink and (code := self._superlink.poll()) is not None:
            self._note_death("superlink", code)
            self.close()
        if self._controller:
            child, job = self._controller
            code = child.poll()
            if ending := job.ending:
                log.info("run %s", ending.state, extra={"run": job.name, "error": ending.error})
                self._deaths.clear()
                self._end_controller()
            elif code is not None:
                self._note_death("controller", code)
                self._end_controller()
                if code == os.EX_TEMPFAIL:  # it lost a SuperLink that has not died, but hangs
                    self.close()
                elif job.folder.exists():
                    self._give_up_if_stuck(job, code)

    def _note_death(self, name: str, code: int) -> None:
        log.error("the %s died, and will be started again", name, extra={"exit_code": code})
        self.processes.restarts[name] += 1
        self._not_before = time.monotonic() + PAUSE_SECONDS

    def _give_up_if_stuck(self, job: Job, code: int) -> None:
        place = job.name, sum(event["event"] == "round" for event in read_events(job.folder))
        self._deaths.append(place)
        if self._deaths.count(place) >= MOST_DEATHS:
            self._deaths.clear()
            job.end(
                "failed",
                f"the controller died {MOST_DEATHS} times at the same round, last with exit code {code}; "
                "check the machine's memory and disk, then resume the run",
            )

    def _end_controller(self) -> None:
        """Its open instructions are withdrawn, so that no site works for a run that has ended."""
        if self._controller:
            end(self._controller[0])
            self._controller = None
            with suppress(httpx.HTTPError), private_client(self.socket, timeout=2) as http:
                http.post(BEGIN)


@contextmanager
def running(server: Server) -> Iterator[Supervisor]:
    """Start the server, with its page and metrics. The caller keeps it going with `watch`."""
    with ExitStack() as stack:
        stack.enter_context(locked(server.lock, f"the server in {server.folder} is running already"))
        (server.state / PROCESSES).unlink(missing_ok=True)
        for listener in listen(server.settings):  # a port that is taken should stop the start, not each restart
            listener.close()
        socket = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="glaucofed-")), "link.sock")
        processes = Processes(
            supervisor=os.getpid(),
            page=stack.enter_context(page.running(server)),
            metrics=stack.enter_context(serving_metrics(partial(metrics, server), server.settings.metrics_port)),
        )
        supervisor = Supervisor(server, socket, processes)
        stack.callback(supervisor.close)
        supervisor.tick()
        yield supervisor
