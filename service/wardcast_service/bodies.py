"""A request's body, streamed within the limits. Routes hand it to `documents.read_json`, off the event loop."""

from typing import Annotated

import anyio
from fastapi import Depends, Request
from starlette.requests import ClientDisconnect

from wardcast.documents import GZIP_MAGIC, too_large
from wardcast.errors import MalformedInput
from wardcast_service.dependencies import ServiceDep
from wardcast_service.errors import UnsupportedMediaType, UploadTimedOut

# curl labels any body as a form. A web page can send one too, but then with an Origin, which `loopback` refuses.
_READ_AS_JSON = {"", "application/json", "text/json", "application/gzip", "application/x-www-form-urlencoded"}
_GZIP = {"gzip", "x-gzip"}


async def read_body(request: Request, service: ServiceDep) -> bytes:
    """The bytes as they were sent, which may be gzipped. `documents.unpack` bounds what they expand to."""
    limit, patience = service.settings.max_body_bytes, service.settings.body_timeout_seconds
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in {"", "identity", *_GZIP}:
        raise UnsupportedMediaType("This Content-Encoding is not supported. Send the body plain, or as gzip.")
    if (declared := request.headers.get("content-length", "")).isdecimal() and float(declared) > limit:
        raise too_large(limit)
    body = bytearray()
    try:
        with anyio.fail_after(patience):
            async for chunk in request.stream():
                if len(body) + len(chunk) > limit:
                    raise too_large(limit)
                body += chunk
    except TimeoutError:
        raise UploadTimedOut(f"The body did not arrive within {patience:g} seconds. Send it again.") from None
    except ClientDisconnect:
        raise MalformedInput("The connection closed before the body ended. Send it again.") from None
    if encoding in _GZIP and not body.startswith(GZIP_MAGIC):
        raise MalformedInput("Content-Encoding says gzip, but the body is not. Compress it, or drop the header.")
    return bytes(body)


async def _json_body(request: Request, service: ServiceDep) -> bytes:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type not in _READ_AS_JSON and not media_type.endswith("+json"):
        raise UnsupportedMediaType("This Content-Type is not supported. Send JSON, as application/json.")
    return await read_body(request, service)


JsonBody = Annotated[bytes, Depends(_json_body)]
