"""Devices and precisions, for everything that runs on PyTorch."""
