import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text

import made_up
from wardcast_service.app import create_app
from wardcast_service.settings import ServiceSettings
from wardcast_service.state import Service


@pytest.fixture
def database_location(database_kind, tmp_path, request):
    """A new database. The mark `both_databases`, on a test or a module, gives one of each kind in turn."""
    if database_kind == "sqlite":
        yield str(tmp_path / "wardcast.db")
    else:
        with request.getfixturevalue("postgres").database() as url:
            yield url


@pytest.fixture
def start(models_dir, database_kind, database_location, migrated_sqlite):
    """Starts the service in this process, with any settings, and gives its client. Each call is a restart."""
    with ExitStack() as running:

        def start(**settings):
            if database_kind == "sqlite" and "database" not in settings and not Path(database_location).exists():
                shutil.copy(migrated_sqlite, database_location)
            settings = {"models": models_dir, "database": database_location, "device": "cpu", **settings}
            app = create_app(Service.open(ServiceSettings.load(**settings)))
            return running.enter_context(TestClient(app, base_url="http://localhost:8000"))

        yield start


@pytest.fixture
def client(start):
    return start()


@pytest.fixture
def service(client):
    return client.app.state.service


@pytest.fixture
def count(service):
    def count(table):
        with service.database.reading() as connection:
            return connection.scalar(text(f"SELECT count(*) FROM {table}"))

    return count


@dataclass
class Server:
    process: subprocess.Popen
    log_file: Path
    url: str = ""

    @property
    def log(self):
        return self.log_file.read_text()

    def wait_for(self, pattern, times=1):
        for _ in range(2400):
            ended = self.process.poll() is not None
            if len(found := re.findall(pattern, self.log)) >= times:
                return found[0]
            if ended:
                break
            time.sleep(0.05)
        pytest.fail(f"The log never said {pattern}:\n{self.log}")


@pytest.fixture
def serve(models_dir, database_location, tmp_path):
    """Runs the real command on a free port."""
    servers = []

    def serve(*flags, **variables):
        log_file = tmp_path / f"serve-{len(servers)}.log"
        command = [sys.executable, "-m", "wardcast", "serve", "--port", "0", *flags]
        defaults = {"WARDCAST_MODELS": str(models_dir), "WARDCAST_DATABASE": database_location, "TMPDIR": str(tmp_path)}
        with log_file.open("w") as log:
            process = subprocess.Popen(command, stderr=log, cwd=tmp_path, env=os.environ | defaults | variables)
        servers.append(server := Server(process, log_file))
        server.url = server.wait_for(r"wardcast is at (\S+),")
        return server

    yield serve
    for server in servers:
        server.process.terminate()
        server.process.wait(60)


@pytest.fixture
def score(client):
    """Scores a made-up patient's stay as of an hour. `severity` sets the risk."""

    def score(patient="0042", hour=24, severity=0.0, **overrides):
        stay = {"patient_id": patient, "as_of": made_up.at(hour), "events": made_up.events(severity, (hour - 1,))}
        reply = client.post("/v1/predictions", json=made_up.request(**stay | overrides))
        assert reply.status_code == 201, reply.text
        return reply.json()

    return score


@pytest.fixture
def report(client):
    """Posts the same outcome for each of some patients, and gives the receipt."""

    def report(*patients, **fields):
        outcomes = [{"patient_id": patient, "encounter_id": "E-77", **fields} for patient in patients or ["0042"]]
        reply = client.post("/v1/outcomes", json={"outcomes": outcomes})
        assert reply.status_code == 201, reply.text
        return reply.json()

    return report


@pytest.fixture
def find(client):
    def find(patient="0042", encounter="E-77"):
        return client.post("/v1/encounters/find", json={"patient_id": patient, "encounter_id": encounter}).json()

    return find


@pytest.fixture
def act(client, find):
    def act(patient, action, **body):
        return client.post(f"/v1/encounters/{find(patient)['key']}/{action}", json=body or None)

    return act


@pytest.fixture
def listed(client):
    def listed(**query):
        return client.get("/v1/worklist", params=query).raise_for_status().json()["encounters"]

    return listed


@pytest.fixture
def command(database_location):
    """Runs `wardcast` on the service's database."""

    def command(*words):
        variables = os.environ | {"WARDCAST_DATABASE": database_location}
        return subprocess.run([sys.executable, "-m", "wardcast", *words], env=variables, capture_output=True, text=True)

    return command
