"""Prometheus metrics on loopback. They hold names of sites and counts of requests, and nothing about a patient."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from glaucofed_common.errors import Failure


def metric(name: str, meaning: str, values: float | Mapping[str, float], label: str = "") -> Metric:
    """One value, or one for each value of `label`. A name that ends in `_total` is a counter."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    if not isinstance(values, Mapping):
        return kind(f"glaucofed_{name}", meaning, values)
    family = kind(f"glaucofed_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


@dataclass(frozen=True)
class _OnRequest(Collector):
    read: Callable[[], Iterable[Metric]]

    def collect(self) -> Iterable[Metric]:
        return self.read()


@contextmanager
def serving_metrics(read: Callable[[], Iterable[Metric]], port: int | None) -> Iterator[str]:
    """Serve from a thread, on a free port unless one is given. Gives the address."""
    registry = CollectorRegistry()
    registry.register(_OnRequest(read))
    try:
        server, _ = start_http_server(port or 0, "127.0.0.1", registry)
    except OSError as error:
        raise Failure(f"cannot serve metrics on port {port}: {error.strerror}; set another `metrics_port`") from None
    with server:
        try:
            yield f"http://127.0.0.1:{server.server_port}/metrics"
        finally:
            server.shutdown()
