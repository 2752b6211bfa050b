"""An answer that comes at once, however long it takes to work out."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Latest(Generic[Value]):
    """Works out a value afresh on request, on one thread at a time.

    If that takes longer than `patience` seconds, the request gets the value before.
    """

    def __init__(self, compute: Callable[[], Value], patience: float | None = 0.4) -> None:
        self._compute, self._patience = compute, patience
        self._lock = threading.Lock()
        self._next: Future[Value] | None = None
        self._last: Future[Value] | None = None

    def get(self) -> Value:
        with self._lock:
            if self._next is None or self._next.done():
                self._last, self._next = self._next, Future()
                threading.Thread(target=self._fill, args=[self._next], daemon=True).start()
            last, fresh = self._last, self._next
        wait([fresh], self._patience)
        return (fresh if fresh.done() or last is None else last).result()

    def _fill(self, future: Future[Value]) -> None:
        try:
            future.set_result(self._compute())
        except Exception as error:  # The request raises it.
            future.set_exception(error)
