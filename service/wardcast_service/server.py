"""Listens on a socket, with one worker or several."""

import contextlib
import errno
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from wardcast.errors import WardcastError
from wardcast_service.app import create_app
from wardcast_service.logs import configure_logs
from wardcast_service.loopback import is_loopback
from wardcast_service.processes import stop_with_parent
from wardcast_service.settings import ServiceSettings
from wardcast_service.state import Service

SHUTDOWN_SECONDS = 30


def run(settings: ServiceSettings) -> None:
    configure_logs(settings.log_level)
    with listen(settings.host, settings.port) as listener:
        # Also with several workers, so that a mistake is one message, not one from each.
        service = Service.open(settings)
        service.log_models()
        print(_welcome(service, listener), file=sys.stderr, flush=True)
        if settings.workers == 1:
            with contextlib.suppress(KeyboardInterrupt):
                uvicorn.Server(_config(partial(create_app, service), 1)).run([listener])
            return
        service.close()
        del service
        with tempfile.TemporaryDirectory(prefix="wardcast-metrics-") as shared:
            # prometheus-client reads this as each worker imports it.
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = shared
            supervisor = Multiprocess(_config(partial(_worker_app, settings), settings.workers), [listener])
            supervisor.run()
        if any(worker.exitcode == STARTUP_FAILURE for worker in supervisor.processes):
            raise WardcastError("A worker could not start. Its message is above.")


def listen(host: str, port: int) -> socket.socket:
    """Connections made while the models load wait their turn, so the printed address works at once."""
    host = host.removeprefix("[").removesuffix("]")
    if not is_loopback(host):
        raise WardcastError(
            f"{host} is not a loopback address, and the service has no keys to keep others from patient data. "
            "Use --host 127.0.0.1."
        )
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise WardcastError(f"Port {port} is in use. Stop what is using it, or choose another --port.") from None
        cause = os.strerror(error.errno or 0)
        raise WardcastError(f"Cannot listen on {host}, port {port}: {cause}. Check --host and --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _config(factory: Callable[[], FastAPI], workers: int) -> uvicorn.Config:
    return uvicorn.Config(
        factory,
        factory=True,
        workers=workers,
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        # A worker that is importing its libraries on a busy machine is slow, not hung.
        timeout_worker_healthcheck=60,
    )


def _worker_app(settings: ServiceSettings) -> FastAPI:
    configure_logs(settings.log_level)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        service = Service.open(settings)
    except WardcastError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(STARTUP_FAILURE)
    # A worker may not get the provider that its parent got: a GPU's memory runs out.
    service.log_models()
    return create_app(service)


def _welcome(service: Service, listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    url, curl = (f"http://[{host}]:{port}", "curl -sSg") if ":" in host else (f"http://{host}:{port}", "curl -sS")
    model = service.catalogue.default("mortality") or next(iter(service.catalogue.models.values()))
    example = f"{url}/v1/models/{quote(model.name)}/example"
    return (
        f"\nwardcast is at {url}, and records to {service.database.name}\n"
        f"The API is described at {url}/docs. Score a made-up patient:\n\n"
        f"  {curl} {example} | {curl} -H 'Content-Type: application/json' -d @- {url}/v1/predictions\n"
    )
