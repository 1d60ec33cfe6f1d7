"""One to six year lung cancer risk from one low-dose chest CT. For research use.

Names are imported on first use, so that `import lungevaty` costs nothing and a training node needs no imaging library.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lungevaty.core.errors import InputError as InputError
from lungevaty.core.errors import LungEvatyError as LungEvatyError
from lungevaty.core.errors import ModelError as ModelError
from lungevaty.core.errors import ScanRefusedError as ScanRefusedError
from lungevaty.core.version import __version__ as __version__

if TYPE_CHECKING:
    from lungevaty.batch.inspecting import inspect as inspect
    from lungevaty.batch.preprocess import preprocess as preprocess
    from lungevaty.batch.segmenting import segment as segment
    from lungevaty.cohorts.local import local_cohort as local_cohort
    from lungevaty.cohorts.nlst import nlst_cohort as nlst_cohort
    from lungevaty.core.prediction import Prediction as Prediction
    from lungevaty.core.prediction import Refusal as Refusal
    from lungevaty.core.recipe import Recipe as Recipe
    from lungevaty.core.scan import Scan as Scan
    from lungevaty.demo.pipeline import run_demo as run_demo
    from lungevaty.experiment.supervision import run_experiment as run_experiment
    from lungevaty.inference.model import Model as Model
    from lungevaty.inference.model import load_model as load_model
    from lungevaty.inference.predict import predict as predict
    from lungevaty.service.server import serve as serve
    from lungevaty.service.settings import ServiceSettings as ServiceSettings
    from lungevaty.training.config import FinetuneConfig as FinetuneConfig
    from lungevaty.training.config import PretrainConfig as PretrainConfig
    from lungevaty.training.finetune import finetune as finetune
    from lungevaty.training.pretrain import pretrain as pretrain
    from lungevaty.validation.calibrate import calibrate as calibrate
    from lungevaty.validation.evaluate import evaluate as evaluate
    from lungevaty.validation.plco import plco as plco

_HOMES = {
    "FinetuneConfig": "training.config",
    "Model": "inference.model",
    "Prediction": "core.prediction",
    "PretrainConfig": "training.config",
    "Recipe": "core.recipe",
    "Refusal": "core.prediction",
    "Scan": "core.scan",
    "ServiceSettings": "service.settings",
    "calibrate": "validation.calibrate",
    "evaluate": "validation.evaluate",
    "finetune": "training.finetune",
    "inspect": "batch.inspecting",
    "load_model": "inference.model",
    "local_cohort": "cohorts.local",
    "nlst_cohort": "cohorts.nlst",
    "plco": "validation.plco",
    "predict": "inference.predict",
    "preprocess": "batch.preprocess",
    "pretrain": "training.pretrain",
    "run_demo": "demo.pipeline",
    "run_experiment": "experiment.supervision",
    "segment": "batch.segmenting",
    "serve": "service.server",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
