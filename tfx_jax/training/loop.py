"""The one training loop. It drives a run, or several that share a program and stand at the same step."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from tfx_jax.batch import Batch
from tfx_jax.console import warn
from tfx_jax.data.plan import Plan
from tfx_jax.data.prefetch import prefetched
from tfx_jax.heap import with_one_scratch
from tfx_jax.training import interruptions
from tfx_jax.training.clock import Clock
from tfx_jax.training.program import Program, step_key
from tfx_jax.training.recorder import Recorder
from tfx_jax.training.step import State


class Member(NamedTuple):
    seed: int
    plan: Plan
    recorder: Recorder


def train_to_end(program: Program, members: list[Member], states: list[State], together: bool) -> list[State]:
    """Consumes the states. The host waits for the devices only when a recorder has something to do."""
    runner, first = program.together if together else program.alone, members[0].recorder
    batch_size, most = program.train.batch_size, program.steps_per_dispatch
    rows, tokens = runner.own_rows(batch_size), np.zeros(len(members))
    state, key = runner.join(states), runner.join([step_key(member.seed) for member in members])

    def dispatches(step: int) -> Iterator[range]:
        while step < program.steps:
            yield range(step, step := min(step + most, first.next_due(step)))

    def load(steps: range) -> tuple[range, Batch, list[int]]:
        batches = [[member.plan.batch(step, rows) for step in steps] for member in members]
        chunks = [_stacked(own + own[:1] * (most - len(own))) for own in batches]
        return steps, runner.place(chunks, batch_size), [sum(batch.num_tokens() for batch in own) for own in batches]

    stop, run = None, with_one_scratch(runner.run)
    with Clock() as clock, interruptions.deferred() as asked_to_stop:
        for steps, batches, counts in prefetched(load, dispatches(first.progress.step)):
            state, metrics = run(state, batches, key, np.int32(len(steps)))
            tokens += np.multiply(counts, batch_size / len(rows))
            if (stop := asked_to_stop()) or steps.stop == first.next_due(steps.start):
                metrics = jax.device_get(metrics | {"diverged": state.diverged})
                for i, (*_, recorder) in enumerate(members):
                    if not recorder.failure:
                        own = functools.partial(runner.pick, state, i)
                        recorder.record(steps.stop, tokens[i], runner.pick(metrics, i), own, clock, bool(stop))
                if stop or all(member.recorder.failure for member in members):
                    break
        for *_, recorder in members:
            with clock.part("save"):
                recorder.checkpoints.wait()
            recorder.progress = recorder.timed(clock)
        stop = stop or asked_to_stop()  # During the last validation or save, which a sweep would otherwise run past.
    if stop:
        warn(f"Saved at step {first.progress.step}.")
        raise stop
    return [runner.pick(state, i) for i in range(len(members))]


def _stacked(batches: list[Batch]) -> Batch:
    return jax.tree.map(lambda *arrays: np.array(arrays), *batches)
