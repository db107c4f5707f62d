"""Wall time, with compilation kept apart."""

import collections
import contextlib
import time
from collections.abc import Iterator
from typing import Any, Self

import jax


class Clock:
    def __enter__(self) -> Self:
        self._spans: list[tuple[float, float]] = []
        self.parts: dict[str, float] = collections.defaultdict(float)
        self._started = time.time()
        jax.monitoring.register_event_time_span_listener(self._record)
        return self

    def __exit__(self, *exception: object) -> None:
        jax.monitoring.unregister_event_time_span_listener(self._record)

    @property
    def compile_seconds(self) -> float:
        """Tracing, lowering and compiling."""
        return sum(end - start for start, end in self._spans)

    @property
    def other_seconds(self) -> float:
        return time.time() - self._started - self.compile_seconds

    @contextlib.contextmanager
    def part(self, name: str) -> Iterator[None]:
        before = self.other_seconds
        yield
        self.parts[name] += self.other_seconds - before

    def _record(self, event: str, start_time: float, end_time: float, **details: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            # A span ends after those nested in it, and replaces them.
            while self._spans and self._spans[-1][0] >= start_time:
                self._spans.pop()
            self._spans.append((start_time, end_time))
