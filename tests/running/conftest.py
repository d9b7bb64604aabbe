import os
import shutil
import threading
import time
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from rollout.conftest import wardcast  # noqa: F401
from service.conftest import client, database_location, score, service, start  # noqa: F401
from wardcast_service.app import create_app
from wardcast_service.listeners import listen
from wardcast_service.server import server_config
from wardcast_service.settings import ServiceSettings
from wardcast_service.state import Service


@pytest.fixture
def program():
    def program(name):
        if (path := shutil.which(name)) is None:
            (pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip)(
                f"{name} is not on PATH."
            )
        return path

    return program


@dataclass
class Listening:
    service: Service
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def metric(self, name, **labels):
        return self.service.monitor.registry.get_sample_value(f"wardcast_{name}", labels)


@pytest.fixture
def listening(models_dir, database_location):  # noqa: F811
    """Serves as the command does, on a real socket, but from a thread of this process."""
    with ExitStack() as running:

        def listening(**settings):
            settings = ServiceSettings.load(models=models_dir, database=database_location, device="cpu", **settings)
            listener = running.enter_context(listen("127.0.0.1", 0))
            opened = Service.open(settings)
            server = uvicorn.Server(server_config(lambda: create_app(opened), settings))
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            running.callback(thread.join)
            running.callback(setattr, server, "should_exit", True)
            return Listening(opened, listener.getsockname()[1])

        yield listening


def until(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.01)
    pytest.fail("It never happened.")


def samples(exposition, name):
    """A metric's values by their labels' values, which are in the order of the labels' names."""
    return {
        tuple(value for _, value in sorted(each.labels.items())): each.value
        for family in text_string_to_metric_families(exposition)
        for each in family.samples
        if each.name == f"wardcast_{name}"
    }
