import shutil
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

import made_up
from service.conftest import client, count, database_location, report, score, service, start  # noqa: F401
from wardcast.bundle import Bundle
from wardcast.errors import WardcastError
from wardcast_service import commands, logs
from wardcast_service.models import session


@dataclass
class Ran:
    out: str
    err: str


@pytest.fixture
def wardcast(database_location, models_dir, monkeypatch):  # noqa: F811
    """Runs a command in this process, on the service's database and folder."""
    # It would point this process's logs at the runner's stream.
    for module in (session, logs):
        monkeypatch.setattr(module, "configure_logs", lambda level: None)

    def wardcast(*words, fails=False, models=models_dir):
        variables = {"WARDCAST_DATABASE": database_location, "WARDCAST_MODELS": str(models), "COLUMNS": "200"}
        result = CliRunner().invoke(commands.app, [str(word) for word in words], env=variables)
        if result.exception and not isinstance(result.exception, WardcastError):
            raise AssertionError(result.output) from result.exception
        assert bool(result.exception) == fails, f"{result.output}{result.exception}"
        return Ran(result.stdout, result.stderr + str(result.exception or ""))

    return wardcast


@pytest.fixture
def predict():
    def predict(client, **overrides):  # noqa: F811
        reply = client.post("/v1/predictions", json=made_up.request(**overrides))
        assert reply.status_code == 201, reply.text
        return reply.json()

    return predict


@pytest.fixture(autouse=True)
def _prompt_workers(monkeypatch):
    monkeypatch.setenv("WARDCAST_ROLLOUT_POLL_SECONDS", "0.1")


@pytest.fixture
def folder(models_dir, tmp_path):
    """A copy of the models that a test may change."""
    return shutil.copytree(models_dir, tmp_path / "models")


@pytest.fixture
def version():
    return lambda folder: Bundle.read(folder).version


@pytest.fixture
def variant(models_dir, tmp_path):
    """Writes another version of the default mortality model, whose logits are higher by `shift`."""

    def variant(name, shift):
        old = Bundle.read(models_dir / "mortality-bayesian")
        weights = old.weights() | {"output.bias": old.weights()["output.bias"] + shift}
        new = Bundle.pack(old.manifest, old.vocabulary, old.terminology, old.graph, weights, old.thresholds.values)
        new.write(tmp_path / name)
        return tmp_path / name

    return variant
