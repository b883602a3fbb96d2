"""A hospital's one process: the agent, the devices' bridge, the clinic page and the metrics."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from prometheus_client import Metric

from glaucofed_clients.agent import enrolment
from glaucofed_clients.agent.loop import Agent
from glaucofed_clients.agent.settings import read_settings
from glaucofed_clients.agent.state import Services, agent_file, lock_file, services_file
from glaucofed_clients.clinic import service as clinic_service
from glaucofed_clients.edge import service as edge_service
from glaucofed_clients.site import Site
from glaucofed_common.monitoring import metric, serving_metrics
from glaucofed_common.processes import locked, write_state

TICK_SECONDS = 0.25


@dataclass(frozen=True)
class Started:
    agent: Agent
    services: Services
    clinic_link: str  # with its token

    def watch(self, stop: threading.Event) -> None:
        """Keep `site status` current until `stop` is set."""
        written = None
        while not stop.wait(TICK_SECONDS):
            if self.agent.state != written:
                written = self.agent.state.model_copy()
                write_state(agent_file(self.agent.site), written)


@contextmanager
def running(site: Site) -> Iterator[Started]:
    """It needs no server: the agent waits until the site has enrolled and the server answers."""
    settings, _ = read_settings(site).agent, site.policy  # a mistake in either file stops the start
    with ExitStack() as stack:
        stack.enter_context(locked(lock_file(site), f"the site in {site.folder} is running already"))
        for stale in agent_file(site), services_file(site):
            stale.unlink(missing_ok=True)
        agent = Agent(site, partial(enrolment.current, site))
        stack.enter_context(edge_service.running(site))
        clinic = stack.enter_context(clinic_service.running(site))
        metrics = stack.enter_context(serving_metrics(partial(_metrics, agent), settings.metrics_port))
        stack.enter_context(agent.running())
        services = Services(process=os.getpid(), clinic=clinic.url, grpc=clinic.grpc, metrics=metrics)
        write_state(services_file(site), services)
        yield Started(agent, services, clinic.link)


def _metrics(agent: Agent) -> Iterator[Metric]:
    state, shelf = agent.state, agent.site.models
    yield metric("connected", "Whether the site is connected to its server.", state.connected)
    yield metric("working", "Whether it is answering an instruction.", state.working_on is not None)
    yield metric("connections_total", "Connections made to the server.", state.connections)
    yield metric("answers_total", "Answers sent to the server.", state.answers)
    yield metric("model_version", "The version in use.", {task: shelf.in_use(task) for task in shelf.tasks()}, "task")
