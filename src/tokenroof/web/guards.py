"""Stops other sites' pages from using the explorer, and stops its own page from contacting them."""

import re

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tokenroof.report.console import printable
from tokenroof.web.limits import Refusal

# Any port is allowed, so that port forwarding works. Other host names are refused, to stop DNS rebinding.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_HEADERS = {
    # plotly.js writes styles inline, and makes its downloads from data and blob addresses.
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


def error_response(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": printable(message)}, status)


class SameSiteOnly:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = (scope["type"] == "http" and _rejection(scope)) or self.app
        await answer(scope, receive, with_headers)


def _rejection(scope: Scope) -> JSONResponse | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    if not _OWN_HOST.fullmatch(host):
        return error_response(400, f"the explorer does not answer as {host[:80]!r}; open it at 127.0.0.1.")
    own = f"http://{host}"
    site = headers.get("sec-fetch-site")
    foreign = headers.get("origin", own) != own or site in ("cross-site", "same-site")
    if foreign and scope["method"] not in ("GET", "HEAD"):
        return error_response(403, "a page of another origin sent this; use the explorer's own page.")
    return None


async def body_of(request: Request, most_bytes: int, what: str) -> bytes:
    """Checks the stated length before reading the body, and the real length as the body arrives."""
    limit = f"{most_bytes / 1e6:g} MB" if most_bytes >= 1e6 else f"{most_bytes / 1e3:g} kB"
    too_large = Refusal(413, f"the {what} is over the explorer's limit of {limit}; use the command line.")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most_bytes:
                raise too_large
    except ClientDisconnect:
        raise Refusal(400, f"the {what} was cut off; send it again.") from None
    return bytes(body)
