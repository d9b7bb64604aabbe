from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

import made_up
from service.conftest import database_location, start  # noqa: F401
from wardcast_service.access.commands import app
from wardcast_service.access.keys import create_key
from wardcast_service.database import opened


@pytest.fixture
def store(database_location):  # noqa: F811
    with opened(database_location, 5, create=True) as database:
        yield database


@pytest.fixture
def key(store):
    """Makes a key, and gives the header that sends it. Make keys before the start: this does not wait for workers."""

    def key(*scopes, name=None, **options):
        with store.writing() as connection:
            _, secret = create_key(connection, name or "+".join(scopes), scopes, datetime.now(UTC), **options)
        return {"Authorization": f"Bearer {secret}"}

    return key


@pytest.fixture
def run(database_location, monkeypatch):  # noqa: F811
    """Runs a command in this process, on the service's database."""
    monkeypatch.setattr("wardcast_service.logs.configure_logs", lambda _level: None)
    return lambda *words: CliRunner().invoke(app, [*words, "--database", database_location], catch_exceptions=False)


@pytest.fixture
def admit():
    """Scores a patient, and gives the prediction's ID and the encounter's key."""

    def admit(client, patient="0042", headers=None):
        made = client.post("/v1/predictions", json=made_up.request(patient_id=patient), headers=headers)
        ids = {"patient_id": patient, "encounter_id": "E-77"}
        return made.json()["id"], client.post("/v1/encounters/find", json=ids, headers=headers).json()["key"]

    return admit
