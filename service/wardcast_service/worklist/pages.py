"""A page of the worklist. Its cost follows the page, not the size of the database."""

import hashlib
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection, Row, func, select, tuple_

from wardcast.catalogue import Catalogue
from wardcast.errors import InvalidInput
from wardcast.records import Record
from wardcast_service.encounters.scores import SCORE_COLUMNS, Score, score_fields
from wardcast_service.encounters.tables import encounters
from wardcast_service.errors import Gone
from wardcast_service.models.choice import choose_model, scored_by_others_only
from wardcast_service.models.store import manifests_of
from wardcast_service.predictions.tables import predictions
from wardcast_service.schema import QueryText
from wardcast_service.worklist.listing import KEPT_REVISIONS, unit_key
from wardcast_service.worklist.tables import CURRENT, worklist
from wardcast_service.worklist.trends import Trend, trends_of

_CURSOR = re.compile(r"([0-9]{1,18})-([0-9]{1,9})-([0-9a-f]{8})")


class WorklistQuery(Record):
    model: QueryText | None = Field(default=None, description="By default, the default mortality model.")
    care_unit: QueryText | None = Field(default=None, description="In any letter case. Empty: those with no unit.")
    sort: Literal["risk", "bed"] = "risk"
    limit: int = Field(default=100, ge=1, le=500)
    cursor: QueryText | None = Field(default=None, description="The `next_cursor` of the page before.")


class Entry(Score):
    key: str = Field(description="For /v1/encounters/{key}.")
    patient_id: str
    encounter_id: str
    care_unit: str | None
    bed: str | None
    label: str | None
    trend: Trend | None
    stale: bool = Field(description="The newest data behind this score is old, however recent `as_of` is.")
    stale_at: datetime | None = Field(description="From when it is stale. Null if no event was usable.")


class Page(Record):
    model: str
    encounters: list[Entry]
    next_cursor: str | None
    missing: int = Field(description="Open encounters, of any unit, that only other models of this task have scored.")


class Unit(Record):
    model: str
    care_unit: str | None
    encounters: int


class Units(Record):
    units: list[Unit]


def read_page(
    connection: Connection, catalogue: Catalogue, query: WorklistQuery, stale_after: timedelta, now: datetime
) -> Page:
    """Which encounters, and their order, are as of the first page. What is said of each is always the latest."""
    asked = choose_model(connection, query.model, catalogue)
    model = asked.name
    chosen, cursor = _positions(connection, model, query)
    rows = _current_rows(connection, model, query, chosen)
    manifests = manifests_of(connection, catalogue, (row.model_version for row in rows))
    trends = trends_of(connection, rows)
    entries = []
    for row in rows:
        stale_at = row.latest_event_at and row.latest_event_at + stale_after
        entries.append(
            Entry(
                **score_fields(row, manifests[row.model_version]),
                key=row.key,
                patient_id=row.patient_id,
                encounter_id=row.encounter_id,
                care_unit=row.care_unit,
                bed=row.bed,
                label=row.label,
                trend=trends.get(row.prediction_id),
                stale=stale_at is None or now >= stale_at,
                stale_at=stale_at,
            )
        )
    return Page(model=model, encounters=entries, next_cursor=cursor, missing=scored_by_others_only(connection, asked))


def count_units(connection: Connection) -> Units:
    unit = (worklist.c.model_name, worklist.c.unit)
    query = select(worklist.c.model_name, func.min(encounters.c.care_unit), func.count()).join_from(
        worklist, encounters
    )
    rows = connection.execute(query.where(worklist.c.until == CURRENT).group_by(*unit).order_by(*unit))
    return Units(units=[Unit(model=model, care_unit=name, encounters=count) for model, name, count in rows])


def _positions(connection: Connection, model: str, query: WorklistQuery) -> tuple[list[int], str | None]:
    """A cursor holds a revision and a row's number: neither a risk nor a bed belongs in a URL."""
    by = (worklist.c.risk_order,) if query.sort == "risk" else (worklist.c.unit, worklist.c.bed_order)
    order = (*by, worklist.c.encounter)
    unit = None if query.care_unit is None else unit_key(query.care_unit)
    seal = hashlib.sha256(repr((model, unit, query.sort)).encode()).hexdigest()[:8]
    revision = latest = _last_change(connection, model)
    listed = select(*order).where(worklist.c.model_name == model, *([] if unit is None else [worklist.c.unit == unit]))
    if query.cursor is not None:
        if not (parts := _CURSOR.fullmatch(query.cursor)) or parts[3] != seal:
            raise InvalidInput.at("cursor", "Send a `next_cursor` as it came, with the same model, care_unit and sort.")
        revision = int(parts[1])
        then = (worklist.c.encounter == int(parts[2]), worklist.c.since <= revision, worklist.c.until + 0 > revision)
        last = connection.execute(listed.where(*then)).first()
        if last is None or latest - revision > KEPT_REVISIONS:
            raise Gone("The list has changed too much since this cursor was made. Start again without it.")
        listed = listed.where(tuple_(*order) > tuple_(*last))
    # The current rows come in an index's order, and those replaced since are few. One statement sees both at once.
    listed = listed.where(worklist.c.since + 0 <= revision)
    current, replaced = (
        select(listed.where(when).order_by(*order).limit(query.limit + 1).subquery())
        for when in (worklist.c.until == CURRENT, worklist.c.until.between(revision + 1, CURRENT - 1))
    )
    both = current.union_all(replaced).subquery()
    found = connection.scalars(select(both.c.encounter).order_by(*both.c).limit(query.limit + 1)).all()
    page = list(found[: query.limit])
    return page, f"{revision}-{page[-1]}-{seal}" if len(found) > query.limit else None


def _last_change(connection: Connection, model: str) -> int:
    """A departure counts as a change, or those who have left since the last score would take up a first page."""
    arrival, departure = select(func.max(worklist.c.since)), select(func.max(worklist.c.until))
    both = (
        each.where(worklist.c.model_name == model) for each in (arrival, departure.where(worklist.c.until < CURRENT))
    )
    return max(each or 0 for each in connection.execute(select(*(each.scalar_subquery() for each in both))).one())


def _current_rows(connection: Connection, model: str, query: WorklistQuery, chosen: Sequence[int]) -> list[Row[Any]]:
    """Less those that have left the list, or the unit, since the first page."""
    statement = (
        select(worklist.c.encounter, worklist.c.unit, *SCORE_COLUMNS)
        .add_columns(*encounters.c["key", "patient_id", "encounter_id", "care_unit", "bed", "label"])
        .select_from(worklist.join(encounters).join(predictions, predictions.c.id == worklist.c.prediction_id))
        .where(worklist.c.encounter.in_(chosen), worklist.c.model_name == model, worklist.c.until + 0 == CURRENT)
    )
    rows = {
        row.encounter: row
        for row in connection.execute(statement)
        if query.care_unit is None or row.unit == unit_key(query.care_unit)
    }
    return [rows[each] for each in chosen if each in rows]
