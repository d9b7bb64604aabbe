"""The one way to a score, for every transport: no score without a record."""

from datetime import UTC, datetime

from sqlalchemy import Connection
from ulid import ULID

from wardcast.request import Question
from wardcast.scoring import Model
from wardcast_service.models.store import keep_bundle
from wardcast_service.predictions.idempotency import Idempotency, KeyTaken
from wardcast_service.predictions.store import PredictionRows, RecordedPrediction, load_prediction
from wardcast_service.state import Service
from wardcast_service.timelines.store import keep_code_map


def score_and_record(
    service: Service, question: Question, once: Idempotency | None = None, *, model: Model | None = None
) -> RecordedPrediction:
    """Returns only after the record has committed. It blocks, so a route calls it through `Service.offload`.

    A route that has chosen the model already gives it, since the catalogue may have changed meanwhile.
    """
    if once is not None and (first := _first_reply(service, once)):
        return first
    model, decide = model or service.catalogue.choose(question.request), service.settings.decide_outside_window
    with service.monitor.stage_seconds.labels("score").time():
        prediction = model.predict(question, decide_outside_window=decide)
    now = datetime.now(UTC)
    recorded = RecordedPrediction(id=str(ULID.from_datetime(now)), created_at=now, **dict(prediction))

    def write(connection: Connection) -> None:
        keep_bundle(connection, model.bundle, now)
        keep_code_map(connection, question.code_map, now)
        rows.insert(connection)
        if once is not None:
            once.claim(connection, recorded.id)

    try:
        with service.monitor.stage_seconds.labels("record").time():
            rows = PredictionRows.of(recorded, question, model, decide)
            service.database.turns.leave()
            service.database.write_with_others(write)
    except KeyTaken:
        # The winner's row is committed by now, and this time it is found.
        return score_and_record(service, question, once, model=model)
    service.monitor.count(recorded)
    if rows.standard and (shadow := service.rollout.plan.shadows.get(model.name)):
        service.shadows.offer(recorded.id, shadow)
    return recorded


def _first_reply(service: Service, once: Idempotency) -> RecordedPrediction | None:
    with service.database.reading() as connection:
        first = once.first_prediction_id(connection)
        return None if first is None else load_prediction(connection, first)
