"""What a site sets for the service, from flags or `WARDCAST_*` variables."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from wardcast.settings import ScoringSettings

LogLevel = Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(lambda sent: str(sent).lower())]


class ServiceSettings(ScoringSettings):
    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65_535)
    workers: int = Field(default=1, ge=1, le=256)
    # A URL may hold a password.
    database: str = Field(default="wardcast.db", min_length=1, repr=False)
    database_timeout_seconds: float = Field(default=5, gt=0, le=3600)
    body_timeout_seconds: PositiveFloat = 60
    scoring_threads: PositiveInt = 4
    stale_after_hours: float = Field(default=4, gt=0, le=24 * 365)
    max_outcomes: PositiveInt = 20_000
    log_level: LogLevel = "info"
