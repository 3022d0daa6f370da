"""Doing work in threads before it is asked for.

Decoding and resizing release Python's lock, so threads serve as well as processes. They also share one copy of the
decoded images, start at once on every platform, and get no signals.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

Job = TypeVar("Job", bound=Hashable)
Result = TypeVar("Result")


class Prefetcher:
    """Keeps `depth` jobs under way. Without workers, it does each job when its result is needed."""

    def __init__(self, workers: int, depth: int) -> None:
        self._workers, self._depth = workers, depth
        self._pool: ThreadPoolExecutor | None = None
        self._ahead: dict[Any, Future[Any]] = {}

    def results(self, work: Callable[[Job], Result], jobs: Sequence[Job], later: Iterable[Job]) -> Iterator[Result]:
        """The result of each job, in order. It also starts on `later`, which the next call is likely to ask for."""
        if not self._workers:
            yield from map(work, jobs)
            return
        started = ((job, self._start(work, job)) for job in chain(jobs, later))
        window = deque(islice(started, self._depth))
        self._forget()
        try:
            for _ in jobs:
                window.extend(islice(started, 1))
                yield window.popleft()[1].result()
        finally:
            self._ahead.update(((work, job), future) for job, future in window)

    def in_background(self, work: Callable[[Any], None], argument: object) -> None:
        if self._workers:
            self._submit(work, argument)
        else:
            work(argument)

    def close(self) -> None:
        """Ends the threads. Further work starts new ones."""
        self._forget()
        if self._pool:
            self._pool.shutdown()
            self._pool = None

    def _start(self, work: Callable[[Job], Result], job: Job) -> Future[Result]:
        return self._ahead.pop((work, job)) if (work, job) in self._ahead else self._submit(work, job)

    def _submit(self, work: Callable[[Any], Result], argument: object) -> Future[Result]:
        self._pool = self._pool or ThreadPoolExecutor(self._workers, "a3b2-loader")
        return self._pool.submit(work, argument)

    def _forget(self) -> None:
        while self._ahead:
            self._ahead.popitem()[1].cancel()
