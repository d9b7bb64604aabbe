"""All that a running service holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import anyio
import structlog

from wardcast.catalogue import Catalogue
from wardcast.runtime import granted_cores
from wardcast_service.audits.auditor import Auditor
from wardcast_service.audits.gauges import DriftGauges
from wardcast_service.database import Database
from wardcast_service.monitoring import Monitor
from wardcast_service.settings import ServiceSettings

log = structlog.get_logger()
Result = TypeVar("Result")


@dataclass(frozen=True)
class Service:
    settings: ServiceSettings
    catalogue: Catalogue
    database: Database
    monitor: Monitor
    scoring_threads: anyio.CapacityLimiter
    auditor: Auditor
    drift_gauges: DriftGauges

    @classmethod
    def open(cls, settings: ServiceSettings) -> Self:
        """Load the models and bring the database up to date, or raise a `WardcastError` that says why not."""
        catalogue = Catalogue.load(settings.models, settings.device, max(1, granted_cores() // settings.workers))
        database = Database(settings.database, settings.database_timeout_seconds)
        try:
            database.upgrade()
        except BaseException:
            database.close()
            raise
        threads, gauges = anyio.CapacityLimiter(settings.scoring_threads), DriftGauges(catalogue, settings)
        return cls(settings, catalogue, database, Monitor(catalogue), threads, Auditor(settings), gauges)

    async def offload(self, work: Callable[[], Result]) -> Result:
        """Parse and score off the event loop, on threads of their own: reads and probes never wait behind it."""
        return await anyio.to_thread.run_sync(work, limiter=self.scoring_threads)

    def log_models(self) -> None:
        for model in self.catalogue.models.values():
            log.info("model_loaded", model=model.name, version=model.identity.version, provider=model.network.provider)
        for name, reason in self.catalogue.refused.items():
            log.error("model_refused", model=name, reason=reason)

    def close(self) -> None:
        self.auditor.close()
        self.database.close()
