import socket
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address

import httpx
import pytest
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supernode import node_auth_http_interceptor

from glaucofed_clients.agent import connection as connections
from glaucofed_clients.agent.connection import Refused, Unreachable, hello
from glaucofed_clients.agent.enrolment import apply
from glaucofed_clients.agent.fleet import Fleet
from glaucofed_common import contact
from glaucofed_common.certificates import RENEW_DAYS, days_left, hosts_of, read_certificate
from glaucofed_server.hosting import limits
from glaucofed_server.hosting.enrolment import invite, members, revoke
from glaucofed_server.hosting.folder import Server
from tests.deploy.parts import NUMBERS, new_name


def sign_in(connection):
    with closing(Fleet(connection)) as fleet:
        fleet.sign_in()
        fleet.sign_out()


def caller(link):
    """A client with a loopback address of its own, and so with its own rate limit."""
    tls, own = contact.trusting(link.server.contact.authority), str(IPv4Address("127.1.0.1") + next(NUMBERS))
    transport = httpx.HTTPTransport(verify=tls, local_address=own)
    return httpx.Client(base_url=f"https://127.0.0.1:{link.server.settings.port}", transport=transport)


def test_an_enrolment_file_lets_one_key_in_and_the_server_keeps_no_secret_of_it(link, tmp_path):
    token, first = invite(link.server, new_name()).token, link.stranger(tmp_path)
    apply(first, token)
    apply(first, token)  # as after a lost answer
    sign_in(first)
    second = link.stranger(tmp_path)
    with pytest.raises(Refused, match="has been used"):
        apply(second, token)
    with pytest.raises(Refused, match="not known to the server"):
        sign_in(second)
    kept = "".join(file.read_text() for file in link.server.folder.glob("*.*"))
    assert token not in kept and "PRIVATE KEY" not in kept


def test_expired_replaced_and_revoked_files_are_refused(link, tmp_path):
    name = new_name()
    expired = invite(link.server, name, days=0).token
    with pytest.raises(Refused, match="expired"):
        apply(link.stranger(tmp_path), expired)
    replaced, revoked = invite(link.server, name).token, invite(link.server, name).token
    with pytest.raises(Refused, match="replaced"):
        apply(link.stranger(tmp_path), replaced)
    revoke(link.server, name)
    with pytest.raises(Refused, match="revoked"):
        apply(link.stranger(tmp_path), revoked)


@pytest.mark.parametrize("body", [b"", b"[]", b'{"token": "x"}', b'{"token": "x", "key": "not a key"}', b"\xff"])
def test_a_malformed_application_is_refused(link, body):
    with caller(link) as http:
        assert http.post(contact.ENROL, content=body).status_code in (400, 403)


def test_revocation_holds_on_an_open_connection_and_the_key_never_returns(link, tmp_path):
    name = new_name()
    connection = link.enrol(tmp_path, name)
    with closing(Fleet(connection)) as fleet:
        fleet.sign_in()
        revoke(link.server, name)
        with pytest.raises(Refused, match="revoked"):
            fleet.heartbeat()
    with pytest.raises(Refused, match="enrolled before"):
        apply(connection, invite(link.server, name).token)
    assert members(link.server)[name].standing == "invited"


def test_the_old_key_holds_until_its_renewal_is_used(link, tmp_path):
    name = new_name()
    old, new = link.enrol(tmp_path, name), link.stranger(tmp_path)
    token = invite(link.server, name, renew=True).token
    sign_in(old)
    apply(new, token)
    sign_in(new)
    with pytest.raises(Refused, match="replaced"):
        sign_in(old)


