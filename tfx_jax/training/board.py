"""TensorBoard's event file. The ready-made writers import PyTorch or TensorFlow, or hang once the disk is full."""

import time
from pathlib import Path
from typing import Any


class Board:
    def __init__(self, folder: Path, start: int) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        folder.mkdir(exist_ok=True)
        self._event = Event
        self._records = RecordWriter((folder / f"events.out.tfevents.{time.time():.0f}.{start}").open("wb"))
        self._write(file_version="brain.Event:2")
        self._write(step=start + 1, session_log=SessionLog(status=SessionLog.START))  # Hides steps to be taken again.

    def plot(self, step: int, scalars: dict[str, float]) -> None:
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        self._write(step=step, summary={"value": values})

    def close(self) -> None:
        self._records.close()

    def _write(self, **content: Any) -> None:
        self._records.write(self._event(wall_time=time.time(), **content).SerializeToString())
        self._records.flush()
