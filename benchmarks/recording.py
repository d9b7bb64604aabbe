"""The most predictions a second that a database records, however many replicas score them.

    python benchmarks/recording.py [--database sqlite postgresql]

Writers take turns, so the limit is how long each holds the lock. Only the writing of ready rows is timed.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

from pydantic_core import to_jsonable_python
from serving import LONG_AGO, finish, flags_parser, made_up_stay, new_store
from sqlalchemy import event
from ulid import ULID

from wardcast.catalogue import Catalogue
from wardcast.request import read_request
from wardcast.settings import ScoringSettings
from wardcast_service.database import Database
from wardcast_service.models.store import keep_bundle
from wardcast_service.predictions.store import PredictionRows, RecordedPrediction

BEDS = 100
WRITERS = (1, 4)


def rows_of(model, hour):
    now, found = datetime.now(UTC), []
    for bed in range(BEDS):
        request = to_jsonable_python(made_up_stay(bed).request(LONG_AGO + timedelta(hours=hour)))
        question = read_request(request, ScoringSettings(), now)
        recorded = RecordedPrediction(id=str(ULID()), created_at=now, **dict(model.predict(question)))
        found.append(PredictionRows.of(recorded, question, model, False))
    return found


def run(kind, model, rounds):
    def write(rows, connection):
        keep_bundle(connection, model.bundle, LONG_AGO)
        rows.insert(connection)

    with new_store(kind) as store, closing(Database(store.location)) as database:
        database.upgrade()
        results, commits = {}, []
        event.listen(database.engine, "commit", commits.append)
        # The first round admits the patients.
        for writers, rows in zip((1, *WRITERS), rounds, strict=True):
            commits.clear()
            started, used = time.perf_counter(), time.process_time()
            with ThreadPoolExecutor(writers) as pool:
                list(pool.map(database.write_with_others, [partial(write, each) for each in rows]))
            results[f"{writers} at once"] = {
                "a_second": round(len(rows) / (time.perf_counter() - started)),
                "processor_ms_each": round(1000 * (time.process_time() - used) / len(rows), 2),
                "in_a_commit": round(len(rows) / len(commits), 1),
            }
        [(count,)] = store.query("SELECT count(*) FROM predictions")
    return results | {"checks": {"all are recorded": count == sum(map(len, rounds))}}


if __name__ == "__main__":
    flags = flags_parser(__doc__).parse_args()
    model = Catalogue.load(flags.models).default("mortality")
    rounds = [rows_of(model, 44), rows_of(model, 45) + rows_of(model, 46), rows_of(model, 47) + rows_of(model, 48)]
    finish({kind: run(kind, model, rounds) for kind in flags.database})
