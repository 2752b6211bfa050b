"""A value that is slow to compute, for requests that may come at the same time.

The server keeps its page and its metrics this way, and so does `MonitorCollector`. However many
requests come, only one thread at a time computes the value, and waiting requests share the result.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

_Computed = TypeVar("_Computed")

_HOPELESS_RATIO = 2
"""A request does not wait at all if the last value took over so many times its patience.

With less, a request could miss a value that would have come in time. With more, it waits in vain.
"""


class LatestValue(Generic[_Computed]):
    """Computes a value on request, on one thread at a time.

    Args:
        compute: The slow function. What it raises is raised by the requests for that value.
        patience: Without it, a request gets a value that was begun after the request came. With
            it, a request waits at most so many seconds for the value that is under way, and
            otherwise gets the value before that. The first value is always waited for.
    """

    def __init__(self, compute: Callable[[], _Computed], patience: float | None = None) -> None:
        self._compute = compute
        self._patience = patience
        self._lock = threading.Lock()
        self._newest: Future[_Computed] | None = None
        """The value that was begun last. It may still be under way."""
        self._previous: Future[_Computed] | None = None
        """The value before the newest, which is always done."""
        self._last_cpu_seconds = 0.0

    def get(self) -> _Computed:
        if self._patience is None:
            return self._get_fresh()
        return self._get_within(self._patience)

    def _get_fresh(self) -> _Computed:
        # A value that is under way is too old. The requests that wait for it share the next.
        under_way = self._newest
        if under_way is not None:
            wait([under_way])
        _, newest = self._begin_unless_under_way()
        return newest.result()

    def _get_within(self, patience: float) -> _Computed:
        previous, newest = self._begin_unless_under_way()
        is_hopeless = self._last_cpu_seconds > _HOPELESS_RATIO * patience
        wait([newest], timeout=0 if is_hopeless else patience)
        if newest.done() or previous is None:
            return newest.result()
        return previous.result()

    def _begin_unless_under_way(self) -> tuple[Future[_Computed] | None, Future[_Computed]]:
        """Begin on a new value unless one is under way, and return the previous and the newest."""
        with self._lock:
            if self._newest is None or self._newest.done():
                self._previous = self._newest
                self._newest = Future()
                threading.Thread(target=self._fill, args=[self._newest], daemon=True).start()
            return self._previous, self._newest

    def _fill(self, future: Future[_Computed]) -> None:
        began = time.thread_time()
        try:
            value = self._compute()
            self._last_cpu_seconds = time.thread_time() - began
            future.set_result(value)
        except Exception as error:  # The request raises it.
            future.set_exception(error)
