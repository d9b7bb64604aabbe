import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text

from wardcast_service.app import create_app
from wardcast_service.settings import ServiceSettings
from wardcast_service.state import Service


@pytest.fixture
def database_location(tmp_path):
    return str(tmp_path / "wardcast.db")


@pytest.fixture
def start(models_dir, database_location):
    """Starts the service in this process, with any settings, and gives its client. Each call is a restart."""
    with ExitStack() as running:

        def start(**settings):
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