def test_no_control_or_runtime_route_passes_even_for_an_enrolled_site(link, tmp_path):
    routes = [route for route in PROTOBUF_REQUEST_TYPES if route[1] not in limits.ROUTES]
    assert {path.split("/")[2] for _, path in routes} == {"control", "runtime", "fleet"}
    others = ["/docs", "/openapi.json", "/health", "/glaucofed/begin", "/v1/fleet/%2e%2e/control/list-nodes"]
    routes += [(method, path) for path in others for method in ("GET", "POST")]
    for method, path in routes:
        with caller(link) as http:
            assert http.request(method, path).json()["kind"] == "route", path
    with closing(Fleet(link.enrol(tmp_path, new_name()))) as fleet, pytest.raises(httpx.HTTPStatusError, match="404"):
        fleet._api._unary_unary(
            path="/v1/control/list-nodes", rpc_method="", request=fleet.node, response_type=type(fleet.node)
        )


def test_the_gateway_is_the_superlinks_only_port(link):
    listening = subprocess.run(["ss", "-Hltnp"], capture_output=True, text=True, check=True).stdout.splitlines()
    addresses = {line.split()[3] for line in listening if f"pid={link.process}," in line}
    assert addresses and addresses <= {f"{host}:{link.server.settings.port}" for host in ("127.0.0.1", "[::1]")}


def test_tls_is_always_on_and_only_the_servers_own_authority_is_trusted(link, tmp_path):
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://{link.server.contact.address}{contact.HELLO}", trust_env=False)
    other = Server.create(tmp_path / "other", port=link.server.settings.port)
    with pytest.raises(Unreachable, match="not from the authority"):
        hello(other.contact)


def test_an_oversized_request_is_refused_before_its_body_is_read(link):
    tls = contact.trusting(link.server.contact.authority)
    with socket.create_connection(("127.0.0.1", link.server.settings.port), 60) as plain:
        stream = tls.wrap_socket(plain, server_hostname="localhost")
        stream.sendall(f"POST {contact.ENROL} HTTP/1.1\r\nHost: x\r\nContent-Length: {10**10}\r\n\r\n".encode())
        assert stream.recv(100).startswith(b"HTTP/1.1 413")
        assert stream.version() == "TLSv1.3"
        stream.close()


def test_endless_headers_are_cut_off(link):
    with caller(link) as http, pytest.raises(httpx.HTTPError):
        http.get(contact.HELLO, headers={"padding": "x" * 2**21}).raise_for_status()


def test_a_flood_is_limited_and_shuts_out_nobody_else(link, tmp_path):
    with caller(link) as http:
        codes = [http.get(contact.HELLO).status_code for _ in range(100)]
    assert set(codes[: limits.STRANGER_RATE[1]]) == {200} and 429 in codes
    sign_in(link.enrol(tmp_path, new_name()))


@pytest.mark.parametrize(("seconds", "words"), [(60, "ahead of"), (-600, "behind")])
def test_a_wrong_clock_is_named(link, tmp_path, monkeypatch, seconds, words):
    monkeypatch.setattr(node_auth_http_interceptor, "now", lambda: datetime.now(UTC) + timedelta(seconds=seconds))
    with pytest.raises(Refused, match=rf"clock is \d+ s {words}"):
        sign_in(link.enrol(tmp_path, new_name()))


def test_versions_that_cannot_work_together_say_so(link, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "PROTOCOL", 999)
    with pytest.raises(Refused, match=r"protocol 999.*same release"):
        sign_in(link.enrol(tmp_path, new_name()))


def test_the_certificate_covers_every_name_and_is_renewed(tmp_path):
    server = Server.create(tmp_path, hosts=["Eyes.example", "192.0.2.7"])
    first = read_certificate(server.credentials().certificate)
    assert {"eyes.example", "192.0.2.7", "localhost"} <= set(hosts_of(first))
    assert read_certificate(server.credentials().certificate) == first

    server.authority.issue(server.credentials(), "server", hosts_of(first), days=RENEW_DAYS - 1)
    assert days_left(read_certificate(server.credentials().certificate)) > 300

    (tmp_path / "server.toml").write_text('hosts = ["eyes.example", "second.example"]')
    renewed = read_certificate(Server.open(tmp_path).credentials().certificate)
    assert "second.example" in hosts_of(renewed)
    renewed.verify_directly_issued_by(read_certificate(server.authority.certificate))
