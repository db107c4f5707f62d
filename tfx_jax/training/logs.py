"""Where metrics go: metrics.jsonl, TensorBoard and the terminal."""

import contextlib
import datetime
import json
import tempfile
import time
from pathlib import Path
from typing import Any, Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from tfx_jax import hosts, runtime, storage
from tfx_jax.console import SECONDS_BETWEEN_LINES, console, interactive, say
from tfx_jax.metrics import scores
from tfx_jax.training.board import Board


class Logs:
    """metrics.jsonl holds only what a repeated run would repeat. Speeds go to the other two.

    A bucket's files cannot be appended to, so they are written to a scratch folder, as other hosts' are, and published.
    """

    def __init__(self, workdir: Any, start: int, steps: int, flops_per_step: float) -> None:
        self._steps, self._flops_per_step, self._last_line = steps, flops_per_step, 0.0
        self._opened, self._folder = contextlib.ExitStack(), workdir
        self._bucket = workdir if storage.is_remote(workdir) and hosts.is_first() else None
        if self._bucket or not hosts.is_first():
            self._folder = Path(self._opened.enter_context(tempfile.TemporaryDirectory()))
        if self._bucket and (stored := workdir / "metrics.jsonl").exists():
            (self._folder / stored.name).write_bytes(stored.read_bytes())
        self._file = self._opened.enter_context((self._folder / "metrics.jsonl").open("a+b"))
        self._drop_rows_after(start)
        self._board = self._opened.enter_context(contextlib.closing(Board(self._folder / "tensorboard", start)))

        columns = (BarColumn(20), MofNCompleteColumn(), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, console=console, auto_refresh=False, disable=not interactive())
        self._task = self._bar.add_task("compiling", total=steps, completed=start)

    def __enter__(self) -> Self:
        if interactive():
            self._opened.enter_context(self._bar)
        return self

    def __exit__(self, *exception: object) -> None:
        with self._opened:
            self.publish()

    def publish(self) -> None:
        for name in ("metrics.jsonl", "tensorboard/*"):
            for path in self._folder.glob(name) if self._bucket else []:
                (self._bucket / path.relative_to(self._folder)).write_bytes(path.read_bytes())

    def train(self, step: int, metrics: dict[str, float], tokens_per_s: float, steps_per_s: float) -> None:
        self._write(step, "train", metrics)
        speeds = {"tokens_per_s": tokens_per_s}
        status = f"loss {metrics['loss']:.4f}  {tokens_per_s:,.0f} tokens/s"
        if peak := runtime.peak_flops():
            speeds["flops_utilisation"] = self._flops_per_step * steps_per_s / peak
            status += f"  MFU {speeds['flops_utilisation']:.0%}"
        self._board.plot(step, {f"speed/{name}": value for name, value in speeds.items()})
        status += f"  {datetime.timedelta(seconds=round((self._steps - step) / steps_per_s))} left"
        if interactive():
            self._bar.update(self._task, completed=step, description=status, refresh=True)
        elif time.time() - self._last_line > SECONDS_BETWEEN_LINES or step == self._steps:
            self._last_line = time.time()
            say(f"step {step}/{self._steps}  {status}")

    def valid(self, step: int, metrics: dict[str, Any]) -> None:
        self._write(step, "valid", scores(metrics))
        say(f"step {step}/{self._steps}  validation: {describe(metrics)}")

    def _write(self, step: int, split: str, metrics: dict[str, float]) -> None:
        row = {f"{split}/{name}": value for name, value in metrics.items()}
        self._file.write(json.dumps({"step": step} | row).encode() + b"\n")
        self._file.flush()
        self._board.plot(step, row)

    def _drop_rows_after(self, step: int) -> None:
        """Those steps will be taken again. A row that a crash cut short goes too."""
        self._file.seek(0)
        kept = 0
        for line in self._file:
            if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                break
            kept += len(line)
        self._file.truncate(kept)


def describe(metrics: dict[str, Any]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in scores(metrics).items())
