"""A request's body, streamed within the limits. Routes hand it to `documents.read_json`, off the event loop."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

import anyio
from fastapi import Depends, Request
from starlette.requests import ClientDisconnect

from wardcast.documents import GZIP_MAGIC, too_large
from wardcast.errors import InputTooLarge, MalformedInput
from wardcast_service.dependencies import ServiceDep
from wardcast_service.errors import UnsupportedMediaType, UploadTimedOut

# curl labels any body as a form. A web page can send one too, but then with an Origin, which `loopback` refuses.
_READ_AS_JSON = {"", "application/json", "text/json", "application/gzip", "application/x-www-form-urlencoded"}
_GZIP = {"gzip", "x-gzip"}
_LINGER_SECONDS = 2


async def read_body(request: Request, service: ServiceDep) -> bytes:
    """The bytes as they were sent, which may be gzipped. `documents.unpack` bounds what they expand to."""
    limit, patience = service.settings.max_body_bytes, service.settings.body_timeout_seconds
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in {"", "identity", *_GZIP}:
        raise UnsupportedMediaType("This Content-Encoding is not supported. Send the body plain, or as gzip.")
    body, chunks = bytearray(), request.stream()
    try:
        if (declared := request.headers.get("content-length", "")).isdecimal() and float(declared) > limit:
            raise too_large(limit)
        with anyio.fail_after(patience):
            async for chunk in chunks:
                if len(body) + len(chunk) > limit:
                    raise too_large(limit)
                body += chunk
    except InputTooLarge:
        await _let_sender_finish(request, chunks)
        raise
    except TimeoutError:
        raise UploadTimedOut(f"The body did not arrive within {patience:g} seconds. Send it again.") from None
    except ClientDisconnect:
        raise MalformedInput("The connection closed before the body ended. Send it again.") from None
    if encoding in _GZIP and not body.startswith(GZIP_MAGIC):
        raise MalformedInput("Content-Encoding says gzip, but the body is not. Compress it, or drop the header.")
    return bytes(body)


async def _let_sender_finish(request: Request, rest: AsyncIterator[bytes]) -> None:
    """Closing on unread bytes resets the connection, and a client like urllib would never see why it was refused."""
    closes = "close" in request.headers.get("connection", "").lower() or request.scope["http_version"] == "1.0"
    if closes and "expect" not in request.headers:
        with anyio.move_on_after(_LINGER_SECONDS), suppress(ClientDisconnect):
            async for _ in rest:
                pass


async def _json_body(request: Request, service: ServiceDep) -> bytes:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in _READ_AS_JSON and not media_type.endswith("+json"):
        raise UnsupportedMediaType("This Content-Type is not supported. Send JSON, as application/json.")
    return await read_body(request, service)


JsonBody = Annotated[bytes, Depends(_json_body)]
