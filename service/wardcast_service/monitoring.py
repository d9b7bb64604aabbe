"""Prometheus metrics. Every label comes from a bounded set that no client can add to."""

import os

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from wardcast.catalogue import Catalogue
from wardcast.reply import Prediction

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_PROBABILITIES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1)


class Monitor:
    def __init__(self, catalogue: Catalogue) -> None:
        self.registry = CollectorRegistry()
        self.requests = self._counter("http_requests", "Requests answered.", "method", "route", "status")
        self.request_seconds = self._histogram("http_request_seconds", "Time to answer.", _SECONDS, "route")
        self.stage_seconds = self._histogram("stage_seconds", "Time in each stage of a prediction.", _SECONDS, "stage")
        self.database_errors = self._counter("database_errors", "Requests that the database failed.")
        self._predictions = self._counter("predictions", "Predictions recorded.", "model", "status", "purpose")
        self._used = self._counter("events_used", "Events that a model read.", "model")
        self._ignored = self._counter("events_ignored", "Events left out.", "model", "reason")
        self._risk = self._histogram("risk", "Mean risk of live predictions.", _PROBABILITIES, "model")
        self._spread = self._histogram("spread", "Spread of live predictions.", _PROBABILITIES, "model")
        loaded = Gauge(
            "wardcast_model_info",
            "1 for each model that is served.",
            ("model", "version", "provider"),
            registry=self.registry,
            multiprocess_mode="max",
        )
        for model in catalogue.models.values():
            loaded.labels(model.name, model.identity.version, model.network.provider).set(1)

    def count(self, prediction: Prediction) -> None:
        model = prediction.model.name
        self._predictions.labels(model, prediction.status, prediction.purpose).inc()
        self._used.labels(model).inc(prediction.input.used)
        for reason, events in prediction.input.ignored.items():
            self._ignored.labels(model, reason).inc(events)
        if prediction.risk is not None and prediction.purpose == "live":
            self._risk.labels(model).observe(prediction.risk.mean)
            self._spread.labels(model).observe(prediction.risk.spread)

    def exposition(self) -> bytes:
        """The sum over all workers, whichever of them is asked."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self.registry)
        everyone = CollectorRegistry()
        MultiProcessCollector(everyone)  # type: ignore[no-untyped-call]
        return generate_latest(everyone)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"wardcast_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(f"wardcast_{name}", meaning, labels, registry=self.registry, buckets=buckets)
