"""What each command about models starts with."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wardcast_service.database import Database, opened
from wardcast_service.logs import configure_logs
from wardcast_service.settings import ServiceSettings


@contextmanager
def command_session(database: str | None, models: Path | None = None) -> Iterator[tuple[ServiceSettings, Database]]:
    settings = ServiceSettings.load(database=database, models=models)
    configure_logs(settings.log_level)
    with opened(settings.database, settings.database_timeout_seconds, create=False) as store:
        yield settings, store
