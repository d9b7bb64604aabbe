import hashlib
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response

from wardcast.records import Record
from wardcast_service.dependencies import ServiceDep
from wardcast_service.errors import Forbidden
from wardcast_service.openapi import problem_responses
from wardcast_service.worklist.pages import Page, Units, WorklistQuery, count_units, read_page

router = APIRouter(prefix="/v1/worklist", tags=["worklist"])

IfNoneMatch = Annotated[str | None, Header(description="The ETag of the last reply.")]
_POLLED: dict[int | str, dict[str, Any]] = {304: {"description": "The same as the reply that had this ETag."}}


@router.get("", response_model=Page, responses=_POLLED | problem_responses(403, 410, 422, 503))
def get_worklist(
    query: Annotated[WorklistQuery, Query()], service: ServiceDep, if_none_match: IfNoneMatch = None
) -> Response:
    """Each open encounter's latest score under one model."""
    if service.settings.silent:
        # An empty list would say that no patient is at risk.
        raise Forbidden("The service is in a silent trial: scores are recorded, and not shown until --silent is off.")
    stale_after = timedelta(hours=service.settings.stale_after_hours)
    with service.database.reading() as connection:
        page = read_page(connection, service.catalogue, query, stale_after, datetime.now(UTC))
    return _unless_unchanged(page, if_none_match)


@router.get("/units", response_model=Units, responses=_POLLED | problem_responses(422, 503))
def get_units(service: ServiceDep, if_none_match: IfNoneMatch = None) -> Response:
    """How many encounters are open, by model and care unit."""
    with service.database.reading() as connection:
        return _unless_unchanged(count_units(connection), if_none_match)


def _unless_unchanged(reply: Record, held: str | None) -> Response:
    """The tag is a hash of the body, so it also changes when nothing has happened but a score going stale."""
    body = reply.model_dump_json().encode()
    tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    # A proxy that compresses the reply weakens its tag.
    if {tag, "*"} & {each.strip().removeprefix("W/") for each in (held or "").split(",")}:
        return Response(status_code=304, headers={"ETag": tag})
    return Response(body, media_type="application/json", headers={"ETag": tag})
