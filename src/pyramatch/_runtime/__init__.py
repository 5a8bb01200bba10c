"""Threads, clusters and devices, system limits, progress reporting and argument validation."""
