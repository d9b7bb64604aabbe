"""Whether the database takes writes. A full disk still answers every read."""

import os

from sqlalchemy import delete, event, func, insert
from sqlalchemy.engine import ExceptionContext

from wardcast_service.database import Database
from wardcast_service.predictions.tables import inputs

# SQLite's error names, and PostgreSQL's disk_full, io_error and read_only_sql_transaction.
_CANNOT_WRITE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "53100", "58030", "25006")
# More than a usual prediction needs: a small write may fit in the room that the files already have.
_TRIAL_BYTES = 2**18


class WriteWatch:
    """A probe writes nothing until some other write has failed. From then on each tries one, until one commits."""

    def __init__(self, database: Database) -> None:
        self._database, self._doubted = database, False
        event.listen(database.engine, "handle_error", self._notice)

    def check(self) -> None:
        """Raises `DatabaseUnavailable`."""
        if not self._doubted:
            return
        row = {"digest": b"trial", "content": os.urandom(_TRIAL_BYTES), "last_used_at": func.now()}
        with self._database.writing() as connection:
            connection.execute(insert(inputs).values(row))
            connection.execute(delete(inputs).where(inputs.c.digest == row["digest"]))
        self._doubted = False

    def _notice(self, context: ExceptionContext) -> None:
        error = context.original_exception
        code = getattr(error, "sqlstate", None) or getattr(error, "sqlite_errorname", "")
        self._doubted |= code.startswith(_CANNOT_WRITE)
