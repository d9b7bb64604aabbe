"""All that a running service holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import anyio
import structlog

from wardcast.catalogue import Catalogue
from wardcast.code_map import CodeMap
from wardcast.fhir.reading import FhirReader
from wardcast.runtime import granted_cores
from wardcast_service.audits.auditor import Auditor
from wardcast_service.audits.gauges import DriftGauges
from wardcast_service.cds_hooks.tokens import TrustedClient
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
    code_map: CodeMap
    cds_client: TrustedClient | None

    @classmethod
    def open(cls, settings: ServiceSettings) -> Self:
        """Load the models and bring the database up to date, or raise a `WardcastError` that says why not."""
        code_map, keys, issuer = CodeMap.read(settings.code_map), settings.cds_keys, settings.cds_issuer
        cds_client = TrustedClient.read(keys, issuer) if keys and issuer else None
        catalogue = Catalogue.load(settings.models, settings.device, max(1, granted_cores() // settings.workers))
        database = Database(settings.database, settings.database_timeout_seconds)
        try:
            database.upgrade()
        except BaseException:
            database.close()
            raise
        threads, gauges = anyio.CapacityLimiter(settings.scoring_threads), DriftGauges(catalogue, settings)
        return cls(
            settings, catalogue, database, Monitor(catalogue), threads, Auditor(settings), gauges, code_map, cds_client
        )

    @property
    def fhir_reader(self) -> FhirReader:
        return FhirReader(self.settings, self.code_map, self.catalogue)

    async def offload(self, work: Callable[[], Result]) -> Result:
        """Parse and score off the event loop, on threads of their own: reads and probes never wait behind it."""
        return await anyio.to_thread.run_sync(work, limiter=self.scoring_threads)

    def log_models(self) -> None:
        for model in self.catalogue.models.values():
            log.info("model_loaded", model=model.name, version=model.identity.version, provider=model.network.provider)
        if self.code_map.rules:
            log.info("code_map_loaded", version=self.code_map.version, rules=len(self.code_map.rules))
        for name, reason in self.catalogue.refused.items():
            log.error("model_refused", model=name, reason=reason)

    def close(self) -> None:
        self.auditor.close()
        self.database.close()
