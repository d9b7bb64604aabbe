"""Threads that score take turns at the interpreter, each for a whole request.

Left to themselves they would swap at every call into NumPy or SQLite. Each would finish later than if they had queued,
and the one with the database's write lock would keep it while the others ran.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A turn that lasts longer is a large request or a slow model, and nobody waits for its end.
PATIENCE_SECONDS = 0.05


class Turns:
    """They only save time. Nothing may rely on them to be alone."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: int | None = None
        self._since = 0.0

    @contextmanager
    def taken(self) -> Iterator[None]:
        got = self._lock.acquire(blocking=False)
        while not got and (left := PATIENCE_SECONDS - self._held_for()) > 0:
            got = self._lock.acquire(timeout=left)
        if got:
            self._since, self._holder = time.monotonic(), threading.get_ident()
        try:
            yield
        finally:
            self.leave()

    def leave(self) -> None:
        """Ends this thread's turn early, if it has one."""
        if self._holder == threading.get_ident():
            self._holder = None
            self._lock.release()

    def _held_for(self) -> float:
        return 0 if self._holder is None else time.monotonic() - self._since
