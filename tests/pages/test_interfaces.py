"""gRPC, FHIR and the commands, and that every interface gives the same risk."""

import csv
import json
import re
from dataclasses import replace

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from typer.testing import CliRunner

import glaucofed
from glaucofed.cli.main import app
from glaucofed_clients.clinic import rpc
from glaucofed_clients.clinic.answers import for_question
from glaucofed_clients.clinic.record import stored_record
from glaucofed_clients.clinic.understanding import Question
from glaucofed_common.certificates import Authority
from glaucofed_common.errors import InputError
from glaucofed_common.proto import site_pb2 as pb
from glaucofed_common.proto.site_pb2_grpc import SiteStub
from glaucofed_common.web.serving import Listener
from tests.pages.clinics import MARKUP, eye_link, facts
from tests.tabular.builders import small_mlp


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def channel(clinic):
    with grpc.insecure_channel(clinic.grpc) as opened:
        yield opened


@pytest.fixture(scope="module")
def call(clinic, channel):
    def send(method, token=clinic.token, **request):
        return getattr(SiteStub(channel), method)(
            pb.Request(**request), metadata=[("authorization", f"Bearer {token}")]
        )

    return send


@pytest.mark.parametrize("patient", ["fast", "pressure", MARKUP])
def test_every_interface_gives_the_same_risk(site, clinic, call, tmp_path, patient):
    model, table = site.models.folder / "diagnosis", site.folder.parent / "north.csv"
    rows = list(csv.DictReader(table.open()))
    place = max(place for place, row in enumerate(rows) if (row["patient"], row["eye"]) == (patient, "right"))
    visit = pb.Visit(biomarkers={name: float(rows[place][name]) for name in ("iop", "field_md", "rnfl_average")})
    command("predict", model, table, "--out", tmp_path / "risks.csv")
    command("site", "fhir", site.folder, "--patient", patient, "--out", tmp_path / "risks.json")
    (exported,) = (
        prediction["probabilityDecimal"] / 100
        for entry in json.loads((tmp_path / "risks.json").read_text())["entry"]
        for prediction in entry["resource"]["prediction"]
        if "right" in prediction["outcome"]["text"]
    )
    risks = [
        float(list(csv.DictReader((tmp_path / "risks.csv").open()))[place]["risk"]),
        call("Predict", patient=patient, eye=pb.RIGHT).eyes[0].risk,
        call("Predict", visits=[visit]).eyes[0].risk,
        call("Explain", patient=patient, eye=pb.RIGHT).eyes[0].risk.risk,
        float(re.search(r'id="risk" value="([^"]+)"', httpx.get(eye_link(clinic, site, patient)).text)[1]),
        exported,
    ]
    assert risks == pytest.approx([glaucofed.predict(model, table)["risk"][place]] * 6, abs=1e-6)


def test_explain_gives_the_facts(site, call):
    (explained,), eye = call("Explain", patient="fast", eye=pb.RIGHT).eyes, facts(site, "fast")
    assert [(driver.biomarker, driver.risk_if_average) for driver in explained.drivers] == [
        (driver.biomarker, driver.risk_if_average) for driver in eye.drivers
    ]
    assert {trend.biomarker: round(trend.rate.value) for trend in explained.trends} == {
        "field_md": -2,
        "rnfl_average": -3,
    }
    assert explained.alerts[0].kind == "fast_progression"


def test_given_visits_are_checked_and_not_kept(site, call):
    before = site.store.revision()
    response = call("Predict", visits=[pb.Visit(eye=pb.LEFT, biomarkers={"iop": 999, "corneal_thickness": 540})])
    assert not response.eyes[0].HasField("risk")
    assert "no usable" in response.eyes[0].note
    assert "iop: outside the possible range" in response.set_aside[0]
    assert site.store.revision() == before
    assert not list(site.cache.rglob("*.sqlite"))


