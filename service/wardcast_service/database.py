"""Transactions on SQLite or PostgreSQL, and the schema's upgrade."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import structlog
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Table, func, select, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

import wardcast_migrations
from wardcast.errors import WardcastError
from wardcast_service.engines import database_url, open_engine, sqlite_file
from wardcast_service.errors import DatabaseUnavailable

log = structlog.get_logger()
_MIGRATION_LOCK = int.from_bytes(b"wardcast")


class Database:
    def __init__(self, location: str, timeout: float = 5) -> None:
        url = database_url(location)
        self._file = sqlite_file(url)
        self.name = str(self._file or url.set(query={}).render_as_string(hide_password=True))
        self.engine = open_engine(url, timeout)
        self._writer = self.engine.execution_options(writes=True)
        self._timeout = timeout
        self._turn = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._guarded(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, committed durably when the block ends and rolled back if it raises."""
        with self._guarded(), self._turn_to_write(), self._writer.begin() as connection:
            yield connection

    def check(self) -> None:
        """Raises `DatabaseUnavailable` unless the schema can be read."""
        with self.reading() as connection:
            connection.execute(text("SELECT version_num FROM alembic_version")).all()

    def upgrade(self) -> None:
        """Apply the missing migrations, all or none. Replicas that start together take turns."""
        config = Config()
        config.set_main_option("script_location", str(Path(wardcast_migrations.__file__).parent).replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        try:
            with self._writer.begin() as connection:
                if self._file is None:
                    connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                if unknown := set(MigrationContext.configure(connection).get_current_heads()) - known:
                    raise WardcastError(
                        f"The database {self.name} is from a newer release (schema {min(unknown)}), so it is left "
                        "alone. Upgrade wardcast, or give another --database."
                    )
                config.attributes["connection"] = connection
                command.upgrade(config, "heads")
        except DBAPIError as error:
            # PostgreSQL quotes rows from the second line on.
            cause = str(error.orig).partition("\n")[0].rstrip(".")
            raise WardcastError(
                f"The database {self.name} cannot be used: {cause}. Check --database (WARDCAST_DATABASE)."
            ) from None

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        # SQLite would go on committing to a deleted file.
        if self._file is not None and not self._file.exists():
            raise _unavailable("FileNotFound")
        try:
            yield
        except DBAPIError as error:
            # A driver's message may quote a row, so only its class and its code are kept.
            code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "sqlite_errorname", None)
            raise _unavailable(type(error.orig).__name__, code) from None
        except PoolTimeout:
            raise _unavailable("PoolTimeout") from None

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        """SQLite has one writer, and the others poll with growing sleeps. Threads queue here instead."""
        if self._file is None:
            yield
            return
        if not self._turn.acquire(timeout=self._timeout):
            raise _unavailable("WriteQueueTimeout")
        try:
            yield
        finally:
            self._turn.release()


@contextmanager
def opened(location: str, timeout: float, *, create: bool) -> Iterator[Database]:
    """For a command. Without `create`, a mistyped path is an error and not an empty database."""
    if not create and (file := sqlite_file(database_url(location))) is not None and not file.exists():
        raise WardcastError(f"There is no database {file}. Give the service's --database (WARDCAST_DATABASE).")
    with closing(Database(location, timeout)) as database:
        database.upgrade()
        yield database


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes `on_conflict_do_nothing` or `on_conflict_do_update`, alike on both databases."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _unavailable(cause: str, code: str | None = None) -> DatabaseUnavailable:
    log.error("database_error", cause=cause, code=code)
    return DatabaseUnavailable(
        "The database is not available, and no score is given without a record. Try again shortly."
    )
