"""Masked pretraining and survival fine-tuning, from the sample cache."""