@pytest.mark.parametrize(
    ("request_", "code", "said"),
    [
        ({"patient": "fast", "token": "wrong"}, "UNAUTHENTICATED", "Bearer TOKEN"),
        ({"patient": "nobody"}, "NOT_FOUND", "no patient"),
        ({"patient": "slow", "eye": pb.LEFT}, "NOT_FOUND", "only of the right eye"),
        ({}, "INVALID_ARGUMENT", "either"),
        ({"patient": "fast", "task": "diagnose"}, "INVALID_ARGUMENT", "did you mean 'diagnosis'"),
        ({"visits": [{"biomarkers": {"ipo": 20}}]}, "INVALID_ARGUMENT", "did you mean 'iop'"),
        ({"visits": [{"biomarkers": {"iop": float("nan")}}]}, "INVALID_ARGUMENT", "not a number"),
        ({"visits": [{"photo": b"text"}]}, "INVALID_ARGUMENT", "not a JPEG"),
        ({"visits": [{"date": "1/2/2025"}]}, "INVALID_ARGUMENT", "YYYY-MM-DD"),
        ({"visits": [{"date": "0001-01-01"}]}, "INVALID_ARGUMENT", "not in the years"),
        ({"visits": [{}] * 201}, "INVALID_ARGUMENT", "at most 200"),
    ],
)
def test_a_wrong_request_is_told_why(call, request_, code, said):
    with pytest.raises(grpc.RpcError) as refusal:
        call("Predict", **request_)
    assert refusal.value.code().name == code
    assert said in refusal.value.details()


def test_health_and_reflection_over_tls(site, tmp_path):
    authority = Authority.ensure(tmp_path, "test")
    own = authority.serving("grpc", [])
    trust = grpc.ssl_channel_credentials(authority.certificate.read_bytes())
    with rpc.serving(site, Listener(certificate=own.certificate, key=own.key), "token") as address:
        with grpc.secure_channel(address, trust) as stranger:
            health = health_pb2_grpc.HealthStub(stranger).Check(health_pb2.HealthCheckRequest(service=rpc.SERVICE))
            assert health.status == health.SERVING
            with pytest.raises(grpc.RpcError):
                ProtoReflectionDescriptorDatabase(stranger).get_services()
        known = grpc.composite_channel_credentials(trust, grpc.access_token_call_credentials("token"))
        with grpc.secure_channel(address, known) as channel:
            described = ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol(rpc.SERVICE)
    assert [method.name for method in described.service[0].method] == ["Predict", "Explain"]


def test_the_export_names_each_eye_and_invents_no_risk(site, tmp_path):
    out = tmp_path / "risks.json"
    command("site", "fhir", site.folder, "--out", out)
    resources = [entry["resource"] for entry in json.loads(out.read_text())["entry"]]
    by_eye = {
        (
            found["subject"]["identifier"]["value"],
            found["contained"][0]["locationQualifier"][0]["coding"][0]["code"],
        ): found
        for found in resources
    }
    assert len(by_eye) == len({found["id"] for found in resources}) == 8
    assert by_eye["fast", "24028007"]["note"][0]["text"] == "Alert: Fast progression."
    assert "prediction" not in by_eye["cornea", "7771000"]
    assert by_eye["cornea", "7771000"]["note"][0]["text"].startswith("Cannot assess")
    assert out.stat().st_mode & 0o077 == 0


def test_ask_answers_for_the_eyes_that_are_meant(site):
    both = command("site", "ask", site.folder, "fast", "is the field getting worse?").splitlines()
    assert [line.partition(":")[0] for line in both] == ["Right eye", "Left eye"]
    assert command("site", "ask", site.folder, "fast", "is the left field getting worse?").splitlines() == both[1:]
    assert command("site", "ask", site.folder, "fast", "should we operate?").count("cannot answer") == 1
    with pytest.raises(InputError, match="no patient with that id"):
        command("site", "ask", site.folder, "nobody", "what is the risk?")


def test_ask_spares_the_models_that_do_not_lead(site):
    record = stored_record(site, site.store.pseudonym("fast"))
    both = replace(record, models=[*record.models, small_mlp(["iop"], name="second")])
    assert [model.card.task.name for model in for_question(both, Question("why")).models] == ["diagnosis"]
    assert not for_question(both, Question("trend")).models
