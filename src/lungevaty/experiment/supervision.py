"""Each network under three kinds of supervision, evaluated together into the paper's Tables 1 and 2."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from lungevaty.core.errors import InputError
from lungevaty.core.options import Convention
from lungevaty.evaluation.evaluate import Evaluation, evaluate
from lungevaty.evaluation.study import load_study
from lungevaty.experiment.cached_scores import score_cached
from lungevaty.inference.model import load_model
from lungevaty.metrics.bootstrap import DEFAULT_RESAMPLES
from lungevaty.store.cache import SampleCache
from lungevaty.tables.manifest import read_manifest
from lungevaty.tables.prediction_rows import result_row
from lungevaty.tables.table import write_table
from lungevaty.training.config import FinetuneConfig
from lungevaty.training.config_file import read_config
from lungevaty.training.examples import cached_examples
from lungevaty.training.finetune import finetune
from lungevaty.training.guidance import Guidance
from lungevaty.training.processes import joined


@dataclass(frozen=True, kw_only=True)
class ExperimentConfig:
    out: Path
    lungevaty: Path  # each network's fine-tuning config with the most supervision; its own `out` is not used
    sybil: Path
    outside: tuple[Path, ...] = ()  # other models' predictions for the same test scans
    columns: dict[str, str] = field(default_factory=dict)  # our name for a column, and theirs
    convention: Convention = Convention.SYBIL
    resamples: int = DEFAULT_RESAMPLES


def run_experiment(config: ExperimentConfig | str | os.PathLike[str]) -> Evaluation | None:
    """Train whatever is not yet trained, score the test split and compare. Under torchrun, only rank 0 returns it."""
    if not isinstance(config, ExperimentConfig):
        config = read_config(Path(config), ExperimentConfig)
    runs = _regimes("lungevaty", config.lungevaty, config.out) | _regimes("sybil", config.sybil, config.out)
    first, *others = runs.values()
    if not all(run.manifest.samefile(first.manifest) for run in others):
        raise InputError(f"{config.lungevaty} and {config.sybil} must name the same manifest.")
    test = [scan for scan in read_manifest(first.manifest) if scan.split == "test"]
    # What can be found wrong now should not wait for days of training.
    if not all(cached_examples(test, SampleCache(cache)) for cache in {run.cache for run in runs.values()}):
        raise InputError(f"{first.manifest} has no usable scan whose `split` is test.")
    if missing := [path for run in runs.values() for path in vars(run.start).values() if path and not path.exists()]:
        raise InputError(f"There are no starting weights at {missing[0]}.")
    renames = list(config.columns.items())
    if config.outside:
        load_study(config.outside, first.manifest, split="test", usual_split="test", renames=renames)

    tables = {name: config.out / "predictions" / f"{name}.csv" for name in runs}
    with joined(first.machine) as processes:
        models = {}
        for number, (name, run) in enumerate(runs.items(), start=1):
            processes.say(f"\nRun {number} of {len(runs)}: {name}")
            models[name] = finetune(run)
        processes.say(f"\nScoring {len(test):,} test scans with each.")
        for name in list(runs)[processes.rank :: processes.world_size]:
            model = load_model(models[name], device=str(processes.device), precision=runs[name].machine.precision)
            write_table(tables[name], map(result_row, score_cached(model, test, SampleCache(runs[name].cache))))
        processes.wait_for_all()
    if not processes.is_first:
        return None
    return evaluate(
        [*tables.values(), *config.outside],
        config.out / "evaluation",
        outcomes=first.manifest,
        convention=config.convention,
        resamples=config.resamples,
        split="test",
        columns=renames,
    )


def _regimes(network: str, path: Path, out: Path) -> dict[str, FinetuneConfig]:
    full = read_config(path, FinetuneConfig)
    if not full.guidance.nodule or full.guidance.region == "none":
        raise InputError(f"{path} must set guidance.nodule and guidance.region, which the other regimes take away.")
    regimes = {"boxes": full.guidance, "regions": replace(full.guidance, nodule=False), "none": Guidance()}
    named = {f"{network}-{regime}": guidance for regime, guidance in regimes.items()}
    return {name: replace(full, out=out / name, guidance=guidance) for name, guidance in named.items()}
