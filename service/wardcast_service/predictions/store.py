"""Predictions into rows, and back."""

import json
import re
import zlib
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import numpy as np
from pydantic import Field
from sqlalchemy import Connection, insert, select

from wardcast.reply import AlertDecision, ClassDecision, Members, Prediction
from wardcast.request import Display, Question
from wardcast.scoring import Model
from wardcast.timeline import Timeline
from wardcast.uncertainty import logit
from wardcast_service.database import upsert
from wardcast_service.errors import NotFound
from wardcast_service.predictions.packing import PackedInput, pack_floats, pack_input, unpack_floats, unpack_input
from wardcast_service.predictions.tables import inputs, predictions, replies

_ULID = re.compile("[0-9A-Z]{26}")


class RecordedPrediction(Prediction):
    """A prediction with a committed row behind it."""

    id: str = Field(description="A ULID.")
    created_at: datetime

    def body(self, *, members: bool = False) -> dict[str, object]:
        body = super().body(members=members)
        return {"id": body.pop("id"), "created_at": body.pop("created_at"), **body}


@dataclass(frozen=True)
class PredictionRows:
    """Built before the transaction, so that nothing is compressed while the write lock is held."""

    prediction: dict[str, Any]
    reply: dict[str, Any]
    input: PackedInput

    @classmethod
    def of(cls, recorded: RecordedPrediction, question: Question, model: Model, decide_outside_window: bool) -> Self:
        request, timeline, packed = question.request, question.timeline, pack_input(question)
        display, grid, default = request.display or Display(), model.bundle.thresholds, model.manifest.default_policy
        policy = request.policy
        prediction = {
            "id": recorded.id,
            "created_at": recorded.created_at,
            "model_name": recorded.model.name,
            "model_version": recorded.model.version,
            "task": recorded.task,
            "status": recorded.status,
            "reason": recorded.reason,
            "patient_id": recorded.patient_id,
            "encounter_id": recorded.encounter_id,
            "admitted_at": recorded.admitted_at,
            "as_of": recorded.as_of,
            "hours": timeline.hours,
            "latest_event_at": recorded.input.latest_event_at,
            "purpose": recorded.purpose,
            "samples": recorded.samples,
            "default_samples": recorded.samples == model.default_samples,
            "policy": policy and policy.model_dump(),
            "default_policy": policy is None or grid is None or grid.applied(policy) == grid.applied(default),
            "decide_outside_window": decide_outside_window,
            "age": timeline.context.age,
            "gender": timeline.context.gender,
            "ethnicity": timeline.context.ethnicity,
            "care_unit": timeline.context.care_unit,
            "bed": display.bed,
            "label": display.label,
            "audit": request.audit or None,
            "input_digest": packed.digest,
            **_answer(recorded),
        }
        thresholds = recorded.members and recorded.members.thresholds
        reply = {
            "prediction_id": recorded.id,
            "content": zlib.compress(recorded.model_dump_json(exclude={"members"}).encode()),
            "thresholds": pack_floats(thresholds) if thresholds else None,
        }
        return cls(prediction, reply, packed)

    def insert(self, connection: Connection) -> None:
        statement = upsert(connection, inputs)
        used = {"last_used_at": statement.excluded.last_used_at}
        connection.execute(
            statement.on_conflict_do_update(index_elements=[inputs.c.digest], set_=used),
            {"digest": self.input.digest, "content": self.input.content, "last_used_at": self.prediction["created_at"]},
        )
        connection.execute(insert(predictions), self.prediction)
        connection.execute(insert(replies), self.reply)


def load_prediction(connection: Connection, prediction_id: str) -> RecordedPrediction:
    query = select(replies, predictions.c.samples, predictions.c.classes, predictions.c.members).join(predictions)
    # PostgreSQL fails on some text, such as NUL, where it should find nothing.
    row = _ULID.fullmatch(prediction_id) and connection.execute(query.where(predictions.c.id == prediction_id)).first()
    if not row:
        raise NotFound("There is no prediction with this ID. Use the `id` or the Location of the reply to a POST.")
    members = None
    if row.members is not None:
        by_class = unpack_floats(row.members, row.samples).tolist()
        members = Members(
            probabilities=by_class[0],
            thresholds=row.thresholds and unpack_floats(row.thresholds, row.samples)[0].tolist(),
            classes=row.classes and dict(zip(row.classes, by_class, strict=True)),
        )
    return RecordedPrediction.model_validate(json.loads(zlib.decompress(row.content)) | {"members": members})


def load_timeline(connection: Connection, prediction_id: str) -> Timeline | None:
    """What a prediction was made from, unless it has been purged."""
    query = select(inputs.c.content).join(predictions, predictions.c.input_digest == inputs.c.digest)
    content = connection.scalar(query.where(predictions.c.id == prediction_id))
    return None if content is None else unpack_input(content)


def _answer(prediction: Prediction) -> dict[str, Any]:
    risk, decision, members = prediction.risk, prediction.decision, prediction.members
    if risk is None or members is None:
        return {}
    columns = risk.model_dump(include={"mean", "std", "spread", "p05", "p95"}) | {
        "logit_std": float(logit(np.array(members.probabilities)).std()),
        "classes": members.classes and list(members.classes),
        "members": pack_floats(list(members.classes.values()) if members.classes else members.probabilities),
    }
    if isinstance(decision, AlertDecision):
        columns |= decision.model_dump(include={"positive", "positive_fraction", "agreement"})
    elif isinstance(decision, ClassDecision):
        columns |= {"decision_code": decision.code, "agreement": decision.agreement}
    return columns
