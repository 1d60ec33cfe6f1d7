"""One writer to a folder at a time."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lungevaty.core.errors import InputError

log = logging.getLogger(__name__)


@contextmanager
def exclusive_use(folder: Path) -> Iterator[None]:
    """The system frees the lock when the process ends, however it ends, so there is never a stale one to remove."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is using {folder}. Wait for it to end, or name another folder.") from None
        except OSError as error:  # some cluster file systems have no locks
            log.warning("%s cannot be locked (%s). Take care that no other run uses it.", folder, error.strerror)
        yield
