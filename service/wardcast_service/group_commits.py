"""Writes that wait at the same time share one transaction, and so one flush of the disk."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass

from sqlalchemy import Connection

Write = Callable[[Connection], None]


@dataclass(eq=False)
class _Waiter:
    write: Write
    # After a neighbour has undone it once, so that no stream of failing writes can keep it from committing.
    alone: bool = False
    done: bool = False
    error: BaseException | None = None


class GroupCommits:
    """No write waits for company: the first to come leads, and takes along those that came while it got the lock."""

    def __init__(
        self,
        writing: Callable[[], AbstractContextManager[Connection]],
        timeout: float,
        timed_out: Callable[[], Exception],
    ) -> None:
        self._writing, self._timeout, self._timed_out = writing, timeout, timed_out
        self._changed = threading.Condition()
        self._waiting: list[_Waiter] = []
        self._is_led = False

    def __call__(self, write: Write) -> None:
        """Returns once `write` has committed. It may run more than once, and on another thread."""
        own, deadline = _Waiter(write), time.monotonic() + self._timeout
        with self._changed:
            self._waiting.append(own)
        while self._turn_to_lead(own, deadline):
            self._lead(own)
        if own.error is not None:
            raise own.error

    def _turn_to_lead(self, own: _Waiter, deadline: float) -> bool:
        with self._changed:
            while self._is_led and not own.done:
                left = deadline - time.monotonic()
                if left <= 0 and own in self._waiting:
                    self._waiting.remove(own)
                    raise self._timed_out()
                # Once it is in a transaction, only that transaction's end can say what became of it.
                self._changed.wait(left if left > 0 else None)
            if not own.done:
                self._is_led = True
                self._waiting.remove(own)
            return not own.done

    def _lead(self, own: _Waiter) -> None:
        group, running, again = [own], None, []
        try:
            with self._writing() as connection:
                with self._changed:
                    group += [each for each in self._waiting if not (own.alone or each.alone)]
                    self._waiting = [each for each in self._waiting if each not in group]
                for running in group:
                    running.write(connection)
                running = None
        except BaseException as error:
            # A write that raised fails alone, and the others go again. A commit that failed fails all.
            again = [each for each in group if running is not None and each is not running]
            for each in set(group) - set(again):
                each.error = error if each in (own, running) else copy(error)
        with self._changed:
            for each in group:
                each.alone, each.done = True, each not in again
            self._waiting[:0] = again
            self._is_led = False
            self._changed.notify_all()
