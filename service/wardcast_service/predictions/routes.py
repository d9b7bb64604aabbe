from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query
from fastapi.responses import JSONResponse

from wardcast.documents import read_json
from wardcast.request import PredictionRequest, read_request
from wardcast_service.bodies import JsonBody
from wardcast_service.dependencies import ServiceDep
from wardcast_service.openapi import BODY_ERRORS, json_body, problem_responses
from wardcast_service.predictions.idempotency import Idempotency
from wardcast_service.predictions.recording import score_and_record
from wardcast_service.predictions.store import RecordedPrediction, load_prediction

router = APIRouter(prefix="/v1/predictions", tags=["predictions"])

Include = Annotated[
    tuple[Literal["members"], ...], Query(description="`members` adds each member's probability and threshold.")
]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=255,
        description="The same key with the same body returns the first reply, and adds no record.",
    ),
]
_LOCATION = {"Location": {"description": "Where to GET this reply again.", "schema": {"type": "string"}}}


@router.post(
    "",
    status_code=201,
    response_model=RecordedPrediction,
    responses={201: {"description": "Recorded.", "headers": _LOCATION}, **problem_responses(*BODY_ERRORS, 503)},
    openapi_extra=json_body(PredictionRequest),
)
async def create_prediction(
    body: JsonBody, service: ServiceDep, include: Include = (), key: IdempotencyKey = None
) -> JSONResponse:
    """Score one encounter's timeline with every member. The record commits before the reply leaves."""

    def answer() -> JSONResponse:
        with service.monitor.stage_seconds.labels("read").time():
            document = read_json(body, service.settings)
            question = read_request(document, service.settings, datetime.now(UTC))
        recorded = score_and_record(service, question, Idempotency.of(key, document) if key else None)
        location = {"Location": f"{router.prefix}/{recorded.id}"}
        return JSONResponse(recorded.body(members="members" in include), 201, location)

    return await service.offload(answer)


@router.get("/{id}", response_model=RecordedPrediction, responses=problem_responses(404, 422, 503))
def get_prediction(id: str, service: ServiceDep, include: Include = ()) -> JSONResponse:
    """The same body as the POST's reply."""
    with service.database.reading() as connection:
        recorded = load_prediction(connection, id)
    return JSONResponse(recorded.body(members="members" in include))
