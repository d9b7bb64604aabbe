"""From what a user gives as `--database` to an engine that is safe to record on."""

import math
import re
import sqlite3
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from wardcast.errors import WardcastError

_DRIVERS = {"sqlite": "sqlite", "postgresql": "postgresql+psycopg", "postgres": "postgresql+psycopg"}
_URL_START = re.compile(r"[\w+]*:/{2}|(sqlite|postgres)[\w+]*:", re.IGNORECASE)
_FORMS = "Give a file path, sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME."
_PRAGMAS = (
    # Rows of one or two kilobytes leave much of a 4 KB page empty. This only takes effect on a new file.
    "page_size = 8192",
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
)


def database_url(given: str) -> URL:
    """No message repeats what was given, which may hold a password."""
    try:
        url = make_url(given) if _URL_START.match(given) else URL.create("sqlite", database=given)
    except (ArgumentError, ValueError):
        raise WardcastError(f"The database URL cannot be read. {_FORMS}") from None
    if (driver := _DRIVERS.get(url.drivername.lower().partition("+")[0])) is None:
        raise WardcastError(f"The database must be SQLite or PostgreSQL. {_FORMS}")
    if driver != "sqlite":
        return url.set(drivername=driver)
    if url.host or url.query or not url.database or url.database == ":memory:":
        raise WardcastError(f"An SQLite database must be a file, with no host and no options. {_FORMS}")
    return URL.create(driver, database=str(Path(url.database).expanduser().absolute()))


def sqlite_file(url: URL) -> Path | None:
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def open_engine(url: URL, timeout: float) -> Engine:
    """A connection with the execution option `writes` takes SQLite's write lock as its transaction begins."""
    if (file := sqlite_file(url)) is None:
        waits = {} if "connect_timeout" in url.query else {"connect_timeout": math.ceil(timeout)}
        return create_engine(url, hide_parameters=True, pool_timeout=timeout, pool_pre_ping=True, connect_args=waits)
    if not file.parent.is_dir():
        raise WardcastError(f"There is no folder {file.parent} for the database. Make it, or give another --database.")
    if not file.exists():
        # It will hold patient data. SQLite gives its -wal and -shm files the same permissions.
        file.touch(mode=0o600)
    engine = create_engine(url, hide_parameters=True, pool_timeout=timeout, connect_args={"timeout": timeout})
    event.listen(engine, "connect", _prepare_sqlite)
    event.listen(engine, "begin", _begin_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # Left to itself, the driver begins transactions late, and never for a schema change.
    connection.isolation_level = None
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads first and writes later fails at once on a busy database, whatever the timeout.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
