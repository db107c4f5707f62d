"""Working ahead in another thread."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def prefetched(make: Callable[[Any], T], items: Iterable[Any], ahead: int = 2) -> Iterator[T]:
    """`make` of each item, computed a little in advance by another thread."""
    pending: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(1) as pool:
        for item in items:
            pending.append(pool.submit(make, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
