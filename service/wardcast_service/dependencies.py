"""How a route reaches the service."""

from typing import Annotated

from fastapi import Depends, Request

from wardcast_service.state import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def public_url(request: Request) -> str:
    """Where others reach the service, with no slash at its end."""
    service: Service = request.app.state.service
    return service.settings.public_url or str(request.base_url).rstrip("/")


ServiceDep = Annotated[Service, Depends(_service)]
