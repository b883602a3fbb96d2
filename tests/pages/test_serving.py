import ssl

import httpx
import pytest

from glaucofed_common.certificates import Authority
from glaucofed_common.config import parse
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.web.serving import MAX_BODY, Listener, load_token, new_app, serving

TOKEN = "a-token-for-these-tests"


def small_app(posts):
    app = new_app()
    app.get("/")(lambda: "private")
    app.post("/")(lambda: posts.append(1))
    return app


@pytest.fixture(scope="module")
def served():
    posts = []
    with serving(small_app(posts), Listener(), TOKEN) as url:
        yield url, posts


@pytest.mark.parametrize("path", ["/", "/?token=wrong", "/?token=é", "/docs", "/nothing"])
def test_nothing_is_served_without_the_token(served, path):
    response = httpx.get(served[0] + path)
    assert response.status_code == 401
    assert "private" not in response.text


def test_a_link_leaves_a_cookie_that_is_not_the_token(served):
    with httpx.Client(follow_redirects=True, headers={"accept": "text/html"}) as client:
        response = client.get(f"{served[0]}/?token={TOKEN}")
        assert response.json() == "private"
        assert TOKEN not in str(response.url) + str(dict(client.cookies))
        assert "default-src 'none'" in response.headers["content-security-policy"]


def test_a_form_counts_only_from_the_page_itself(served):
    url, posts = served
    with httpx.Client() as client:
        client.get(f"{url}/?token={TOKEN}")
        for headers in {}, {"origin": "null"}, {"origin": "http://127.0.0.1:1"}:
            assert client.post(url, headers=headers).status_code == 403
        assert client.post(url, headers={"origin": url}, content=b" " * (MAX_BODY + 1)).status_code == 413
        assert not posts
        assert client.post(url, headers={"origin": url}).is_success
    assert httpx.post(url, headers={"authorization": f"Bearer {TOKEN}"}).is_success
    assert len(posts) == 2


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "clinic.example"])
def test_beyond_loopback_needs_tls(host):
    with pytest.raises(InputError, match="needs TLS"):
        parse(Listener, {"host": host}, "site.toml")


def test_tls(tmp_path):
    authority = Authority.ensure(tmp_path, "test")
    own = authority.serving("page", [])
    listener = Listener(certificate=own.certificate, key=own.key).within(tmp_path)
    with serving(small_app([]), listener, TOKEN) as url:
        response = httpx.get(f"{url}/?token={TOKEN}", verify=ssl.create_default_context(cafile=authority.certificate))
    assert url.startswith("https://")
    assert "Secure" in response.headers["set-cookie"]
    with pytest.raises(InputError, match="not a PEM certificate and its key"):
        Listener(certificate=authority.certificate, key=own.key).within(tmp_path)


def test_a_taken_port_is_an_error_only_if_it_was_asked_for(served):
    taken = httpx.URL(served[0]).port
    with serving(small_app([]), Listener(), TOKEN, usual_port=taken) as url:
        assert httpx.URL(url).port != taken
    with pytest.raises(Failure, match="set another"), serving(small_app([]), Listener(port=taken), TOKEN):
        pass


def test_the_token_is_private_and_lasts_and_is_never_short(tmp_path):
    path = tmp_path / "token"
    assert load_token(path) == load_token(path)
    assert path.stat().st_mode & 0o077 == 0
    path.write_text("\n")
    with pytest.raises(InputError, match="at least"):
        load_token(path)
