import itertools
from contextlib import ExitStack

import pytest
from typer.testing import CliRunner

from service.conftest import (  # noqa: F401
    act,
    client,
    count,
    database_location,
    find,
    listed,
    report,
    score,
    service,
    start,
)
from wardcast_service import logs
from wardcast_service.storage import commands, purging


@pytest.fixture
def db(database_location, monkeypatch):  # noqa: F811
    """Runs `wardcast db` in this process, and gives what it printed. Its errors are raised."""
    monkeypatch.setattr(logs, "configure_logs", lambda _level: None)
    monkeypatch.setattr(purging, "PAUSE_SECONDS", 0)

    def db(*words, database=database_location, typed=None):
        words = ["db", *map(str, words), "--database", database]
        result = CliRunner().invoke(commands.app, words, input=typed, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return db


@pytest.fixture
def blank(request, tmp_path):
    """The location of a new database of some kind, with no table."""
    with ExitStack() as made:
        numbers = itertools.count()

        def blank(kind):
            if kind == "sqlite":
                return str(tmp_path / f"blank-{next(numbers)}.db")
            return made.enter_context(request.getfixturevalue("postgres").database(migrated=False))

        yield blank
