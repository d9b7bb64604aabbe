"""Predictions into rows, and back."""

import json
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import numpy as np
from pydantic import Field
from sqlalchemy import Connection, Row, Select, insert, select
from sqlalchemy.dialects import postgresql, sqlite

from wardcast.reply import AlertDecision, ClassDecision, InputReport, Members, Prediction
from wardcast.request import Display, Question
from wardcast.scoring import Model
from wardcast.timeline import Timeline
from wardcast.uncertainty import logit
from wardcast_service.audits.profiles import pack_profile
from wardcast_service.encounters.store import ensure_encounters, next_revision
from wardcast_service.encounters.tracking import Place, Span, extend_track, place_encounter
from wardcast_service.errors import NotFound
from wardcast_service.models.store import load_thresholds, note_version
from wardcast_service.predictions.packing import (
    DamagedRecord,
    PackedInput,
    pack_floats,
    pack_input,
    unpack_floats,
    unpack_input,
)
from wardcast_service.predictions.tables import inputs, predictions, replies
from wardcast_service.prepared import Prepared
from wardcast_service.worklist.listing import relist

_ULID = re.compile("[0-9A-Z]{26}")
_on_sqlite, _on_postgresql = (
    each.on_conflict_do_update(index_elements=[inputs.c.digest], set_={"last_used_at": each.excluded.last_used_at})
    for each in (sqlite.insert(inputs), postgresql.insert(inputs))
)
_KEEP_INPUT = Prepared(_on_sqlite, on_postgresql=_on_postgresql)
_INSERT_PREDICTION = Prepared(insert(predictions))
_INSERT_REPLY = Prepared(insert(replies))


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
    standard: bool
    # As the site calls it, where `care_unit` is as the code map gave it to the model.
    ward: str | None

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
            "code_map_version": question.code_map.version,
            "warnings": [each.code for each in recorded.warnings] or None,
            **answer_columns(recorded),
            **_unused(recorded.input),
        }
        standard = recorded.purpose == "live" and all(
            prediction[name] for name in ("default_policy", "default_samples")
        )
        if standard and recorded.risk is not None:
            means = model.encoder.input_means(timeline)
            prediction["profile"] = pack_profile(model.manifest, timeline.hours, recorded.risk, means)
        reply = {
            "prediction_id": recorded.id,
            "content": zlib.compress(recorded.model_dump_json(exclude={"members"}).encode()),
        }
        return cls(prediction, reply, packed, standard, request.context.care_unit)

    def insert(self, connection: Connection) -> None:
        _KEEP_INPUT(
            connection,
            {"digest": self.input.digest, "content": self.input.content, "last_used_at": self.prediction["created_at"]},
        )
        row, revision = self.prediction, next_revision(connection)
        [encounter] = ensure_encounters(connection, [(row["patient_id"], row["encounter_id"])]).values()
        _INSERT_PREDICTION(connection, row | {"encounter": encounter})
        _INSERT_REPLY(connection, self.reply)
        span = Span(row["admitted_at"], row["admitted_at"], row["as_of"] if self.standard else None)
        extend_track(connection, encounter, row["model_name"], span, revision)
        if self.standard:
            note_version(connection, row["model_name"], row["model_version"], revision)
            place_encounter(connection, encounter, Place(self.ward, row["bed"], row["label"]), row["as_of"])
            relist(connection, [encounter], revision)


def first_with_id(connection: Connection, query: Select[Any], prediction_id: str) -> Row[Any]:
    # PostgreSQL fails on some text, such as NUL, where it should find nothing.
    row = _ULID.fullmatch(prediction_id) and connection.execute(query.where(predictions.c.id == prediction_id)).first()
    if not row:
        raise NotFound("There is no prediction with this ID. Use the `id` or the Location of the reply to a POST.")
    return row


def load_prediction(connection: Connection, prediction_id: str) -> RecordedPrediction:
    query = select(replies, *predictions.c["samples", "classes", "members", "hours"]).join(predictions)
    row = first_with_id(connection, query, prediction_id)
    try:
        recorded = RecordedPrediction.model_validate(json.loads(zlib.decompress(row.content)))
        if row.members is None:
            return recorded
        by_class, thresholds = unpack_floats(row.members, row.samples).tolist(), None
    except (zlib.error, ValueError):
        raise DamagedRecord("reply") from None
    if isinstance(recorded.decision, AlertDecision):
        grid = load_thresholds(connection, recorded.model.version)
        thresholds = grid.at(recorded.decision.policy, row.hours, row.samples).tolist()
    classes = row.classes and dict(zip(row.classes, by_class, strict=True))
    members = Members(probabilities=by_class[0], thresholds=thresholds, classes=classes)
    return recorded.model_copy(update={"members": members})


def load_timeline(connection: Connection, prediction_id: str) -> Timeline | None:
    """What a prediction was made from, unless it has been purged."""
    query = select(inputs.c.content).join(predictions, predictions.c.input_digest == inputs.c.digest)
    content = connection.scalar(query.where(predictions.c.id == prediction_id))
    return None if content is None else unpack_input(content)


def _unused(report: InputReport) -> dict[str, int]:
    ignored = Counter(report.ignored)
    return {
        "events": report.received - ignored["after_as_of"] - ignored["before_window"] - ignored["other_encounter"],
        "unknown_codes": ignored["unknown_code"] + ignored["unmapped_value"],
        "unusable_values": ignored["unknown_unit"] + ignored["implausible_value"] + ignored["missing_value"],
    }


def answer_columns(prediction: Prediction) -> dict[str, Any]:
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
