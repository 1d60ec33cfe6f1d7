"""One to six year lung cancer risk from one low-dose chest CT. For research use.

Names are imported on first use, so that `import lungevaty` costs nothing and a training node needs no imaging library.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lungevaty.core.errors import InputError, LungEvatyError, ModelError, ScanRefusedError
from lungevaty.core.version import __version__

if TYPE_CHECKING:
    from lungevaty.core.prediction import Prediction, Refusal
    from lungevaty.core.scan import Scan
    from lungevaty.inference.model import Model, load_model

_HOMES = {
    "Model": "inference.model",
    "Prediction": "core.prediction",
    "Refusal": "core.prediction",
    "Scan": "core.scan",
    "load_model": "inference.model",
}

__all__ = [
    "InputError",
    "LungEvatyError",
    "Model",
    "ModelError",
    "Prediction",
    "Refusal",
    "Scan",
    "ScanRefusedError",
    "__version__",
    "load_model",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
