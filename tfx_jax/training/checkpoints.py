"""Orbax checkpoints: saving in the background, which to keep, and reading them back."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tfx_jax import runtime
from tfx_jax.errors import UserError, require
from tfx_jax.objectives.base import Variables
from tfx_jax.training.step import State
from tfx_jax.training.trainable import merged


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


class Checkpoints:
    """A checkpoint is written under a temporary name and then renamed, so it is there whole or not at all."""

    def __init__(self, folder: Path, keep_every: int | None) -> None:
        import orbax.checkpoint as ocp

        self._folder, self._keep_every, self._args = folder, keep_every, ocp.args
        self._chosen: set[int] = set()
        self._chosen_before: set[int] = set()
        options = ocp.CheckpointManagerOptions(preservation_policy=self, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Orbax's question. What the last two checkpoints chose is kept with them."""
        steps = [checkpoint.step for checkpoint in checkpoints]
        kept = {*sorted(steps)[-2:], *self._chosen, *self._chosen_before}
        return [step in kept or bool(self._keep_every and step % self._keep_every == 0) for step in steps]

    def save(self, state: State, progress: Progress) -> None:
        """Returns once the arrays are copied."""
        self.wait()
        self._chosen_before, self._chosen = self._chosen, set(progress.chosen)
        items = self._args.Composite(
            variables=self._args.StandardSave(state.variables),
            optimizer=self._args.StandardSave({"leaves": jax.tree.leaves(state.optimizer)}),
            progress=self._args.JsonSave(dataclasses.asdict(progress)),
        )
        self._manager.save(progress.step, args=items, force=True)

    def restore(self, like: State) -> tuple[State, Progress] | None:
        """The newest checkpoint, given a state's shapes."""
        if not (steps := saved_steps(self._folder)):
            return None
        folder = self._folder / str(steps[-1])
        progress = read_progress(folder)
        self._chosen = set(progress.chosen)
        optimizer = jax.tree.unflatten(jax.tree.structure(like.optimizer), _read(folder / "optimizer")["leaves"])
        state = State(np.int32(progress.step), _read(folder / "variables"), optimizer, np.int32(0))  # type: ignore[arg-type]
        return runtime.replicate(state), progress

    def wait(self) -> None:
        self._manager.wait_until_finished()

    def close(self) -> None:
        self._manager.close()


def saved_steps(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


def read_progress(checkpoint: Path) -> Progress:
    try:
        return Progress(**json.loads((checkpoint / "progress" / "metadata").read_bytes()))
    except (OSError, ValueError) as error:
        raise _damaged(checkpoint, error) from None


def read_variables(folder: Path, step: int | None = None) -> Variables:
    """One checkpoint's, or the run's model: its best checkpoint, the mean of its last ones, or its last."""
    steps = saved_steps(folder)
    require(steps, f"{folder.parent}: has no checkpoint yet. Run its training command to go on.")
    require(step is None or step in steps, f"{folder.parent}: has no checkpoint at step {step}. It has: {steps}.")
    chosen = [step] if step is not None else read_progress(folder / str(steps[-1])).chosen or steps[-1:]
    models = (merged(_read(folder / str(step) / "variables")) for step in chosen)
    total = functools.reduce(lambda total, model: jax.tree.map(np.add, total, model), models)
    return total if len(chosen) == 1 else jax.tree.map(lambda array: array / len(chosen), total)


def _read(item: Path) -> Any:
    """As NumPy arrays, which do not depend on the devices that wrote them."""
    import orbax.checkpoint as ocp
    from etils import epath

    try:
        with ocp.PyTreeCheckpointer() as reader:
            tree = ocp.PyTreeCheckpointHandler().metadata(epath.Path(item.resolve())).tree
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
            return reader.restore(item.resolve(), restore_args=as_numpy)
    except Exception as error:  # Orbax passes on whatever its storage raised.
        raise _damaged(item.parent, error) from error


def _damaged(checkpoint: Path, error: Exception) -> UserError:
    cause = str(error).partition("\n")[0][:200]
    return UserError(f"{checkpoint}: cannot be read ({cause}). Move it away to go on from the checkpoint before it.")
