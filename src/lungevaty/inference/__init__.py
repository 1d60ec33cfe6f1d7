"""Scoring scans with a loaded model."""
