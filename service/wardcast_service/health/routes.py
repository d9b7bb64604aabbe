from contextlib import suppress
from typing import Literal

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from wardcast.records import Record
from wardcast_service.dependencies import ServiceDep
from wardcast_service.errors import DatabaseUnavailable
from wardcast_service.openapi import problem_responses

router = APIRouter(tags=["health"])


class Health(Record):
    status: Literal["live", "ready"]


@router.get("/health/live")
async def live() -> Health:
    """The process answers."""
    return Health(status="live")


@router.get("/health/ready", responses=problem_responses(503))
def ready(service: ServiceDep) -> Health:
    """The models are loaded and the database answers."""
    service.database.check()
    return Health(status="ready")


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: ServiceDep) -> PlainTextResponse:
    """Prometheus metrics, over all workers."""
    drift = b""
    # The other metrics matter most while the database is down.
    with suppress(DatabaseUnavailable), service.database.reading() as connection:
        drift = service.drift_gauges.exposition(connection)
    return PlainTextResponse(service.monitor.exposition() + drift, media_type=CONTENT_TYPE_PLAIN_0_0_4)
