"""Evaluation on held-out images: splits, leakage guards, metrics and error analysis."""
