from datetime import UTC, datetime

import pytest

import made_up
from wardcast.catalogue import Catalogue
from wardcast.request import read_request
from wardcast.settings import ScoringSettings


@pytest.fixture(scope="session")
def ask():
    """The made-up request with these fields changed, as a question."""
    default = ScoringSettings()

    def ask(settings=default, **fields):
        return read_request(made_up.request(**fields), settings, datetime(2026, 1, 1, tzinfo=UTC))

    return ask


@pytest.fixture(scope="session")
def catalogue(models_dir):
    return Catalogue.load(models_dir)
