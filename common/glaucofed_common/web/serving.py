"""Serving pages: on loopback with a token, and anywhere else with TLS as well."""

import hmac
import ipaddress
import secrets
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Self

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import Field, model_validator
from starlette.exceptions import HTTPException
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.types import ASGIApp

from glaucofed_common.config import Strict
from glaucofed_common.errors import Failure, InputError
from glaucofed_common.files import write_file
from glaucofed_common.web.pages import CONTENT_POLICY, render

MAX_BODY = 64 * 1024
MIN_TOKEN = 16
HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Listener(Strict):
    """Where a service listens."""

    host: str = "127.0.0.1"
    port: int | None = Field(default=None, ge=0, le=65535)  # None: the usual port, or a free one if that is taken
    certificate: Path | None = None  # PEM files
    key: Path | None = None

    @model_validator(mode="after")
    def _encrypted_off_loopback(self) -> Self:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("TLS needs both `certificate` and `key`")
        if not self.certificate and not self.local:
            raise ValueError(f"host: {self.host!r} is not loopback, so it needs TLS; set `certificate` and `key`")
        return self

    @property
    def local(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def within(self, folder: Path) -> Self:
        """The same, with the certificate and key taken relative to `folder`, and checked."""
        if not (self.certificate and self.key):
            return self
        certificate, key = folder / self.certificate, folder / self.key
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise InputError(f"{certificate} and {key} are not a PEM certificate and its key: {error}") from None
        return self.model_copy(update={"certificate": certificate, "key": key})

    def address(self, port: int) -> str:
        """Where a client reaches this listener, as HOST:PORT."""
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def load_token(path: Path) -> str:
    """The token in a file, which is made on first use. Deleting the file gives a new token."""
    if not path.exists():
        write_file(path, secrets.token_urlsafe(24) + "\n")
    token = path.read_text(encoding="utf-8").strip()
    if len(token) < MIN_TOKEN:
        raise InputError(f"{path}: a token needs at least {MIN_TOKEN} characters; delete the file to get a new one")
    return token


def matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def problem(status: int, message: str) -> HTMLResponse:
    return HTMLResponse(render(__package__, "problem.html", title=HTTPStatus(status).phrase, message=message), status)


@dataclass(frozen=True)
class Guard:
    """Admits a bearer token, a link with `?token=`, and the cookie that such a link leaves."""

    token: str

    async def __call__(self, request: Request, proceed: RequestResponseEndpoint) -> Response:
        response = await self._admit(request, proceed)
        response.headers.update(HEADERS)
        return response

    def _derived(self, purpose: str) -> str:
        return hmac.new(self.token.encode(), purpose.encode(), "sha256").hexdigest()

    async def _admit(self, request: Request, proceed: RequestResponseEndpoint) -> Response:
        # Browsers send a host's cookies to all of its ports, so each service has its own name, and never the token.
        name, session = f"glaucofed-{self._derived('name')[:8]}", self._derived("session")
        headers, linked = request.headers, request.query_params.get("token", "").strip()
        by_link = matches(linked, self.token)
        by_token = by_link or matches(headers.get("authorization", ""), f"Bearer {self.token}")
        if not (by_token or matches(request.cookies.get(name, ""), session)):
            page = render(__package__, "sign_in.html", wrong=bool(linked))
            return HTMLResponse(page, HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": "Bearer"})
        if request.method not in ("GET", "HEAD"):
            if not by_token and headers.get("origin", "").partition("://")[2] != headers.get("host"):
                return problem(HTTPStatus.FORBIDDEN, "This form was not sent from this page, so nothing was changed.")
            if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY:
                return problem(413, f"A request must state its length, which is at most {MAX_BODY:,} bytes.")
        if by_link and request.method == "GET" and "text/html" in headers.get("accept", ""):
            response: Response = RedirectResponse(request.url.remove_query_params("token"), HTTPStatus.SEE_OTHER)
        else:
            response = await proceed(request)
        if by_link:
            response.set_cookie(name, session, httponly=True, samesite="lax", secure=request.url.scheme == "https")
        return response


def new_app() -> FastAPI:
    """An app that shows `Failure` and `HTTPException` as pages. It has no API documents: they load from other hosts."""
    shown = (Failure, HTTPException, RequestValidationError)
    return FastAPI(openapi_url=None, exception_handlers=dict.fromkeys(shown, _show_error))


async def _show_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        return problem(400, "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors()))
    return problem(404 if isinstance(error, LookupError) else 400 if isinstance(error, InputError) else 500, str(error))


def bind(listener: Listener, usual_port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in listener.host else socket.AF_INET
    if listener.port is None:
        with suppress(OSError):
            return socket.create_server((listener.host, usual_port), family=family)
    try:
        return socket.create_server((listener.host, listener.port or 0), family=family)
    except OSError as error:
        raise Failure(f"cannot listen on {listener.host}: {error.strerror}; set another `host` or `port`") from None


@contextmanager
def serving(app: ASGIApp, listener: Listener, token: str, usual_port: int = 0) -> Iterator[str]:
    """Serve `app` behind the guard, from a thread. Gives its address, such as `http://127.0.0.1:8710`."""
    config = uvicorn.Config(
        BaseHTTPMiddleware(app, Guard(token)),
        ssl_certfile=listener.certificate,
        ssl_keyfile=listener.key,
        log_config=None,
        access_log=False,  # addresses hold tokens and patients' ids
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=2,
    )
    config.load()
    server = uvicorn.Server(config)
    with bind(listener, usual_port) as listening:
        address = listener.address(listening.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listening],), name="pages", daemon=True)
        thread.start()
        try:
            yield f"{'https' if listener.certificate else 'http'}://{address}"
        finally:
            server.should_exit = True
            thread.join()
