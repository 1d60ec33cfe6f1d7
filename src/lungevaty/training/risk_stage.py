"""Fine-tuning's task: yearly risk, with the attention guided where the cancer's place is known."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lungevaty.core.errors import InputError
from lungevaty.core.outcome import YEARS
from lungevaty.metrics.calibrating import yearly_auc
from lungevaty.models.network import RiskNetwork
from lungevaty.store.cache import SampleCache
from lungevaty.training.augmentation import augment, draw, move
from lungevaty.training.config import FinetuneConfig
from lungevaty.training.examples import Example, describe, outcomes_of
from lungevaty.training.guidance import guide_labels, patch_targets, plan_guides
from lungevaty.training.labels import yearly_labels
from lungevaty.training.loader import Batch, prefetch, stacked
from lungevaty.training.losses import mean_over_heads, nodule_loss, region_loss, risk_loss
from lungevaty.training.processes import Processes
from lungevaty.training.sampling import balanced_batch, scan_random
from lungevaty.training.stage import DivergedError, EpochReport, Stage


class RiskStage(Stage):
    """Keeps `last_scores` on dev, and the best epoch's `best_scores`, `best_epoch`, `best_sum` and `best/` weights."""

    config: FinetuneConfig
    network: RiskNetwork

    def __init__(
        self,
        config: FinetuneConfig,
        network: RiskNetwork,
        cache: SampleCache,
        examples: Sequence[Example],
        dev: Sequence[Example],
        processes: Processes,
    ) -> None:
        self.targets, self.counts = yearly_labels(*outcomes_of(examples), config.labels)
        self.cancer = self.targets[:, -1]
        if self.cancer.all() or not self.counts[~self.cancer].any():
            raise InputError(
                f"The train split ({describe(examples)}) needs cancer-free scans with a year of follow-up."
            )
        if not self.cancer.any():
            raise InputError(f"The train split ({describe(examples)}) has no cancer within six years.")
        self.dev, self.dev_outcomes = dev, outcomes_of(dev)
        self.guides = plan_guides(examples, config.guidance)
        self.weights = {"risk": config.risk_weight}
        if config.guidance.nodule:
            self.weights["nodule"] = config.guidance.weight
        if config.guidance.region != "none":
            self.weights["region"] = config.guidance.weight
        super().__init__(config, network, cache, examples, processes)

    def prepare(self, step: int, places: range) -> Batch:
        seed, device = self.config.seed, self.processes.device
        whole = balanced_batch(seed, step, self.cancer, self.config.schedule.batch)
        rows, randoms = whole[places], [scan_random(seed, step, place) for place in places]
        samples = [self.cache.load(self.examples[row].scan.scan_id) for row in rows]
        guides, all_guides = [self.guides[row] for row in rows], [self.guides[row] for row in whole]
        guided = [index for index, guide in enumerate(guides) if guide]
        divisors = self.counts[whole].sum(), sum(g.nodule for g in all_guides), sum(g.region > 0 for g in all_guides)
        arrays = {
            "images": [sample.image[None] for sample in samples],
            "keep": [random.random(self.network.hidden_width) >= self.network.dropout for random in randoms],
            "targets": self.targets[rows].astype(np.float32),
            "counts": self.counts[rows].astype(np.float32),
            "divisors": np.maximum(divisors, 1).astype(np.float32),
        }
        if guided:
            arrays["labels"] = [guide_labels(samples[index], guides[index])[None] for index in guided]
            arrays["regions"] = np.array([guides[index].region for index in guided])
        tensors = {name: stacked(list(array), device) for name, array in arrays.items()}
        return Batch(tensors, [draw(self.config.augmentation, random) for random in randoms], guided)

    def losses(self, forward: Callable[..., Any], batch: Batch) -> dict[str, Tensor]:
        given = batch.tensors
        output = forward(augment(given["images"], batch.draws), given["keep"])
        risk = risk_loss(output.logits, given["targets"], given["counts"])
        nodule = region = torch.zeros_like(risk)
        if batch.guided:
            labels = move(given["labels"], [batch.draws[index] for index in batch.guided])
            share, patch_regions = patch_targets(labels, self.network.attention_shape)
            log_attention = mean_over_heads(torch.stack([output.log_attention[index] for index in batch.guided]))
            nodule = nodule_loss(log_attention, share)
            region = region_loss(log_attention, (patch_regions == given["regions"][:, None]) & (patch_regions > 0))
        means = torch.stack([risk, nodule, region]) / given["divisors"]
        return dict(zip(("risk", "nodule", "region"), means, strict=True))

    def end_epoch(self, epoch: int) -> EpochReport:
        """Keep this epoch as the best unless an earlier one had a larger sum of the AUCs that dev defines."""
        scores = self.kept["last_scores"] = self._score_dev()
        if not scores.isfinite().all():
            raise DivergedError(f"The scores on dev were not finite after epoch {epoch}.")
        aucs = yearly_auc(scores.numpy(), *self.dev_outcomes) if self.dev else ()
        defined = {f"dev_auc_{year}": float(auc) for year, auc in enumerate(aucs, start=1) if np.isfinite(auc)}
        total = torch.tensor(sum(defined.values()), dtype=torch.float64)
        if total >= self.kept.get("best_sum", 0):
            self.kept |= {"best_scores": scores.clone(), "best_epoch": torch.tensor(epoch), "best_sum": total}
            self.kept |= {f"best/{name}": t.to("cpu", copy=True) for name, t in self.network.state_dict().items()}
        return EpochReport(defined)

    def _score_dev(self) -> Tensor:
        processes, size = self.processes, len(self.passes[0])
        logits = torch.zeros(len(self.dev), YEARS, device=processes.device)
        starts = range(processes.rank * size, len(self.dev), processes.world_size * size)
        jobs = [slice(start, start + size) for start in starts]

        def load(rows: slice) -> Batch:
            images = [self.cache.load(example.scan.scan_id).image[None] for example in self.dev[rows]]
            return Batch({"images": stacked(images, processes.device)})

        with closing(prefetch(load, jobs, processes.device, self.config.machine.loader_threads)) as batches:
            for rows, batch in zip(jobs, batches, strict=True):
                with processes.autocast():
                    logits[rows] = self.network(batch.tensors["images"]).logits
        return processes.add_up(logits).cpu().double().sigmoid()
