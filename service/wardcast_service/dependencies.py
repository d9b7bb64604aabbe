"""How a route reaches the service."""

from typing import Annotated

from fastapi import Depends, Request

from wardcast_service.state import Service


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDep = Annotated[Service, Depends(_service)]
