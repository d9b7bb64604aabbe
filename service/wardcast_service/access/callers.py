"""Who is asking, and what they may do."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class Scope(StrEnum):
    predict = "predict"
    read = "read"
    outcomes = "outcomes"
    audit = "audit"
    admin = "admin"
    metrics = "metrics"


def granted(names: Iterable[str]) -> frozenset[Scope]:
    """`admin` brings all the others. A name that is no scope brings nothing."""
    scopes = frozenset(Scope(name) for name in names if name in Scope.__members__)
    return frozenset(Scope) if Scope.admin in scopes else scopes


@dataclass(frozen=True)
class Caller:
    # `key:ID`, `oidc:SUBJECT`, `local` or `command`.
    id: str
    name: str
    scopes: frozenset[Scope]
    expires_at: datetime | None = None
    key_id: str | None = None
    rate_limit: int | None = None
    by_cookie: bool = False


LOCAL = Caller("local", "this machine", frozenset(Scope))
