from datetime import UTC, datetime

import pytest

from ehr import messages
from service.conftest import client, count, database_location, service, start  # noqa: F401
from wardcast.catalogue import Catalogue
from wardcast.checking import check
from wardcast.code_map import CodeMap
from wardcast.fhir.reading import FhirReader, is_fhir
from wardcast.request import read_request
from wardcast.settings import ScoringSettings

NOW = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture(scope="session")
def reference():
    """The packaged models, which know every measurement of the terminology."""
    return Catalogue.load(None)


@pytest.fixture
def map_file(tmp_path):
    def write(text):
        (file := tmp_path / "map.csv").write_text(text, encoding="utf-8")
        return file

    return write


@pytest.fixture
def ask(reference, map_file):
    def ask(document, code_map=None, catalogue=reference, **settings):
        settings, rules = ScoringSettings(**settings), CodeMap.read(code_map and map_file(code_map))
        if is_fhir(document):
            return FhirReader(settings, rules, catalogue).read(document, NOW)
        return read_request(document, settings, NOW, rules)

    return ask


@pytest.fixture
def dry_run(ask, reference):
    def dry_run(document, code_map=None, catalogue=reference):
        question = ask(document, code_map, catalogue)
        found = check(catalogue.choose(question.request), question)
        assert len(found.events) == found.input.received == found.input.used + sum(found.input.ignored.values())
        return found

    return dry_run


@pytest.fixture
def read(dry_run, reference):
    """For each of these resources' entries: the input and the value that it became, or why it is ignored."""

    def read(*resources, code_map=None, catalogue=reference):
        events = dry_run(messages.stay(*resources), code_map, catalogue).events
        return [each.reason or (each.read_as.code, each.read_as.value) for each in events]

    return read
