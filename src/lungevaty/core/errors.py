"""Errors whose message is written for the user. The command line prints them without a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from lungevaty.core.reasons import Reason

_OUT_OF_RESOURCES = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT)


class LungEvatyError(Exception):
    """Something that the user can put right."""


class InputError(LungEvatyError):
    """A table, config, option or path is wrong."""


class UnknownChoiceError(InputError, ValueError):
    """An option was given a value that is not among its choices."""


class ModelError(LungEvatyError):
    """A model is missing, damaged or of the wrong kind."""


class ScanRefusedError(LungEvatyError):
    """One scan cannot be scored. A batch records the refusal and goes on."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)  # both, so that the error survives pickling between processes
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


def raise_if_out_of_resources(error: Exception) -> None:
    """A lack of memory, disk space or file handles says nothing of the file that was being read."""
    if isinstance(error, OSError) and error.errno in _OUT_OF_RESOURCES:
        raise error


@contextmanager
def refusing_unreadable(what: str = "A file") -> Iterator[None]:
    """Put this round the reading of a scan's own files only. Any other OSError stops the whole batch."""
    try:
        yield
    except OSError as error:
        raise_if_out_of_resources(error)
        raise ScanRefusedError(Reason.UNREADABLE, f"{what} cannot be read: {error.strerror or error}.") from error


def describe_fault(error: Exception) -> str:
    """Say in one line what is wrong with a JSON document."""
    if hasattr(error, "errors"):  # pydantic's
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)
