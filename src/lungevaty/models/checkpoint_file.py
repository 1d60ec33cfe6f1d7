"""Other people's torch.save files, opened without running anything in them."""

import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from lungevaty.core.errors import ModelError
from lungevaty.hardware.legacy_checkpoint import read_legacy_checkpoint

_CHUNK_BYTES = 1 << 20


def read_state_dict(source: Path | IO[bytes], entry: str | None) -> dict[str, Tensor]:
    """Return the tensors under one entry of a checkpoint, or of the file itself if that is all it holds."""
    try:
        content = _load(source, mapped=entry is not None)  # which spares reading the other entries
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        cause = error.__context__ or error  # torch wraps the cause in advice to turn its protection off
        raise ModelError(f"it is damaged, or cannot be read without running code in it ({cause})") from None
    state = content.get(entry, content) if isinstance(content, dict) else None
    if not isinstance(state, dict) or not all(isinstance(value, Tensor) for value in state.values()):
        raise ModelError(f"it has no {entry!r} entry of weights" if entry else "it is not a state dict")
    return {str(name): tensor for name, tensor in state.items()}


def _load(source: Path | IO[bytes], mapped: bool) -> Any:
    if not zipfile.is_zipfile(source):
        start = _rewound(source)
        return read_legacy_checkpoint(start.read_bytes() if isinstance(start, Path) else start.read())
    _verify_checksums(source)
    unknown = torch.serialization.get_unsafe_globals_in_checkpoint(_rewound(source))
    stand_ins = [(_skipped_attribute if name == "builtins.getattr" else _Skipped, name) for name in unknown]
    with torch.serialization.safe_globals(list(stand_ins)):
        return torch.load(_rewound(source), "cpu", weights_only=True, mmap=mapped and isinstance(source, Path))


def _verify_checksums(source: Path | IO[bytes]) -> None:
    """Read each record through, because torch.load never checks them and would take flipped bits for weights."""
    with zipfile.ZipFile(source) as archive:
        for record in archive.infolist():
            with archive.open(record) as stream:
                while record.CRC and stream.read(_CHUNK_BYTES):  # torch can be told to write no checksums
                    pass


def _rewound(source: Path | IO[bytes]) -> Path | IO[bytes]:
    if not isinstance(source, Path):
        source.seek(0)
    return source


class _NoState(dict[str, Any]):
    def update(self, *_: Any, **__: Any) -> None:
        pass


class _Skipped:
    """Stands in for each class and function that torch does not know: NumPy scalars, Lightning's callbacks, ..."""

    def __new__(cls, *_: Any) -> Any:
        # The restricted unpickler fills only plain mappings, and hands an object's state to their __dict__.
        blank: OrderedDict[Any, Any] = OrderedDict()
        blank.__dict__ = _NoState()
        return blank


def _skipped_attribute(*_: Any) -> type[_Skipped]:
    """Stands in for getattr, through which a pickle names methods and nested classes."""
    return _Skipped
