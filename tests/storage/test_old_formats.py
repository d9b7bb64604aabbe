"""What each earlier release wrote must still open, and mean the same."""

import gzip
import json
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from sklearn.metrics import roc_auc_score

from storage.records import audit_of, post
from storage.write_fixtures import CURRENT, FIXTURES
from wardcast_service.access.keys import load_keys
from wardcast_service.audits import jobs
from wardcast_service.database import Database
from wardcast_service.models.plan import current_plan, load_changes
from wardcast_service.predictions.replaying import Replayer
from wardcast_service.predictions.store import load_prediction

each_fixture = pytest.mark.parametrize("folder", sorted(FIXTURES.glob("schema*")), ids=lambda folder: folder.name)


def answers_in(folder):
    return json.loads(gzip.decompress((folder / "answers.json.gz").read_bytes()))


def as_far_as(then, now):
    """Less the fields that later releases have added."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {name: as_far_as(then[name], now[name]) for name in now if name in then}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(as_far_as, then, now))
    return now


def test_this_releases_formats_have_a_fixture():
    assert CURRENT.is_dir(), "A format has changed. Run `make format-fixtures`, and commit the new folder."


@each_fixture
@pytest.mark.parametrize("source", ["sqlite file", "backup to sqlite", "backup to postgresql"])
def test_every_prediction_reads_back_replays_and_is_audited(folder, source, db, blank, monkeypatch):
    answers, location = answers_in(folder), blank("postgresql" if "postgresql" in source else "sqlite")
    if source == "sqlite file":
        Path(location).write_bytes(gzip.decompress((folder / "wardcast.db.gz").read_bytes()))
        db("upgrade", database=location)
    else:
        db("restore", folder / "backup.jsonl.gz", database=location)
    monkeypatch.setattr(jobs, "compare", partial(jobs.compare, rounds=10))
    with closing(Database(location)) as database:
        replay = Replayer(database)
        with database.reading() as connection:
            assert [key.name for key in load_keys(connection)] == ["made-up"]
            assert current_plan(connection)[1].defaults == {"mortality": "mortality-ensemble"}
            assert [change.action for change in load_changes(connection)] == ["promote"]
            for reply in answers["replies"]:
                assert as_far_as(reply, load_prediction(connection, reply["id"]).body(members=True)) == reply
                assert replay(reply["id"]).differences == []
        audited = audit_of(database).overall
    risks = {reply["id"]: reply["risk"]["mean"] for reply in answers["replies"] if reply["id"] in answers["deaths"]}
    expected = roc_auc_score([answers["deaths"][each] for each in risks], list(risks.values()))
    assert audited.metrics["auc_roc"].value == pytest.approx(expected)


@each_fixture
def test_each_bundle_gives_the_numbers_that_it_gave_then(folder, start):
    answers, client = answers_in(folder), start(models=folder / "models")
    asked = [(reply, body) for reply in answers["replies"] if (body := answers["requests"].get(reply["id"]))]
    assert {body["model"] for _, body in asked} == {each.name for each in (folder / "models").iterdir()}
    for then, body in asked:
        now = post(client, "/v1/predictions?include=members", body)
        assert now["model"]["version"] == then["model"]["version"]
        assert now["members"]["probabilities"] == pytest.approx(then["members"]["probabilities"], abs=1e-5)
        assert now["members"].get("thresholds") == then["members"].get("thresholds")
