"""Files that torch.save wrote before PyTorch 1.6, as lungmask's and Kinetics' weights are.

Recent releases of PyTorch open them only by running whatever code they hold. This reads their tensors and nothing else.
Such a file is three pickles of header, the content, a list of its storages, and then each storage's length and bytes.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_DTYPES = {"Float": torch.float32, "Double": torch.float64, "Half": torch.float16, "BFloat16": torch.bfloat16}
_DTYPES |= {"Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Byte": torch.uint8, "Bool": torch.bool}


def read_legacy_checkpoint(content: bytes) -> Any:
    """Return what torch.load would, on the CPU. A damaged file can raise any exception."""
    file, storages = io.BytesIO(content), dict[str, Tensor]()

    def next_pickle() -> Any:
        return _TensorsOnly(file, storages, len(content)).load()

    if next_pickle() != _MAGIC_NUMBER:
        raise pickle.UnpicklingError("it was not written by torch.save")
    _protocol, _system, loaded, keys = (next_pickle() for _ in range(4))
    if sorted(keys) != sorted(storages):
        raise pickle.UnpicklingError("it lacks the values of some tensors")
    for storage in map(storages.__getitem__, keys):
        length = int.from_bytes(file.read(8), "little")
        if length != len(storage) or file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
            raise EOFError("it is cut short")
    return loaded


def _view_of(storage: Tensor, start: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any) -> Tensor:
    return storage.as_strided(shape, strides, start)


class _TensorsOnly(pickle.Unpickler):
    """Builds tensors as views of `storages`, which the caller fills afterwards."""

    def __init__(self, file: io.BytesIO, storages: dict[str, Tensor], most_bytes: int) -> None:
        super().__init__(file, encoding="utf-8")
        self._storages, self._bytes_left = storages, most_bytes

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor": _view_of,
            "torch._utils._rebuild_tensor_v2": _view_of,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            **{f"torch.{kind}Storage": dtype for kind, dtype in _DTYPES.items()},
        }
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return allowed[f"{module}.{name}"]

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _device, length, view = saved
        if key not in self._storages:
            self._bytes_left -= length * dtype.itemsize
            if self._bytes_left < 0:
                raise EOFError("it is cut short")
            self._storages[key] = torch.empty(length, dtype=dtype, device="cpu")
        if view is not None:  # which only releases from before 2018 wrote
            raise pickle.UnpicklingError("it holds a view of a storage")
        return self._storages[key]
