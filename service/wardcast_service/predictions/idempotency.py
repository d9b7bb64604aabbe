"""A client's key for a request, so that a retry gets the first reply and adds no row."""

import hashlib
import json
from dataclasses import dataclass
from typing import Self

from sqlalchemy import Connection, select

from wardcast.errors import InvalidInput
from wardcast_service.database import upsert
from wardcast_service.predictions.tables import idempotency_keys


class KeyTaken(Exception):
    """Another request committed the key first."""


@dataclass(frozen=True)
class Idempotency:
    key_digest: bytes
    request_digest: bytes

    @classmethod
    def of(cls, key: str, document: object) -> Self:
        """Two bodies are the same if their JSON is, whatever their spacing, field order or compression."""
        canonical = json.dumps(document, sort_keys=True)
        return cls(hashlib.sha256(key.encode()).digest(), hashlib.sha256(canonical.encode()).digest())

    def first_prediction_id(self, connection: Connection) -> str | None:
        query = select(idempotency_keys).where(idempotency_keys.c.key_digest == self.key_digest)
        if (row := connection.execute(query).first()) is None:
            return None
        if row.request_digest != self.request_digest:
            raise InvalidInput.at("Idempotency-Key", "This key was used with another body. Give each its own key.")
        return str(row.prediction_id)

    def claim(self, connection: Connection, prediction_id: str) -> None:
        """The primary key decides between requests that race, in whichever processes they run."""
        row = {"key_digest": self.key_digest, "request_digest": self.request_digest, "prediction_id": prediction_id}
        statement = upsert(connection, idempotency_keys).on_conflict_do_nothing()
        if connection.scalar(statement.returning(idempotency_keys.c.prediction_id), row) is None:
            raise KeyTaken
