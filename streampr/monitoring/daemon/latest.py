"""A value that is slow to work out, for requests that may come at the same time."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Latest(Generic[Value]):
    """Works out a value on request, on one thread at a time.

    A request gets a value that was begun after the request came. With a `patience`, it gets the
    value before if a fresh value takes longer than so many seconds.
    """

    def __init__(self, compute: Callable[[], Value], patience: float | None = None) -> None:
        self._compute, self._patience = compute, patience
        self._lock, self._took = threading.Lock(), 0.0
        self._next: Future[Value] | None = None
        self._last: Future[Value] | None = None

    def get(self) -> Value:
        if self._patience is None:
            # A value that is under way is too old. The requests that wait for it share the next.
            if (under_way := self._next) is not None:
                wait([under_way])
            return self._renew()[1].result()
        last, fresh = self._renew()
        wait([fresh], 0 if self._took > 2 * self._patience else self._patience)
        return (fresh if fresh.done() or last is None else last).result()

    def _renew(self) -> tuple[Future[Value] | None, Future[Value]]:
        """Begin on a fresh value unless one is under way, and return the last and that one."""
        with self._lock:
            if self._next is None or self._next.done():
                self._last, self._next = self._next, Future()
                threading.Thread(target=self._fill, args=[self._next], daemon=True).start()
            return self._last, self._next

    def _fill(self, future: Future[Value]) -> None:
        began = time.thread_time()
        try:
            value, self._took = self._compute(), time.thread_time() - began
            future.set_result(value)
        except Exception as error:  # The request raises it.
            future.set_exception(error)
