"""The gRPC service of `proto/site.proto`, with health checks and reflection."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from datetime import date, datetime, time
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from glaucofed_clients.clinic import wording
from glaucofed_clients.clinic.eye import EyeFacts, Risk
from glaucofed_clients.clinic.facts import eye_facts, eye_risks
from glaucofed_clients.clinic.record import Record, UnknownPatient, given_record, stored_record
from glaucofed_clients.records import Eye, Measurement
from glaucofed_clients.site import Site
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.proto import site_pb2 as pb
from glaucofed_common.proto import site_pb2_grpc
from glaucofed_common.web.serving import Listener, bind, matches

SERVICE = pb.DESCRIPTOR.services_by_name["Site"].full_name
MAX_REQUEST = 64 * 2**20
MAX_VISITS = 200
YEARS = range(1901, 2100)
SIDES: dict[int, Eye] = {pb.RIGHT: "right", pb.LEFT: "left"}
CODES = {"right": pb.RIGHT, "left": pb.LEFT}
STATUSES = {
    UnknownPatient: grpc.StatusCode.NOT_FOUND,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    Failure: grpc.StatusCode.UNAVAILABLE,
}


@dataclass(frozen=True)
class Service:
    site: Site

    def Predict(self, request: pb.Request, context: Any) -> pb.PredictResponse:
        with _statuses(context), self._record(request) as (record, aside):
            risks = eye_risks(record, _side(request.eye)).items()
            return pb.PredictResponse(eyes=[_risk(*eye, record.synthetic) for eye in risks], set_aside=aside)

    def Explain(self, request: pb.Request, context: Any) -> pb.ExplainResponse:
        with _statuses(context), self._record(request) as (record, aside):
            return pb.ExplainResponse(eyes=map(_explanation, eye_facts(record, _side(request.eye))), set_aside=aside)

    def _record(self, request: pb.Request) -> AbstractContextManager[tuple[Record, list[str]]]:
        if bool(request.patient.strip()) == bool(request.visits):
            raise InputError("give either `patient` or `visits`")
        if len(request.visits) > MAX_VISITS:
            raise InputError(f"visits: a request holds at most {MAX_VISITS}")
        task = request.task or None
        if request.visits:
            return given_record(self.site, [_measurement(visit, _side(request.eye)) for visit in request.visits], task)
        return nullcontext((stored_record(self.site, self.site.store.pseudonym(request.patient), task), []))


@contextmanager
def _statuses(context: Any) -> Iterator[None]:
    """Ends a call that fails with the status that says why."""
    try:
        yield
    except Failure as error:
        code = next(code for kind, code in STATUSES.items() if isinstance(error, kind))
        context.abort(code, str(error)[:1000])


def _side(code: int) -> Eye | None:
    if code not in pb.Eye.values():
        raise InputError(f"eye: {code} is neither RIGHT nor LEFT")
    return SIDES.get(code)


def _measurement(visit: pb.Visit, side: Eye | None) -> Measurement:
    try:
        day = date.fromisoformat(visit.date) if visit.date else date.today()
    except ValueError:
        raise InputError(f"date: {visit.date!r} is not a date; write it as YYYY-MM-DD") from None
    if day.year not in YEARS:
        raise InputError(f"date: {day} is not in the years {YEARS[0]} to {YEARS[-1]}")
    images = {name: content for name, content in (("photo", visit.photo), ("angiogram", visit.angiogram)) if content}
    return Measurement(
        "", _side(visit.eye) or side, datetime.combine(day, time()), visit.device, visit.biomarkers, images
    )


def _risk(side: str, risk: Risk, synthetic: bool) -> pb.Risk:
    return pb.Risk(
        eye=CODES.get(side, pb.EYE_UNSPECIFIED),
        risk=risk.value,
        note=risk.note,
        task=risk.task,
        threshold=risk.threshold,
        examined=risk.when,
        synthetic=synthetic,
    )


def _explanation(eye: EyeFacts) -> pb.Explanation:
    drivers = [
        pb.Driver(
            biomarker=driver.biomarker,
            unit=eye.biomarkers[driver.biomarker].unit,
            value=driver.value,
            average=driver.average,
            risk_if_average=driver.risk_if_average,
        )
        for driver in eye.drivers
    ]
    trends = [
        pb.Trend(
            biomarker=name,
            unit=eye.biomarkers[name].unit,
            visits=len(trend.readings),
            rate=pb.Estimate(**asdict(trend.rate)) if trend.rate else None,
            in_two_years=pb.Estimate(**asdict(trend.expected)),
            progressing=trend.progressing,
        )
        for name, trend in eye.trends.items()
    ]
    return pb.Explanation(
        risk=_risk(eye.side, eye.risk, eye.synthetic),
        models=[_risk(eye.side, risk, eye.synthetic) for risk in eye.risks],
        drivers_task=eye.explained.task if eye.explained else "",
        drivers=drivers,
        trends=trends,
        alerts=[pb.Alert(kind=kind, detail=wording.alert(eye, kind)) for kind in eye.alerts],
        report="\n\n".join(wording.written_report(eye)),
    )


@dataclass(frozen=True)
class TokenCheck:
    """An interceptor. It refuses a call before its request is read."""

    token: str

    def intercept_service(self, proceed: Any, call: Any) -> Any:
        given = dict(call.invocation_metadata).get("authorization", "")
        if call.method == f"/{health.SERVICE_NAME}/Check" or matches(given, f"Bearer {self.token}"):
            return proceed(call)
        return grpc.stream_stream_rpc_method_handler(_refuse)


def _refuse(_: object, context: Any) -> None:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "send the site's token as `authorization: Bearer TOKEN`")


@contextmanager
def serving(site: Site, listener: Listener, token: str, usual_port: int = 0) -> Iterator[str]:
    """Serve from threads of its own. Gives HOST:PORT."""
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST)]
    with ThreadPoolExecutor(8, "grpc") as threads:
        server = grpc.server(threads, interceptors=[TokenCheck(token)], options=options)
        site_pb2_grpc.add_SiteServicer_to_server(Service(site), server)  # type: ignore[no-untyped-call]
        healthy = health.HealthServicer()
        healthy.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
        reflection.enable_server_reflection([SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

        with bind(listener, usual_port) as free:  # gRPC would not say why it cannot listen
            host, port = free.getsockname()[:2]
        try:
            port = _listen(server, listener, host, port)
        except RuntimeError:  # a site that started at the same moment took the port
            port = _listen(server, listener, host, listener.port or 0)
        server.start()
        try:
            yield listener.address(port)
        finally:
            healthy.enter_graceful_shutdown()
            server.stop(grace=2).wait()


def _listen(server: grpc.Server, listener: Listener, host: str, port: int) -> int:
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if not (listener.certificate and listener.key):
        return int(server.add_insecure_port(address))
    pair = listener.key.read_bytes(), listener.certificate.read_bytes()
    return int(server.add_secure_port(address, grpc.ssl_server_credentials([pair])))
