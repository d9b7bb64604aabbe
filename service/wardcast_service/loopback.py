"""A service without keys answers this machine's programs only, and no web page that a browser here has open."""

import ipaddress
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from wardcast_service.cds_hooks.origins import is_cds_hooks
from wardcast_service.errors import Forbidden
from wardcast_service.settings import ServiceSettings

_AUTHORITY = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:]+))(?::\d{1,5})?")


def is_loopback(host: str) -> bool:
    """By the text alone. Looking a name up would trust the DNS answer that a rebinding attack controls."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("localhost", "localhost.")


class LoopbackOnly:
    def __init__(self, app: ASGIApp, settings: ServiceSettings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            # A browser always sends Host. Some health probes do not.
            host = headers.get("host", "localhost").lower()
            named = _AUTHORITY.fullmatch(host)
            hooks = is_cds_hooks(scope)
            # The hooks check a signed token where the site has given keys.
            signed = hooks and self._settings.cds_keys is not None
            if not signed and not (named and is_loopback(named["bracketed"] or named["plain"])):
                raise Forbidden("The Host header does not name this machine. Use localhost, 127.0.0.1 or [::1].")
            origins = (f"{scope['scheme']}://{host}", *(self._settings.cds_origins if hooks else ()))
            if (origin := headers.get("origin")) is not None and origin.lower() not in origins:
                raise Forbidden("The Origin header names another site. Only the service's own pages may call it.")
        await self._app(scope, receive, send)
