from math import log

import pytest
import torch

from lungevaty.training.losses import mean_over_heads, nodule_loss, reconstruction_loss, region_loss, risk_loss

ATTENTION = torch.tensor([[0.1, 0.2, 0.3, 0.4]] * 2)


def test_risk_leaves_out_the_years_that_do_not_count():
    logits = torch.tensor([[0.8, 0.4, 0.999]]).logit()
    loss = risk_loss(logits, torch.tensor([[1.0, 0, 0]]), torch.tensor([[1.0, 1, 0]]))
    assert loss.item() == pytest.approx(-log(0.8) - log(0.6))


def test_heads_are_averaged_as_probabilities():
    heads = torch.tensor([[[0.9, 0.1], [0.3, 0.7]]])
    torch.testing.assert_close(mean_over_heads(heads.log()).exp(), torch.tensor([[0.6, 0.4]]))


def test_the_nodule_term_is_the_divergence_from_the_target_with_no_second_softmax():
    share = torch.tensor([[0.75, 0.25, 0, 0], [0, 0, 0, 0]])
    assert nodule_loss(ATTENTION.log(), share).item() == pytest.approx(0.75 * log(7.5) + 0.25 * log(1.25))


def test_the_region_term_is_minus_the_log_of_the_mass_and_an_empty_region_has_no_gradient():
    log_attention = ATTENTION.log().requires_grad_()
    loss = region_loss(log_attention, torch.tensor([[True, False, False, True], [False] * 4]))
    loss.backward()
    assert loss.item() == pytest.approx(-log(0.5))
    torch.testing.assert_close(log_attention.grad, torch.tensor([[-0.2, 0, 0, -0.8], [0, 0, 0, 0]]))


def test_attention_too_small_for_float32_still_gives_finite_terms():
    log_attention = mean_over_heads(torch.tensor([[[0.0, -500.0]] * 2]))
    assert region_loss(log_attention, torch.tensor([[False, True]])).item() == pytest.approx(500)
    assert nodule_loss(log_attention, torch.tensor([[0.0, 1.0]])).item() == pytest.approx(500)


def test_reconstruction_adds_up_each_scans_mean():
    actual = torch.tensor([1.0, 3.0]).view(2, 1, 1).expand(2, 5, 8)
    assert reconstruction_loss(torch.zeros(2, 5, 8), actual).item() == pytest.approx(1 + 9)
