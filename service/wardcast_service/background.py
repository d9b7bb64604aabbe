"""A process for work that must never hold up a score."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, ProcessPoolExecutor

from wardcast_service.logs import configure_logs
from wardcast_service.processes import stop_with_parent
from wardcast_service.settings import ServiceSettings


def background_process(settings: ServiceSettings) -> Executor:
    """It starts with the first task. A fork would inherit ONNX Runtime's threads and the database's connections."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare, (settings,))


def _prepare(settings: ServiceSettings) -> None:
    configure_logs(settings.log_level)
    # Ctrl-C reaches every process of the terminal. The service ends this one in its own time.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)
    threading.Thread(target=stop_with_parent, daemon=True).start()
