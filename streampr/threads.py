"""Work done ahead of its use, on other cores. Results keep their order, and so do errors."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import TypeVar

_Item = TypeVar("_Item")
_Done = TypeVar("_Done")

MAX_THREADS = 1024
"""More than any machine has cores, and so in effect no limit."""


class _Allowance(threading.local):
    """How many threads the calling thread may use, and the pool that `using` has opened for it."""

    count: int | None = None
    pool: ThreadPoolExecutor | None = None


_allowance = _Allowance()


def allowed() -> int:
    """Return how many threads the calling one may keep busy: all its cores, unless told."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _allowance.count or cores or 1


@contextmanager
def using(count: int | None) -> Iterator[None]:
    """Share one pool of so many threads among all the work that this thread starts."""
    earlier_count = _allowance.count
    earlier_pool = _allowance.pool
    count = count or allowed()
    with _pool(count) as pool:
        try:
            _allowance.count = count
            _allowance.pool = pool
            yield
        finally:
            _allowance.count = earlier_count
            _allowance.pool = earlier_pool


def ahead(
    work: Callable[[_Item], _Done], items: Iterable[_Item], most: int = MAX_THREADS
) -> Iterator[_Done]:
    """Yield `map(work, items)`, with at most one item for each thread under way."""
    count = 1 if most <= 1 else min(allowed(), most)
    if count <= 1:
        yield from map(work, items)
        return
    waiting: deque[Future[_Done]] = deque()
    with ExitStack() as stack:
        pool = _allowance.pool or stack.enter_context(_pool(count))
        try:
            for future in _submitted(pool, work, items):
                waiting.append(future)
                if len(waiting) > count:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            # Work that has begun cannot be cancelled, and must end before the caller goes on.
            running = [future for future in waiting if not future.cancel()]
            wait(running)


def _submitted(
    pool: ThreadPoolExecutor, work: Callable[[_Item], _Done], items: Iterable[_Item]
) -> Iterator[Future[_Done]]:
    """Submit each item as it is drawn. An error in drawing one becomes a future that fails."""
    try:
        for item in items:
            yield pool.submit(work, item)
    except Exception as error:  # It takes its turn after the items that came before it.
        failed: Future[_Done] = Future()
        failed.set_exception(error)
        yield failed


def _pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, thread_name_prefix="streampr", initializer=_allow_one_thread)


def _allow_one_thread() -> None:
    """Keep a worker from starting work of its own, for which it might wait for ever."""
    _allowance.count = 1
