"""Each loss term as a sum over scans. The caller divides by a count over the whole batch, however that is split."""

import torch
import torch.nn.functional as F
from torch import Tensor


def risk_loss(logits: Tensor, target: Tensor, counts: Tensor) -> Tensor:
    """Cross-entropy of the years that count. All three are (scans, years)."""
    return F.binary_cross_entropy_with_logits(logits, target, weight=counts, reduction="sum")


def mean_over_heads(log_attention: Tensor) -> Tensor:
    """Map (scans, heads, patches) to the log of the heads' mean attention, (scans, patches)."""
    return log_attention.logsumexp(dim=1).log_softmax(dim=-1)


def nodule_loss(log_attention: Tensor, share: Tensor) -> Tensor:
    """KL(share || attention), where `share` is each patch's part of the nodule. A row of zeros adds nothing."""
    return F.kl_div(log_attention, share, reduction="sum")


def region_loss(log_attention: Tensor, inside: Tensor) -> Tensor:
    """Minus the log of the attention on the patches `inside` the cancer's region. A row with none adds nothing."""
    known = inside.any(dim=-1)
    log_mass = log_attention.masked_fill(~inside & known[:, None], -torch.inf).logsumexp(dim=-1)
    return -(log_mass * known).sum()


def reconstruction_loss(predicted: Tensor, actual: Tensor) -> Tensor:
    """Each scan's mean squared error over (scans, patches, voxels)."""
    return F.mse_loss(predicted.float(), actual) * len(actual)
