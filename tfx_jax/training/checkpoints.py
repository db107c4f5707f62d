"""Orbax checkpoints: saving in the background, which to keep, and reading them back onto any mesh."""

import contextlib
import dataclasses
import functools
import json
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from tfx_jax import heap, hosts, sharding, storage
from tfx_jax.console import warn
from tfx_jax.errors import UserError, first_line, require
from tfx_jax.objectives.base import Variables
from tfx_jax.training import orbax_noise
from tfx_jax.training.step import State
from tfx_jax.training.trainable import merged

T = TypeVar("T")


@dataclass
class Progress:
    """What the loop knows besides the state."""

    step: int = 0
    tokens: int = 0
    train_seconds: float = 0.0
    compile_seconds: float = 0.0
    valid_seconds: float = 0.0  # This and the next are part of train_seconds.
    save_seconds: float = 0.0
    best: float | None = None
    chosen: list[int] = field(default_factory=list)  # The checkpoints whose mean is the run's model, if not the last.
    checksums: dict[str, int] = field(default_factory=dict)  # Of the checkpoint's items; Orbax misses flipped bits.


class _DamagedError(UserError):
    pass


class Checkpoints:
    """A checkpoint counts only once Orbax has committed it, so it is there whole or not at all."""

    def __init__(self, folder: Any, keep_every: int | None, chosen: list[int]) -> None:
        import orbax.checkpoint as ocp

        self._folder, self._keep_every, self._args = folder, keep_every, ocp.args
        self._chosen, self._chosen_before = set(chosen), set[int]()
        orbax_noise.silence()
        options = ocp.CheckpointManagerOptions(preservation_policy=self, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(storage.absolute(folder), options=options)

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Orbax's question. What the last two checkpoints chose is kept with them."""
        steps = [checkpoint.step for checkpoint in checkpoints]
        kept = {*sorted(steps)[-2:], *self._chosen, *self._chosen_before}
        return [step in kept or bool(self._keep_every and step % self._keep_every == 0) for step in steps]

    def save(self, state: State, progress: Progress) -> None:
        """Returns once the arrays are copied."""
        self.wait()
        self._chosen_before, self._chosen = self._chosen, set(progress.chosen)
        trees = {"variables": state.variables, "optimizer": {"leaves": jax.tree.leaves(state.optimizer)}}
        if jax.process_count() == 1 and all(getattr(a, "is_fully_replicated", True) for a in jax.tree.leaves(trees)):
            trees = jax.device_get(trees)  # Orbax takes half as long over an array that has no sharding to record.
        progress = dataclasses.replace(progress, checksums={name: _checksum(tree) for name, tree in trees.items()})
        items = {name: self._args.StandardSave(tree) for name, tree in trees.items()}
        notes = self._args.JsonSave(dataclasses.asdict(progress))
        with self._writing():
            self._manager.save(progress.step, args=self._args.Composite(progress=notes, **items), force=True)

    def wait(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()
        heap.release_freed_memory()

    def close(self) -> None:
        with self._writing():
            self._manager.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore raises the second.
            raise cannot_write(self._folder, error) from None


def cannot_write(folder: Any, error: Exception) -> UserError:
    named = re.search(r"No space left on device|Disk quota exceeded|File too large", str(error))
    place = f"the checkpoint at step {steps[-1]}" if (steps := saved_steps(folder)) else "the start"
    return UserError(
        f"{folder.parent}: cannot be written to ({named[0] if named else first_line(error)}). "
        f"{'Make room' if named else 'Fix that'}, and repeat the command to go on from {place}."
    )


def saved_steps(folder: Any) -> list[int]:
    """On a disk a checkpoint gets its name when it is whole. In a bucket it gets a marker."""
    paths = [path for path in (folder.iterdir() if folder.exists() else []) if path.name.isdecimal()]
    whole = [path for path in paths if not storage.is_remote(path) or (path / "commit_success.txt").exists()]
    return sorted(int(path.name) for path in whole)


def restore(folder: Any, like: State, mesh: Mesh) -> tuple[State, Progress] | None:
    """The newest checkpoint that can be read, given a state's shapes. Damaged ones after it are moved aside."""

    def read(step: int) -> tuple[State, Progress]:
        shardings, structure = jax.tree.flatten(sharding.partition(like.optimizer, mesh))
        moments = _read(folder, step, "optimizer", lambda _: {"leaves": shardings})["leaves"]
        variables = _read(folder, step, "variables", functools.partial(sharding.partition, mesh=mesh))
        taken, diverged = sharding.place((np.int32(step), np.int32(0)), mesh)
        optimizer = jax.tree.unflatten(structure, moments)
        return State(taken, variables, optimizer, diverged, {}), _read_progress(folder, step)

    if not (steps := saved_steps(folder)):
        return None
    state, progress = _newest_whole(steps, read)
    for step in steps[steps.index(progress.step) + 1 :] * hosts.is_first():
        (folder / str(step)).rename(folder / f"damaged-{step}-{uuid.uuid4().hex[:4]}")
    hosts.wait_for_all()
    return state, progress


def read_variables(folder: Any, mesh: Mesh, step: int | None = None) -> Variables:
    """One checkpoint's, or the run's model: its best checkpoint, the mean of its last ones, or its last."""
    steps = saved_steps(folder)
    require(steps, f"{folder.parent}: has no checkpoint yet. Run its training command to go on.")
    require(step is None or step in steps, f"{folder.parent}: has no checkpoint at step {step}. It has: {steps}.")

    def mean(chosen: list[int]) -> Variables:
        placed = functools.partial(sharding.partition, mesh=mesh)
        models = (merged(_read(folder, step, "variables", placed)) for step in chosen)
        total = functools.reduce(lambda total, model: jax.tree.map(jax.numpy.add, total, model), models)
        return total if len(chosen) == 1 else jax.tree.map(lambda array: array / len(chosen), total)

    if step is not None:
        return mean([step])
    return _newest_whole(steps, lambda step: mean(_read_progress(folder, step).chosen or [step]))


def _newest_whole(steps: list[int], read: Callable[[int], T]) -> T:
    try:
        return read(steps[-1])
    except _DamagedError as error:
        require(len(steps) > 1, f"{error} There is no earlier one. Restore it from a copy, or choose another workdir.")
        warn(f"{error} Taking the checkpoint at step {steps[-2]}.")
    return _newest_whole(steps[:-1], read)


def _read_progress(folder: Any, step: int) -> Progress:
    with _reading(folder / str(step)):
        return Progress(**json.loads((folder / str(step) / "progress" / "metadata").read_bytes()))


def _read(folder: Any, step: int, item: str, shardings_of: Callable[[Any], Any]) -> Any:
    """Each device reads only its own part, whichever devices wrote it."""
    import orbax.checkpoint as ocp
    from etils import epath

    checkpoint, reader = folder / str(step), ocp.PyTreeCheckpointHandler()
    expected = _read_progress(folder, step).checksums.get(item)
    with _reading(checkpoint):
        path = epath.Path(storage.absolute(checkpoint / item))
        wanted = jax.tree.map(lambda on: ocp.ArrayRestoreArgs(sharding=on), shardings_of(reader.metadata(path).tree))
        tree = reader.restore(path, args=ocp.args.PyTreeRestore(restore_args=wanted))
    if expected not in (None, _checksum(tree)):
        raise _DamagedError(f"{checkpoint}: is damaged (its {item} changed on disk).")
    return tree


@contextlib.contextmanager
def _reading(checkpoint: Any) -> Iterator[None]:
    """What one host cannot read is damaged for all."""
    cause = None
    try:
        yield
    except (jax.errors.JaxRuntimeError, MemoryError, PermissionError):
        raise  # These say nothing about the checkpoint.
    except Exception as error:  # Orbax passes on whatever its storage raised.
        if "RESOURCE_EXHAUSTED" in str(error):
            raise
        orbax_noise.silence()
        while error.__cause__ and isinstance(error.__cause__, Exception):
            error = error.__cause__
        cause = first_line(error) or type(error).__name__
    if cause := next(filter(None, hosts.gather(cause)), None):
        raise _DamagedError(f"{checkpoint}: is damaged ({cause}).")


def _checksum(tree: Any) -> int:
    """The sum of all 32-bit words, which does not depend on how they are spread over devices."""
    parts = (
        part
        for array in jax.tree.leaves(tree)
        for part in (
            [shard.data for shard in array.addressable_shards if not shard.replica_id]
            if isinstance(array, jax.Array)
            else [array]
        )
    )
    return sum(hosts.gather(sum(int(np.asarray(part).view(np.uint32).sum(dtype=np.uint32)) for part in parts))) % 2**32
