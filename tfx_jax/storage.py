"""Folders on a disk or in a bucket, and what differs between them: small files, and locking."""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from tfx_jax.errors import UserError

LEASE_SECONDS = 5.0


def path_of(name: Any) -> Any:
    """A `pathlib.Path`, or for gs://... its look-alike."""
    if not is_remote(name):
        return Path(name).expanduser()
    try:
        import fsspec
        import gcsfs  # noqa: F401
    except ImportError:
        raise UserError(f'{name}: needs one more package. Run: pip install "tfx-jax[gcs]"') from None
    from etils import epath

    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False  # Orbax and other hosts write behind it.
    return epath.Path(name)


def is_remote(path: Any) -> bool:
    return str(path).startswith("gs://")


def absolute(path: Any) -> Any:
    return path if is_remote(path) else path.resolve()


def write_whole(path: Any, text: str) -> None:
    """A reader finds the old content or the new. A bucket's objects are like that anyway."""
    partial = path if is_remote(path) else path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    partial.write_bytes(text.encode())
    if partial is not path:
        partial.replace(path)


@contextlib.contextmanager
def locked(folder: Any) -> Iterator[None]:
    """Refuses a second process. A dead one blocks nobody."""
    with contextlib.ExitStack() as held:
        try:
            lock = folder / ".lock"
            held.enter_context(_lease(lock) if is_remote(folder) else filelock.FileLock(lock, blocking=False))
        except TimeoutError:
            raise UserError(
                f"{folder}: another process is training here. Stop it, or choose another workdir."
            ) from None
        except OSError as error:
            cause = error.strerror or error
            raise UserError(f"{folder}: cannot be written to ({cause}). Choose another workdir.") from None
        yield


@contextlib.contextmanager
def _lease(file: Any) -> Iterator[None]:
    """A bucket has no locks, so the holder keeps rewriting a file, and a newcomer watches whether it changes."""

    def content() -> bytes | None:
        return file.read_bytes() if file.exists() else None

    def renew() -> None:
        while not released.wait(LEASE_SECONDS):
            with contextlib.suppress(OSError):
                file.write_bytes(uuid.uuid4().bytes)

    if (seen := content()) is not None:
        time.sleep(3 * LEASE_SECONDS)
        if content() not in (seen, None):
            raise TimeoutError
    file.write_bytes(own := uuid.uuid4().bytes)
    time.sleep(LEASE_SECONDS / 5)  # Of two that start together, the later writer goes on.
    if content() != own:
        raise TimeoutError
    released, renewing = threading.Event(), threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        file.unlink(missing_ok=True)


def read_json(path: Any) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path}: not JSON ({error}). It may be cut short; restore it from a copy.") from None
