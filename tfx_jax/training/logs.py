"""Where metrics go: metrics.jsonl, TensorBoard and the terminal."""

import datetime
import json
import time
from pathlib import Path
from typing import Any, Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from tfx_jax import runtime
from tfx_jax.console import SECONDS_BETWEEN_LINES, console, interactive, say


class Logs:
    """metrics.jsonl holds only what a repeated run would repeat. Speeds go to the other two."""

    def __init__(self, workdir: Path, start: int, steps: int, flops_per_step: float) -> None:
        from tensorboardX import SummaryWriter

        self._steps, self._flops_per_step, self._last_line = steps, flops_per_step, 0.0
        self._file = (workdir / "metrics.jsonl").open("a+b")
        self._drop_rows_after(start)
        self._board = SummaryWriter(str(workdir / "tensorboard"), purge_step=start + 1 if start else None)
        columns = (BarColumn(20), MofNCompleteColumn(), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, console=console, auto_refresh=False, disable=not interactive())
        self._task = self._bar.add_task("compiling", total=steps, completed=start)

    def __enter__(self) -> Self:
        if interactive():
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if interactive():
            self._bar.stop()
        self._board.close()
        self._file.close()

    def train(self, step: int, metrics: dict[str, float], tokens_per_s: float, steps_per_s: float) -> None:
        self._write(step, "train", metrics)
        speeds = {"tokens_per_s": tokens_per_s}
        status = f"loss {metrics['loss']:.4f}  {tokens_per_s:,.0f} tokens/s"
        if peak := runtime.peak_flops():
            speeds["flops_utilisation"] = self._flops_per_step * steps_per_s / peak
            status += f"  MFU {speeds['flops_utilisation']:.0%}"
        for name, value in speeds.items():
            self._board.add_scalar(f"speed/{name}", value, step)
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
        for name, value in row.items():
            self._board.add_scalar(name, value, step)

    def _drop_rows_after(self, step: int) -> None:
        """Those steps will be taken again. A row that a crash cut short goes too."""
        self._file.seek(0)
        kept = 0
        for line in self._file:
            if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                break
            kept += len(line)
        self._file.truncate(kept)


def scores(metrics: dict[str, Any]) -> dict[str, float]:
    """Without counts and signatures."""
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


def describe(metrics: dict[str, Any]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in scores(metrics).items())
