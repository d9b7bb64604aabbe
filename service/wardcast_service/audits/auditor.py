"""Runs audits in a process of their own, so that none holds up a score, and keeps the results."""

import multiprocessing
import os
import signal
import threading
from collections import OrderedDict
from collections.abc import Hashable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing

from wardcast_service.audits.jobs import Audit, Job
from wardcast_service.database import Database
from wardcast_service.errors import AuditsUnavailable
from wardcast_service.logs import configure_logs
from wardcast_service.processes import stop_with_parent
from wardcast_service.settings import ServiceSettings

KEPT_RESULTS = 64
MOST_WAITING = 16


class Auditor:
    """The process starts with the first audit, and again if it has died."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings = settings
        self._pool: ProcessPoolExecutor | None = None
        self._results: OrderedDict[Hashable, Future[Audit]] = OrderedDict()
        self._lock = threading.Lock()

    def submit(self, job: Job, state: Hashable) -> tuple[Future[Audit], bool]:
        """The result, and whether it was already there or under way. `state` stands for the rows that it reads."""
        key = (job.query, job.selection, state)
        with self._lock:
            if (known := self._results.get(key)) and not (known.done() and (known.cancelled() or known.exception())):
                self._results.move_to_end(key)
                return known, True
            if sum(not each.done() for each in self._results.values()) >= MOST_WAITING:
                raise AuditsUnavailable("Too many audits are waiting. Try again shortly.")
            self._results[key] = future = self._start(job)
            if len(self._results) > KEPT_RESULTS:
                self._results.popitem(last=False)
            return future, False

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def _start(self, job: Job) -> Future[Audit]:
        if self._pool is not None:
            try:
                return self._pool.submit(_run, job, self._settings)
            except BrokenProcessPool:
                self._pool.shutdown(wait=False)
        # A fork would inherit ONNX Runtime's threads and the database's connections.
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare, (self._settings,))
        return self._pool.submit(_run, job, self._settings)


def _prepare(settings: ServiceSettings) -> None:
    configure_logs(settings.log_level)
    # Ctrl-C reaches every process of the terminal. The service ends this one in its own time.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)
    threading.Thread(target=stop_with_parent, daemon=True).start()


def _run(job: Job, settings: ServiceSettings) -> Audit:
    with closing(Database(settings.database, settings.database_timeout_seconds)) as database:
        return job.run(database)
