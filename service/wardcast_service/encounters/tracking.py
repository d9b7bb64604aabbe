"""What a new prediction changes about its encounter, in the prediction's own transaction."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, insert, select, update

from wardcast_service.encounters.tables import encounters, tracks
from wardcast_service.prepared import Prepared

_ONE = (tracks.c.encounter == bindparam("of")) & (tracks.c.model_name == bindparam("under"))
_READ = Prepared(select(tracks.c.first_admitted_at, tracks.c.last_admitted_at, tracks.c.first_as_of).where(_ONE))
_START = Prepared(insert(tracks))
_WRITE = Prepared(update(tracks).where(_ONE))
_THIS = encounters.c.id == bindparam("of")
_READ_PLACE = Prepared(select(*encounters.c["care_unit", "bed", "label", "placed_at"]).where(_THIS))
_WRITE_PLACE = Prepared(update(encounters).where(_THIS))


@dataclass(frozen=True)
class Span:
    first_admitted_at: datetime
    last_admitted_at: datetime
    first_as_of: datetime | None


@dataclass(frozen=True)
class Place:
    care_unit: str | None
    bed: str | None
    label: str | None


def extend_track(connection: Connection, encounter: int, model: str, span: Span, revision: int) -> None:
    """The result is the same in whichever order the predictions arrive."""
    which = {"of": encounter, "under": model}
    if (known := next(iter(_READ(connection, which)), None)) is None:
        row = {"encounter": encounter, "model_name": model, "revision": revision}
        _START(connection, row | vars(span))
    elif span.first_as_of is not None:
        if known.first_as_of is not None:
            span = Span(
                min(span.first_admitted_at, known.first_admitted_at),
                max(span.last_admitted_at, known.last_admitted_at),
                min(span.first_as_of, known.first_as_of),
            )
        _WRITE(connection, which | vars(span) | {"revision": revision})


def place_encounter(connection: Connection, encounter: int, sent: Place, as_of: datetime) -> None:
    """What a message leaves out stays, except that a bed does not follow its patient to another unit."""
    [known] = _READ_PLACE(connection, {"of": encounter})
    if known.placed_at is not None and as_of < known.placed_at:
        return
    place = Place(
        care_unit=sent.care_unit or known.care_unit,
        bed=sent.bed or (None if is_another_unit(sent.care_unit, known.care_unit) else known.bed),
        label=sent.label or known.label,
    )
    _WRITE_PLACE(connection, vars(place) | {"of": encounter, "placed_at": as_of})


def is_another_unit(sent: str | None, known: str | None) -> bool:
    return sent is not None and known is not None and sent.casefold() != known.casefold()
