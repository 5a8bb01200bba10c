"""Atomic output files, the disk cache and spill files."""
